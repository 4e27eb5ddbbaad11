"""The kernel that runs a program over all samples. Each block leaves partial sums for `finish`."""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from symloss.backends.cuda.device_primitives import (
    AtomicIncrement,
    Load,
    SharedMemory,
    Store,
    ThreadElements,
)
from symloss.backends.cuda.elements import ELEMENTS, INT64
from symloss.backends.cuda.geometry import Geometry
from symloss.backends.cuda.operands import COLUMNS, COUNT, Operand, Sample
from symloss.backends.cuda.partial_sums import ANY, BLOCKS, partial_folds, store_partial
from symloss.backends.cuda.row_passes import RowPasses
from symloss.backends.cuda.source import Folds, KernelCode, KernelSource
from symloss.backends.cuda.teams import Teams
from symloss.ir import ops
from symloss.ir.graph import Node, Varies, walk
from symloss.ir.ops import where
from symloss.ir.signature import LABEL
from symloss.passes.program import Program
from symloss.passes.schedule import schedule

# The address of a count of the samples that need more precision, then `ROOM` of their indices.
FLAGGED, ROOM = "[flagged]", "[room]"
_SIXTEEN_BYTES = ThreadElements(width=4, slots=1, sure=1, span=4)


class Sweep(NamedTuple):
    """All that the kernel's code depends on."""

    program: Program
    # The program in twice the precision. Without it, flagged samples are only listed.
    wide: Program | None
    operands: tuple[Operand, ...]
    # For the term and each derivative, the operand that takes it, or None to sum it.
    outputs: tuple[str | None, ...]
    rank: int
    geometry: Geometry


@functools.cache
def sweep_code(sweep: Sweep) -> KernelCode:
    return _Writer(sweep).write()


def _results(program: Program) -> list[Node]:
    return program.outputs[:-2]


class _Writer:
    def __init__(self, sweep: Sweep) -> None:
        self.sweep, self.program, self.geometry = sweep, sweep.program, sweep.geometry
        self.source = source = KernelSource(sweep.geometry.block)
        source.allow_skipping()
        self.operands = {x.name: x for x in sweep.operands}
        self.count, self.blocks = source.parameter(COUNT), source.parameter(BLOCKS)
        threads, team = source.block.threads, self.geometry.team
        # The samples that a block, or a cluster, takes at a time.
        self.tile = max(threads // team, 1)
        self.member = source.let(f"(block * {threads} + thread) & {team - 1}")
        self.staging = self._reserve_staging()
        self.teams = Teams(source)
        self.partial = source.identity(self._partial_folds(self.program))

    def write(self) -> KernelCode:
        source, program = self.source, self.program
        self._read(Sample(source, self.operands, 0, "0"), Varies.NEVER)
        if self.geometry.lanes and not schedule(program):
            self._several_samples_each(self.geometry.lanes)
        else:
            self._one_sample_each()
        self.teams.merge(self._partial_folds(program), self.partial, source.block.threads)
        store_partial(source, self._partial_folds(program), self.partial)
        return source.code()

    def _one_sample_each(self) -> None:
        source, cluster = self.source, self.source.block.cluster
        first, stride = (f"{x} // {cluster} * {self.tile}" for x in ("block", self.blocks))
        with source.loop(first, self.count, source.let(stride)) as start:
            number = source.let(f"{start} + thread // {self.geometry.team}")
            with source.when(f"{number} < {self.count}"):
                self._sample(number)
            if self.staging:
                self._unstage(start)

    def _several_samples_each(self, lanes: ThreadElements) -> None:
        """The array's last samples, and groups with a flagged one, are done one by one."""
        source, tile = self.source, lanes.slots * lanes.span
        first = f"block * {tile} + thread * {lanes.width}"
        with source.loop(first, self.count, f"{self.blocks} * {tile}") as start:
            pending = source.let(f"{start} + {lanes.offsets[-1]} >= {self.count}")
            with source.when(f"not {pending}"):
                *partial, flagged = self._group(Sample(source, self.operands, 1, start), lanes)
                source.assign([pending], [flagged])
                with source.when(f"not {flagged}"):
                    source.merge(self._partial_folds(self.program), self.partial, partial)
            with source.when(pending), source.loop(0, len(lanes.offsets)) as i:
                offset = f"{i} // {lanes.width} * {lanes.span} + {i} % {lanes.width}"
                number = source.let(f"{start} + {offset}")
                with source.when(f"{number} < {self.count}"):
                    self._sample(number)

    def _group(self, sample: Sample, lanes: ThreadElements) -> list[str]:
        """Write a thread's samples. Return their partial sums, and whether any is flagged."""
        source, program, stored = self.source, self.program, self._stored(self.program)
        fetch = functools.partial(sample.fetch_lanes, lanes=lanes, column=None, left="0")
        folds = [*self._partial_folds(program), (ANY, (program.flag,))]
        values, state = source.evaluate_lanes(lanes, list(stored.values()), folds, fetch)
        for name, value in zip(stored, values, strict=True):
            store = Store(self.operands[name].element, program.type, lanes)
            source.do(store, value, sample.address(name), sample.step(name), 0)
        return state

    def _sample(self, number: str) -> None:
        source, program, wide = self.source, self.program, self.sweep.wide
        sample, lanes = (
            Sample(source, self.operands, self.sweep.rank, number),
            self.geometry.lanes,
        )
        for array in program.arrays:
            if array.domain == LABEL:
                sample.read_label(array.name)
        rows = self._rows(program, sample, lanes)
        if rows and self.geometry.resident:
            rows.read()
        # All loads come first, so that their latencies overlap.
        self._read(sample, Varies.BY_SAMPLE)
        if rows:
            rows.run_passes(self.geometry.resident)
        flagged = self._store_scalars(program, sample, is_last=wide is None)
        if wide is not None:
            with source.when(flagged):
                source.known = {x: source.known[x] for x in source.known if _is_input_of_sample(x)}
                if rows := self._rows(wide, sample, lanes and lanes._replace(slots=1, sure=1)):
                    rows.run_passes(resident=False)
                self._store_scalars(wide, sample, is_last=True)

    def _read(self, sample: Sample, varies: Varies) -> None:
        nodes = (x for x in walk(self.program.outputs) if x.op in (ops.INPUT, ops.pick))
        self.source.read([x for x in nodes if x.varies is varies], sample.fetch)

    def _rows(
        self, program: Program, sample: Sample, lanes: ThreadElements | None
    ) -> RowPasses | None:
        if lanes is None or not schedule(program):
            return None
        write = functools.partial(self._write_row, sample)
        return RowPasses(program, sample, self.teams, self.member, lanes, write)

    def _store_scalars(self, program: Program, sample: Sample, is_last: bool) -> str:
        """Store or add up the sample's results that are no rows; return whether it is flagged."""
        source, folds, stored = (self.source, self._partial_folds(program), self._stored(program))
        (flagged,) = source.evaluate([program.flag], sample.fetch)
        with source.when(f"{self.member} == 0"):
            summed = [node for _, state in folds for node in state]
            values = source.evaluate([*stored.values(), *summed], sample.fetch)
            for name, value in zip(stored, values, strict=False):
                sample.store(name, program.type, value)
            source.merge(folds, self.partial, values[len(stored) :])
            if is_last and program.may_flag:
                with source.when(flagged):
                    self._list_flagged(sample.number)
        return flagged

    def _list_flagged(self, number: str) -> None:
        source, listing = self.source, self.source.parameter(FLAGGED)
        position = source.let(source.call(AtomicIncrement(), listing))
        with source.when(f"{position} < {source.parameter(ROOM)}"):
            source.do(Store(INT64, None), number, f"{listing} + 8 + 8 * {position}")

    def _stored(self, program: Program) -> dict[str, Node]:
        """The results of which there is one for each sample, by their operands."""
        pairs = zip(self.sweep.outputs, _results(program), strict=True)
        return {name: node for name, node in pairs if name and not self.operands[name].is_row}

    def _partial_folds(self, program: Program) -> Folds:
        pairs = zip(self.sweep.outputs, _results(program), strict=True)
        summed = [where(program.flag, 0, node) for name, node in pairs if name is None]
        return partial_folds(summed, ~program.valid)

    def _row_outputs(self) -> Sequence[Operand]:
        return [x for x in self.sweep.operands if x.is_row and x.name in self.sweep.outputs]

    def _reserve_staging(self) -> dict[str, int]:
        """Where each output's rows are in shared memory."""
        lanes = self.geometry.lanes
        if lanes is None or not self.geometry.staged:
            return {}
        sizes = [self.tile * lanes.slots * lanes.span * x.element.size for x in self._row_outputs()]
        *starts, self.source.shared_bytes = itertools.accumulate(sizes, initial=0)
        return {x.name: start for x, start in zip(self._row_outputs(), starts, strict=True)}

    def _write_row(
        self, sample: Sample, index: int, values: str, lanes: ThreadElements, column: str, left: str
    ) -> None:
        source = self.source
        name = self.sweep.outputs[(self.program.term is not None) + index]
        assert name is not None
        element, address = self.operands[name].element, sample.address(name, column)
        if self.staging:
            place = f"thread // {self.geometry.team} * {source.parameter(COLUMNS)} + {column}"
            memory = f"{source.call(SharedMemory())} + {self.staging[name]}"
            address = f"{memory} + ({place}) * {element.size}"
        store = Store(element, self.program.type, lanes, is_shared=bool(self.staging))
        source.do(store, values, address, sample.step(name), left)

    def _unstage(self, start: str) -> None:
        """Copy the tile's rows out, 16 bytes at a time, and then any that remain."""
        source, threads = self.source, self.source.block.threads
        elements = f"min({self.count} - {start}, {self.tile}) * {source.parameter(COLUMNS)}"
        source.line("cuda.syncthreads()")
        for name, element, *_ in self._row_outputs():
            origin = source.let(f"{source.call(SharedMemory())} + {self.staging[name]}")
            target = source.let(Sample(source, self.operands, 1, start).address(name))
            size = source.let(f"{elements} * {element.size}")
            whole = source.let(f"{size} & -16")
            with source.loop("thread * 16", whole, threads * 16) as i:
                wide = ELEMENTS["int32"], None, _SIXTEEN_BYTES
                data = source.call(Load(*wide, is_shared=True), f"{origin} + {i}", 4, 0)
                source.do(Store(*wide), data, f"{target} + {i}", 4, 0)
            i = source.let(f"{whole} + thread * {element.size}")
            with source.when(f"{i} < {size}"):
                data = source.call(Load(element.bits, None, is_shared=True), f"{origin} + {i}")
                source.do(Store(element.bits, None), data, f"{target} + {i}")
        source.line("cuda.syncthreads()")


def _is_input_of_sample(node: Node) -> bool:
    return node.op is ops.INPUT and Varies.BY_COLUMN not in node.varies
