"""How a program's block goes through its arrays: which loops it has, and what it converts."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from symloss.runtime.cpu.rows import Direction, direction_for
from symloss.runtime.cpu.simd import SIZES, WIDTHS
from symloss.runtime.intake import Call
from symloss.runtime.passes import schedule
from symloss.runtime.program import Program
from symloss.runtime.signature import LABEL
from symloss.runtime.validation import WEIGHT

# Beyond this many operations, wider vectors gain less than they cost to compile.
_LARGEST_DOUBLED = 300
# And so do copies of the loop without masks, without weights, or for other dtypes.
_LARGEST_COPIED = 200
# What a core computes in the time that memory takes for one array.
_OPERATIONS_PER_ARRAY = 6
_USUAL_DTYPES = (np.dtype(bool), np.dtype(np.int64), np.dtype(np.float32))


class Reading(NamedTuple):
    direction: Direction
    # The arrays that the block converts while it computes, with their dtypes.
    converts: tuple[tuple[str, np.dtype], ...] = ()


def reading_of(program: Program, call: Call, order: str) -> Reading:
    adjacent_rows = math.prod(call.samples) if order == "F" else 1
    direction = direction_for(program, max(call.columns, 1), adjacent_rows)
    converts = [
        (x.name, array.dtype)
        for x in program.arrays
        if (array := call.arrays.get(x.name)) is not None
        and array.dtype != call.dtype
        and array.dtype in _USUAL_DTYPES
        and array.flags[f"{order}_CONTIGUOUS"]
        and array.shape == call.samples
        and not (x.vector or x.domain == LABEL)
    ]
    return Reading(direction, tuple(converts) if is_cheap(program) else ())


def width_of(program: Program, direction: Direction) -> int:
    """With two registers of samples, one's chain of operations runs while the other's waits."""
    # The width decides the order of a sum, which must not change with a surprise.
    program = program.careful or program
    across = direction is not Direction.ALONG
    return WIDTHS[program.type] * (2 if across and program.size <= _LARGEST_DOUBLED else 1)


def scratch_of(program: Program) -> int:
    """The bytes of scratch that its block needs for each element of a group of rows."""
    return sum(SIZES[node.type] for step in schedule(program) for node in step.saves)


def is_cheap(program: Program) -> bool:
    """Whether it often runs, and masks, weights and conversions are a good part of its work."""
    often_runs = program.careful is not None or program.arrays == (WEIGHT,)
    return often_runs and not schedule(program) and program.size <= _LARGEST_COPIED


def waits_for_memory(program: Program) -> bool:
    return program.size <= _OPERATIONS_PER_ARRAY * (len(program.arrays) + len(program.derivatives))


def adds_up_weights(program: Program) -> bool:
    """True of an elementwise `value`, in which no derivative waits for the mean's denominator."""
    is_of_weights_alone = program.arrays == (WEIGHT,)
    return not (program.derivatives or is_of_weights_alone or any(x.vector for x in program.arrays))
