"""Rules that move a logarithm inwards, until it meets a function whose logarithm is a primitive.

A logarithm's argument is taken to be positive, since the formula means nothing elsewhere. Its
factors are not: only those whose sign the domains prove are split off.
"""

import sympy as sp

from symloss.derive import primitives as p
from symloss.derive.engine import rule
from symloss.derive.facts import Facts
from symloss.derive.kinks import Magnitude, Where
from symloss.derive.rules.exponentials import split_exponentials
from symloss.derive.terms import (
    base_and_power,
    each_factor,
    factors,
    opposite_calls,
    partition,
    terms,
)
from symloss.ir.signature import BINARY
from symloss.language.rows import is_vector

_LOGARITHMS = {
    p.sigmoid: lambda u: -p.softplus(-u),
    p.softplus: p.log_softplus,
    p.ndtr: p.log_ndtr,
    p.cosh: p.logcosh,
    p.sech: lambda u: -p.logcosh(u),
    p.expm1: lambda u: u + p.log1mexp(u),
    p.invexpm1: lambda u: -u - p.log1mexp(u),
}


def split_product(product: sp.Expr, facts: Facts) -> sp.Expr:
    """`log(product)` as a sum, with the factors of unknown sign left together."""
    logs, rest = [], sp.S.One
    # A ratio such as 2 atanh(u) / u is one quantity, and its number is part of it.
    is_ratio = sum(not facts.sign(x) for x in factors(product)) > 1
    for factor in factors(product):
        sign = 0 if is_ratio and factor.is_Rational else facts.sign(factor)
        rest *= sign or factor
        if sign:
            logs.append(sp.log(sign * factor))
    return sp.Add(*logs) + sp.log(rest) if rest != -1 else sp.log(product)


@rule(sp.log)
def log_of_product(node: sp.log, facts: Facts) -> sp.Expr | None:
    """The logarithm of a product is a sum, whose terms neither overflow nor underflow."""
    product = node.args[0]
    if not isinstance(product, sp.Mul):
        return None

    def gains(factor: sp.Expr) -> bool:
        base = base_and_power(factor)[0]
        return (
            isinstance(base, (sp.exp, p.power, *_LOGARITHMS))
            or (isinstance(base, sp.Add) and base.has(sp.exp, p.sigmoid, p.ndtr))
        ) and facts.sign(factor) != 0

    # A plain ratio stays whole: log(a) - log(b) cancels where log(a / b) does not.
    split, plain = partition(product, gains)
    if len(factors(product)) == 2 and product.args[0] == -1:
        return None
    if split == 1:
        scale, rest = product.as_coeff_Mul()
        inner = base_and_power(rest)[0]
        if abs(scale) != 1 and isinstance(inner, (sp.Add, *_LOGARITHMS)):
            return sp.log(abs(scale)) + sp.log(sp.sign(scale) * rest)
        return None
    if facts.sign(split) == -1:
        split, plain = -split, -plain
    return split_product(split, facts) + sp.log(plain)


@rule(sp.log)
def log_of_power(node: sp.log, facts: Facts) -> sp.Expr | None:
    """The logarithm of a power is a multiple of the base's."""
    inner = node.args[0]
    if isinstance(inner, sp.exp):
        return inner.args[0]
    if isinstance(inner, p.signed_power):
        return inner.args[1] * sp.log(sp.Abs(inner.args[0]))
    if not isinstance(inner, sp.Pow | p.power):
        return None
    base, power = inner.args
    # A power of 0 or 1 hides no sign.
    is_switch = is_vector(power) and facts.domains.get(power) == BINARY
    if (
        facts.sign(base) == 1
        or power.is_odd
        or is_switch
        or not (power.is_integer or power.is_Symbol)
    ):
        return power * sp.log(base)
    return power * sp.log(sp.Abs(base))


@rule(sp.log)
def log_of_primitive(node: sp.log, facts: Facts) -> sp.Expr | None:
    """The logarithm is taken before its argument can round to 0 or 1."""
    inner = node.args[0]
    if type(inner) in _LOGARITHMS:
        return _LOGARITHMS[type(inner)](*inner.args)
    if isinstance(-inner, p.expm1):
        return p.log1mexp(-(-inner).args[0])
    if isinstance(-inner, p.invexpm1):
        return -p.log1mexp(-(-inner).args[0])
    if isinstance(inner, Magnitude) and facts.sign(inner.args[0]):
        return sp.log(facts.sign(inner.args[0]) * inner.args[0])
    return None


@rule(sp.log)
def log_of_scaled_sum(node: sp.log, facts: Facts) -> sp.Expr | None:
    """A factor common to exponential terms leaves the logarithm."""
    total = node.args[0]
    if not (isinstance(total, sp.Add) and split_exponentials(total, facts)):
        return None
    scale = total.args[0].as_coeff_Mul()[0]
    if scale != 1 and all(term.as_coeff_Mul()[0] == scale for term in total.args):
        return sp.log(scale) + sp.log(total / scale)
    return None


@rule(sp.log)
def log_of_exponentials(node: sp.log, facts: Facts) -> sp.Expr | None:
    """A sum of exponentials is added in logarithms, where it cannot overflow."""
    parts = split_exponentials(node.args[0], facts)
    return parts and p.logaddexp(*map(sp.log, parts))


@rule(sp.log)
def log_of_sigmoid_difference(node: sp.log, facts: Facts) -> sp.Expr | None:
    """A difference of sigmoids factors into terms that do not cancel."""
    for scale, a, b, rest in opposite_calls(node.args[0], p.sigmoid):
        if rest == 0 and facts.sign(scale) == 1:
            return sp.log(scale) - p.softplus(-a) - p.softplus(b) + p.log1mexp(a - b)
    return None


@rule(sp.log)
def log_of_normal_difference(node: sp.log, facts: Facts) -> sp.Expr | None:
    """An interval's probability is taken in the nearer tail, where both ends keep their digits."""
    for scale, a, b, rest in opposite_calls(node.args[0], p.ndtr):
        if rest == 0 and facts.sign(scale) == 1:
            upper, lower = (p.log_ndtr(Where(a > -b, -y, x)) for x, y in ((a, b), (b, a)))
            tail = upper + p.log1mexp(upper - lower)
            # Around 0 both probabilities are nearly a half, and only erf keeps their digits.
            centre = sp.log(p.erf_difference(a / sp.sqrt(2), b / sp.sqrt(2)) / 2)
            return sp.log(scale) + Where(a**2 + b**2 < 1, centre, tail)
    return None


@rule(sp.log)
def log_of_one_plus(node: sp.log, facts: Facts) -> sp.Expr | None:
    """Adding 1 would round a small argument away."""
    return p.log1p(node.args[0] - 1) if 1 in terms(node.args[0]) else None


@rule(p.log1mexp)
def larger_exponential_outside(node: sp.Expr, facts: Facts) -> sp.Expr | None:
    """A positive difference of exponentials is a share of the larger, which may be infinite."""
    for growth, cofactor in each_factor(node.args[0], sp.exp):
        for gap, scale in each_factor(cofactor, p.expm1):
            if facts.sign(scale) == 1:
                larger = sp.exp(growth.args[0] + gap.args[0])
                return p.log1mexp(-scale * larger * p.expm1(-gap.args[0]))
    return None


RULES = (
    larger_exponential_outside,
    log_of_primitive,
    log_of_power,
    log_of_product,
    log_of_scaled_sum,
    log_of_exponentials,
    log_of_sigmoid_difference,
    log_of_normal_difference,
    log_of_one_plus,
)
