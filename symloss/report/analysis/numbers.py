"""A loss's formulas at chosen points, in ball arithmetic, so the same on every machine."""

import math
import random
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import sympy as sp

from symloss import interpret
from symloss.accuracy.feasible import satisfying
from symloss.accuracy.points import Points
from symloss.derive.derivation import Derivation, direction_symbols, translated
from symloss.derive.lowering.expressions import Lowering
from symloss.interpret import exact
from symloss.ir.graph import Type
from symloss.ir.signature import LABEL, REAL, Domain
from symloss.language.domains import contains
from symloss.language.pairs import OverJ
from symloss.language.rows import Element
from symloss.passes.relation_tests import lowered
from symloss.report.analysis.forms import computable

COLUMNS = 3
SAMPLES = 24
_STRIDE = 5

Point = Mapping[sp.Symbol, Any]


class Numbers:
    def __init__(self, derivation: Derivation) -> None:
        self._lower = Lowering(derivation)
        self._facts = derivation.facts
        directions = dict.fromkeys(direction_symbols(derivation.definition), REAL)
        self.domains = derivation.facts.domains | directions
        self.scattered = self.scatter(SAMPLES, [n / 16 + 1 / 128 for n in range(-40, 41)])
        # A case such as a censored 0 is never met by chance.
        for count, (y, value) in enumerate(borders(derivation)):
            if not self.domains[y].whole:
                self.scattered[y] = self.scattered[y].copy()
                self.scattered[y][count % _STRIDE :: _STRIDE] = value
        # Nor is a tie, which a condition on a pair may single out.
        for y in derivation.facts.targets if derivation.loss.has(OverJ) else ():
            self.scattered[y] = self.scattered[y].copy()
            self.scattered[y][::2, -1] = self.scattered[y][::2, 0]

    def __call__(self, expressions: Sequence[sp.Expr], points: Point) -> list[np.ndarray]:
        """One (N, 1) or (N, K) array for each expression, NaN where it is undefined."""
        nodes = [self._lower(translated(computable(x), self._facts)) for x in expressions]
        inputs = {symbol.name: values for symbol, values in points.items()}
        results = exact.evaluate(
            nodes, inputs, exact.Resolution(floor=1e-300), exact.PRECISIONS[:3]
        )
        signature = self._lower.signature
        for relation in (x for x in signature.requires if x.reads <= inputs.keys()):
            (passes,) = interpret.evaluate(lowered(relation, signature, Type.FLOAT64)[:1], inputs)
            holds = np.atleast_2d(passes).all(axis=1, keepdims=True)
            results = [np.where(holds, x, np.nan) for x in results]
        return results

    def agree(self, found: sp.Expr, expected: sp.Expr) -> bool:
        """Whether the two are equal at the scattered points where `expected` is finite."""
        return self.all_agree([(found, expected)])

    def all_agree(self, pairs: Sequence[tuple[sp.Expr, sp.Expr]]) -> bool:
        """`agree` for many pairs, whose common parts are evaluated once."""
        values = self([x for pair in pairs for x in pair], self.scattered) if pairs else []
        return all(map(_agree, values[::2], values[1::2]))

    def equal_pairs(self, left: list[sp.Expr], right: list[sp.Expr]) -> list[tuple[int, int]]:
        """The places of the expressions on the left and on the right that agree."""
        values = self([*left, *right], self.scattered) if left and right else []
        return [
            (i, j)
            for i, a in enumerate(values[: len(left)])
            for j, b in enumerate(values[len(left) :])
            if a.shape == b.shape and _agree(a, b) and _agree(b, a)
        ]

    def scatter(self, count: int, values: Sequence[float]) -> dict[sp.Symbol, np.ndarray]:
        """Seeded points, whose entries are from `values` where the domains allow."""
        generator = random.Random(0)
        points = {}
        for symbol, domain in self.domains.items():
            choices, width = _choices(domain, values), COLUMNS if isinstance(symbol, Element) else 1
            draws = [choices[int(generator.random() * len(choices))] for _ in range(count * width)]
            points[symbol] = np.array(draws, float).reshape(count, width)
        return self.satisfying(points)

    def satisfying(self, points: dict[sp.Symbol, np.ndarray]) -> dict[sp.Symbol, np.ndarray]:
        """As many points, which satisfy the definition's relations."""
        signature, count = self._lower.signature, len(next(iter(points.values())))
        inputs = {x.name: values for x, values in points.items()}
        given = Points(Type.FLOAT64, inputs, np.zeros(count, int), np.ones(count, bool))
        found = satisfying(signature, given, same_count=True)
        return {x: found.inputs[x.name] for x in points} if len(found) else points


def borders(derivation: Derivation) -> list[tuple[sp.Symbol, float]]:
    """The values of scalar data that the definition compares them with."""
    facts, found = derivation.facts, set()
    for test in derivation.definition.expression.atoms(sp.core.relational.Relational):
        for y, value in (test.args, test.args[::-1]):
            is_data = y in facts.targets and not isinstance(y, Element)
            if is_data and value.is_number and contains(facts.domains[y], float(value)):
                found.add((y, float(value)))
    return sorted(found, key=lambda x: (x[0].name, x[1]))


def _agree(found: np.ndarray, expected: np.ndarray) -> bool:
    a, b = np.broadcast_arrays(found, expected)
    known = np.isfinite(b)
    return bool(known.any() and np.allclose(a[known], b[known], rtol=1e-12, atol=1e-25))


def _choices(domain: Domain, values: Sequence[float]) -> Sequence[float]:
    if domain.two_valued:
        return [domain.low, domain.high]
    if domain.whole:
        return range(COLUMNS if domain == LABEL else 6)
    inside = [x for x in values if contains(domain, x) and x not in (domain.low, domain.high)]
    low, high = span(domain)
    return inside if len(inside) > 3 else [low + (high - low) * n / 10 for n in range(1, 10)]


def span(domain: Domain, length: float = 10) -> tuple[float, float]:
    """A stretch of the domain to draw, around 0 where it can be."""
    if math.isfinite(domain.low):
        return domain.low, domain.high if math.isfinite(domain.high) else domain.low + length / 2
    if math.isfinite(domain.high):
        return domain.high - length / 2, domain.high
    return -length / 2, length / 2
