"""A formula's candidate guards: which samples each flags, and what it costs.

Costs are in machine operations per element, and count the time of the typical samples that a guard
sends on to more precision. They are sums of integers, so every machine makes the same choices.
"""

import functools
import operator
from collections.abc import Collection, Sequence

import numpy as np

from symloss import interpret
from symloss.accuracy.points import Points, is_flagged
from symloss.guards.candidates import RANGE_TESTS, Guard, candidates, guarded, standing_guards
from symloss.guards.typical_inputs import Typical
from symloss.ir import ops
from symloss.ir.graph import Node, Type, Varies, constant, walk
from symloss.ir.signature import Signature
from symloss.passes.precision import lower
from symloss.passes.precision.flags import fails, uses
from symloss.passes.precision.values import Values

# How many times longer a sample takes in twice the precision.
WIDE_SLOWDOWN = 20
# An operation on a row's total, as a share of one on each of its elements.
_PER_SAMPLE = 0.125
# What reading, validating and writing take beside the formula.
_OVERHEAD = 12
_WEIGHT_UNIT = 2.0**-30
_ALWAYS = constant(True, Type.BOOL)


class Hits:
    """Where tests hold, with eight samples to a byte."""

    def __init__(self, columns: list[np.ndarray], samples: np.ndarray) -> None:
        # For each batch, by test and column. A guard around a node is taken to count everywhere.
        self.columns = columns
        # For all the batches in a row, by test: the samples that each guard really flags.
        self.samples = samples
        self._pairs: dict[tuple[int, int], np.ndarray] = {}

    def of_pairs(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The samples in which two tests hold in one column."""
        pairs = list(zip(first.tolist(), second.tolist(), strict=True))
        if new := [pair for pair in pairs if pair not in self._pairs]:
            a, b = np.array(new).T
            found = np.hstack([_in_any_column(x[a] & x[b]) for x in self.columns])
            self._pairs.update(zip(new, found, strict=True))
        rows = [self._pairs[pair] for pair in pairs]
        return np.array(rows, np.uint8).reshape(len(pairs), self.samples.shape[1])

    def extended(self, other: Hits) -> Hits:
        return Hits(self.columns + other.columns, np.hstack([self.samples, other.samples]))


class CandidateCosts:
    """Guards that other outputs have, and which are `shared` with them, cost half as much."""

    def __init__(
        self,
        signature: Signature,
        outputs: Sequence[Node],
        typical_batches: Sequence[Typical],
        shared: Collection[Guard],
    ) -> None:
        self.outputs, self.standing = outputs, standing_guards(outputs)
        self.guards = list(dict.fromkeys(candidates(signature, outputs)))
        self.conditions = [guard.condition for guard in self.guards]
        self._has_rows = signature.has_rows
        self._tests = {type: self._lower(type) for type in (Type.FLOAT32, Type.FLOAT64)}

        plain = walk(lower(outputs, Type.FLOAT32).outputs)
        self.plain_cost = self.operations(plain) + _OVERHEAD
        known = set(plain)
        # One more operation merges the test with the others.
        self.work = np.array(
            [self.operations([x, *_beyond(x, known)]) for x in self._tests[Type.FLOAT32][0]]
        )
        self.work[[guard in shared for guard in self.guards]] /= 2
        # Kernels check these over a whole block, for one operation each.
        self.work[[guard.op in RANGE_TESTS for guard in self.guards]] /= 3

        self._on_typical = self.hits([batch.points for batch in typical_batches])
        self._weights = np.hstack([x.weights[::8] // _WEIGHT_UNIT for x in typical_batches]).astype(
            int
        )
        self._spared = ~self.standing_hits([batch.points for batch in typical_batches])
        self._wide_cost = WIDE_SLOWDOWN * self.plain_cost
        self.costs = self.work + self._wide_cost * self._rate(self._on_typical.samples)
        self.rates = self._rate(self._on_typical.of_pairs(*[np.arange(len(self.guards))] * 2))
        typical = np.packbits(np.hstack([batch.is_typical for batch in typical_batches]))
        self.is_quiet = ~(self._on_typical.samples & typical).any(axis=1)

    def operations(self, nodes: Sequence[Node]) -> float:
        """What the machine nodes take for each element."""
        computed = [x for x in nodes if x.args and x.varies]
        by_element = sum(Varies.BY_COLUMN in x.varies or x.op is ops.FOLD for x in computed)
        share = _PER_SAMPLE if self._has_rows else 1.0
        return by_element + (len(computed) - by_element) * share

    def pair_costs(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        delay = self._wide_cost * self._rate(self._on_typical.of_pairs(first, second))
        return np.asarray(self.work[first] + self.work[second] + delay)

    def hits(self, batches: Sequence[Points]) -> Hits:
        columns, samples = [], []
        for points in batches:
            tests, usage, use_of = self._tests[points.type]
            bits = _packed(interpret.evaluate([*tests, *usage], points.inputs), points)
            columns.append(bits[: len(tests)])
            samples.append(_in_any_column(columns[-1] & bits[len(tests) :][use_of]))
        return Hits(columns, np.hstack(samples))

    def standing_hits(self, batches: Sequence[Points]) -> np.ndarray:
        nodes = guarded(self.outputs, self.standing)
        return np.hstack([np.packbits(is_flagged(nodes, points)) for points in batches])

    def _rate(self, hits: np.ndarray) -> np.ndarray:
        counts = np.bitwise_count(hits & self._spared)
        return np.asarray(counts @ self._weights * _WEIGHT_UNIT)

    def _lower(self, type: Type) -> tuple[list[Node], list[Node], list[int]]:
        """Each guard's test, the distinct conditions under which guards count, and each one's."""
        used = {
            x: functools.reduce(operator.and_, y, _ALWAYS)
            for x, y in uses(self.outputs).items()
            if Varies.BY_J not in x.varies
        }
        nodes = [self.outputs[0] if guard.node is None else guard.node for guard in self.guards]
        real = [
            guard.op(node, *guard.operands, data=guard.data) if condition is None else condition
            for guard, node, condition in zip(self.guards, nodes, self.conditions, strict=True)
        ]
        distinct = {use: index for index, use in enumerate(dict.fromkeys(used.values()))}
        values = Values([*self.outputs, *real, *distinct], type)
        tests = [values[x] if x.type is Type.BOOL else fails(x, values) for x in real]
        return tests, [values[x] for x in distinct], [distinct[used[node]] for node in nodes]


def _packed(flags: Sequence[np.ndarray], points: Points) -> np.ndarray:
    columns = points.columns
    bits = np.empty((len(flags), columns, -(-len(points) // 8)), np.uint8)
    for row, flag in zip(bits, flags, strict=True):
        if flag.shape[:1] != (len(points),):
            flag = np.broadcast_to(flag, (len(points), columns))
        row[:] = np.packbits(flag.T, axis=1)
    return bits


def _in_any_column(bits: np.ndarray) -> np.ndarray:
    return np.asarray(np.bitwise_or.reduce(bits, axis=1))


def _beyond(node: Node, known: set[Node]) -> set[Node]:
    """The node and what it needs, short of the known ones."""
    found: set[Node] = set()
    stack = [node]
    while stack:
        if (node := stack.pop()) not in known and node not in found:
            found.add(node)
            stack += node.args
    return found
