"""Loops over a second index j. They run between two passes, from saved rows to saved rows."""

import collections
import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from llvmlite import ir

from symloss.backends.cpu.along import AlongRows, Row
from symloss.backends.cpu.code import Code, Record, Word
from symloss.backends.cpu.fission import Known, Stages
from symloss.backends.cpu.records import Chunk
from symloss.backends.cpu.row_loops import Group, merged_states
from symloss.backends.cpu.row_threads import VECTOR_WORDS, RowThreads
from symloss.backends.cpu.scratch import Sorting
from symloss.backends.cpu.simd import RUN, SIZES, Simd, State
from symloss.backends.cpu.sorting import write_sort
from symloss.backends.llvm_printer import SCALARS, LlvmPrinter
from symloss.ir import ops
from symloss.ir.graph import Node, Varies
from symloss.ir.ops import keys_of
from symloss.passes.schedule import Pass, as_saved, operands_of, state_of

# What a thread claims at a time, when several share one row: so many elements' pairs,
_TILE = 64
# so many scans, whose chains of additions overlap,
_SCANS_TOGETHER = 3
# or one part of a pass. A part is a power of two long, so the order of a sum stays the same.
_SHORTEST_PART = 4096
_MOST_PARTS = 64

# The address of a saved row.
type _Saved = Callable[[Hashable], Word]


class RowsWithSecondIndex(AlongRows):
    """Such a row may be the whole data set, so its loops are tasks that threads can share."""

    @functools.cached_property
    def _threads(self) -> RowThreads:
        return RowThreads(self.code, self.chunk)

    def _fold(self, group: Group, step: Pass, uniform: dict[Node, ir.Value]) -> State:
        if step.over_j:
            with self.code.loop(0, group.lanes.count) as number:
                first = number * self._padded()
                self._sort(step, _saved_rows(self, first))
                self._scan(step, first)
                self._reduce_pairs(step, first)
        return super()._fold(group, step, uniform) if self._roots(step) else []

    def _inside(self, task: Code, chunk: Word) -> AlongRows:
        """These loops, as the function of a task sees them."""
        simd = type(self.simd)(task, self.simd.width, self.simd.avx512)
        return AlongRows(self.program, simd, Record(Chunk, chunk), self.check_writer)

    def _seats_for_linear_work(self) -> Word:
        return (self.columns > _SHORTEST_PART).choose(self.chunk.row_threads, 1)

    def _sort(self, step: Pass, row: _Saved) -> None:
        earlier = self.passes[: self.passes.index(step)]
        in_order = {keys_of(x) for other in earlier for x in other.over_j if x.op is ops.SCAN}
        for keys in dict.fromkeys(keys_of(x) for x in step.over_j if x.op is ops.SCAN):
            if keys and keys not in in_order:
                order, depth, *spares = (row(Sorting(keys, part)) for part in range(4))
                write_sort(self.code, list(map(row, keys)), order, depth, spares, self.columns)

    def _scan(self, step: Pass, first: Word) -> None:
        by_order = collections.defaultdict(list)
        for node in (x for x in step.over_j if x.op is ops.SCAN):
            by_order[keys_of(node), node.data[2].above].append(node)
        batches = [
            (list(itertools.chain(*batch)), above)
            for (_, above), nodes in by_order.items()
            for batch in itertools.batched(_folds_of(nodes).values(), _SCANS_TOGETHER, strict=False)
        ]

        def scan(code: Code, task: Word, arguments: list[Any]) -> None:
            rows = self._inside(code, arguments[0])
            for number, (nodes, above) in enumerate(batches):
                with code.when(task == number):
                    _write_scans(code, nodes, _saved_rows(rows, arguments[1]), rows.columns, above)

        if batches:
            seats = self._seats_for_linear_work().at_most(len(batches))
            self._threads.run(seats, len(batches), [self.code.arguments[0], first], scan)

    def _reduce_pairs(self, step: Pass, first: Word) -> None:
        def tile(code: Code, task: Word, arguments: list[Any]) -> None:
            rows = self._inside(code, arguments[0])
            pairs = _PairLoop(rows.simd, nodes, _saved_rows(rows, arguments[1]), rows.columns)
            stop = ((task + 1) * _TILE).at_most(rows.columns)
            with code.loop(task * _TILE, stop, rows.simd.width) as i:
                pairs.write(i)

        if nodes := [x for x in step.over_j if x.op is ops.FOLD_OVER_J]:
            tiles = (self.columns + (_TILE - 1)) // _TILE
            self._threads.run(self.chunk.row_threads, tiles, [self.code.arguments[0], first], tile)

    def _whole_row(self, step: Pass, row: Row) -> State:
        assert not step.checks, "a program with a second index has no fast path"
        code, identity = self.code, self._identity(step)
        span = code.variable(_SHORTEST_PART)
        with code.repeat(lambda: span.value * _MOST_PARTS < self.columns):
            span.value *= 2
        parts = (self.columns + span.value - 1) // span.value
        results = code.words(_MOST_PARTS * VECTOR_WORDS * len(identity))

        def place(results: Word, part: Word, index: int) -> Word:
            return results + (part * len(identity) + index) * (8 * VECTOR_WORDS)

        def sweep(code: Code, part: Word, arguments: list[Any]) -> None:
            chunk, span, results, sample, number, *values = arguments
            labels = dict(zip(row.labels, values, strict=False))
            known = dict(zip(row.known, values[len(labels) :], strict=True))
            rows, start = self._inside(code, chunk), part * span
            state = rows.part_of_row(
                step,
                Row(sample, number, labels, known),
                start,
                (rows.columns - start).at_most(span),
            )
            for index, value in enumerate(state):
                place(results, part, index).store(value)

        def load(start: Word, stop: Word, state: State) -> State:
            return [place(results, start // RUN, i).load(x.type) for i, x in enumerate(state)]

        arguments = [code.arguments[0], span.value, results, row.sample, row.number]
        given = [*arguments, *row.labels.values(), *row.known.values()]
        self._threads.run(self._seats_for_linear_work(), parts, given, sweep)
        if not step.folds:
            return []
        return self.simd.accumulate(
            parts * RUN, 1, identity, functools.partial(self._merge, step), load
        )


def _saved_rows(rows: AlongRows, first: Word) -> _Saved:
    return lambda saved: rows.scratch[saved] + first * _size(saved)


def _size(saved: Hashable) -> int:
    return SIZES[saved.type] if isinstance(saved, Node) else 8


def _folds_of(nodes: Sequence[Node]) -> dict[Any, list[Node]]:
    """The nodes that are parts of one reduction, by its fold, its state and any stretch."""
    parts = collections.defaultdict(list)
    for node in nodes:
        parts[node.data[0], state_of(node), *node.data[2:]].append(node)
    return parts


def _write_scans(
    code: Code, nodes: Sequence[Node], row: _Saved, columns: Word, above: bool
) -> None:
    """One loop for some scans in one order."""
    printer, builder, keys = LlvmPrinter(code.builder), code.builder, keys_of(nodes[0])
    scans = _folds_of(nodes)
    empty = {
        scan: [
            printer.constant(x, part.type)
            for x, part in zip(scan[0].identity, scan[1], strict=True)
        ]
        for scan in scans
    }
    running, held = ({x: list(map(code.variable, empty[x])) for x in scans} for _ in range(2))
    with code.loop(0, columns) as step:
        place = columns - 1 - step if above else step
        column, depth = place, code.word(0)
        if keys:
            # Going down, the element before is the next in sorted order, and the first has none.
            before = (step == 0).choose(0, place + 1) if above else place
            column, depth = row(Sorting(keys, 0))[place], row(Sorting(keys, 1))[before]
        for scan, parts in scans.items():
            fold, state, stretch = scan
            restarts, moves_on = ((depth < x).value for x in stretch[:2])
            so_far = [
                builder.select(restarts, start, x.value)
                for start, x in zip(empty[scan], running[scan], strict=True)
            ]
            for variable, value in zip(held[scan], so_far, strict=True):
                variable.value = builder.select(moves_on, value, variable.value)
            for node in parts:
                (row(node) + column * _size(node)).store(held[scan][node.data[1]].value)
            element = [
                printer.constant(x.data, x.type)
                if x.op is ops.CONSTANT
                else (row(x) + column * _size(x)).load(SCALARS[x.type])
                for x in state
            ]
            merged = merged_states(printer, [(fold, state)], so_far, element)
            for variable, value in zip(running[scan], merged, strict=True):
                variable.value = value


class _PairLoop:
    """Lanes hold neighbouring i, and the loop runs over j."""

    def __init__(self, simd: Simd, nodes: Sequence[Node], row: _Saved, columns: Word) -> None:
        self._simd, self._columns, self._parts = simd, columns, _folds_of(nodes)
        self._states = [x for _, state in self._parts for x in state]
        self._stages = Stages(simd, 1, self._states, Varies.BY_J)
        self._addresses = {x: row(x) for node in nodes for x in (node, *operands_of(node))}

    def write(self, i: Word) -> None:
        simd, folds = self._simd, list(self._parts)
        identity = [
            simd.constant(value, node.type)
            for fold, state in folds
            for value, node in zip(fold.identity, state, strict=True)
        ]
        merge = functools.partial(merged_states, simd, folds)

        def evaluate(j: Word, staged: Known, nodes: list[Node]) -> list[ir.Value]:
            return simd.evaluate(nodes, dict(staged), functools.partial(self._fetch, i, j))

        def advance(j: Word, staged: Known, state: State) -> State:
            return merge(state, evaluate(j, staged, self._states))

        def run(start: Word, stop: Word, state: State) -> State:
            return self._stages.sweep(start, stop, state, evaluate, advance)

        results = iter(simd.accumulate(self._columns, 1, identity, merge, run))
        for (_, state), nodes in self._parts.items():
            values = [next(results) for _ in state]
            for node in nodes:
                self._address(node, i).store(values[node.data[1]])

    def _address(self, saved: Node, column: Word) -> Word:
        return self._addresses[saved] + column * _size(saved)

    def _fetch(self, i: Word, j: Word, node: Node) -> ir.Value | None:
        simd = self._simd
        if node.op is ops.at_j:
            return simd.splat(self._address(node.args[0], j).load(SCALARS[node.type]))
        if Varies.BY_J in node.varies or node.op is ops.CONSTANT:
            return None
        # Rows are padded to whole vectors, and what the last lanes compute is never read.
        saved = as_saved(node)
        value = self._address(saved, i).load(simd.shaped(SCALARS[saved.type]))
        if saved is node:
            return value
        return simd.builder.fcmp_ordered(">", value, simd.constant(0, saved.type))
