"""SymPy's functions, renamed to ours. These rules change no formula."""

import functools
from collections.abc import Callable

import sympy as sp

from symloss.derive import primitives as p
from symloss.derive.engine import rule
from symloss.derive.facts import Facts
from symloss.derive.incomplete import beta_mass, log_gamma_cdf, log_gamma_sf
from symloss.derive.kinks import Length, Magnitude, Maximum, Minimum, Where
from symloss.derive.terms import base_and_power, factors, terms
from symloss.errors import DefinitionError
from symloss.language.pairs import OverJ
from symloss.language.rows import RowProduct, RowSum

_SPELLINGS: dict[type, Callable[..., sp.Expr]] = {
    **p.SYMPY_TWINS,
    sp.cot: lambda x: 1 / p.tan(x),
    sp.sec: lambda x: 1 / sp.cos(x),
    sp.csc: lambda x: 1 / sp.sin(x),
    sp.acot: lambda x: p.atan(1 / x),
    sp.asec: lambda x: p.acos(1 / x),
    sp.acsc: lambda x: p.asin(1 / x),
    sp.coth: lambda x: 1 / p.tanh(x),
    sp.csch: lambda x: 1 / p.sinh(x),
    sp.acoth: lambda x: p.atanh(1 / x),
    sp.asech: lambda x: p.acosh(1 / x),
    sp.acsch: lambda x: p.asinh(1 / x),
    sp.erfc: lambda x: 2 * p.ndtr(-sp.sqrt(2) * x),
    sp.polygamma: lambda order, x: p.POLYGAMMAS[order](x),
    sp.besseli: lambda order, x: p.bessel_ratio(x) ** order * sp.exp(p.log_i0(x)),
    sp.lowergamma: lambda a, x: sp.exp(p.loggamma(a)) * sp.exp(log_gamma_cdf(a, x)),
    sp.uppergamma: lambda a, x: sp.exp(p.loggamma(a)) * sp.exp(log_gamma_sf(a, x)),
    sp.betainc_regularized: beta_mass,
    sp.betainc: lambda a, b, *ends: sp.exp(LOG_GAMMAS[sp.beta](a, b)) * beta_mass(a, b, *ends),
    sp.sign: lambda x: Where(x > 0, 1, Where(x < 0, -1, 0)),
    sp.Heaviside: lambda x, at_zero: Where(x > 0, 1, Where(x < 0, 0, at_zero)),
    sp.KroneckerDelta: lambda a, b: Where(sp.Eq(a, b), 1, 0),
}
LOG_GAMMAS: dict[type, Callable[..., sp.Expr]] = {
    sp.gamma: p.loggamma,
    sp.factorial: lambda n: p.loggamma(n + 1),
    sp.binomial: lambda n, k: p.loggamma(n + 1) - p.loggamma(k + 1) - p.loggamma(n - k + 1),
    sp.beta: lambda a, b: p.loggamma(a) + p.loggamma(b) - p.loggamma(a + b),
}


@rule(*_SPELLINGS)
def respell(call: sp.Function, facts: Facts) -> sp.Expr:
    """The same function under the kernel's name for it."""
    return _SPELLINGS[type(call)](*call.args)


@rule(*LOG_GAMMAS)
def through_log_gamma(call: sp.Function, facts: Facts) -> sp.Expr:
    """Gamma functions overflow early, so they are taken through their logarithms."""
    return sp.exp(LOG_GAMMAS[type(call)](*call.args))


@rule(sp.Piecewise)
def cases_in_order(piecewise: sp.Piecewise, facts: Facts) -> sp.Expr:
    """The first case whose condition holds gives the value and the derivatives."""
    result = sp.nan
    for case in reversed(piecewise.args):
        result = Where(case.cond, case.expr, result)
    return result


@rule(sp.Abs)
def absolute_value(call: sp.Abs, facts: Facts) -> sp.Expr:
    """The absolute value, with slope 0 at 0."""
    return Magnitude(call.args[0])


@rule(sp.Max, sp.Min)
def extreme(call: sp.Max | sp.Min, facts: Facts) -> sp.Expr:
    """At a tie the derivative is the mean of both sides', unless one side is a constant."""
    pair = Maximum if isinstance(call, sp.Max) else Minimum
    varying = [x for x in call.args if facts.varies(x)]
    data = [x for x in call.args if x not in varying and x.has(*facts.targets)]
    constants = [x for x in call.args if x not in varying + data]
    # The data count as one argument, so that a tie with any of them halves the derivative.
    joined = [functools.reduce(lambda a, b: pair(a, b, 1), data)] if data else []
    result, *rest = varying + joined + constants
    for count, arg in enumerate(rest, start=1):
        share = sp.Rational(count, count + 1) if arg in varying else 1
        result = pair(result, arg, sp.S.Half if varying and arg in joined else share)
    return result


@rule(sp.Pow)
def real_power(node: sp.Pow, facts: Facts) -> sp.Expr | None:
    """A power whose exponent is known only at run time, or a Euclidean length."""
    if not node.exp.is_Rational:
        # An exponent such as a parameter k may well be whole, and then the base may be negative.
        may_be_whole = (
            not facts.varies(node.exp) and node.exp.is_polynomial() and not node.exp.is_number
        )
        is_signed = may_be_whole and facts.sign(node.base) != 1
        return (p.signed_power if is_signed else p.power)(node.base, node.exp)
    if node.exp == sp.S.Half and _is_sum_of_squares(node.base, facts):
        return Length(node.base)
    return None


@rule(RowProduct)
def product_of_row(node: RowProduct, facts: Facts) -> sp.Expr:
    """A product over a row is the exponential of a sum."""
    # Intervals cannot tell that one sum over j is part of another. A negative factor gives NaN.
    if facts.sign(node.args[0]) != 1 and not node.has(OverJ):
        raise DefinitionError(f"sl.prod needs factors that cannot be negative: {node.args[0]}")
    return sp.exp(RowSum(sp.log(node.args[0])))


def _is_sum_of_squares(expression: sp.Expr, facts: Facts) -> bool:
    def is_square(term: sp.Expr) -> bool:
        powers = [base_and_power(factor)[1] for factor in factors(term) if facts.varies(factor)]
        return any(power.is_even and power > 0 for power in powers) or (
            any(
                isinstance(x, RowSum) and _is_sum_of_squares(x.args[0], facts)
                for x in factors(term)
            )
        )

    return all(facts.sign(term) == 1 and is_square(term) for term in terms(expression))


RULES = (
    respell,
    through_log_gamma,
    cases_in_order,
    absolute_value,
    extreme,
    real_power,
    product_of_row,
)
