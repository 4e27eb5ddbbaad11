"""The best constant prediction: where the gradients of all samples add up to 0."""

from dataclasses import dataclass

import sympy as sp

from symloss.derive.facts import Facts
from symloss.derive.terms import factors, partition, terms
from symloss.report.analysis.behaviour import Kink
from symloss.report.analysis.forms import Mean
from symloss.report.analysis.shortening import as_rational_function, is_small, simplest


@dataclass(frozen=True)
class Solved:
    """`quantity`, a function of the prediction, equals `value`, a function of means."""

    quantity: sp.Expr
    value: sp.Expr


@dataclass(frozen=True)
class Quantile:
    of: sp.Expr
    level: sp.Expr


def solved(gradient: sp.Expr, x: sp.Symbol, facts: Facts) -> Solved | None:
    """Where the gradient is, but for a factor common to all samples, `a + b * f(x)`."""
    masked, unmask = as_rational_function(gradient)
    if not facts.targets or not is_small(masked):
        return None
    own, _ = partition(sp.factor(masked), lambda f: f.xreplace(unmask).has(*facts.targets))
    unknowns = [m for m in unmask if own.has(m) and unmask[m].has(x)]
    if len(unknowns) != 1 or unmask[unknowns[0]].has(*facts.targets):
        return None
    (unknown,) = unknowns
    if not own.is_polynomial(unknown):
        return None
    coefficients = sp.Poly(own, unknown).terms()
    if len(coefficients) != 2 or coefficients[1][0] != (0,):
        return None
    b, a = (_mean(simplest(c.as_expr().xreplace(unmask)), facts) for _, c in coefficients)
    return Solved(unmask[unknown] ** coefficients[0][0][0], simplest(-a / b))


def quantile(curvature: sp.Expr, kinks: list[Kink], facts: Facts) -> Quantile | None:
    """Where the loss is a V with the same two slopes for every sample."""
    if curvature != 0 or len(kinks) != 1:
        return None
    (kink,) = kinks
    is_v = kink.is_continuous and (facts.sign(kink.left), facts.sign(kink.right)) == (-1, 1)
    level = simplest(kink.left / (kink.left - kink.right)) if is_v else None
    if level is None or kink.setting or any(x.has(*facts.targets) for x in (kink.left, kink.right)):
        return None
    return Quantile(kink.at, level)


def _mean(expression: sp.Expr, facts: Facts) -> sp.Expr:
    total = sp.S.Zero
    for term in terms(expression):
        own, common = partition(term, lambda f: f.has(*facts.targets))
        if own.is_Add and len(factors(term)) > 1:
            total += common * _mean(own, facts)
        else:
            total += common * (Mean(own) if own != 1 else 1)
    return total
