"""Polygamma functions to many digits. Order 0 is the digamma function, and order -1 is loggamma."""

import functools
import math
from decimal import Decimal
from fractions import Fraction
from typing import Any

from symloss.functions.interpolation import to_decimal

HALF_LOG_TWO_PI = Fraction("0.91893853320467274178032973640561763986139747363778341281715154")


@functools.cache
def _bernoulli(n: int) -> Fraction:
    """The Bernoulli number B(2n)."""
    earlier = sum(math.comb(2 * n + 1, 2 * k) * _bernoulli(k) for k in range(1, n))
    return (n - Fraction(1, 2) - earlier) / (2 * n + 1)


def stirling_term(derivative: int, n: int) -> Fraction:
    """The n-th coefficient of Stirling's series, in a derivative of loggamma."""
    size = _bernoulli(n) * math.factorial(2 * n + derivative - 2) / math.factorial(2 * n)
    return (-1) ** derivative * size


@functools.cache
def _stirling_series(order: int) -> list[Decimal]:
    return [to_decimal((-1) ** (order + 1) * stirling_term(order + 1, n)) for n in range(1, 26)]


def decimal_polygamma(order: int, a: Decimal) -> Decimal:
    """Fifty digits or more, in a context that has them: Stirling's series, forty steps up."""
    steps, z = [a + k for k in range(40)], a + 40
    series = sum(c / z ** (2 * n + order) for n, c in enumerate(_stirling_series(order), 1))
    if order == -1:
        formula = (2 * z - 1) / 2 * z.ln() - z + to_decimal(HALF_LOG_TWO_PI)
        return formula + series - Decimal(math.prod(steps)).ln()
    poles = math.factorial(order) * (z ** -(order + 1) / 2 + sum(x ** -(order + 1) for x in steps))
    leading = math.factorial(order - 1) / z**order if order else -z.ln()
    return (-1) ** (order + 1) * (leading + poles + series)


def exact_polygamma(order: int, a: Any) -> Any:
    """The value for an Arb ball."""
    if a.is_zero():
        return a.pos_inf() if order % 2 else a.neg_inf()
    if not a > 0:
        return a.nan()
    if order <= 0:
        return a.digamma() if order == 0 else a.lgamma()
    return (-1) ** (order + 1) * math.factorial(order) * type(a)(order + 1).zeta(a)


def exact_difference(order: int, a: Any, d: Any) -> Any:
    """The value at a + d minus that at a. It loses a quarter of the working precision at most."""
    from flint import ctx

    if d.is_zero() and a >= 0:
        return d
    if abs(d.mid()) * 2 ** (ctx.prec // 4) < a.mid():
        # The midpoint rule, with its remainder enclosed over the whole step.
        curvature = exact_polygamma(order + 3, a.union(a + d))
        return d * (exact_polygamma(order + 1, a + d / 2) + d * d / 24 * curvature)
    return exact_polygamma(order, a + d) - exact_polygamma(order, a)


def exact_binet(derivative: int, a: Any) -> Any:
    """A derivative of loggamma, less that of Stirling's formula."""
    if derivative == 0:
        return exact_polygamma(-1, a) - ((a - 0.5) * a.log() - a + (2 * a.pi()).log() / 2)
    formula = a.log() - 1 / (2 * a) if derivative == 1 else 1 / a + 1 / (2 * a * a)
    return exact_polygamma(derivative - 1, a) - formula
