"""Placing guards where measurement shows that the rewrites were not enough.

A guard sends a sample on to more precision. Most formulas need none. Where a few cheap tests catch
every failure and spare typical inputs, they are used; otherwise the output carries a running
error bound, which catches any failure at several times the arithmetic.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from symloss.accuracy.draws import Draws
from symloss.accuracy.points import (
    Points,
    at_defaults,
    is_flagged,
    joined,
    sample_points,
    screening_points,
)
from symloss.functions import FUNCTIONS
from symloss.guards.candidates import (
    Guard,
    guarded,
    may_be_singular,
    rounded_inputs,
    standing_guards,
)
from symloss.guards.costs import WIDE_SLOWDOWN, CandidateCosts
from symloss.guards.cover import Cover
from symloss.guards.failures import Failures, find_failures, suspects, tips
from symloss.guards.mutation import mutations, rescaled
from symloss.guards.typical_inputs import Typical, typical_batches
from symloss.ir import guarding, ops
from symloss.ir.formula import Formula
from symloss.ir.graph import Node, Type, walk
from symloss.passes.precision import lower

# Up to so many machine operations, a formula gets all the samples. A larger one gets fewer.
_FULLY_SAMPLED = 200
# An output of more operations than this gets a running error bound, which needs no search.
_LARGEST_SEARCHED = 110
# Its scans make such a bound dearer.
_LARGEST_SEARCHED_OVER_J = 240
# The bound takes an evaluation for each element of a row.
_LONGEST_CERTIFIED = 3
# Of the points that a check draws, the multiple that the search certifies.
_CERTIFIED_SHARE = 2
# How many times longer a sample takes with a running error bound.
_TRACKED_SLOWDOWN = 4
# Rounds of looking for samples that slip past the guards, and how many to certify in each.
_MAX_ROUNDS = 16
_CERTIFIED_PER_ROUND = 64
_MUTATED_PER_ROUND = 400
_STRAGGLERS = 4
# So many of float32's failures are certified in float64 too.
_REPLAYED = 1000
_MUTATION_ELEMENTS = 16_000
# Mutations crowd where errors are largest, so they leave less room for points that were not drawn.
_MUTATION_MARGIN = 0.9
# The value goes with the gradient, whose guards cost more and are chosen first.
_ORDER = ("gradient", "value", "hessian_diagonal", "hessian_product")


class Placement:
    """Guards each output when it is first asked for, and alike in whatever order that happens.

    Any guard makes a GPU wait, so beyond the graded range only a failure at the default parameters
    starts one, unless the search is `thorough`.
    """

    def __init__(self, formula: Formula, seeds: Sequence[int], thorough: bool = False) -> None:
        self._formula, self._seeds, self._thorough = formula, seeds, thorough
        self._guards: dict[str, list[Guard]] = {}
        self._outputs: dict[str, Sequence[Node]] = {}
        # The budget is a count, so that every machine generates the same code.
        size = len(walk(lower([formula.value, *formula.gradient], Type.FLOAT32).outputs))
        self._share = min(1, _FULLY_SAMPLED / size)

    def guarded(self, names: Sequence[str]) -> Formula:
        new = [x for x in _ORDER if x in (*names, "gradient") and x not in self._outputs]
        searched = [x for x in new if self._is_searched(x)]
        failures = (
            [find_failures(self._formula, searched, x) for x in self._samples] if searched else []
        )
        for name in new:
            if name in searched:
                self._place(name, [found[name] for found in failures])
            else:
                self._outputs[name] = track(self._formula, name).outputs[name]
        result = self._formula
        for name in names:
            result = result.with_outputs(name, self._outputs[name])
        return result

    def _is_searched(self, name: str) -> bool:
        """The cost of a search grows with the square of a formula's size."""
        sizes = (len(walk(self._formula.outputs[x])) for x in (name, "gradient"))
        has_j = ops.has_second_index(self._formula.nodes)
        return max(sizes) <= (
            _LARGEST_SEARCHED_OVER_J if has_j else _LARGEST_SEARCHED
        ) and not _falls_short(self._formula.outputs[name])

    @cached_property
    def _samples(self) -> list[Points]:
        """Certified arithmetic goes to float64. Float32 is screened far more widely, against it."""
        share = _CERTIFIED_SHARE * self._share
        return [
            points
            for seed in self._seeds
            for points in sample_points(self._formula, Type.FLOAT64, seed, share, long_rows=False)
            if points.columns <= _LONGEST_CERTIFIED or self._formula.signature.requires
        ]

    @cached_property
    def _pools(self) -> list[Points]:
        return [
            x for seed in self._seeds for x in screening_points(self._formula, seed, self._share)
        ]

    def _place(self, name: str, failures: list[Failures]) -> None:
        formula, usual = self._formula, typical_batches(self._formula)
        plain = formula.outputs[name]
        search = _Search(formula, name, self._pools, Draws(np.float32, sum(self._seeds)))
        guards = search.run(failures, usual, self._guards.get("gradient", ()), self._thorough)
        if guards == [] and may_be_singular(plain):
            guards = standing_guards(plain)
        nodes: Sequence[Node] = guarded(plain, guards or [])
        slowdown = np.inf if guards is None else _slowdown(nodes, usual) if guards else 1
        if slowdown > _TRACKED_SLOWDOWN:
            other = track(formula, name).outputs[name]
            nodes = other if _slowdown(other, usual) < slowdown else nodes
        self._guards[name], self._outputs[name] = guards or [], nodes


def track(formula: Formula, name: str) -> Formula:
    """Give one output a running error bound in place of any other guards."""
    nodes = guarding.unguarded(formula.outputs[name])
    tracked = [guarding.tracked(x, *rounded_inputs(formula.signature, nodes)) for x in nodes]
    if _falls_short(nodes) or _slowdown(tracked, typical_batches(formula)) > WIDE_SLOWDOWN:
        return widen(formula, name)
    return formula.with_outputs(name, tracked)


def widen(formula: Formula, name: str) -> Formula:
    """Compute one output in twice the precision from the start."""
    return formula.with_outputs(
        name, list(map(ops.widened, guarding.unguarded(formula.outputs[name])))
    )


def _falls_short(nodes: Sequence[Node]) -> bool:
    return any(x.op is ops.CALL and FUNCTIONS[x.data].shortfall for x in walk(nodes))


def _slowdown(nodes: Sequence[Node], usual: Sequence[Typical]) -> float:
    """About how many times longer typical samples take than they would without guards."""
    if nodes[0].op is ops.widened:
        return WIDE_SLOWDOWN
    rate = math.fsum(w for batch in usual for w in batch.weights[is_flagged(nodes, batch.points)])
    return (_TRACKED_SLOWDOWN if nodes[0].op is ops.TRACKED else 1) + WIDE_SLOWDOWN * rate


def _count(failures: Sequence[Failures]) -> int:
    return sum(len(found.points) for found in failures)


class _Search:
    """Guard one output's known failures, look for more that slip past, and repeat."""

    def __init__(self, formula: Formula, name: str, pools: Sequence[Points], draws: Draws) -> None:
        self._formula, self._name, self._draws = formula, name, draws
        self._unexplained = [suspects(formula, name, pool) for pool in pools]
        self._suspects = self._unexplained[0]
        self._ordinary = [points[points.ordinary] for points in self._unexplained]
        # For each pool, the failures that came from it or are mutations of those, oldest first.
        self._lines: list[list[Points]] = [[] for _ in pools]

    def run(
        self,
        failures: list[Failures],
        usual: Sequence[Typical],
        shared: Sequence[Guard],
        thorough: bool,
    ) -> list[Guard] | None:
        """The guards, or None if no few will do."""
        plain = self._formula.outputs[self._name]
        failures = [found for found in failures if len(found.points)] + self._slipping(plain)
        if not any(thorough or self._is_reason_for_guards(found.points) for found in failures):
            return []
        cover, caution = Cover(CandidateCosts(self._formula.signature, plain, usual, shared)), 1.0
        for attempt in range(_MAX_ROUNDS):
            if not cover.add(failures, caution):
                return None
            nodes = guarded(plain, cover.guards)
            failures = self._slipping(nodes)
            # Guards that took several rounds get a second look, and may be patched for stragglers.
            is_hard = attempt >= 2
            if is_hard and _count(failures) <= _STRAGGLERS:
                failures += self._slipping(nodes)
            if not failures or (attempt >= 4 and _count(failures) <= _STRAGGLERS):
                failures += self._in_float64(nodes)
                return cover.guards if not failures or cover.patch(failures) else None
            # Guards that keep missing failures are too narrow, so broad ones grow more attractive.
            if is_hard and _count(failures) > 5 * _STRAGGLERS:
                caution *= 1.375 if attempt < _MAX_ROUNDS // 2 else 2
        return None

    def _is_reason_for_guards(self, failing: Points) -> bool:
        return bool((failing.graded | at_defaults(self._formula.signature, failing)).any())

    def _in_float64(self, nodes: Sequence[Node]) -> list[Failures]:
        """Float32's failures that float64 has too, but whose guards test for float32's range."""
        points = replace(self._suspects, type=Type.FLOAT64)
        if self._formula.signature.has_rows or not len(points):
            return []
        points = points[~is_flagged(nodes, points) & points.graded]
        if not len(points):
            return []
        points = points[:: 1 + len(points) // _REPLAYED]
        found = find_failures(self._formula, [self._name], points, _MUTATION_MARGIN)[self._name]
        return [found] if len(found.points) else []

    def _slipping(self, nodes: Sequence[Node]) -> list[Failures]:
        """Failures that the guards let pass, among the pools' suspects and among mutations."""
        failures = []
        for index, line in enumerate(self._lines):
            points = self._unexplained[index]
            chosen = self._few(np.flatnonzero(~is_flagged(nodes, points)))
            self._unexplained[index] = points[np.setdiff1d(np.arange(len(points)), chosen)]
            line += filter(len, [points[chosen]])
            if len(chosen):
                found = find_failures(self._formula, [self._name], points[chosen], _MUTATION_MARGIN)
                failures.append(found[self._name])
            if line and len(mutants := self._mutated(nodes, line, self._ordinary[index])):
                failures.append(Failures(mutants, np.ones(len(mutants), bool)))
                line.append(mutants)
        return [found for found in failures if len(found.points)]

    def _mutated(self, nodes: Sequence[Node], line: Sequence[Points], ordinary: Points) -> Points:
        """Mutations of these that fail against float64, and that the guards let pass."""
        signature, ancestors = self._formula.signature, joined(line)
        count = _MUTATION_ELEMENTS // ancestors.columns
        batches = [
            mutations(signature, ancestors, count // 2, self._draws),
            # The latest lie nearest the guards' borders.
            mutations(signature, line[-1], count // 2, self._draws),
            rescaled(signature, ancestors, count // 8, self._draws),
        ]
        if len(ordinary):
            batches.append(mutations(signature, ordinary, count, self._draws))
        mutants = joined(batches)
        mutants = mutants[~is_flagged(nodes, mutants)]
        mutants = suspects(self._formula, self._name, mutants, _MUTATION_MARGIN)
        mutants = mutants[
            np.isfinite(mutants.magnitude) & ~tips(self._formula.outputs[self._name], mutants)
        ]
        return mutants[:: 1 + len(mutants) // _MUTATED_PER_ROUND]

    def _few(self, indices: np.ndarray) -> np.ndarray:
        return indices[:: 1 + len(indices) * len(self._lines) // _CERTIFIED_PER_ROUND]
