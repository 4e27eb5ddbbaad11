"""The passes over a group of rows, vectorised `across` short rows and `along` long ones."""

import abc
import enum
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from llvmlite import ir

from symloss.backends.cpu.check_writer import CheckWriter
from symloss.backends.cpu.code import WORD, Record, Word, WordLike
from symloss.backends.cpu.fission import Stages
from symloss.backends.cpu.records import CACHE_LINE, View
from symloss.backends.cpu.scratch import scratch_of
from symloss.backends.cpu.simd import LOOKAHEAD, RUN, SIZES, WIDTHS, Lanes, Simd, State, integers
from symloss.backends.llvm_printer import LlvmPrinter
from symloss.ir import ops
from symloss.ir.folds import Fold
from symloss.ir.graph import Node, Type, Varies
from symloss.passes.program import Program, in_range
from symloss.passes.schedule import Pass, merge_graph, schedule

# The row length up to which transposing one array costs less than one horizontal reduction a row.
_WORTH_TRANSPOSING = {Type.FLOAT32: 130, Type.FLOAT64: 84}
_LONGEST_TRANSPOSED = 144
# In Fortran order each column is a memory stream. Rows longer than this are transposed instead.
_LONGEST_IN_PLACE = 512
_GROUP_BYTES = 65536
# A pass prefetches for the other passes only if it has this many operations for each array.
_OPERATIONS_PER_STREAM = 4


class Direction(enum.Enum):
    """The axis that is vectorised."""

    ALONG = "along a row"
    ACROSS = "across short rows"
    # Reduces in the order of ALONG, so that a row's results do not depend on its layout.
    ACROSS_LONG = "across long rows, in Fortran order"


def direction_for(program: Program, columns: int, adjacent_rows: int = 1) -> Direction:
    """`adjacent_rows` is the number of samples in Fortran order, and 1 in C order."""
    if program.has_second_index:
        return Direction.ALONG
    if columns <= _longest_across(program):
        return Direction.ACROSS
    fills_lanes = schedule(program.general or program) and adjacent_rows >= WIDTHS[program.type]
    is_across = fills_lanes and columns <= _LONGEST_IN_PLACE
    return Direction.ACROSS_LONG if is_across else Direction.ALONG


@functools.cache
def _longest_across(program: Program) -> int:
    """The longest row to vectorise across. More reductions raise it; more arrays lower it."""
    program = program.general or program
    passes, width = schedule(program), WIDTHS[program.type]
    if not (folding := sum(bool(x.folds) for x in passes)):
        return width // 2 if passes else 0
    transposed = max(len(scanned(program)) + sum(program.fills_row), 1)
    longest = _WORTH_TRANSPOSING[program.type] * folding // transposed
    return min(max(longest, width), _LONGEST_TRANSPOSED)


@functools.cache
def scanned(program: Program) -> set[str]:
    """The inputs that some pass reads in full. Others are only indexed by a label, in place."""
    return {node.data for step in schedule(program.general or program) for node in step.reads}


def group_size(type: Type, columns: int) -> int:
    """How many long rows go through each pass together: few enough to stay in the cache."""
    return min(WIDTHS[type], 1 << (_GROUP_BYTES // (SIZES[type] * columns) // 2).bit_length())


class Strided(NamedTuple):
    """The fields of a `View`, loaded into registers."""

    address: Word
    sample_step: Word
    column_step: Word
    upcoming: Word


def _views_of(
    program: Program, chunk: Record
) -> tuple[dict[str, Strided], Strided | None, list[Strided]]:
    """The inputs by name, the values if the program has them, and the derivatives."""
    count = len(program.arrays) + (program.term is not None) + len(program.derivatives)
    records = [Record(View, chunk.views, index) for index in range(count)]
    views = [Strided(x.address, x.sample_step, x.column_step, x.upcoming) for x in records]
    inputs = {array.name: view for array, view in zip(program.arrays, views, strict=False)}
    values = views[len(program.arrays)] if program.term is not None else None
    return inputs, values, views[count - len(program.derivatives) :]


@dataclass
class Group:
    """Up to one vector of samples, and their per-sample values that are computed so far."""

    start: Word
    lanes: Lanes
    labels: dict[str, ir.Value]
    known: dict[Node, ir.Value]
    fetch: Callable[[Group, Node], ir.Value | None]

    def evaluate(self, nodes: Sequence[Node]) -> list[ir.Value]:
        return self.lanes.simd.evaluate(nodes, self.known, functools.partial(self.fetch, self))


class Tree:
    """Stack memory for a pairwise reduction: `leaves` partial results, then the inner nodes."""

    def __init__(self, simd: Simd, like: State, leaves: int) -> None:
        self._simd, self._leaves = simd, leaves
        self._parts = [simd.code.allocate(x.type, 2 * leaves) for x in like]

    def __setitem__(self, index: WordLike, state: State) -> None:
        for part, value in zip(self._parts, state, strict=True):
            self._simd.builder.store(value, self._simd.slot(part, index))

    def __getitem__(self, index: WordLike) -> State:
        return [self._simd.builder.load(self._simd.slot(part, index)) for part in self._parts]

    def root(self, merge: Callable[[State, State], State]) -> State:
        with self._simd.code.loop(0, self._leaves - 1) as index:
            self[index + self._leaves] = merge(self[2 * index], self[2 * index + 1])
        return self[2 * self._leaves - 2]


def merged_states(
    printer: LlvmPrinter,
    folds: Sequence[tuple[Fold, tuple[Node, ...]]],
    a: State,
    b: State,
    b_is_fresh: bool = False,
) -> State:
    """Combine two partial results of some reductions.

    `b_is_fresh` says that `b` comes from single elements, so that its constant parts simplify.
    """
    merged: list[ir.Value] = []
    for fold, state in folds:
        left, right, result = merge_graph(fold, state)
        if b_is_fresh:
            pairs = zip(state, right, strict=True)
            result = list(fold.merge(left, [x if x.op is ops.CONSTANT else y for x, y in pairs]))
        done = len(merged)
        given = dict(zip(left, a[done:], strict=False)) | dict(zip(right, b[done:], strict=False))
        merged += printer.evaluate(result, given)
    return merged


class RowLoops(abc.ABC):
    """Writes the passes over a group of rows. Subclasses choose the vectorised axis."""

    group_size: WordLike

    def __init__(
        self,
        program: Program,
        simd: Simd,
        chunk: Record,
        check_writer: CheckWriter,
    ) -> None:
        self.program, self.simd, self.code, self.builder = program, simd, simd.code, simd.builder
        self.inputs, self.values, self.derivatives = _views_of(program, chunk)
        self.check_writer = check_writer
        self.columns, self.size = chunk.columns, SIZES[program.type]
        self.samples, self.passes = chunk.samples, schedule(program)
        self.group_size = self._group_size(chunk)
        self._stages: dict[Pass, Stages] = {}
        self.chunk, offsets = chunk, scratch_of(program).offsets.items()
        self.scratch = {x: chunk.scratch + self._scratch_elements() * at for x, at in offsets}

    @abc.abstractmethod
    def _group_size(self, chunk: Record) -> WordLike: ...

    @abc.abstractmethod
    def _stride(self) -> int:
        """The columns that one step of a pass covers."""

    @abc.abstractmethod
    def _scratch_elements(self) -> Word: ...

    @abc.abstractmethod
    def _fold(self, group: Group, step: Pass, uniform: dict[Node, ir.Value]) -> State:
        """Write one pass; return the results of its reductions, with one row in each lane."""

    def stages(self, step: Pass) -> Stages:
        if step not in self._stages:
            roots = self._roots(step)
            self._stages[step] = Stages(
                self.simd, self._stride(), roots, Varies.BY_COLUMN, step.loads
            )
        return self._stages[step]

    def run_passes(self, group: Group) -> None:
        for step in self.passes:
            uniform = dict(zip(step.uniform, group.evaluate(step.uniform), strict=True))
            results = [node for fold, state in step.folds for node in fold(*state)]
            group.known.update(zip(results, self._fold(group, step, uniform), strict=True))

    def pick(self, group: Group, row: Node, label: str) -> ir.Value:
        """Gather each row's element at its label. Rows whose label is out of range are not read."""
        simd, builder, view = self.simd, self.builder, self.inputs[row.data]
        first = view.address + group.start * view.sample_step
        if row.varies is Varies.BY_ELEMENT and row.data not in scanned(self.program):
            self._prefetch_picks(group, view, self.inputs[label].address)
        rows = builder.mul(integers(WORD, range(simd.width)), simd.splat(view.sample_step))
        offsets = builder.add(rows, builder.mul(group.labels[label], simd.splat(view.column_step)))
        addresses = builder.add(simd.splat(first), offsets)
        return simd.gather(addresses, group.known[in_range(label)], row.type)

    def _prefetch_picks(self, group: Group, view: Strided, labels: Word) -> None:
        code, simd, start = self.code, self.simd, group.start + self.group_size
        stop = (start + self.group_size).at_most(self.samples)
        with code.either(view.sample_step <= 2 * CACHE_LINE) as (short, long):
            # With rows this short the gathers touch nearly every cache line, so prefetch them all.
            with short, code.loop(0, view.sample_step, 8) as offset:
                first = view.address + group.start * view.sample_step
                simd.prefetch(first + offset * simd.width + 2 * LOOKAHEAD, 8)
            with long, code.loop(start, stop) as sample:
                picked = sample * view.sample_step + labels[sample] * view.column_step
                simd.prefetch(view.address + picked, 1)

    def _streams(self, step: Pass) -> list[tuple[Strided, bool, Pass]]:
        """What a pass prefetches: each view, whether it is an output, and its first user.

        The costliest pass prefetches for all passes, so that memory traffic overlaps its work.
        """
        readers = {node: x for x in reversed(self.passes) for node in x.reads}
        streams = [
            *(
                (self.inputs[x.data], False, readers[x])
                for x in readers
                if Varies.BY_SAMPLE in x.varies
            ),
            *((self.derivatives[index], True, x) for x in self.passes for index in x.writes),
        ]
        costliest = max(self.passes, key=lambda x: x.size)
        if costliest.size < _OPERATIONS_PER_STREAM * len(streams):
            return [stream for stream in streams if stream[2] is step]
        return streams if step is costliest else []

    def _identity(self, step: Pass) -> State:
        return [
            self.simd.constant(value, node.type)
            for fold, state in step.folds
            for value, node in zip(fold.identity, state, strict=True)
        ]

    def _merge(self, step: Pass, a: State, b: State, b_is_fresh: bool = False) -> State:
        return merged_states(self.simd, step.folds, a, b, b_is_fresh)

    def _roots(self, step: Pass) -> list[Node]:
        states = [node for _, state in step.folds for node in state]
        written = [self.program.derivatives[i] for i in step.writes]
        return [*states, *step.saves, *written, *(check.node for check in step.checks)]

    def _elements(
        self,
        step: Pass,
        lanes: Lanes,
        known: dict[Node, ir.Value],
        fetch: Callable[[Node], ir.Value | None],
        save: Callable[[Node, ir.Value], None],
        write: Callable[[Strided, ir.Value], None],
    ) -> State:
        """Compute and store one vector of elements; return their inputs to the reductions."""
        self.simd.evaluate(self._roots(step), known, fetch)
        self.check_writer.note(step.checks, known, lanes)
        for node in step.saves:
            save(node, known[node])
        for index in step.writes:
            write(self.derivatives[index], known[self.program.derivatives[index]])
        return [known[node] for _, state in step.folds for node in state]

    def _sweep(self, step: Pass, count: Word, run: Callable[[Word, Word, State], State]) -> State:
        """Write a pass over `count` columns, as a loop of short `run(start, stop, state)`s."""
        stride = self._stride()
        if step.folds:
            merge = functools.partial(self._merge, step)
            return self.simd.accumulate(count, stride, self._identity(step), merge, run)
        if not self.stages(step).exist:
            return run(self.code.word(0), count, [])
        with self.code.loop(0, count, stride * RUN) as start:
            return run(start, (start + stride * RUN).at_most(count), [])
