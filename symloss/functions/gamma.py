"""The logarithm of the gamma function, its derivatives, and their differences, for a >= 0.

With z = a + shift and u = 1 / z, three bounded remainders R0, R1 and R2 make these exact:

    ψ(a)   = -1/a  + log z + (a + 1/2) u - 1 + u² R0
    ψ'(a)  =  1/a² + u + u² R1
    ψ''(a) = -2/a³ + u² R2

Each remainder is one polynomial in u over the whole half-line. A difference integrates the next
line from a to a + d. As du = -u² da, that takes the polynomial's mean, in which nothing cancels.
"""

# Slopes name functions that are defined further down.
# mypy: disable-error-code="has-type"

import functools
import math
from decimal import Decimal
from fractions import Fraction

from symloss.functions.interpolation import chebyshev_points, interpolate, to_decimal
from symloss.functions.logarithmic import log, log1p
from symloss.functions.mean import polynomial_mean
from symloss.functions.polygamma import polygamma
from symloss.functions.polynomial import Approximation, horner
from symloss.functions.registry import function
from symloss.functions.stirling import (
    HALF_LOG_TWO_PI,
    decimal_polygamma,
    exact_difference,
    exact_polygamma,
)
from symloss.ir.float_types import FORMATS, LN2
from symloss.ir.graph import Node, Type
from symloss.ir.ops import equal, fma, maximum, minimum, where

_SHIFT = {Type.FLOAT32: 1.0, Type.FLOAT64: 1.5, Type.DOUBLE_DOUBLE: 2.0}
_REMAINDER_TERMS = {
    Type.FLOAT32: (6, 7, 11),
    Type.FLOAT64: (17, 19, 22),
    Type.DOUBLE_DOUBLE: (40, 42, 45),
}
# Where loggamma passes from a rational function to Stirling's series.
_STIRLING_FROM = 4
_LOGGAMMA_POLES = {Type.FLOAT32: 4, Type.FLOAT64: 8, Type.DOUBLE_DOUBLE: 15}


@functools.cache
def _remainder_fit(order: int, type: Type) -> list[Fraction]:
    """R0, R1 or R2 as a polynomial in `_position`."""
    shift = Decimal(_SHIFT[type])

    def remainder(position: Decimal) -> Decimal:
        z = 2 * shift / (1 - position)
        a = z - shift
        leading = (z.ln() + (2 * a + 1) / (2 * z) - 1, 1 / z, 0)[order]
        return z * z * (decimal_polygamma(order, a + 1) - leading)

    return interpolate(remainder, chebyshev_points(_REMAINDER_TERMS[type][order]))[0]


def _shifted(a: Node) -> Node:
    return a + _SHIFT[a.type]


def _position(a: Node) -> Node:
    """u, mapped so that it runs from -1 to 1 as `a` runs from 0 to infinity."""
    return fma(-2 * _SHIFT[a.type], 1 / _shifted(a), 1)


def _remainder(order: int, a: Node) -> Node:
    return horner(_position(a), _remainder_fit(order, a.type), reach=1)


def _mean_remainder(order: int, a: Node, b: Node) -> Node:
    """The mean over u between `a` and `b`."""
    return polynomial_mean(_position(a), _position(b), _remainder_fit(order, a.type))


def _in_domain(a: Node, value: Node) -> Node:
    return where(a >= 0, value, math.nan)


@functools.cache
def _loggamma_fit(type: Type) -> tuple[list[Fraction], list[Fraction]]:
    """loggamma(1 + x) without its zeros at x = 0 and x = 1."""
    poles = _LOGGAMMA_POLES[type]
    points = [math.expm1(s) for s in chebyshev_points(2 * poles, 0, math.log(_STIRLING_FROM))]
    return interpolate(lambda x: decimal_polygamma(-1, 1 + x) / (x * (x - 1)), points, poles)


def _stirling_lack(inverse_square: Decimal) -> Decimal:
    """`a` times what Stirling's formula lacks, given 1 / a²."""
    a = 1 / inverse_square.sqrt()
    formula = (2 * a - 1) / 2 * a.ln() - a + to_decimal(HALF_LOG_TWO_PI)
    return a * (decimal_polygamma(-1, a) - formula)


_STIRLING_LACK = Approximation(_stirling_lack, 0, _STIRLING_FROM**-2, (1, 7, 23))


@function(slopes=lambda a: [digamma(a)], exact=lambda a: exact_polygamma(-1, a), error=4)
def loggamma(a: Node) -> Node:
    # Each factor is exact near its zero, so the result is accurate there too.
    x = where(a < 1, a, a - 1)
    zeros = (a - 1) * where(a < 1, a, a - 2)
    above, below = (horner(x, part) for part in _loggamma_fit(a.type))
    near = zeros * above / below - where(a < 1, log(a), 0)
    inverse = 1 / abs(a)
    series = _STIRLING_LACK(inverse * inverse)
    far = fma(a - 0.5, log(a) - 1, fma(inverse, series, HALF_LOG_TWO_PI - Fraction(1, 2)))
    return where(a < _STIRLING_FROM, near, far)


@function(
    slopes=lambda a: [trigamma(a)], exact=lambda a: exact_polygamma(0, a), error=2, conditioned=True
)
def digamma(a: Node) -> Node:
    u = 1 / _shifted(a)
    small = fma(u, _remainder(0, a), 0.5 - _SHIFT[a.type])
    return _in_domain(a, fma(u, small, log(_shifted(a))) - 1 / abs(a))


@function(slopes=lambda a: [tetragamma(a)], exact=lambda a: exact_polygamma(1, a), error=4)
def trigamma(a: Node) -> Node:
    u, inverse = 1 / _shifted(a), 1 / abs(a)
    return _in_domain(a, fma(inverse, inverse, fma(u * u, _remainder(1, a), u)))


@function(slopes=lambda a: [polygamma(3)(a)], exact=lambda a: exact_polygamma(2, a), error=4)
def tetragamma(a: Node) -> Node:
    """ψ''(a)."""
    u, inverse = 1 / _shifted(a), 1 / abs(a)
    return _in_domain(a, fma(-2 * inverse, inverse * inverse, u * (u * _remainder(2, a))))


def _over_shifted(x: Node, a: Node) -> Node:
    """x / z. Double-double divides, because the low part of u underflows for a huge `a`."""
    return x / _shifted(a) if a.type is Type.DOUBLE_DOUBLE else x * (1 / _shifted(a))


class _Step:
    """What the differences from a to b = a + d share."""

    def __init__(self, a: Node, d: Node) -> None:
        limits = FORMATS[a.type]
        largest = (2 - max(limits.eps, 2.0**-52)) * 2.0**limits.max_power
        self.a, self.d = a, d
        # A sum that overflows still has a finite logarithm.
        self.b = minimum(largest, a + d)
        self.growth = _over_shifted(d, a)
        self.log_growth = log1p(self.growth)
        # Lifted, a tiny d keeps its digits through the divisions.
        tiny, lift = abs(d) < limits.smallest_normal / limits.eps, 2**limits.bits
        self.lifted_a, self.lifted_d = (where(tiny, x * lift, x) for x in (abs(a), d))
        share = where(d < math.inf, self.lifted_d / self.b, 1)
        # d / b, and 1 / a - 1 / b.
        self.share = where(tiny, share * Fraction(1, lift), share)
        self.pole = share / self.lifted_a
        # The change in u. `minimum` gives the limit for an infinite d.
        self.span = minimum(_over_shifted(d, self.b), 1) * (1 / _shifted(a))

    def integral(self, order: int, plus: Node) -> Node:
        """`plus`, and the integral of u² times a remainder from a to b."""
        return fma(self.span, _mean_remainder(order, self.a, self.b), plus)

    def result(self, value: Node) -> Node:
        return where((self.a >= 0) & (self.b >= 0), where(equal(self.d, 0), 0, value), math.nan)


def _log1p_quotient(d: Node, a: Node) -> Node:
    """log1p(d / a), even where the quotient overflows, as a term beside d log d."""
    power = 30 if a.type is Type.FLOAT32 else 120
    # Beyond this d, the whole term is below the rounding error of its neighbour.
    d = minimum(2**power, d)
    huge = d > a * 2 ** (3 * power)
    logarithm = log1p(d / where(huge, a * 2 ** (2 * power), a))
    return where(huge, logarithm + 2 * power * LN2, logarithm)


@function(
    slopes=lambda a, d: [digamma_diff(a, d), digamma(a + d)],
    exact=lambda a, d: exact_difference(-1, a, d),
    error=2,
    conditioned=True,
)
def loggamma_diff(a: Node, d: Node) -> Node:
    """loggamma(a + d) - loggamma(a), for d >= -a / 2. Only near its zeros is it `conditioned`."""
    step = _Step(a, d)
    # z log1p(d / z) - d is negligible long before the quotient underflows.
    negligible = abs(step.growth) < FORMATS[a.type].eps / 4
    rest = where(negligible, 0, fma(_shifted(a), step.log_growth, -d))
    rest = fma(0.5 - _SHIFT[a.type], step.log_growth, rest)
    value = fma(d, log(_shifted(step.b)), step.integral(0, rest))
    value -= _log1p_quotient(step.lifted_d, step.lifted_a)
    return step.result(where(maximum(a, d) < math.inf, value, d * math.inf))


@function(
    slopes=lambda a, d: [trigamma_diff(a, d), trigamma(a + d)],
    exact=lambda a, d: exact_difference(0, a, d),
    error=4,
)
def digamma_diff(a: Node, d: Node) -> Node:
    """digamma(a + d) - digamma(a), for d >= -a / 2."""
    step = _Step(a, d)
    return step.result(step.integral(1, step.log_growth) + step.pole)


@function(
    slopes=lambda a, d: [tetragamma_diff(a, d), tetragamma(a + d)],
    exact=lambda a, d: exact_difference(1, a, d),
    error=4,
)
def trigamma_diff(a: Node, d: Node) -> Node:
    """trigamma(a + d) - trigamma(a), for d >= -a / 2."""
    step = _Step(a, d)
    return step.result(step.integral(2, step.pole / abs(a) * (step.share - 2)))


@function(
    slopes=lambda a, d: [-4 * tetragamma_diff(a, d) / a, -3 * tetragamma(a + d) / (a + d)],
    exact=lambda a, d: exact_difference(2, a, d),
    error=16,
)
def tetragamma_diff(a: Node, d: Node) -> Node:
    """tetragamma(a + d) - tetragamma(a), for d >= -a / 2. Its slopes give only the size.

    No formula calls it. It is accurate because a Hessian's slopes must cancel as its terms do.
    """
    step, fit = _Step(a, d), _remainder_fit(2, a.type)
    u, u_end, inverse, inverse_end = 1 / _shifted(a), 1 / _shifted(step.b), 1 / abs(a), 1 / step.b
    slope = [2 * Fraction(_SHIFT[a.type]) * n * c for n, c in enumerate(fit)][1:]
    mean_slope = polynomial_mean(_position(a), _position(step.b), slope)
    rest = u * u * mean_slope - (u + u_end) * _remainder(2, step.b)
    poles = step.pole * inverse * (inverse + inverse_end) + step.pole * inverse_end * inverse_end
    return step.result(fma(step.span, rest, 2 * poles))
