"""Row loops vectorised along a long row.

Several rows go through each pass together, so that their per-row work, such as a logarithm of the
sum, takes one vector operation.
"""

import functools
from typing import NamedTuple

from llvmlite import ir

from symloss.backends.cpu.code import INT, POINTER, WORD, Record, Word, WordLike
from symloss.backends.cpu.fission import Known
from symloss.backends.cpu.row_loops import Group, RowLoops, Strided, Tree
from symloss.backends.cpu.simd import SIZES, Lanes, State, integers
from symloss.backends.llvm_printer import SCALARS
from symloss.ir import ops
from symloss.ir.graph import Node, Type, walk
from symloss.passes.schedule import Pass

# A pass of up to this many operations gets an unmasked main loop and a masked remainder.
_LARGEST_UNMASKED = 100


class Row(NamedTuple):
    # The row's index in the chunk, and in its group of rows.
    sample: Word
    number: Word
    labels: dict[str, Word]
    known: dict[Node, ir.Value]


class AlongRows(RowLoops):
    """Lanes hold neighbouring columns, so views must be contiguous along a row."""

    def _group_size(self, chunk: Record) -> WordLike:
        return chunk.group if self.passes else self.simd.width

    def _stride(self) -> int:
        return self.simd.width

    def _scratch_elements(self) -> Word:
        return self._padded() * self.group_size

    def _padded(self) -> Word:
        return (self.columns + (self.simd.width - 1)) & -self.simd.width

    def _fold(self, group: Group, step: Pass, uniform: dict[Node, ir.Value]) -> State:
        nodes = walk(self._roots(step))
        columns = [x for x in nodes if x.op is ops.at_label]
        has_position = any(x.op is ops.POSITION for x in nodes)
        if (
            len(columns) != 1
            or has_position
            or step.folds
            or step.reads
            or step.loads
            or step.saves
        ):
            return self._each_row(group, step, uniform)
        with self.code.when(~self._write_one_hot(group, step, uniform, *columns)):
            self._each_row(group, step, uniform)
        return []

    def _write_one_hot(
        self, group: Group, step: Pass, uniform: dict[Node, ir.Value], at_label: Node
    ) -> Word:
        """Write one-hot derivatives by `memset` and one store a row.

        Returns false, with nothing written, unless the rows are adjacent and 0 off their labels.
        """
        simd, code, builder, label = self.simd, self.code, self.builder, at_label.args[0].data
        cold, hot = (uniform | {at_label: simd.constant(x, Type.BOOL)} for x in (False, True))
        for known in (cold, hot):
            simd.evaluate(self._roots(step), known)
            self.check_writer.note(step.checks, known, group.lanes)
        rows = [(self.program.derivatives[i], self.derivatives[i]) for i in step.writes]
        clears = code.word(1) == 1
        for node, view in rows:
            bits = builder.bitcast(cold[node], simd.shaped(ir.IntType(8 * self.size)))
            is_set = builder.icmp_unsigned("!=", bits, bits.type(None))
            clears &= simd.bits(builder.and_(is_set, group.lanes.mask)) == 0
            clears &= view.sample_step == self.columns * self.size
        with code.when(clears):
            for node, view in rows:
                first = view.address + group.start * view.sample_step
                size = group.lanes.count * view.sample_step
                code.call("memset", first.pointer, INT(0), size, result=POINTER)
                values = code.words(simd.width)
                values.store(hot[node])
                with code.loop(0, group.lanes.count) as number:
                    column = self.inputs[label].address[group.start + number]
                    with code.when(column.is_index_into(self.columns), likely=True):
                        value = (values + number * self.size).load(SCALARS[node.type])
                        (first + number * view.sample_step + column * self.size).store(value)
        return clears

    def _each_row(self, group: Group, step: Pass, uniform: dict[Node, ir.Value]) -> State:
        simd, code, builder, width = self.simd, self.code, self.builder, self.simd.width
        identity = self._identity(step)
        tree = Tree(simd, identity, width)
        with code.loop(0, group.lanes.count) as number:
            sample = group.start + number
            labels = {name: self.inputs[name].address[sample] for name in group.labels}
            known = {
                node: simd.splat(builder.extract_element(vector, number.value))
                for node, vector in uniform.items()
            }
            tree[number] = self._whole_row(step, Row(sample, number, labels, known))
        if not step.folds:
            return []
        with code.loop(group.lanes.count, width) as number:
            tree[number] = identity

        def halved(first: State, second: State) -> State:
            """One level of a horizontal reduction: pack two vectors of partial results into one."""
            pairs = list(zip(first, second, strict=True))
            even, odd = ([simd.unzip(a, b, parity) for a, b in pairs] for parity in (0, 1))
            return self._merge(step, even, odd)

        return tree.root(halved)

    def _whole_row(self, step: Pass, row: Row) -> State:
        return self._sweep(step, self.columns, functools.partial(self._run, step, row))

    def part_of_row(self, step: Pass, row: Row, first: Word, count: Word) -> State:
        def run(start: Word, stop: Word, state: State) -> State:
            return self._run(step, row, first + start, first + stop, state)

        return self._sweep(step, count, run)

    def _run(self, step: Pass, row: Row, start: Word, stop: Word, state: State) -> State:
        simd, is_unmasked = self.simd, step.size <= _LARGEST_UNMASKED

        def lanes(column: Word) -> Lanes:
            return Lanes(simd, simd.width if is_unmasked else self.columns - column)

        def early(column: Word, staged: Known, nodes: list[Node]) -> list[ir.Value]:
            fetch = functools.partial(self._fetch, step, row, column, lanes(column))
            return simd.evaluate(nodes, row.known | staged, fetch)

        def advance(column: Word, staged: Known, state: State) -> State:
            return self._vector(step, row, column, staged, state, lanes(column))

        if not is_unmasked:
            return self.stages(step).sweep(start, stop, state, early, advance)
        whole = stop & -simd.width
        state = self.stages(step).sweep(start, whole, state, early, advance)
        merged = [self.code.variable(x) for x in state]
        with self.code.when(whole < stop):
            rest = Lanes(simd, self.columns & (simd.width - 1))
            new = self._vector(step, row, whole, {}, state, rest)
            for variable, value in zip(merged, new, strict=True):
                variable.value = value
        return [x.value for x in merged]

    def _address(self, view: Strided, row: Row, column: Word) -> Word:
        return view.address + row.sample * view.sample_step + column * self.size

    def _prefetch(self, step: Pass, row: Row, column: Word) -> None:
        for view, is_output, user in self._streams(step):
            address = self._address(view, row, column)
            if user is step:
                self.simd.look_ahead(address, self.size)
            else:
                later = 0 if is_output else view.sample_step * self.group_size
                self.simd.prefetch(address + later, self.size)

    def _saved(self, node: Node, row: Row, column: Word) -> Word:
        return self.scratch[node] + (row.number * self._padded() + column) * SIZES[node.type]

    def _fetch(
        self, step: Pass, row: Row, column: Word, lanes: Lanes, node: Node
    ) -> ir.Value | None:
        simd, scalar = self.simd, SCALARS[node.type]
        if node in step.loads:
            return self._saved(node, row, column).load(simd.shaped(scalar))
        if node.op is ops.at_label:
            lane = row.labels[node.args[0].data] - column
            return simd.mask(lane.is_index_into(simd.width).choose(self.code.word(1) << lane, 0))
        if node.op is ops.POSITION:
            lanes_in = simd.builder.add(simd.splat(column), integers(WORD, range(simd.width)))
            return simd.builder.sitofp(lanes_in, simd.shaped(scalar))
        if node.op is ops.INPUT:
            return lanes.load(self._address(self.inputs[node.data], row, column), scalar)
        return None

    def _vector(
        self, step: Pass, row: Row, column: Word, staged: Known, state: State, lanes: Lanes
    ) -> State:
        self._prefetch(step, row, column)
        elements = self._elements(
            step,
            lanes,
            row.known | staged,
            functools.partial(self._fetch, step, row, column, lanes),
            lambda node, value: self._saved(node, row, column).store(value),
            lambda view, value: lanes.store(self._address(view, row, column), value),
        )
        merged = zip(self._merge(step, state, elements, b_is_fresh=True), state, strict=True)
        return [self.builder.select(lanes.mask, new, old) for new, old in merged]
