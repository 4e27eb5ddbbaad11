"""Rules that keep products, ratios and powers of exponentials in range."""

import sympy as sp

from symloss.derive import primitives as p
from symloss.derive.engine import rule
from symloss.derive.facts import Facts
from symloss.derive.row_functions import LogSumExp, Shift
from symloss.derive.terms import base_and_power, each_factor, factors, partition, size, terms
from symloss.language.domains import contains

_EXPONENTIAL = (sp.exp, p.sigmoid, p.ndtr, p.cosh, p.sech)


def _has_safe_log(expression: sp.Expr, facts: Facts) -> bool:
    """Whether it is positive in a way that leaves its logarithm and derivatives finite."""
    if not facts.varies(expression):
        targets = expression.free_symbols & set(facts.targets)
        can_vanish = any(contains(facts.domains[target], 0) for target in targets)
        return facts.sign(expression) == 1 and (bool(expression.is_positive) or not can_vanish)
    if isinstance(expression, sp.Add | sp.Mul):
        return all(_has_safe_log(arg, facts) for arg in expression.args)
    if isinstance(expression, sp.Pow | p.power):
        return _has_safe_log(expression.args[0], facts)
    return isinstance(expression, (*_EXPONENTIAL, p.softplus)) or bool(expression.is_positive)


def _is_exponential(expression: sp.Expr, facts: Facts) -> bool:
    parts = (base_and_power(x)[0] for term in terms(expression) for x in factors(term))
    grows = any(isinstance(part, _EXPONENTIAL) and facts.varies(part) for part in parts)
    return grows and _has_safe_log(expression, facts)


def split_exponentials(total: sp.Expr, facts: Facts) -> tuple[sp.Expr, sp.Expr] | None:
    """A sum of positive terms, some of them exponential, as its simplest term and the rest."""
    if not (isinstance(total, sp.Add) and _is_exponential(total, facts)):
        return None
    first = min(total.args, key=lambda term: (not term.is_positive, facts.varies(term), size(term)))
    return first, total - first


@rule(sp.Pow)
def reciprocal_of_exponentials(node: sp.Pow, facts: Facts) -> sp.Expr | None:
    """One over a sum of exponentials is a sigmoid, which cannot overflow."""
    total, power = node.args
    parts = split_exponentials(total, facts) if power.is_Integer and power < 0 else None
    if parts is None:
        return None
    a, b = parts
    return (p.sigmoid(sp.log(a) - sp.log(b)) / a) ** -power


@rule(sp.Pow)
def reciprocal_of_primitive(node: sp.Pow, facts: Facts) -> sp.Expr | None:
    """The reciprocal goes to 0 quietly where the function itself would overflow."""
    base, power = node.args
    inverse = {p.expm1: p.invexpm1, p.cosh: p.sech}.get(type(base))
    return inverse(*base.args) ** -power if inverse and power.is_Integer and power < 0 else None


@rule(p.power, p.powm1, sp.Pow)
def power_of_exponential(node: sp.Expr, facts: Facts) -> sp.Expr | None:
    """A power of an exponential is taken in logarithms, where its slope stays finite."""
    base, power = node.args
    is_complement = isinstance(-base, p.expm1)
    if power.is_Integer or not (
        is_complement or _is_exponential(base, facts) or _is_scale(base, power, facts)
    ):
        return None
    return (p.expm1 if isinstance(node, p.powm1) else sp.exp)(power * sp.log(base))


def _is_scale(base: sp.Expr, power: sp.Expr, facts: Facts) -> bool:
    return facts.varies(power) and not facts.varies(base) and bool(base.is_positive)


@rule(p.power)
def power_near_one(node: sp.Expr, facts: Facts) -> sp.Expr | None:
    """A power magnifies the rounding of a base near 1, so it is taken from the base's logarithm."""
    base, power = node.args
    return sp.exp(power * sp.log(base)) if 1 in terms(base) else None


@rule(sp.Mul)
def merge_exponentials(node: sp.Mul, facts: Facts) -> sp.Expr | None:
    """Exponents that cancel are added first, so that a huge factor and a tiny one never meet."""
    exponentials, rest = partition(node, lambda factor: isinstance(factor, sp.exp))
    if not isinstance(exponentials, sp.Mul):
        return None
    exponents = [factor.args[0] for factor in exponentials.args]
    total = sp.Add(*exponents)
    # Otherwise the factors stay apart, as other outputs share them.
    cancels = _weight(total) < sum(map(_weight, exponents))
    rising, falling = (
        [x for x in exponents if x.could_extract_minus_sign() == s] for s in (False, True)
    )
    is_ratio = bool(rising) and sp.Tuple(*falling).has(LogSumExp, Shift, p.loggamma)
    return sp.exp(total) * rest if cancels or is_ratio else None


@rule(sp.Mul)
def exponential_times_ratio(node: sp.Mul, facts: Facts) -> sp.Expr | None:
    """An exponential over one plus itself stays between 0 and 1."""
    for growth, cofactor in each_factor(node, sp.exp):
        for factor in factors(cofactor):
            base, power = base_and_power(factor)
            if isinstance(base, p.sigmoid | p.invexpm1) and power.is_Integer and power > 0:
                # sigmoid(u) = exp(u) sigmoid(-u), and invexpm1(u) = -exp(-u) invexpm1(-u).
                sign = 1 if isinstance(base, p.sigmoid) else -1
                exponent = growth.args[0] + sign * base.args[0]
                if _weight(exponent) < _weight(growth.args[0]):
                    return sign * sp.exp(exponent) * base.func(-base.args[0]) * cofactor / base
    return None


def _weight(exponent: sp.Expr) -> sp.Expr:
    return sum(abs(term.as_coeff_Mul()[0]) for term in terms(exponent))


@rule(sp.Mul)
def hyperbolic_ratio(node: sp.Mul, facts: Facts) -> sp.Expr | None:
    """sinh over cosh is tanh, which cannot overflow."""
    for factor, rest in each_factor(node, p.sinh):
        if p.sech(*factor.args) in factors(rest):
            return p.tanh(*factor.args) * rest / p.sech(*factor.args)
    return None


@rule(p.logaddexp)
def logaddexp_with_zero(node: sp.Expr, facts: Facts) -> sp.Expr | None:
    """The logarithm of one plus an exponential is a softplus."""
    return p.softplus(sp.Add(*node.args)) if 0 in node.args else None


_INVERSES = {p.atanh: p.tanh, p.asinh: p.sinh, p.log1p: p.expm1}


@rule(*_INVERSES)
def inverse_of_function(node: sp.Expr, facts: Facts) -> sp.Expr | None:
    """A function and its inverse cancel, before the first can saturate or overflow."""
    (inner,) = node.args
    if isinstance(inner, _INVERSES[type(node)]):
        return inner.args[0]
    is_odd = not isinstance(node, p.log1p)
    return -(-inner).args[0] if is_odd and isinstance(-inner, _INVERSES[type(node)]) else None


RULES = (
    inverse_of_function,
    reciprocal_of_exponentials,
    reciprocal_of_primitive,
    power_of_exponential,
    merge_exponentials,
    exponential_times_ratio,
    hyperbolic_ratio,
    logaddexp_with_zero,
)
