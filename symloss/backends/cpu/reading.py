"""Choosing a block's variant: how it is vectorised, and which dtypes it converts on load."""

import math
from typing import NamedTuple

import numpy as np

from symloss.backends.cpu.row_loops import Direction, direction_for
from symloss.backends.cpu.simd import WIDTHS
from symloss.calls.argument_checks import Call
from symloss.ir.signature import LABEL
from symloss.passes.program import Program
from symloss.passes.schedule import schedule
from symloss.passes.validation import WEIGHT

# Beyond this many operations, vectors of two registers gain less than they cost to compile.
_LARGEST_DOUBLED = 300
# The same limit for loops that are specialised to no masks, no weights or other dtypes.
_LARGEST_COPIED = 200
# The operations per element that a core does in the time it takes to stream one array.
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
    """The lanes of a vector. Small programs take two registers at once, to hide latency."""
    # The width fixes the order of a sum, so the fast path takes that of the general path.
    program = program.general or program
    across = direction is not Direction.ALONG
    return WIDTHS[program.type] * (2 if across and program.size <= _LARGEST_DOUBLED else 1)


def is_cheap(program: Program) -> bool:
    """Whether specialised loops pay: for a small elementwise fast path, or a sum of weights."""
    often_runs = program.general is not None or program.arrays == (WEIGHT,)
    return often_runs and not schedule(program) and program.size <= _LARGEST_COPIED


def waits_for_memory(program: Program) -> bool:
    return program.size <= _OPERATIONS_PER_ARRAY * (len(program.arrays) + len(program.derivatives))


def adds_up_weights(program: Program) -> bool:
    """Whether the block also sums the weights. Derivatives need that sum in advance, so cannot."""
    is_of_weights_alone = program.arrays == (WEIGHT,)
    return not (program.derivatives or is_of_weights_alone or any(x.vector for x in program.arrays))
