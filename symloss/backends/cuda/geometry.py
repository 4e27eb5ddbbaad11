"""How the threads of a launch share out the samples and the columns of a row."""

import functools
import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from symloss.backends.cuda.device_primitives import ThreadElements
from symloss.backends.cuda.operands import Axes, Placed, Spacing
from symloss.backends.cuda.source import ThreadBlock
from symloss.ir.graph import Type, Varies
from symloss.ir.signature import LABEL
from symloss.passes.program import Program
from symloss.passes.schedule import schedule

_WIDEST_ACCESS = 16
_SECTOR = 32
_STAGING_BYTES = 32768
# In a program with more operations for each element, arithmetic hides the wait for memory.
_LIGHT = 120


class Limits(NamedTuple):
    """Launch sizes. They fix the order of every sum, so only `cluster` differs among devices."""

    cluster: int = 1
    warp: int = 32
    # The usual number of threads in a block, and the most.
    threads: int = 256
    most_threads: int = 512
    most_blocks: int = 4096
    # The 32-bit registers of data that a thread holds: of an elementwise loss, and of a row.
    # The second is doubled for a row that is too long for one warp.
    elementwise_words: int = 8
    row_words: int = 32
    # With this many samples, one thread for each keeps the device busy.
    many_samples: int = 16384


class Geometry(NamedTuple):
    block: ThreadBlock
    # The threads that work on one sample.
    team: int = 1
    # A thread's columns; or for a program without rows its samples, where it takes several.
    lanes: ThreadElements | None = None
    # Whether `lanes` holds the whole row, which is then read once. Otherwise each pass reads it.
    resident: bool = False
    # Whether rows of results are gathered in shared memory, to be written in one piece.
    staged: bool = False


def choose(
    program: Program, axes: Axes, columns: int, outputs: Collection[str | None], limits: Limits
) -> tuple[Geometry, int]:
    """The geometry and the number of blocks."""
    count = math.prod(axes.lengths)
    if schedule(program):
        geometry = _for_rows(program, axes, columns, outputs, limits)
        threads = count * geometry.team
    else:
        geometry = _for_samples(program, axes, limits)
        threads = -(-count // len(geometry.lanes.offsets)) if geometry.lanes else count
    blocks = max(-(-threads // geometry.block.threads), geometry.block.cluster)
    return geometry, min(blocks, limits.most_blocks)


def _for_samples(program: Program, axes: Axes, limits: Limits) -> Geometry:
    block = ThreadBlock(limits.threads, limits.warp, registers=64 if _is_light(program) else 128)
    arrays = list(axes.arrays.values())
    if (
        len(axes.lengths) > 1
        or any(x.domain == LABEL for x in program.arrays)
        or any(x.operand.is_row or x.operand.spacing is Spacing.STRIDED for x in arrays)
    ):
        return Geometry(block)
    held = limits.elementwise_words // _words(program.type) if program.size <= _LIGHT else 1
    width = min(_width(arrays), held)
    return Geometry(
        block, lanes=ThreadElements(width, held // width, held // width, block.threads * width)
    )


def _for_rows(
    program: Program, axes: Axes, columns: int, outputs: Collection[str | None], limits: Limits
) -> Geometry:
    touched = {node.data for step in schedule(program) for node in step.reads}.union(outputs)
    # The wide program for flagged samples uses the same lanes, and may read any row.
    touched.update(axes.arrays if program.may_flag else ())
    rows = [x for name, x in axes.arrays.items() if name in touched and x.operand.is_row]
    held = max(limits.row_words // _live_words(program), 1)
    width = min(math.gcd(_width(rows), columns), 1 << held.bit_length() - 1)
    held -= held % width
    team, registers = 1, 80 if _is_light(program) else 128
    # Where neighbouring samples are closer than neighbouring columns, threads take samples.
    transposed = any(0 < abs(x.sample_steps[0]) < abs(x.column_step or 0) for x in rows)
    if not transposed or math.prod(axes.lengths) < limits.many_samples:
        if columns > held * limits.warp:
            held, registers = 2 * held, 128
        needed = 1 << ((columns - 1) // held).bit_length()
        team = min(needed, limits.most_threads * limits.cluster)
    threads = limits.threads if team <= limits.warp else min(team, limits.threads)
    threads = max(threads, team // limits.cluster)
    block, span = (
        ThreadBlock(threads, limits.warp, max(team // threads, 1), registers),
        team * width,
    )
    if columns > held * team:
        return Geometry(block, team, ThreadElements(width, max(held // width // 2, 1), 1, span))
    # Slots come in fours for long rows, so that rows of about the same length share their code.
    unit = 4 if columns > 16 * span else 1
    sure, rest = divmod(columns, span * unit)
    lanes = ThreadElements(width, (sure + bool(rest)) * unit, sure * unit, span)
    written = [x for x in rows if x.name in outputs]
    return Geometry(block, team, lanes, True, _is_staged(written, columns, threads // team, lanes))


def _is_staged(written: Sequence[Placed], columns: int, rows: int, lanes: ThreadElements) -> bool:
    """Whether short rows go out through shared memory: a store of under 32 bytes costs all 32."""
    room = sum(rows * lanes.slots * lanes.span * x.element.size for x in written)
    return 0 < room <= _STAGING_BYTES and all(
        lanes.span * x.element.size < _SECTOR
        and (x.sample_steps, x.column_step) == ((columns * x.element.size,), x.element.size)
        and x.misalignment == rows * x.element.size % _WIDEST_ACCESS == 0
        for x in written
    )


def _width(arrays: Sequence[Placed]) -> int:
    """How many neighbouring elements one aligned access can move, in all of these arrays."""
    if any(x.operand.spacing is Spacing.STRIDED for x in arrays):
        return 1
    packed = [x for x in arrays if x.operand.spacing is Spacing.PACKED]
    sizes = [x.element.size for x in packed if x.element.kind == "f" and any(x.sample_steps)]
    width = _WIDEST_ACCESS // max(sizes, default=4)
    for array in packed:
        steps = array.sample_steps if array.operand.is_row else ()
        alignment = math.gcd(_WIDEST_ACCESS, array.misalignment, *steps)
        if alignment < _WIDEST_ACCESS:
            width = min(width, alignment // array.element.size)
    return width


@functools.cache
def _live_words(program: Program) -> int:
    """The registers that one element takes up at the most. Long formulas need more besides."""
    passes, words = schedule(program), _words(program.type)
    # Rows are read before the first pass. What a pass saves takes the place of what it has used.
    held = {node for step in passes for node in step.reads if Varies.BY_SAMPLE in node.varies}
    for index, step in enumerate(passes):
        held &= {node for later in passes[index:] for node in (*later.reads, *later.loads)}
        words = max(words, sum(_words(node.type) for node in held))
        held.update(step.saves)
    return words * (1 + program.size // _LIGHT)


def _words(type: Type) -> int:
    return 2 if type is Type.FLOAT64 else 1


def _is_light(program: Program) -> bool:
    return program.size <= _LIGHT and program.type is Type.FLOAT32
