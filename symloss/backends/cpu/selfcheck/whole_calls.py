"""Checks entry points, the task loop and plans against means and sums in plain NumPy.

They are the same for all kernels, so one small formula serves, with NumPy standing in for its
blocks. Its inputs are whole numbers and powers of two, so its sums are exact in any order.
"""

import ctypes
import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from symloss.backends.cpu.block import Block
from symloss.backends.cpu.entry import EntryPoints
from symloss.backends.cpu.planning import Plan
from symloss.backends.cpu.reading import Reading, width_of
from symloss.backends.cpu.records import CHUNK, Chunk, Problem, View
from symloss.backends.selfcheck.expected import failure, require_same
from symloss.backends.versions import Versions
from symloss.calls.argument_checks import Call
from symloss.ir import ops
from symloss.ir.formula import Formula
from symloss.ir.methods import METHODS
from symloss.ir.ops import unless
from symloss.ir.signature import REAL, Array, Signature
from symloss.passes.program import Program
from symloss.passes.scaling import Scales
from symloss.system.cores import Team
from symloss.system.internals import immortal

_SIGNATURE = Signature("square", (Array("x", REAL),), (), ("x",))
# Enough for several chunks, tasks and threads.
_COUNT = 60_001


def check_whole_calls(entry: EntryPoints) -> None:
    formula = Formula.trace(
        _SIGNATURE,
        lambda x: unless(x * x, x > 8),
        lambda x: [2 * x],
        lambda x: [2],
        lambda x, v: [2 * v],
    )
    versions: dict[str, Versions] = {}

    def check(name: str, x: np.ndarray, reduction: str, weight: Any, team: Team) -> None:
        method, arguments = METHODS[name], (x, reduction, weight, team, None)
        call = Call.of(_SIGNATURE, method, arguments)
        versions[name] = versions.get(name) or Versions(formula, method, call.type)
        function = _Plan(entry, versions[name], call, len(arguments)).function(_no_plan)
        plans = {entry.describe(*arguments): function}
        found = entry.dispatch(plans, _no_plan, *arguments)
        value, *gradient = found if method.derivatives else (found,)

        weight = np.ones(len(x)) if weight is None else weight.astype(np.float64)
        terms = np.where(weight == 0, 0, weight * x * x)
        divisor = weight.sum() if reduction == "mean" else 1.0
        right = terms if reduction == "none" else terms.sum() / divisor
        require_same(f"the driver's reduction {reduction!r}", value, right.astype(x.dtype))
        for array in gradient:
            right = np.where(weight == 0, 0, 2 * x * (weight / divisor)).astype(x.dtype)
            require_same(f"the driver's gradient of reduction {reduction!r}", array, right)

    rng = np.random.default_rng(0)
    x = rng.integers(-8, 9, _COUNT).astype(np.float32)
    weight = rng.choice(np.array([0, 1, 4], np.float32), _COUNT)
    # NaN needs the general path, and the formula flags 9 for more precision.
    special = np.where(weight == 0, np.float32(np.nan), x)
    special[::50] = 9
    with _pretended_team() as team:
        check("value", x.astype(np.float64), "mean", weight.astype(np.float64), team)
        check("value_and_grad", x, "mean", None, team)
        check("value_and_grad", x, "mean", weight, team)
        check("value_and_grad", x, "mean", weight * np.float32(2**-100), team)
        check("value_and_grad", x[::-1], "sum", None, team)
        check("value_and_grad", special, "none", weight, team)
        check("value_and_grad", special, "mean", weight, team)


class _Plan(Plan):
    @staticmethod
    @functools.cache
    def compiled(program: Program, reading: Reading) -> Block:
        function = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_int64)(
            functools.partial(_block, program)
        )
        return Block(_address(immortal(function)), width_of(program, reading.direction), 0)


def _block(program: Program, address: int) -> float:
    """A NumPy stand-in for the formula's blocks, which saves compiling them."""
    record = _memory(address, np.uint8, CHUNK.size)
    chunk = Chunk(*CHUNK.unpack(record))
    count = len(program.arrays) + 1 + len(program.derivatives)
    views = map(View._make, _memory(chunk.views, np.int64, 4 * count).reshape(count, -1).tolist())
    arrays = [
        _memory(x.address, program.type.value, chunk.samples * bool(x.address)) for x in views
    ]
    # A denominator reads only the weights.
    x, weight, values, *gradient = arrays if count > 2 else (np.ones(chunk.samples), *arrays)
    scales = Scales(*_memory(chunk.numbers + 8, np.float64, len(Scales._fields)))
    refuses = program.general is not None and np.isnan(x).any()
    x = np.where(weight == 0, 0, x)
    flag = (x > 8) & ((program.general or program).valid.op is not ops.CONSTANT) & (not refuses)
    factor = weight.astype(np.float64) * scales.prescale * ~flag
    terms = x * x * factor * scales.value
    values[:] = terms[: len(values)]
    for array in gradient:
        array[:] = 2 * x * (factor * scales.derivative)
    _memory(chunk.flagged, np.int64, flag.sum())[:] = np.flatnonzero(flag)
    problems = Problem.NEEDS_GENERAL * bool(refuses)
    chunk = chunk._replace(flagged_count=flag.sum(), problems=problems, weight=weight.sum())
    CHUNK.pack_into(record, 0, *chunk)
    return terms.sum()


def _memory(address: int, dtype: Any, count: int) -> Any:
    size = int(count) * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_char * size).from_address(address), dtype)


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _no_plan(*arguments: Any) -> None:
    raise failure("the dispatcher did not find its plan")


@contextmanager
def _pretended_team() -> Iterator[Team]:
    """A fake OpenMP team whose three members run in turn, so that the check starts no thread."""
    word, seats = ctypes.c_int64, [2, 0, 1]

    def parallel(member: int, share: int, size: int, flags: int) -> None:
        for _ in seats:
            ctypes.CFUNCTYPE(None, word)(member)(share)
            seats.append(seats.pop(0))

    def clock(kind: int, time: int) -> int:
        ctypes.memset(time, 0, 16)
        return 0

    functions = (
        ctypes.CFUNCTYPE(None, word, word, ctypes.c_int, ctypes.c_int)(parallel),
        ctypes.CFUNCTYPE(ctypes.c_int)(lambda: seats[0]),
        ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, word)(clock),
    )
    yield Team(len(seats), *map(_address, functions))
