"""Placing guards where measurement shows that the rewrites were not enough.

A guard sends a sample on to more precision. Most formulas need none. Where a few cheap tests catch
every failure and spare everyday inputs, they are used; otherwise the output carries a running
error bound, which catches any failure at about three times the arithmetic.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from symloss.check.bound import is_target, sensitive_inputs
from symloss.check.failures import Failures, find_failures, suspects
from symloss.check.points import DTYPES, Points, sample_points, screening_points, typical_points
from symloss.runtime import interpret
from symloss.runtime import operations as ops
from symloss.runtime.formula import OUTPUTS, Formula, input_node
from symloss.runtime.graph import Node, Type, Varies, rebuild, transform, walk
from symloss.runtime.precision import lower_each

_MAX_GUARDS = 12
# A test that fires on more everyday samples than this is not cheap.
_MAX_FALSE_ALARMS = 0.02
# Rounds of looking for samples that slip past the guards, and how many to certify in each.
_MAX_ROUNDS = 5
_CERTIFIED_PER_ROUND = 160


class _Guard(NamedTuple):
    # The node to wrap, or None for the outputs.
    node: Node | None
    wrap: Callable[[Node], Node]


def place_guards(formula: Formula, seeds: Sequence[int]) -> Formula:
    samples = [
        points
        for type, seed in itertools.product(DTYPES, seeds)
        for points in sample_points(formula, type, seed, long_rows=False)
    ]
    failures = [find_failures(formula, OUTPUTS, points) for points in samples]
    pools = [points for seed in seeds for points in screening_points(formula, seed)]
    guarded = formula
    for name in OUTPUTS:
        nodes = _guard_output(formula, name, [found[name] for found in failures], pools)
        guarded = track(guarded, name) if nodes is None else guarded.with_outputs(name, nodes)
    return guarded


def _guard_output(
    formula: Formula, name: str, failures: list[Failures], pools: list[Points]
) -> Sequence[Node] | None:
    """Guard the known failures, look for more that slip past, and repeat until none does."""
    plain = formula.outputs(name)
    unexplained: list[Points] | None = None
    for _ in range(_MAX_ROUNDS):
        failures = [found for found in failures if len(found.points)]
        nodes = _cover(formula, plain, failures, pools) if failures else plain
        if nodes is None:
            return None
        if unexplained is None:
            unexplained = [suspects(formula, name, pool) for pool in pools]
        escaped = []
        for index, points in enumerate(unexplained):
            slipping = np.flatnonzero(~_doubts(nodes, [points]).any(axis=0))
            chosen = slipping[:: 1 + len(slipping) * len(pools) // _CERTIFIED_PER_ROUND]
            if len(chosen):
                escaped.append(find_failures(formula, [name], points[chosen])[name])
                unexplained[index] = points[np.setdiff1d(np.arange(len(points)), chosen)]
        if not any(found.required.any() for found in escaped):
            return nodes
        failures += escaped
    return None


def track(formula: Formula, name: str) -> Formula:
    """Give one output a running error bound in place of any other guards."""
    signature = formula.signature
    nodes = transform(
        formula.outputs(name), lambda x, args: args[0] if x.op in ops.GUARDS else rebuild(x, args)
    )
    used = set(walk(nodes))
    inputs = [x for x in sensitive_inputs(signature) if input_node(x) in used]
    targets = [input_node(x) for x in inputs if is_target(x, signature)]
    rounded = [input_node(x) for x in inputs if not is_target(x, signature)]
    return formula.with_outputs(name, [ops.tracked(x, rounded, targets) for x in nodes])


def _cover(
    formula: Formula, nodes: Sequence[Node], failures: list[Failures], pools: list[Points]
) -> list[Node] | None:
    """The outputs with a few guards that catch the failures, or None if no few do."""
    typical = [typical_points(formula.signature, type) for type in DTYPES]
    failing = [found.points for found in failures]
    candidates = list(_candidates(formula, nodes))
    tests = [guard.wrap(nodes[0] if guard.node is None else guard.node) for guard in candidates]
    is_cheap = _doubts(tests, typical).mean(axis=1) <= _MAX_FALSE_ALARMS
    catches = _doubts(tests, failing) & is_cheap[:, None]
    # Among guards that catch as much, prefer one that is seldom run and seldom fires.
    alarms = _doubts(tests, [pool[pool.graded][:: 1 + len(pool) // 200] for pool in pools])
    by_column = np.array([Varies.BY_COLUMN in test.varies for test in tests])
    cost = (1 + by_column) * (0.25 + alarms.mean(axis=1))

    # Nearly every overflow ends in an output that is not finite, wherever it starts.
    chosen = [_Guard(None, ops.finite)]
    missed = ~_doubts(_apply(nodes, chosen), failing).any(axis=0)
    while len(chosen) <= _MAX_GUARDS and len(catches):
        gain = (catches & missed).sum(axis=1) / cost
        if not gain.any():
            break
        best = int(gain.argmax())
        catches[best] = False
        # A guard counts only where its value is used, so try it in its place.
        remaining = ~_doubts(_apply(nodes, [*chosen, candidates[best]]), failing).any(
            axis=0
        )
        if remaining.sum() < missed.sum():
            chosen.append(candidates[best])
            missed = remaining
    required = np.concatenate([found.required for found in failures])
    return None if (missed & required).any() else _apply(nodes, chosen)


def _candidates(formula: Formula, outputs: Sequence[Node]) -> Iterator[_Guard]:
    nodes = [
        x for x in walk(outputs) if x.type is Type.REAL and x.op not in ("constant", "negative")
    ]
    labels = {input_node(x) for x in formula.signature.arrays if x.domain.whole}
    # Later nodes first: among equals, the one nearest the output sees the most.
    for node in reversed(nodes):
        if (
            node.op == "row_length"
            or node in labels
            or not any(x.op == "input" for x in walk([node]))
        ):
            continue
        yield from (
            _Guard(node, test) for test in (ops.finite, ops.not_huge, ops.not_tiny, ops.not_zero)
        )
        if node.op in ("add", "subtract"):
            yield _Guard(node, lambda x, term=node.args[0]: ops.uncancelled(x, term))  # type: ignore[misc]
        if node.op == "row_sum":
            yield _Guard(node, lambda x, row=node.args[0]: ops.balanced(x, row))  # type: ignore[misc]
    for condition in _suspect_inputs(formula, set(nodes)):
        yield _Guard(None, lambda x, condition=condition: ops.unless(x, condition))  # type: ignore[misc]


def _suspect_inputs(formula: Formula, used: set[Node]) -> Iterator[Node]:
    signature = formula.signature
    arrays = [x for x in signature.arrays if not x.domain.whole and input_node(x) in used]
    for array in arrays:
        if is_target(array, signature) and not array.vector:
            yield ops.equal(input_node(array), 1)
    squares = [ops.row_sum(input_node(array) ** 2) for array in arrays if array.vector]
    for small, large in itertools.permutations(squares, 2):
        yield 6 * small < large


def _apply(outputs: Sequence[Node], guards: Sequence[_Guard]) -> list[Node]:
    def guarded(node: Node, place: Node | None) -> Node:
        for guard in guards:
            node = guard.wrap(node) if guard.node is place else node
        return node

    inner = transform(outputs, lambda node, args: guarded(rebuild(node, args), node))
    return [guarded(node, None) for node in inner]


def _doubts(nodes: Sequence[Node], batches: Sequence[Points]) -> np.ndarray:
    """For each node and each sample of the batches, whether a guard on its way fails."""
    flags = {type: [each.doubt for each in lower_each(nodes, type)] for type in DTYPES}
    columns = [np.zeros((len(nodes), 0), bool)]
    for points in filter(len, batches):
        values = interpret.evaluate(flags[points.type], points.inputs)
        rows = [np.broadcast_to(x, (len(points), 1))[:, 0] for x in values]
        columns.append(np.array(rows, bool).reshape(len(nodes), len(points)))
    return np.hstack(columns)
