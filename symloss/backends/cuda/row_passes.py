"""The passes of a team of threads over the rows of one sample."""

import functools
from collections.abc import Callable, Sequence

from symloss.backends.cuda.device_primitives import At, Inside, ThreadElements
from symloss.backends.cuda.operands import COLUMNS, Sample
from symloss.backends.cuda.source import Fetch, identity_of
from symloss.backends.cuda.teams import Teams
from symloss.errors import InputTypeError
from symloss.ir import ops
from symloss.ir.graph import Node, Type, Varies, make, variable, walk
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
            # A loop over j computes its operands again, so nothing has to be kept for it.
            kept = [x for x in step.saves if any(x in later.loads for later in self.passes)]
            if not (step.folds or step.writes or (resident and kept)):
                continue
            state = self._elements(step, self.first, kept) if resident else self._streamed(step)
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
        if node is ops.position(Type.FLOAT64):
            return source.let(
                f"({''.join(f'float({column} + {x}), ' for x in self.lanes.offsets)})"
            )
        if node.op is ops.POSITION:
            narrowed = ops.convert(ops.position(Type.FLOAT64), node.type)
            return source.evaluate_lanes(self.lanes, [narrowed], [], self._fetcher(column))[0][0]
        if node.op is ops.FOLD_OVER_J:
            return self._over_j(node, self._fetcher(column))
        if Varies.BY_COLUMN in node.varies:
            return self.sample.fetch_lanes(node, self.lanes, column, left)
        return self.sample.fetch(node)

    def _over_j(self, wanted: Node, fetch: Fetch) -> str:
        """Write one loop for all the folds of the wanted one's pass, for a thread's elements."""
        source, lanes = self.source, self.lanes
        nodes = next(step.over_j for step in self.passes if wanted in step.over_j)
        folds = list(dict.fromkeys((x.data[0], x.args) for x in nodes))
        states = [node for _, state in folds for node in state]
        body = _loop_body(states)
        at_j = [x for x in body if x.op is ops.at_j]
        operands = (x for node in body if node.op is not ops.at_j for x in node.args)
        if own := [x for x in dict.fromkeys(operands) if _is_at_i(x) and x not in source.known]:
            values, _ = source.evaluate_lanes(lanes, own, [], fetch)
            source.known.update(zip(own, values, strict=True))
        total = source.identity(folds, lanes)
        with source.loop(0, self.columns, RUN) as start:
            run = source.identity(folds, lanes)
            with source.loop(start, source.let(f"min({start} + {RUN}, {self.columns})")) as j:
                with source.scope():
                    source.known = {x: y for x, y in source.known.items() if not _is_at_i(x)}
                    fetch_at_j = functools.partial(self.sample.fetch_in_column, j)
                    others = source.evaluate([x.args[0] for x in at_j], fetch_at_j)
                source.known.update(zip(at_j, others, strict=True))
                source.merge(folds, run, source.evaluate_lanes(lanes, states, [], fetch)[0], lanes)
            source.merge(folds, total, run, lanes)
        parts = [ops.FOLD_OVER_J(*x, data=(fold, i)) for fold, x in folds for i in range(len(x))]
        source.known.update(zip(parts, total, strict=True))
        return source.known[wanted]


def _is_at_i(node: Node) -> bool:
    return Varies.BY_COLUMN in node.varies and Varies.BY_J not in node.varies


def _loop_body(states: Sequence[Node]) -> dict[Node, None]:
    body: dict[Node, None] = {}
    stack = list(states)
    while stack:
        if (node := stack.pop()) not in body and Varies.BY_J in node.varies:
            body[node] = None
            stack += node.args
    return body


def require_supported(program: Program) -> None:
    """No row is saved on a GPU, so an element at j has to come from the inputs at j."""
    nodes = walk(program.outputs)
    if ops.has_second_index(x.args[0] for x in nodes if x.op is ops.at_j) or any(
        x.op is ops.SCAN for x in nodes
    ):
        raise InputTypeError(
            f"{program.signature.name} takes a sort, a running sum, or a sum over an index of "
            "another such sum. Those do not run on a GPU yet: move the arrays to the CPU"
        )


def _padded(state: Sequence[Node], identity: Sequence[Node]) -> tuple[Node, ...]:
    # Elements outside the row become the identity. `where` would make truth values real numbers.
    return tuple(
        make(ops.where, (_INSIDE, node, padding), None, node.type, Varies.BY_ELEMENT)
        for node, padding in zip(state, identity, strict=True)
    )
