"""The passes of a team of threads over the rows of one sample."""

import functools
from collections.abc import Callable, Sequence

from symloss.backends.cuda.device_primitives import At, Inside, ThreadElements
from symloss.backends.cuda.operands import COLUMNS, Sample
from symloss.backends.cuda.source import Fetch, identity_of
from symloss.backends.cuda.teams import Teams
from symloss.ir import ops
from symloss.ir.graph import Node, Type, Varies, make, variable
from symloss.passes.program import Program
from symloss.passes.schedule import Pass, schedule

# A thread adds so many steps of a long row into one run, and then adds the runs, for accuracy.
RUN = 32
_INSIDE = variable("[inside]", Varies.BY_COLUMN, Type.BOOL)

# write(position of a derivative, a thread's values, their lanes, first column, columns left)
RowWriter = Callable[[int, str, ThreadElements, str, str], None]


class RowPasses:
    """Writes the passes for one thread, whose position in its team is `member`."""

    def __init__(
        self,
        program: Program,
        sample: Sample,
        teams: Teams,
        member: str,
        lanes: ThreadElements,
        write: RowWriter,
    ) -> None:
        self.program, self.sample, self.teams, self.source = (program, sample, teams, sample.source)
        self.lanes, self.write, self.passes = lanes, write, schedule(program)
        self.columns = self.source.parameter(COLUMNS)
        self.first = self.source.let(f"{member} * {lanes.width}")

    def read(self) -> None:
        """Load the whole of each row into registers."""
        rows = [x for step in self.passes for x in step.reads if Varies.BY_SAMPLE in x.varies]
        self.source.read(rows, self._fetcher(self.first))

    def run_passes(self, resident: bool) -> None:
        source = self.source
        for step in self.passes:
            source.evaluate(step.uniform, self.sample.fetch)
            state = (
                self._elements(step, self.first, step.saves) if resident else self._streamed(step)
            )
            if step.folds:
                self.teams.merge(step.folds, state, self.lanes.span // self.lanes.width)
                results = [node for fold, start in step.folds for node in fold(*start)]
                source.known.update(zip(results, state, strict=True))

    def _streamed(self, step: Pass) -> list[str]:
        source, stride = self.source, self.lanes.slots * self.lanes.span
        if not step.folds:
            with source.loop(self.first, self.columns, stride) as column:
                return self._elements(step, column)
        state = source.identity(step.folds)
        with source.loop(self.first, self.columns, stride * RUN) as start:
            run, stop = source.identity(step.folds), f"{start} + {stride * RUN}"
            with source.loop(start, source.let(f"min({stop}, {self.columns})"), stride) as column:
                source.merge(step.folds, run, self._elements(step, column))
            source.merge(step.folds, state, run)
        return state

    def _elements(self, step: Pass, column: str, kept: Sequence[Node] = ()) -> list[str]:
        """Write a thread's elements from this column on, and return their merged state."""
        source, fetch = self.source, self._fetcher(column)
        nodes = [*(self.program.derivatives[index] for index in step.writes), *kept]
        folds = [(fold, _padded(state, identity_of(fold, state))) for fold, state in step.folds]
        with source.scope():
            values, state = source.evaluate_lanes(self.lanes, nodes, folds, fetch)
        for index, row in zip(step.writes, values, strict=False):
            self.write(index, row, self.lanes, column, f"{self.columns} - {column}")
        source.known.update(zip(kept, values[len(step.writes) :], strict=True))
        return state

    def _fetcher(self, column: str) -> Fetch:
        return functools.partial(self._fetch, column, f"{self.columns} - {column}")

    def _fetch(self, column: str, left: str, node: Node) -> str | None:
        source = self.source
        if node is _INSIDE:
            return source.let(source.call(Inside(self.lanes), left))
        if node.op is ops.at_label:
            label = self.sample.labels[node.args[0].data]
            return source.let(source.call(At(self.lanes), f"{label} - {column}"))
        if Varies.BY_COLUMN in node.varies:
            return self.sample.fetch_lanes(node, self.lanes, column, left)
        return self.sample.fetch(node)


def _padded(state: Sequence[Node], identity: Sequence[Node]) -> tuple[Node, ...]:
    # Elements outside the row become the identity. `where` would make truth values real numbers.
    return tuple(
        make(ops.where, (_INSIDE, node, padding), None, node.type, Varies.BY_ELEMENT)
        for node, padding in zip(state, identity, strict=True)
    )
