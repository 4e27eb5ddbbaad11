"""Checking a step of a derivation on small data sets, in 60-digit arithmetic."""

import math
import random
from collections.abc import Mapping, Sequence

import sympy as sp

from symloss.derive.facts import Facts
from symloss.derive.kinks import Where
from symloss.derive.terms import outer_nodes
from symloss.ir.signature import LABEL, Domain
from symloss.language.pairs import AtJ, Constant, MaxOverJ, OverJ, RowMax, SumOverJ
from symloss.language.primitive import Primitive
from symloss.language.rows import (
    POSITION,
    Element,
    K,
    OneHot,
    Pick,
    RealFunction,
    RowFunction,
    RowSum,
)

DIGITS = 60
_COLUMNS = 2

Sample = Mapping[sp.Symbol, Sequence[sp.Expr]]


class SampleSum(RealFunction):
    """The sum over the m samples of a data set."""


class SampleProduct(RealFunction):
    """The product over the m samples of a data set."""


class FalseStep(AssertionError):
    """A step of a derivation does not hold, which is a bug in symloss."""


def require_equal(left: sp.Expr, right: sp.Expr, facts: Facts, step: str) -> None:
    """Compare the two sides on data sets of 1, 2 and 3 samples, where the left one is defined."""
    generator = random.Random(0)
    for count in (1, 2, 3):
        samples = [draw_sample(facts, generator) for _ in range(count)]
        expected, found = (_over_samples(side, samples) for side in (left, right))
        if not (expected.is_Number and expected.is_finite) or found.is_extended_real is False:
            continue
        if not (found.is_Number and abs(found - expected) <= 1e-25 * (1 + abs(expected))):
            raise FalseStep(f"{step} But {left} is {expected}, and {right} is {found}.")


def draw_sample(facts: Facts, generator: random.Random) -> Sample:
    return {symbol: _draw(domain, generator) for symbol, domain in facts.domains.items()}


def _draw(domain: Domain, generator: random.Random) -> list[sp.Expr]:
    low = domain.low if math.isfinite(domain.low) else min(-1, domain.high - 2)
    high = _COLUMNS - 1 if domain == LABEL else min(domain.high, low + 2)
    if domain.whole:
        choices = [low, high] if domain.two_valued else range(int(low), int(high) + 1)
        return [sp.Integer(generator.choice(choices)) for _ in range(_COLUMNS)]
    shares = (sp.Rational(generator.randrange(1, 97), 97) for _ in range(_COLUMNS))
    return [(sp.Rational(low) + sp.Rational(high - low) * x).evalf(DIGITS) for x in shares]


def _over_samples(expression: sp.Expr, samples: Sequence[Sample]) -> sp.Expr:
    totals = {}
    for total in expression.atoms(SampleSum, SampleProduct):
        combine = sp.Add if isinstance(total, SampleSum) else sp.Mul
        totals[total] = combine(*(value_at(total.args[0], sample, 0) for sample in samples))
    return expression.xreplace(totals).evalf(DIGITS)


def value_at(expression: sp.Expr, sample: Sample, column: int, j: int = 0) -> sp.Expr:
    """`j` is the column of the second index."""
    values = {K: sp.Integer(_COLUMNS), POSITION: sp.Integer(column)}
    values |= {x: row[column if isinstance(x, Element) else 0] for x, row in sample.items()}
    columns = range(_COLUMNS)
    for node in outer_nodes(expression):
        if isinstance(node, OneHot):
            values[node] = sp.Integer(int(node.args[0].xreplace(values) == column))
        elif isinstance(node, Pick):
            index = node.args[1].xreplace(values)
            is_inside = index in columns
            values[node] = value_at(node.args[0], sample, int(index)) if is_inside else sp.nan
        elif isinstance(node, AtJ):
            values[node] = value_at(node.args[0], sample, j)
        elif isinstance(node, OverJ):
            term, condition = node.args
            chosen = [
                k for k in columns if value_at(Where(condition, 1, 0), sample, column, k) != 0
            ]
            values[node] = _combined(node, [value_at(term, sample, column, k) for k in chosen])
        elif isinstance(node, RowFunction):
            values[node] = _combined(node, [value_at(node.args[0], sample, k) for k in columns])
    values |= {x: value_at(x.args[0], sample, column, j) for x in _outer(expression, Constant)}
    try:
        known = expression.xreplace(values)
    except TypeError, ValueError:  # A comparison met a complex number: undefined at this point.
        return sp.nan
    return known.replace(lambda x: isinstance(x, Primitive), Primitive.written_out).evalf(DIGITS)


def _outer(expression: sp.Expr, kind: type) -> list[sp.Expr]:
    return [node for node in outer_nodes(expression) if isinstance(node, kind)]


def _combined(reduction: sp.Expr, terms: Sequence[sp.Expr]) -> sp.Expr:
    if isinstance(reduction, RowMax | MaxOverJ):
        return sp.Max(-sp.oo, *terms) if all(x.is_comparable for x in terms) else sp.nan
    return (sp.Add if isinstance(reduction, RowSum | SumOverJ) else sp.Mul)(*terms)
