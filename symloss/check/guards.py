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
from symloss.check.failures import Failures, find_failures, suspects
from symloss.check.menu import WIDE_SLOWDOWN, Menu, doubted
from symloss.check.points import Points, joined, sample_points, screening_points
from symloss.runtime import operations as ops
from symloss.runtime.formula import OUTPUTS, Formula
from symloss.runtime.graph import Node, Type, rebuild, transform

_FLOAT64_DRAWS = 3
# How many times longer a sample takes with a running error bound.
_TRACKED_SLOWDOWN = 4
# Rounds of looking for samples that slip past the guards, and how many to certify in each.
_MAX_ROUNDS = 14
_CERTIFIED_PER_ROUND = 64
# Guards that keep missing more than a few failures are too narrow. So after the first rounds, each
# such miss makes broad ones more attractive by this factor.
_FEW, _FREE_ROUNDS, _CAUTION = 12, 3, 1.5
_OFFSPRING_ELEMENTS = 16_000
# Offspring crowd where errors are largest, so they leave less room for points that were not drawn.
_OFFSPRING_MARGIN = 0.8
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


class _Search:
    """Guard one output's known failures, look for more that slip past, and repeat."""

    def __init__(self, formula: Formula, name: str, pools: Sequence[Points], draws: Draws) -> None:
        self._formula, self._name, self._draws = formula, name, draws
        self._unexplained = [suspects(formula, name, pool) for pool in pools]
        # For each pool, the failures that came from it or were bred from those, oldest first.
        self._lines: list[list[Points]] = [[] for _ in pools]

    def run(
        self, failures: list[Failures], usual: Sequence[Everyday], shared: Sequence[Guard]
    ) -> list[Guard] | None:
        """The guards, or None if no few will do."""
        plain, cover = self._formula.outputs(self._name), None
        guards: list[Guard] = []
        failures = failures + self._slipping(plain)
        caution = _CAUTION**-_FREE_ROUNDS
        for attempt in range(_MAX_ROUNDS):
            if not (failures := [found for found in failures if len(found.points)]):
                return guards
            cover = cover or Cover(Menu(self._formula.signature, plain, usual, shared))
            if sum(len(found.points) for found in failures) > _FEW or 2 * attempt > _MAX_ROUNDS:
                caution *= _CAUTION
            if not cover.add(failures, max(caution, 1)):
                return None
            guards = cover.guards
            failures = self._slipping(guarded(plain, guards))
        return None

    def _slipping(self, nodes: Sequence[Node]) -> list[Failures]:
        """Failures that the guards let pass, among the pools' suspects and among offspring."""
        failures = []
        for index, line in enumerate(self._lines):
            points = self._unexplained[index]
            chosen = self._few(np.flatnonzero(~doubted(nodes, points)))
            self._unexplained[index] = points[np.setdiff1d(np.arange(len(points)), chosen)]
            line += filter(len, [points[chosen]])
            if line and len(points := joined([points[chosen], self._bred(nodes, line)])):
                found = find_failures(self._formula, [self._name], points, _OFFSPRING_MARGIN)
                failures.append(found[self._name])
                line += filter(len, [failures[-1].points])
        return failures

    def _bred(self, nodes: Sequence[Node], line: Sequence[Points]) -> Points:
        """A few suspects that descend from these, and that the guards let pass."""
        signature, ancestors = self._formula.signature, joined(line)
        count = _OFFSPRING_ELEMENTS // ancestors.columns
        broods = [
            offspring(signature, ancestors, count // 2, self._draws),
            # The latest lie nearest the guards' borders.
            offspring(signature, line[-1], count // 2, self._draws),
            rescaled(signature, ancestors, count // 8, self._draws),
        ]
        children = joined(broods)
        children = children[~doubted(nodes, children)]
        children = suspects(self._formula, self._name, children, _OFFSPRING_MARGIN)
        return children[self._few(np.arange(len(children)))]

    def _few(self, indices: np.ndarray) -> np.ndarray:
        return indices[:: 1 + len(indices) * len(self._lines) // _CERTIFIED_PER_ROUND]
