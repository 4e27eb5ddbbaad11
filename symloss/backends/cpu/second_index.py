"""Loops over a second index j. They run between two passes, from saved rows to saved rows."""

import collections
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from llvmlite import ir

from symloss.backends.cpu import threads
from symloss.backends.cpu.along import AlongRows
from symloss.backends.cpu.code import INT, VOID, Code, Record, Word
from symloss.backends.cpu.fission import Known, Stages
from symloss.backends.cpu.records import Share
from symloss.backends.cpu.row_loops import Group, merged_states
from symloss.backends.cpu.scratch import Sorting, scratch_of
from symloss.backends.cpu.simd import SIZES, Simd, State
from symloss.backends.cpu.sorting import write_sort
from symloss.backends.llvm_printer import SCALARS, LlvmPrinter
from symloss.ir import ops
from symloss.ir.graph import Node, Varies
from symloss.ir.ops import keys_of
from symloss.passes.schedule import Pass, as_saved, operands_of, state_of
from symloss.system.float_mode import ENVIRONMENT_WORDS

# The elements that a thread claims at a time, when several share one row.
_TILE = 64


class _Row(NamedTuple):
    """What a loop over pairs needs to know of its row."""

    scratch: int
    # The elements in the whole group of rows, and the index of this row's first.
    elements: int
    first: int
    columns: int
    # The first element that no thread has claimed.
    unclaimed: int


class RowsWithSecondIndex(AlongRows):
    def _fold(self, group: Group, step: Pass, uniform: dict[Node, ir.Value]) -> State:
        if step.over_j:
            with self.code.loop(0, group.lanes.count) as number:
                self._over_j(step, number * self._padded())
        return super()._fold(group, step, uniform) if self._roots(step) else []

    def _over_j(self, step: Pass, first: Word) -> None:
        def row(saved: Hashable) -> Word:
            return self.scratch[saved] + first * _size(saved)

        scans = collections.defaultdict(list)
        for node in (x for x in step.over_j if x.op is ops.SCAN):
            scans[keys_of(node), node.data[2].above].append(node)
        earlier = self.passes[: self.passes.index(step)]
        in_order = {keys_of(x) for other in earlier for x in other.over_j if x.op is ops.SCAN}
        for (keys, above), nodes in scans.items():
            if keys and keys not in in_order:
                order, depth, *spares = (row(Sorting(keys, part)) for part in range(4))
                write_sort(self.code, list(map(row, keys)), order, depth, spares, self.columns)
                in_order.add(keys)
            _write_scans(self.code, nodes, row, self.columns, above)
        if pairs := [x for x in step.over_j if x.op is ops.FOLD_OVER_J]:
            self._call_on_threads(_PairLoops(self, pairs).code, first)

    def _call_on_threads(self, function: Code, first: Word) -> None:
        code, chunk = self.code, self.chunk
        address, shared = code.words(len(_Row._fields)), code.words(len(Share._fields))
        row, share = Record(_Row, address), Record(Share, shared)
        row.scratch, row.elements, row.first = chunk.scratch, self._scratch_elements(), first
        row.columns, row.unclaimed = self.columns, 0
        share.work, share.job = code.address_of(function.function), address
        with code.either(chunk.row_threads > 1) as (several, one):
            with several:
                share.environment = code.words(ENVIRONMENT_WORDS)
                code.call("fegetenv", share.environment, result=INT)
                worker = threads.write_worker(function.function.module, function.function.name)
                seats = threads.start_workers(code, chunk.pool, worker, chunk.row_threads)
                threads.work_together(code, chunk.pool, shared, seats)
            with one:
                code.call(function, shared, 0, result=VOID)


def _size(saved: Hashable) -> int:
    return SIZES[saved.type] if isinstance(saved, Node) else 8


def _folds_of(nodes: Sequence[Node]) -> dict[Any, list[Node]]:
    """The nodes that are parts of one reduction, by its fold, its state and any stretch."""
    parts = collections.defaultdict(list)
    for node in nodes:
        parts[node.data[0], state_of(node), *node.data[2:]].append(node)
    return parts


def _write_scans(
    code: Code, nodes: Sequence[Node], row: Callable[[Hashable], Word], columns: Word, above: bool
) -> None:
    """One loop for all scans in one order, whose chains of additions then overlap."""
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


class _PairLoops:
    """Writes `pairs(share, seat)`. Lanes hold neighbouring i, and an inner loop runs over j."""

    def __init__(self, rows: RowsWithSecondIndex, nodes: Sequence[Node]) -> None:
        outer, self._offsets = rows.code.function, scratch_of(rows.program).offsets
        self.code = code = Code(
            outer.module, outer.module.get_unique_name(outer.name + "_pairs"), 2, VOID
        )
        self._simd = simd = Simd(code, rows.simd.width, rows.simd.avx512)
        self._row = row = Record(_Row, Record(Share, code.arguments[0]).job)
        self._parts = _folds_of(nodes)
        self._states = [x for _, state in self._parts for x in state]
        self._stages = Stages(simd, 1, self._states, Varies.BY_J)
        saved = dict.fromkeys(x for node in nodes for x in (node, *operands_of(node)))
        self._addresses = {
            x: row.scratch + row.elements * self._offsets[x] + row.first * _size(x) for x in saved
        }
        self._columns = row.columns
        start = code.variable(row.place("unclaimed").atomic("add", _TILE))
        with code.repeat(lambda: start.value < self._columns):
            with code.loop(
                start.value, (start.value + _TILE).at_most(self._columns), simd.width
            ) as i:
                self._reduce(i)
            start.value = row.place("unclaimed").atomic("add", _TILE)
        code.leave()

    def _reduce(self, i: Word) -> None:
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
