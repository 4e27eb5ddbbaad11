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

from symloss.check.bound import certified, is_target, measure, near_kink, sensitive_inputs
from symloss.check.points import DTYPES, Points, sample_points, typical_points
from symloss.runtime import interpret
from symloss.runtime import operations as ops
from symloss.runtime.formats import FORMATS
from symloss.runtime.formula import OUTPUTS, Formula, input_node
from symloss.runtime.graph import Node, Type, Varies, rebuild, transform, walk
from symloss.runtime.precision import lower_each

# The share of the bound that unguarded samples may use, leaving room for those not drawn.
_MARGIN = 0.6
_MAX_GUARDS = 10
# A test that fires on more everyday samples than this is not cheap.
_MAX_FALSE_ALARMS = 0.02


class _Guard(NamedTuple):
    # The node to wrap, or None for the outputs.
    node: Node | None
    wrap: Callable[[Node], Node]


@dataclass(frozen=True)
class _Failures:
    """The samples at which one output is wrong."""

    points: list[Points]
    # Those that must be caught. The rest have an infinite input or result.
    required: np.ndarray
    # Samples that are fine, on which a guard had better stay quiet.
    passing: list[Points]


def place_guards(formula: Formula, seeds: Sequence[int]) -> Formula:
    typical = [typical_points(formula.signature, type) for type in DTYPES]
    guarded = formula
    for name, failures in _find_failures(formula, seeds).items():
        if len(failures.required):
            nodes = _cover(formula, formula.outputs(name), failures, typical)
            guarded = guarded.with_outputs(name, nodes) if nodes else track(guarded, name)
    return guarded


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


def _find_failures(formula: Formula, seeds: Sequence[int]) -> dict[str, _Failures]:
    nodes = [node for name in OUTPUTS for node in formula.outputs(name)]
    wrong: dict[str, list[tuple[Points, np.ndarray, Points]]] = {name: [] for name in OUTPUTS}
    for type, seed in itertools.product(DTYPES, seeds):
        lowered = [each.outputs[0] for each in lower_each(nodes, type)]
        for points in sample_points(formula, type, seed, long_rows=False):
            found, expected = interpret.evaluate(lowered, points.inputs), certified(nodes, points)
            errors = iter(measure(formula.signature, nodes, points, found, expected, _MARGIN))
            for name in OUTPUTS:
                inaccurate, not_a_limit = np.zeros((2, len(points)), bool)
                for error in itertools.islice(errors, len(formula.outputs(name))):
                    inaccurate |= error.exceeds(_MARGIN).any(axis=1)
                    # What overflows should do so with the right sign, and not become NaN.
                    signed = np.where(error.expected > 0, error.found, -error.found)
                    lost = ~(signed > FORMATS[type].eps ** -2)
                    not_a_limit |= (np.isinf(error.expected) & lost).any(axis=1)
                inaccurate[inaccurate] = ~near_kink(formula.signature, nodes, points[inaccurate])
                failing = inaccurate | not_a_limit
                required = (inaccurate & np.isfinite(points.magnitude))[failing]
                wrong[name].append(
                    (points[failing], required, points[~failing & points.graded][::4])
                )
    return {
        name: _Failures(
            [points for points, _, _ in parts if len(points)],
            np.concatenate([required for _, required, _ in parts]),
            [passing for _, _, passing in parts if len(passing)],
        )
        for name, parts in wrong.items()
    }


def _cover(
    formula: Formula, nodes: Sequence[Node], failures: _Failures, typical: list[Points]
) -> list[Node] | None:
    """The outputs with a few guards that catch the failures, or None if no few do."""
    candidates = list(_candidates(formula, nodes))
    tests = [guard.wrap(nodes[0] if guard.node is None else guard.node) for guard in candidates]
    cheap = _doubts(tests, typical).mean(axis=1) <= _MAX_FALSE_ALARMS
    candidates, tests = (
        [x for x, ok in zip(xs, cheap, strict=True) if ok] for xs in (candidates, tests)
    )
    catches = _doubts(tests, failures.points)
    by_column = np.array([Varies.BY_COLUMN in test.varies for test in tests])
    cost = (1 + by_column) * (0.25 + _doubts(tests, failures.passing).mean(axis=1))

    # Nearly every overflow ends in an output that is not finite, wherever it starts.
    chosen = [_Guard(None, ops.finite)]
    missed = ~_doubts(_apply(nodes, chosen), failures.points).any(axis=0)
    while len(chosen) <= _MAX_GUARDS and len(catches):
        gain = (catches & missed).sum(axis=1) / cost
        if not gain.any():
            break
        best = int(gain.argmax())
        catches[best] = False
        # A guard counts only where its value is used, so try it in its place.
        remaining = ~_doubts(_apply(nodes, [*chosen, candidates[best]]), failures.points).any(
            axis=0
        )
        if remaining.sum() < missed.sum():
            chosen.append(candidates[best])
            missed = remaining
    return None if (missed & failures.required).any() else _apply(nodes, chosen)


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
    for points in batches:
        values = interpret.evaluate(flags[points.type], points.inputs)
        rows = [np.broadcast_to(x, (len(points), 1))[:, 0] for x in values]
        columns.append(np.array(rows, bool).reshape(len(nodes), len(points)))
    return np.hstack(columns)
