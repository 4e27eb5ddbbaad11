"""Row loops vectorised across rows: each lane has a row, so a reduction needs no shuffles."""

import functools
from collections.abc import Callable

from llvmlite import ir

from symloss.backends.cpu.code import Record, Word, WordLike
from symloss.backends.cpu.fission import Known
from symloss.backends.cpu.row_loops import Group, RowLoops, Strided, Tree, scanned
from symloss.backends.cpu.simd import LOOKAHEAD, SIZES, WIDTHS, State
from symloss.backends.llvm_printer import SCALARS
from symloss.ir import ops
from symloss.ir.graph import Node, Varies
from symloss.passes.schedule import Pass

# In rows up to this length, comparing each column with the label is faster than a gather.
_LONGEST_SEARCHED = 24
# In Fortran order each column is a memory stream. With no more than these, prefetch far ahead.
_FEW_STREAMS = 3

# Writes a loop over columns, given its trip count and a map from its index to the column.
type _Sweep = Callable[[Word, Callable[[Word], Word]], State]


class AcrossRows(RowLoops):
    """Each lane has a row of its own, so views must be contiguous from sample to sample."""

    def _group_size(self, chunk: Record) -> WordLike:
        return self.simd.width

    def _stride(self) -> int:
        return 1

    def _scratch_elements(self) -> Word:
        return self.columns * self.simd.width

    def _address(self, group: Group, view: Strided, column: Word) -> Word:
        return view.address + group.start * self.size + column * view.column_step

    def _read(self, group: Group, row: Node, column: Word) -> ir.Value:
        view, scalar = self.inputs[row.data], SCALARS[row.type]
        if row.varies is Varies.BY_COLUMN:
            return self.simd.splat((view.address + column * self.size).load(scalar))
        return group.lanes.load(self._address(group, view, column), scalar)

    def _at_label(self, group: Group, label: str, column: Word) -> ir.Value:
        narrow = ir.IntType(8 * self.size)
        labels = self.builder.trunc(group.labels[label], self.simd.shaped(narrow))
        here = self.simd.splat(self.builder.trunc(column.value, narrow))
        return self.builder.icmp_signed("==", labels, here)

    def pick(self, group: Group, row: Node, label: str) -> ir.Value:
        if row.varies is Varies.BY_ELEMENT and row.data not in scanned(self.program):
            return super().pick(group, row, label)
        picked = self.code.variable(self.simd.constant(0, row.type))
        with self.code.either(self.columns <= _LONGEST_SEARCHED) as (short, long):
            with short, self.code.loop(0, self.columns) as column:
                found, element = (
                    self._at_label(group, label, column),
                    self._read(group, row, column),
                )
                picked.value = self.builder.select(found, element, picked.value)
            with long:
                picked.value = super().pick(group, row, label)
        return picked.value

    def _prefetch(self, group: Group, step: Pass, column: Word) -> None:
        """Prefetch later rows. An array that is converted is most likely in C order: one stream."""
        for view, _, _ in self._streams(step):
            staged, vector = view.upcoming != 0, self.simd.width * self.size
            rows = view.upcoming + group.start * self.columns * self.size
            ahead = (self.columns <= _FEW_STREAMS).choose(LOOKAHEAD, 4 * vector)
            columns = view.address + group.start * self.size + ahead
            start, stride = staged.choose(rows, columns), staged.choose(vector, view.column_step)
            self.simd.prefetch(start + column * stride, self.size)

    def _fold(self, group: Group, step: Pass, uniform: dict[Node, ir.Value]) -> State:
        simd = self.simd

        def saved(node: Node, column: Word) -> Word:
            return self.scratch[node] + column * (simd.width * SIZES[node.type])

        def fetch(column: Word, node: Node) -> ir.Value | None:
            if node in step.loads:
                return saved(node, column).load(simd.shaped(SCALARS[node.type]))
            if node.op is ops.at_label:
                return self._at_label(group, node.args[0].data, column)
            if node.op is ops.POSITION:
                return simd.splat(self.builder.sitofp(column.value, SCALARS[node.type]))
            if node.op is ops.INPUT:
                return self._read(group, node, column)
            return None

        def early(column: Word, staged: Known, nodes: list[Node]) -> list[ir.Value]:
            return simd.evaluate(nodes, uniform | staged, functools.partial(fetch, column))

        def advance(column: Word, staged: Known, state: State) -> State:
            self._prefetch(group, step, column)
            elements = self._elements(
                step,
                group.lanes,
                uniform | staged,
                functools.partial(fetch, column),
                lambda node, value: saved(node, column).store(value),
                lambda view, value: group.lanes.store(self._address(group, view, column), value),
            )
            return self._merge(step, state, elements, b_is_fresh=True)

        def over(count: Word, column: Callable[[Word], Word]) -> State:
            def run(start: Word, stop: Word, state: State) -> State:
                return self.stages(step).sweep(
                    start,
                    stop,
                    state,
                    lambda index, *rest: early(column(index), *rest),
                    lambda index, *rest: advance(column(index), *rest),
                )

            return self._sweep(step, count, run)

        return self._in_order(step, over)

    def _in_order(self, step: Pass, over: _Sweep) -> State:
        return over(self.columns, lambda index: index)


class AcrossLongRows(AcrossRows):
    """Reduces a row in the same order as `AlongRows`, so that both give the same bits."""

    def _in_order(self, step: Pass, over: _Sweep) -> State:
        if not step.folds:
            return super()._in_order(step, over)
        lanes = WIDTHS[self.program.type]
        tree = Tree(self.simd, self._identity(step), lanes)
        with self.code.loop(0, lanes) as lane:
            count = (self.columns - lane + (lanes - 1)) // lanes
            tree[lane] = over(count, lambda index: lane + index * lanes)
        return tree.root(functools.partial(self._merge, step))
