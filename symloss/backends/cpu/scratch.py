"""Where a block keeps the rows that one pass saves for another."""

import functools
from collections.abc import Hashable
from typing import NamedTuple

from symloss.backends.cpu.simd import SIZES
from symloss.ir import ops
from symloss.ir.graph import Node
from symloss.ir.ops import keys_of
from symloss.passes.program import Program
from symloss.passes.schedule import operands_of, schedule


class Sorting(NamedTuple):
    """One of the four rows of words that sorting by these keys takes. The first two stay."""

    keys: tuple[Node, ...]
    part: int


class Scratch(NamedTuple):
    """In bytes for each element of a group of rows."""

    offsets: dict[Hashable, int]
    size: int


@functools.cache
def scratch_of(program: Program) -> Scratch:
    """A row takes over the room of one that nothing reads any more."""
    first: dict[Hashable, int] = {}
    last: dict[Hashable, int] = {}
    for number, step in enumerate(schedule(program)):
        before: list[Hashable] = [x for node in step.over_j for x in (node, *operands_of(node))]
        for keys in (keys_of(x) for x in step.over_j if x.op is ops.SCAN):
            parts = range(2 if Sorting(keys, 0) in first else 4)
            before += [Sorting(keys, part) for part in parts if keys]
        for time, rows in ((2 * number, before), (2 * number + 1, [*step.saves, *step.loads])):
            for row in rows:
                first.setdefault(row, time)
                last[row] = time
    offsets: dict[Hashable, int] = {}
    busy_until: dict[tuple[int, int], int] = {}
    total = 0
    for row, time in first.items():
        size = SIZES[row.type] if isinstance(row, Node) else 8
        free = (slot for slot, until in busy_until.items() if slot[1] == size and until < time)
        slot = next(free, (total, size))
        busy_until[slot], offsets[row], total = last[row], slot[0], max(total, sum(slot))
    return Scratch(offsets, total)
