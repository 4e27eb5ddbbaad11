"""The passes over a group of rows. Lanes run across short rows, and along long ones."""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from llvmlite import ir

from symloss.runtime.cpu.code import INT, WORD, Record, Word, WordLike
from symloss.runtime.cpu.simd import SIZES, WIDTHS, Lanes, Simd, State, integers
from symloss.runtime.graph import Node, Type, Varies, walk
from symloss.runtime.passes import Pass, merge_graph, schedule
from symloss.runtime.printer import SCALARS
from symloss.runtime.program import Program, in_range

_LONGEST_ACROSS = {Type.FLOAT32: 64, Type.FLOAT64: 32}
# Up to this length, looking at every column is faster than a gather.
_LONGEST_SEARCHED = 16


def runs_across(program: Program, columns: int) -> bool:
    return columns <= _LONGEST_ACROSS[program.type] and _has_folds(program)


@functools.cache
def _has_folds(program: Program) -> bool:
    return any(node.op == "fold" for node in walk(program.outputs))


def group_size(type: Type, columns: int) -> int:
    """As many long rows as stay in the first-level cache from one pass to the next."""
    return min(WIDTHS[type], 1 << (16384 // (SIZES[type] * columns) // 2).bit_length())


class Strided(NamedTuple):
    """A `View`, loaded."""

    address: Word
    sample_step: Word
    column_step: Word


@dataclass
class Group:
    """Up to one vector of samples, and the per-sample values known of them so far."""

    start: Word
    lanes: Lanes
    labels: dict[str, ir.Value]
    known: dict[Node, ir.Value]
    evaluate: Callable[[Sequence[Node]], list[ir.Value]]


class Rows(abc.ABC):
    """What the two schedules share."""

    group_size: WordLike

    def __init__(
        self,
        program: Program,
        simd: Simd,
        chunk: Record,
        inputs: dict[str, Strided],
        derivatives: list[Strided],
    ) -> None:
        self.program, self.simd, self.code, self.builder = program, simd, simd.code, simd.builder
        self.inputs, self.derivatives = inputs, derivatives
        self.columns, self.size = chunk.columns, SIZES[program.type]
        self.passes = schedule(program)
        self.group_size = self._group_size(chunk)
        self.scratch: dict[Node, Word] = {}
        free = chunk.scratch
        for node in (node for step in self.passes for node in step.saves):
            self.scratch[node] = free
            free += self._scratch_elements() * SIZES[node.type]

    @abc.abstractmethod
    def _group_size(self, chunk: Record) -> WordLike: ...

    @abc.abstractmethod
    def _scratch_elements(self) -> Word: ...

    @abc.abstractmethod
    def _fold(self, group: Group, step: Pass, uniform: dict[Node, ir.Value]) -> State:
        """Make the pass; return the states of its folds, one row in each lane."""

    def run_passes(self, group: Group) -> None:
        for step in self.passes:
            uniform = dict(zip(step.uniform, group.evaluate(step.uniform), strict=True))
            results = [node for fold, state in step.folds for node in fold(*state)]
            group.known.update(zip(results, self._fold(group, step, uniform), strict=True))

    def pick(self, group: Group, row: Node, label: str) -> ir.Value:
        """A row whose label is out of range is not read."""
        simd, builder, view = self.simd, self.builder, self.inputs[row.data]
        rows = builder.mul(integers(WORD, range(simd.width)), simd.splat(view.sample_step))
        offsets = builder.add(rows, builder.mul(group.labels[label], simd.splat(self._step(row))))
        addresses = builder.add(simd.splat(view.address + group.start * view.sample_step), offsets)
        return simd.gather(addresses, group.known[in_range(label)], row.type)

    def _step(self, row: Node) -> Word:
        return self.inputs[row.data].column_step

    def _identity(self, step: Pass) -> State:
        return [
            self.simd.constant(value, node.type)
            for fold, state in step.folds
            for value, node in zip(fold.identity, state, strict=True)
        ]

    def _merge(self, step: Pass, a: State, b: State) -> State:
        merged: list[ir.Value] = []
        for fold, state in step.folds:
            left, right, result = merge_graph(fold, state)
            done = len(merged)
            given = dict(zip(left, a[done:], strict=False)) | dict(
                zip(right, b[done:], strict=False)
            )
            merged += self.simd.evaluate(result, given)
        return merged

    def _elements(
        self,
        step: Pass,
        known: dict[Node, ir.Value],
        fetch: Callable[[Node], ir.Value | None],
        save: Callable[[Node, ir.Value], None],
        write: Callable[[Strided, ir.Value], None],
    ) -> State:
        """Compute and store one vector of elements; return the states that they start as."""
        states = [node for _, state in step.folds for node in state]
        rows = [self.program.derivatives[index] for index in step.writes]
        self.simd.evaluate([*states, *step.saves, *rows], known, fetch)
        for node in step.saves:
            save(node, known[node])
        for index, node in zip(step.writes, rows, strict=True):
            write(self.derivatives[index], known[node])
        return [known[node] for node in states]

    def _sweep(self, step: Pass, stride: int, advance: Callable[[Word, State], State]) -> State:
        if not step.folds:
            with self.code.loop(0, self.columns, stride) as column:
                return advance(column, [])
        merge = functools.partial(self._merge, step)
        return self.simd.accumulate(self.columns, stride, self._identity(step), merge, advance)


class AcrossRows(Rows):
    """Each lane has a row of its own, so views must be contiguous from sample to sample."""

    def _group_size(self, chunk: Record) -> WordLike:
        return self.simd.width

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

    def _fold(self, group: Group, step: Pass, uniform: dict[Node, ir.Value]) -> State:
        simd = self.simd

        def advance(column: Word, state: State) -> State:
            def saved(node: Node) -> Word:
                return self.scratch[node] + column * (simd.width * SIZES[node.type])

            def fetch(node: Node) -> ir.Value | None:
                if node in step.loads:
                    return saved(node).load(simd.shaped(SCALARS[node.type]))
                if node.op == "at_label":
                    return self._at_label(group, node.args[0].data, column)
                return self._read(group, node, column) if node.op == "input" else None

            elements = self._elements(
                step,
                dict(uniform),
                fetch,
                lambda node, value: saved(node).store(value),
                lambda view, value: group.lanes.store(self._address(group, view, column), value),
            )
            return self._merge(step, state, elements)

        return self._sweep(step, 1, advance)


class AlongRows(Rows):
    """Lanes hold neighbouring columns. The rows of a group share their per-sample work."""

    def _group_size(self, chunk: Record) -> WordLike:
        return chunk.group if self.passes else self.simd.width

    def _scratch_elements(self) -> Word:
        return self._padded() * self.group_size

    def _padded(self) -> Word:
        return (self.columns + (self.simd.width - 1)) & -self.simd.width

    def _fold(self, group: Group, step: Pass, uniform: dict[Node, ir.Value]) -> State:
        simd, code, builder, width = self.simd, self.code, self.builder, self.simd.width
        identity = self._identity(step)
        # The rows' states, followed by the inner nodes of a binary tree over them.
        trees = [code.allocate(x.type, 2 * width) for x in identity]

        def put(index: WordLike, state: State) -> None:
            for tree, value in zip(trees, state, strict=True):
                builder.store(value, simd.slot(tree, index))

        def get(index: WordLike) -> State:
            return [builder.load(simd.slot(tree, index)) for tree in trees]

        with code.loop(0, group.lanes.count) as row:
            known = {x: simd.splat(builder.extract_element(uniform[x], row.value)) for x in uniform}
            advance = functools.partial(self._advance, step, known, group.start + row, row)
            put(row, self._sweep(step, width, advance))
        if not step.folds:
            return []
        with code.loop(group.lanes.count, width) as row:
            put(row, identity)
        # Each merge halves the lanes that a row takes up, until the root has one lane for each.
        with code.loop(0, width - 1) as index:
            pairs = list(zip(get(2 * index), get(2 * index + 1), strict=True))
            even, odd = ([simd.unzip(a, b, parity) for a, b in pairs] for parity in (0, 1))
            put(index + width, self._merge(step, even, odd))
        return get(2 * width - 2)

    def _advance(
        self,
        step: Pass,
        known: dict[Node, ir.Value],
        sample: Word,
        row: Word,
        column: Word,
        state: State,
    ) -> State:
        simd, builder = self.simd, self.builder
        lanes = Lanes(simd, self.columns - column)

        def address(view: Strided) -> Word:
            return view.address + sample * view.sample_step + column * self.size

        def saved(node: Node) -> Word:
            return self.scratch[node] + (row * self._padded() + column) * SIZES[node.type]

        def fetch(node: Node) -> ir.Value | None:
            if node in step.loads:
                return saved(node).load(simd.shaped(SCALARS[node.type]))
            if node.op == "at_label":
                lane = (self.inputs[node.args[0].data].address[sample] - column).at_most(simd.width)
                here = simd.splat(builder.trunc((lane < 0).choose(-1, lane).value, INT))
                return builder.icmp_signed("==", integers(INT, range(simd.width)), here)
            if node.op == "input":
                return lanes.load(address(self.inputs[node.data]), SCALARS[node.type])
            return None

        elements = self._elements(
            step,
            dict(known),
            fetch,
            lambda node, value: saved(node).store(value),
            lambda view, value: lanes.store(address(view), value),
        )
        merged = self._merge(step, state, elements)
        return [builder.select(lanes.mask, x, old) for x, old in zip(merged, state, strict=True)]
