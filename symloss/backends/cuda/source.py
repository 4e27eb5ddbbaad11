"""The Python source of one numba-cuda kernel, written line by line."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from symloss.backends.cuda.device_primitives import (
    Compute,
    DevicePrimitive,
    Graph,
    Load,
    ThreadElements,
)
from symloss.backends.cuda.elements import INT64
from symloss.ir import ops
from symloss.ir.folds import Fold
from symloss.ir.graph import Node, Type, Varies, constant, make, variable
from symloss.passes.schedule import merge_graph

# Gives the variable that holds a node which is read rather than computed, or else None.
type Fetch = Callable[[Node], str | None]
# Folds, each with the state that an element starts as.
type Folds = Sequence[tuple[Fold, tuple[Node, ...]]]

# A kernel does nothing if the int64 at the first of these parameters equals the second.
SKIP_FLAG, SKIP_IF = "[skip flag]", "[skip if]"


class ThreadBlock(NamedTuple):
    """A kernel's blocks of threads. Those of a cluster can reach each other's shared memory."""

    threads: int
    warp: int
    cluster: int = 1
    # The most registers that a thread may use.
    registers: int = 64


@dataclass(frozen=True, eq=False)
class KernelCode:
    text: str
    primitives: Mapping[str, DevicePrimitive]
    # Each parameter's type, or None for an int64, by the key under which a launch is given it.
    parameters: Mapping[str, Type | None]
    block: ThreadBlock
    shared_bytes: int

    def function(self, cuda: Any, implement: Callable[[DevicePrimitive], Any]) -> Any:
        namespace = {name: implement(primitive) for name, primitive in self.primitives.items()}
        namespace |= {"cuda": cuda, "__name__": __name__}
        exec(self.text, namespace)
        return namespace["kernel"]


class KernelSource:
    """Values are handled as variable names. `known` has the name of each node that is in scope."""

    def __init__(self, block: ThreadBlock) -> None:
        self.block, self.shared_bytes = block, 0
        self.known: dict[Node, str] = {}
        self._lines: list[str] = []
        self._primitives: dict[DevicePrimitive, str] = {}
        self._parameters: dict[str, Type | None] = {}
        self._depth, self._numbers = 1, itertools.count()
        self.line("thread = cuda.threadIdx.x")
        self.line("block = cuda.blockIdx.x")
        self.line(f"lane = thread & {block.warp - 1}")

    def code(self) -> KernelCode:
        header = f"def kernel({', '.join(map(self.parameter, self._parameters))}):"
        primitives = {name: primitive for primitive, name in self._primitives.items()}
        text = "\n".join([header, *self._lines])
        return KernelCode(text, primitives, self._parameters, self.block, self.shared_bytes)

    def parameter(self, key: str, type: Type | None = None) -> str:
        """The variable for a kernel parameter. Keys hold users' names, so it is only numbered."""
        self._parameters.setdefault(key, type)
        return f"p{list(self._parameters).index(key)}_"

    def _new_name(self) -> str:
        # Numba names a temporary by a variable and an offset, so v2 at 1982 would be v21 at 982.
        return f"v{next(self._numbers)}_"

    def line(self, text: str) -> None:
        self._lines.append("    " * self._depth + text)

    def let(self, expression: str | int) -> str:
        name = self._new_name()
        self.line(f"{name} = {expression}")
        return name

    def unpack(self, expression: str, count: int) -> list[str]:
        names = [self._new_name() for _ in range(count)]
        self.line(f"{', '.join(names)}, = {expression}")
        return names

    def assign(self, variables: Sequence[str], values: Sequence[str]) -> None:
        for name, value in zip(variables, values, strict=True):
            self.line(f"{name} = {value}")

    def call(self, primitive: DevicePrimitive, *arguments: str | int) -> str:
        name = f"{type(primitive).__name__.lower()}{len(self._primitives)}"
        listed = "".join(f"{argument}, " for argument in arguments)
        return f"{self._primitives.setdefault(primitive, name)}(({listed}))"

    def do(self, primitive: DevicePrimitive, *arguments: str | int) -> None:
        self.line(self.call(primitive, *arguments))

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Nodes that are evaluated inside are forgotten at the end."""
        outside, self.known = self.known, dict(self.known)
        yield
        self.known = outside

    @contextlib.contextmanager
    def _suite(self, header: str) -> Iterator[None]:
        self.line(header)
        self._depth += 1
        with self.scope():
            yield
        self._depth -= 1

    def when(self, condition: str) -> contextlib.AbstractContextManager[None]:
        return self._suite(f"if {condition}:")

    @contextlib.contextmanager
    def loop(self, start: str | int, stop: str | int, step: str | int = 1) -> Iterator[str]:
        # A `range` with a step would cost a 64-bit division.
        index = self.let(start)
        with self._suite(f"while {index} < {stop}:"):
            yield index
            self.line(f"{index} += {step}")

    def allow_skipping(self) -> None:
        """Return at once if the flag says so. An address of 0 stands for no flag."""
        flag, value = self.parameter(SKIP_FLAG), self.parameter(SKIP_IF)
        with self.when(f"{flag} != 0 and {self.call(Load(INT64, None), flag)} == {value}"):
            self.line("return")

    def read(self, nodes: Sequence[Node], fetch: Fetch) -> None:
        """Load these nodes now, ahead of their use."""
        self._cut(nodes, fetch)

    def evaluate(self, nodes: Sequence[Node], fetch: Fetch = lambda node: None) -> list[str]:
        missing = [x for x in dict.fromkeys(nodes) if x not in self.known]
        if missing:
            self.known.update(zip(missing, self._compute(missing, fetch), strict=True))
        return [self.known[node] for node in nodes]

    def evaluate_lanes(
        self, lanes: ThreadElements, nodes: Sequence[Node], folds: Folds, fetch: Fetch
    ) -> tuple[list[str], list[str]]:
        """The nodes as tuples over a thread's elements, and the merged state of those elements."""
        outputs = [*nodes, *(node for _, state in folds for node in state)]
        names = self._compute(outputs, fetch, len(lanes.offsets), _merge_of(folds))
        return names[: len(nodes)], names[len(nodes) :]

    def identity(self, folds: Folds, lanes: ThreadElements | None = None) -> list[str]:
        """New variables that hold the folds' identities, to `merge` into: tuples, with `lanes`."""
        nodes = [node for fold, state in folds for node in identity_of(fold, state)]
        return self._compute(nodes, lambda node: None, lanes and len(lanes.offsets))

    def merge(
        self,
        folds: Folds,
        state: Sequence[str],
        other: Sequence[str],
        lanes: ThreadElements | None = None,
    ) -> None:
        """Merge `other` into the variables of `state`."""
        compute = Compute(_merge_of(folds), lanes and len(lanes.offsets))
        self.line(f"{', '.join(state)}, = {self.call(compute, *state, *other)}")

    def _compute(self, outputs: Sequence[Node], fetch: Fetch, *options: Any) -> list[str]:
        graph, arguments = self._cut(outputs, fetch)
        return self.unpack(self.call(Compute(graph, *options), *arguments), len(outputs))

    def _cut(self, outputs: Sequence[Node], fetch: Fetch) -> tuple[Graph, list[str]]:
        """The graph between the outputs and what is known or fetched, and its arguments."""
        copies: dict[Node, Node] = {}
        inputs: dict[Node, str] = {}
        stack = [(node, False) for node in reversed(outputs)]
        while stack:
            node, ready = stack.pop()
            if node in copies:
                continue
            if ready or node.op is ops.CONSTANT:
                args = tuple(copies[arg] for arg in node.args)
                copies[node] = make(node.op, args, node.data, node.type, node.varies)
            elif name := self.known.get(node) or fetch(node):
                copies[node] = variable(str(len(inputs)), Varies.BY_ELEMENT, node.type)
                self.known[node] = inputs[copies[node]] = name
            else:
                stack.append((node, True))
                stack.extend((arg, False) for arg in reversed(node.args))
        return Graph(tuple(inputs), tuple(copies[x] for x in outputs)), list(inputs.values())


def identity_of(fold: Fold, state: Sequence[Node]) -> tuple[Node, ...]:
    return tuple(constant(x, node.type) for x, node in zip(fold.identity, state, strict=True))


def _merge_of(folds: Folds) -> Graph:
    """All the folds as one, whose state is theirs one after another."""

    def merge(left: Sequence[Node], right: Sequence[Node]) -> list[Node]:
        merged: list[Node] = []
        for fold, state in folds:
            own = slice(len(merged), len(merged) + len(state))
            merged += fold.merge(left[own], right[own])
        return merged

    states = [node for _, state in folds for node in state]
    left, right, merged = merge_graph(Fold("joint", (), merge), states)
    return Graph((*left, *right), tuple(merged))
