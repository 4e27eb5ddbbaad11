"""Rules for the Bessel functions, and for the incomplete gamma and beta functions."""

import sympy as sp

from symloss.derive import primitives as p
from symloss.derive.engine import rule
from symloss.derive.facts import Facts
from symloss.derive.terms import each_factor, factors, partition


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
    """A function that is taken through its logarithm meets other exponentials there."""
    exponentials, rest = partition(product, lambda factor: isinstance(factor, sp.exp))
    if not (isinstance(exponentials, sp.Mul) and exponentials.has(p.log_i0, p.log_i0e)):
        return None
    return sp.exp(sp.Add(*(factor.args[0] for factor in factors(exponentials)))) * rest


RULES = (bessel_minus_argument, scaled_by_exponential)
