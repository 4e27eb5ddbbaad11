"""Placing guards where measurement shows that the rewrites were not enough.

A guard sends a sample on to more precision. Most formulas need none. Where a few cheap tests catch
every failure and spare everyday inputs, they are used; otherwise the output carries a running
error bound, which catches any failure at about three times the arithmetic.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from symloss.check.bound import is_target, sensitive_inputs
from symloss.check.candidates import Guard, candidates, standing_guards
from symloss.check.failures import Failures, find_failures, suspects
from symloss.check.points import Points, sample_points, screening_points, typical_points
from symloss.runtime import interpret
from symloss.runtime import operations as ops
from symloss.runtime.formula import OUTPUTS, Formula, input_node
from symloss.runtime.graph import Node, Type, Varies, rebuild, transform, walk
from symloss.runtime.precision import lower_each

_FLOAT64_DRAWS = 3
_MAX_GUARDS = 12
# A test that fires on more everyday samples than this is not cheap.
_MAX_FALSE_ALARMS = 0.08
_EVERYDAY_LENGTHS = (48, 600)
# Where a running bound doubts more of them than this, keeping it is a waste.
_ALWAYS_WIDE_FROM = 0.75
# Rounds of looking for samples that slip past the guards, and how many to certify in each.
_MAX_ROUNDS = 5
_CERTIFIED_PER_ROUND = 160


class _Menu(NamedTuple):
    """The guards that spare everyday samples, each also on its own, and what each costs."""

    guards: list[Guard]
    tests: list[Node]
    costs: np.ndarray
    is_quiet: np.ndarray


def place_guards(formula: Formula, seeds: Sequence[int]) -> Formula:
    # Certified arithmetic goes to float64. Float32 is screened far more widely, against float64.
    samples = [
        points
        for seed, draw in itertools.product(seeds, range(_FLOAT64_DRAWS))
        for points in sample_points(formula, Type.FLOAT64, seed + 100 * draw, long_rows=False)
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
    menu = functools.cache(lambda: _menu(formula, plain, pools))
    unexplained: list[Points] | None = None
    for _ in range(_MAX_ROUNDS):
        failures = [found for found in failures if len(found.points)]
        nodes = _cover(plain, failures, menu()) if failures else plain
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
            return nodes if _everyday_rate(formula, nodes).max() <= 2 * _MAX_FALSE_ALARMS else None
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
    tracked = [ops.tracked(x, rounded, targets) for x in nodes]
    if _everyday_rate(formula, tracked).max() > _ALWAYS_WIDE_FROM:
        return formula.with_outputs(name, [ops.widened(x) for x in nodes])
    return formula.with_outputs(name, tracked)


def _cover(nodes: Sequence[Node], failures: list[Failures], menu: _Menu) -> list[Node] | None:
    """The outputs with a few guards that catch the failures, or None if no few do."""
    failing = [found.points for found in failures]

    def missed_by(guards: Sequence[Guard]) -> np.ndarray:
        return np.asarray(~_doubts(_apply(nodes, guards), failing).any(axis=0))

    chosen = standing = standing_guards(nodes)
    required = np.concatenate([found.required for found in failures])
    # A guard that slows everyday samples down is not worth an infinity's sign.
    catches = _doubts(menu.tests, failing) & (required | menu.is_quiet[:, None])
    missed = missed_by(chosen)
    while (
        len(chosen) < len(standing) + _MAX_GUARDS
        and (gain := (catches & missed).sum(axis=1) / menu.costs).any()
    ):
        best = int(gain.argmax())
        catches[best] = False
        # A guard counts only where its value is used, so try it in its place.
        remaining = missed_by([*chosen, menu.guards[best]])
        if remaining.sum() < missed.sum():
            chosen, missed = [*chosen, menu.guards[best]], remaining
    if (missed & required).any():
        return None
    for guard in chosen[len(standing) : -1]:
        without = [other for other in chosen if other is not guard]
        chosen = without if missed_by(without).sum() == missed.sum() else chosen
    return _apply(nodes, chosen)


def _menu(formula: Formula, nodes: Sequence[Node], pools: list[Points]) -> _Menu:
    guards = list(candidates(formula.signature, nodes))
    tests = [guard.wrap(nodes[0] if guard.node is None else guard.node) for guard in guards]
    rates = _everyday_rate(formula, tests)
    cheap = np.flatnonzero(rates <= _MAX_FALSE_ALARMS)
    guards, tests = [guards[i] for i in cheap], [tests[i] for i in cheap]
    # Among guards that catch as much, prefer one that is seldom run and seldom fires.
    extreme = _doubts(tests, [pool[pool.graded][:: 1 + len(pool) // 200] for pool in pools])
    short_rows = _doubts(tests, [pool[pool.ordinary][:200] for pool in pools])
    by_column = np.array([Varies.BY_COLUMN in test.varies for test in tests])
    costs = (1 + 5 * by_column) * (0.25 + extreme.mean(axis=1) + 8 * short_rows.mean(axis=1))
    costs *= (1 + 200 * rates[cheap]) * [guard.reluctance for guard in guards]
    return _Menu(guards, tests, costs, rates[cheap] == 0)


def _everyday_rate(formula: Formula, nodes: Sequence[Node]) -> np.ndarray:
    """For each node, the share of everyday samples that its guards doubt."""
    lengths = _EVERYDAY_LENGTHS if formula.signature.has_rows else (1,)
    batches = (typical_points(formula.signature, Type.FLOAT32, length) for length in lengths)
    return np.max([_doubts(nodes, [points]).mean(axis=1) for points in batches], axis=0)


def _apply(outputs: Sequence[Node], guards: Sequence[Guard]) -> list[Node]:
    def guarded(node: Node, place: Node | None) -> Node:
        for guard in guards:
            node = guard.wrap(node) if guard.node is place else node
        return node

    inner = transform(outputs, lambda node, args: guarded(rebuild(node, args), node))
    return [guarded(node, None) for node in inner]


def _doubts(nodes: Sequence[Node], batches: Sequence[Points]) -> np.ndarray:
    """For each node and each sample of the batches, whether a guard on its way fails."""
    types = {points.type for points in batches}
    flags = {type: [each.doubt for each in lower_each(nodes, type)] for type in types}
    columns = [np.zeros((len(nodes), 0), bool)]
    for points in filter(len, batches):
        values = interpret.evaluate(flags[points.type], points.inputs)
        rows = [np.broadcast_to(x, (len(points), 1))[:, 0] for x in values]
        columns.append(np.array(rows, bool).reshape(len(nodes), len(points)))
    return np.hstack(columns)
