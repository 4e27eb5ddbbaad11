"""Rules for quotients that are 0 / 0 at one point, and smooth through it."""

from collections.abc import Iterator

import sympy as sp

from symloss.derive import primitives as p
from symloss.derive.engine import rule
from symloss.derive.facts import Facts
from symloss.derive.quotients import quotient
from symloss.derive.terms import base_and_power, factors, terms
from symloss.functions.series import EXPANSIONS

_NAMES = {p.BY_NAME[name]: name for name in EXPANSIONS}


@rule(sp.Mul)
def removable_singularity(product: sp.Mul, facts: Facts) -> sp.Expr | None:
    """A function that vanishes with its divisor is divided by a series, so 0 / 0 never arises."""
    for factor in product.args:
        for name, u, count in _as_vanishing(factor):
            for w, rest in _divisors(product / factor, 1 if count > 0 else -1, facts):
                if (z := _cofactor(u, w)) is not None:
                    return rest * w ** (count - sp.sign(count)) * quotient(name)(w, z) ** count
    return None


def _as_vanishing(factor: sp.Expr) -> Iterator[tuple[str, sp.Expr, sp.Expr]]:
    """The factor as a whole power of f(u), where f(0) = 0."""
    base, count = base_and_power(factor)
    if not count.is_Integer:
        return
    if type(base) in _NAMES:
        yield _NAMES[type(base)], base.args[0], count
    elif isinstance(base, p.invexpm1):
        yield "expm1", base.args[0], -count
    elif isinstance(base, p.powm1):
        yield "expm1", base.args[1] * sp.log(base.args[0]), count


def _divisors(product: sp.Expr, side: int, facts: Facts) -> Iterator[tuple[sp.Expr, sp.Expr]]:
    """Each w that can be 0 and that divides the product, with the product that is left.

    With a `side` of -1, w multiplies it.
    """
    for factor in factors(product):
        # In a bracket such as 1 + 1 / w, one term is enough.
        inner = [x for term in terms(factor) for x in factors(term)] if side == 1 else []
        for w, power in map(base_and_power, dict.fromkeys([factor, *inner])):
            if power.is_Integer and side * power < 0 and can_vanish(w, facts):
                cleared = sp.Add(*(term * w**side for term in terms(factor)))
                yield w, product / factor * (factor * w**side if w**power == factor else cleared)


def can_vanish(w: sp.Expr, facts: Facts) -> bool:
    low, high = facts.bounds(w)
    return low <= 0 <= high and not w.is_nonzero and not isinstance(w, sp.Function)


def _cofactor(u: sp.Expr, w: sp.Expr) -> sp.Expr | None:
    """u / w, if w is a factor of u."""
    whole = sp.factor_terms(u)
    for factor in factors(whole):
        base, power = base_and_power(factor)
        (scale, shape), (divisor, other) = (x.as_content_primitive() for x in (base, w))
        if power.is_Integer and power > 0 and shape in (other, -other):
            return whole / base * (scale / divisor) * (1 if shape == other else -1)
    return None


@rule(p.power)
def power_of_vanishing(node: sp.Expr, facts: Facts) -> sp.Expr | None:
    """(1 + w z)^(1 / w) tends to e^z, which its logarithm shows."""
    base, power = node.args
    if 1 not in terms(base):
        return None
    exponent = power * p.log1p(base - 1)
    smooth = removable_singularity.apply(exponent, facts) if exponent.is_Mul else None
    return None if smooth is None else sp.exp(smooth)


RULES = (removable_singularity, power_of_vanishing)
