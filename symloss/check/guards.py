"""Placing guards where measurement shows that the rewrites were not enough.

A guard sends a sample on to more precision. Most formulas need none. Where a few cheap tests catch
every failure and spare everyday inputs, they are used; otherwise the output carries a running
error bound, which catches any failure at several times the arithmetic.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from symloss.check.breeding import offspring, rescaled
from symloss.check.candidates import Guard, guarded, rounded_inputs
from symloss.check.cover import Cover
from symloss.check.draws import Draws
from symloss.check.everyday import Everyday, everyday
from symloss.check.failures import Failures, find_failures, suspects, tips
from symloss.check.menu import WIDE_SLOWDOWN, Menu, doubted
from symloss.check.points import Points, joined, sample_points, screening_points
from symloss.runtime import operations as ops
from symloss.runtime.formula import OUTPUTS, Formula
from symloss.runtime.graph import Node, Type, rebuild, transform

_FLOAT64_DRAWS = 3
# How many times longer a sample takes with a running error bound.
_TRACKED_SLOWDOWN = 4
# Rounds of looking for samples that slip past the guards, and how many to certify in each.
_MAX_ROUNDS = 16
_CERTIFIED_PER_ROUND = 64
_BRED_PER_ROUND = 400
_STRAGGLERS = 4
_OFFSPRING_ELEMENTS = 16_000
# Offspring crowd where errors are largest, so they leave less room for points that were not drawn.
_OFFSPRING_MARGIN = 0.9
# The value goes with the gradient, whose guards cost more and are chosen first.
_ORDER = ("gradient", "value", "hessian_diagonal", "hessian_product")


def place_guards(formula: Formula, seeds: Sequence[int]) -> Formula:
    # Certified arithmetic goes to float64. Float32 is screened far more widely, against float64.
    samples = [
        points
        for seed, draw in itertools.product(seeds, range(_FLOAT64_DRAWS))
        for points in sample_points(formula, Type.FLOAT64, seed + 100 * draw, long_rows=False)
    ]
    failures = [find_failures(formula, OUTPUTS, points) for points in samples]
    pools = [points for seed in seeds for points in screening_points(formula, seed)]
    usual, result = everyday(formula), formula
    shared: list[Guard] = []
    for name in _ORDER:
        search = _Search(formula, name, pools, Draws(np.float32, sum(seeds)))
        guards = search.run([found[name] for found in failures], usual, shared)
        nodes = guarded(formula.outputs(name), guards or [])
        slowdown = np.inf if guards is None else _slowdown(nodes, usual) if guards else 1
        result = result.with_outputs(name, nodes)
        if slowdown > _TRACKED_SLOWDOWN:
            other = track(result, name)
            result = other if _slowdown(other.outputs(name), usual) < slowdown else result
        if name == "gradient":
            shared = guards or []
    return result


def track(formula: Formula, name: str) -> Formula:
    """Give one output a running error bound in place of any other guards."""
    nodes = transform(
        formula.outputs(name), lambda x, args: args[0] if x.op in ops.GUARDS else rebuild(x, args)
    )
    tracked = [ops.tracked(x, *rounded_inputs(formula.signature, nodes)) for x in nodes]
    if _slowdown(tracked, everyday(formula)) > WIDE_SLOWDOWN:
        return formula.with_outputs(name, [ops.widened(x) for x in nodes])
    return formula.with_outputs(name, tracked)


def _slowdown(nodes: Sequence[Node], usual: Sequence[Everyday]) -> float:
    """About how many times longer everyday samples take than they would without guards."""
    if nodes[0].op == "widened":
        return WIDE_SLOWDOWN
    rate = math.fsum(w for batch in usual for w in batch.weights[doubted(nodes, batch.points)])
    return (_TRACKED_SLOWDOWN if nodes[0].op == "tracked" else 1) + WIDE_SLOWDOWN * rate


def _count(failures: Sequence[Failures]) -> int:
    return sum(len(found.points) for found in failures)


class _Search:
    """Guard one output's known failures, look for more that slip past, and repeat."""

    def __init__(self, formula: Formula, name: str, pools: Sequence[Points], draws: Draws) -> None:
        self._formula, self._name, self._draws = formula, name, draws
        self._unexplained = [suspects(formula, name, pool) for pool in pools]
        self._ordinary = [points[points.ordinary] for points in self._unexplained]
        # For each pool, the failures that came from it or were bred from those, oldest first.
        self._lines: list[list[Points]] = [[] for _ in pools]

    def run(
        self, failures: list[Failures], usual: Sequence[Everyday], shared: Sequence[Guard]
    ) -> list[Guard] | None:
        """The guards, or None if no few will do."""
        plain = self._formula.outputs(self._name)
        failures = [found for found in failures if len(found.points)] + self._slipping(plain)
        if not failures:
            return []
        cover, caution = Cover(Menu(self._formula.signature, plain, usual, shared)), 1.0
        for attempt in range(_MAX_ROUNDS):
            if not cover.add(failures, caution):
                return None
            nodes = guarded(plain, cover.guards)
            failures = self._slipping(nodes)
            # Guards that took several rounds get a second look, and may be patched for stragglers.
            is_hard = attempt >= 2
            if is_hard and _count(failures) <= _STRAGGLERS:
                failures += self._slipping(nodes)
            if not failures:
                return cover.guards
            if attempt >= 4 and _count(failures) <= _STRAGGLERS:
                return cover.guards if cover.patch(failures) else None
            # Guards that keep missing failures are too narrow, so broad ones grow more attractive.
            if is_hard and _count(failures) > 5 * _STRAGGLERS:
                caution *= 1.375 if attempt < _MAX_ROUNDS // 2 else 2
        return None

    def _slipping(self, nodes: Sequence[Node]) -> list[Failures]:
        """Failures that the guards let pass, among the pools' suspects and among offspring."""
        failures = []
        for index, line in enumerate(self._lines):
            points = self._unexplained[index]
            chosen = self._few(np.flatnonzero(~doubted(nodes, points)))
            self._unexplained[index] = points[np.setdiff1d(np.arange(len(points)), chosen)]
            line += filter(len, [points[chosen]])
            if len(chosen):
                found = find_failures(
                    self._formula, [self._name], points[chosen], _OFFSPRING_MARGIN
                )
                failures.append(found[self._name])
            if line and len(children := self._bred(nodes, line, self._ordinary[index])):
                failures.append(Failures(children, np.ones(len(children), bool)))
                line.append(children)
        return [found for found in failures if len(found.points)]

    def _bred(self, nodes: Sequence[Node], line: Sequence[Points], ordinary: Points) -> Points:
        """Descendants of these that fail against float64, and that the guards let pass."""
        signature, ancestors = self._formula.signature, joined(line)
        count = _OFFSPRING_ELEMENTS // ancestors.columns
        broods = [
            offspring(signature, ancestors, count // 2, self._draws),
            # The latest lie nearest the guards' borders.
            offspring(signature, line[-1], count // 2, self._draws),
            rescaled(signature, ancestors, count // 8, self._draws),
        ]
        if len(ordinary):
            broods.append(offspring(signature, ordinary, count, self._draws))
        children = joined(broods)
        children = children[~doubted(nodes, children)]
        children = suspects(self._formula, self._name, children, _OFFSPRING_MARGIN)
        children = children[
            np.isfinite(children.magnitude) & ~tips(self._formula.outputs(self._name), children)
        ]
        return children[:: 1 + len(children) // _BRED_PER_ROUND]

    def _few(self, indices: np.ndarray) -> np.ndarray:
        return indices[:: 1 + len(indices) * len(self._lines) // _CERTIFIED_PER_ROUND]
