"""Rules for the Bessel functions, and for the incomplete gamma and beta functions."""

import sympy as sp

from symloss.derive import primitives as p
from symloss.derive.engine import rule
from symloss.derive.facts import Facts
from symloss.derive.incomplete import log_beta_cdf, log_gamma_cdf, log_gamma_sf
from symloss.derive.terms import each_factor, factors, partition

_OTHER_TAIL = {
    log_gamma_cdf: log_gamma_sf,
    log_gamma_sf: log_gamma_cdf,
    log_beta_cdf: lambda a, b, odds: log_beta_cdf(b, a, 1 / odds),
}


@rule(sp.Add)
def bessel_minus_argument(total: sp.Add, facts: Facts) -> sp.Expr | None:
    """log I₀ grows like its argument, so their difference is computed whole."""
    for term in total.args:
        for call, scale in each_factor(term, p.log_i0):
            (u,) = call.args
            for other in total.args if facts.sign(u) == 1 else ():
                share = -other / (scale * u)
                low, high = facts.bounds(share)
                if low >= -1 and high == 1 and (other != term):
                    return total - term - other + scale * (p.log_i0e(u) + u * (1 - share))
    return None


@rule(sp.Mul)
def scaled_by_exponential(product: sp.Mul, facts: Facts) -> sp.Expr | None:
    """A Bessel function overflows like an exponential, so it meets other ones in logarithms."""
    exponentials, rest = partition(product, lambda factor: isinstance(factor, sp.exp))
    if not (isinstance(exponentials, sp.Mul) and exponentials.has(p.log_i0, p.log_i0e)):
        return None
    return sp.exp(sp.Add(*(factor.args[0] for factor in factors(exponentials)))) * rest


@rule(p.expm1)
def other_tail(call: sp.Expr, facts: Facts) -> sp.Expr | None:
    """One minus a tail's probability is the other tail's."""
    (tail,) = call.args
    return -sp.exp(_OTHER_TAIL[type(tail)](*tail.args)) if type(tail) in _OTHER_TAIL else None


RULES = (bessel_minus_argument, scaled_by_exponential, other_tail)
