"""The logarithm of the modified Bessel function I₀, and its derivatives.

The first is the ratio A = I₁ / I₀, which solves A' = 1 - A / x - A². The n-th is the n-th cumulant
of cos θ under a von Mises distribution. Each is a rational function of x² up to some point, and
a polynomial in 1 / |x| from there on.
"""

# Slopes name functions that are defined further down.
# mypy: disable-error-code="has-type"

import functools
import math
from collections.abc import Callable, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any

from symloss.functions.hyperbolic import tanh
from symloss.functions.interpolation import chebyshev_points, interpolate, to_decimal
from symloss.functions.logarithmic import log1p
from symloss.functions.polynomial import Approximation, horner
from symloss.functions.registry import function
from symloss.functions.stirling import HALF_LOG_TWO_PI
from symloss.ir.graph import Node, Type
from symloss.ir.ops import fma, where

_FAR_FROM = {Type.FLOAT32: 16, Type.FLOAT64: 28, Type.DOUBLE_DOUBLE: 48}
_FAR_DEGREES = (5, 13, 23)
# Of the rational function, for each order.
_POLES = {
    Type.FLOAT32: (6, 6, 8, 8, 8),
    Type.FLOAT64: (12, 12, 15, 17, 17),
    Type.DOUBLE_DOUBLE: (23, 23, 29, 32, 32),
}
# Of the asymptotic series, in Arb.
_EXACT_TERMS = 24


@functools.cache
def _ratio_term(n: int) -> Fraction:
    """The coefficient of x^-n in A, from its differential equation."""
    if n == 0:
        return Fraction(1)
    square = sum(_ratio_term(i) * _ratio_term(n - i) for i in range(1, n))
    return ((n - 2) * _ratio_term(n - 1) - square) / 2


def _asymptotic_terms(order: int, count: int) -> list[Fraction]:
    """The coefficients of x^-order and beyond, in that derivative of log I₀(x) - x."""
    if order == 0:
        return [Fraction(0), *(_ratio_term(n + 1) / -n for n in range(1, count))]
    steps = order - 1
    return [
        (-1) ** steps * math.perm(n + steps - 1, steps) * _ratio_term(n)
        for n in range(1, count + 1)
    ]


def _cumulant(order: int, bessel: Callable[[int], Any]) -> Any:
    """Given I_n for each n. Nothing cancels near 0."""
    total = bessel(0)

    def moment(n: int) -> Any:
        return sum(math.comb(n, k) * bessel(abs(n - 2 * k)) for k in range(n + 1)) / (2**n * total)

    moments = [moment(n) for n in range(1, order + 1)]
    cumulants: list[Any] = []
    for n, own in enumerate(moments):
        earlier = (math.comb(n, k) * x * moments[n - 1 - k] for k, x in enumerate(cumulants))
        cumulants.append(own - sum(earlier))
    return cumulants[-1]


@functools.cache
def _decimal_bessel(x: Decimal, n: int) -> Decimal:
    term = total = (x / 2) ** n / math.factorial(n)
    k = 0
    while term > total.scaleb(-100):
        k += 1
        term *= x * x / (4 * k * (k + n))
        total += term
    return total


def _even_part(order: int, square: Decimal) -> Decimal:
    """The derivative, over x if it is odd. For order 0, (cosh x / I₀(x) - 1) / x²."""
    x = square.sqrt()
    if order == 0:
        return ((x.exp() + (-x).exp()) / 2 / _decimal_bessel(x, 0) - 1) / square
    return _cumulant(order, functools.partial(_decimal_bessel, x)) / x ** (order % 2)


@functools.cache
def _near_fit(order: int, type: Type) -> Sequence[list[Fraction]]:
    # The points thin out with their distance from the first zero of I₀, at x² = -5.8.
    poles = _POLES[type][order]
    spread = chebyshev_points(2 * poles, 0, math.log1p(_FAR_FROM[type] ** 2 / 6))
    points = [6 * math.expm1(s) for s in spread]
    return interpolate(functools.partial(_even_part, order), points, poles)


def _near(order: int, t: Node) -> Node:
    above, below = (horner(t * t, part) for part in _near_fit(order, t.type))
    return above / below


def _is_far(t: Node) -> Node:
    return t > _FAR_FROM[t.type]


@functools.cache
def _far_fit(order: int, start: int) -> Approximation:
    """The asymptotic series, up to its smallest term at `start`."""
    terms = [to_decimal(c) for c in _asymptotic_terms(order, 2 * start - order)]
    return Approximation(
        lambda u: sum((c * u**n for n, c in enumerate(terms)), Decimal(0)),
        0,
        1 / start,
        _FAR_DEGREES,
    )


def _far(order: int, t: Node) -> Node:
    return _far_fit(order, _FAR_FROM[t.type])(1 / t) * (1 / t) ** order


def _exact_scaled(order: int, x: Any) -> Any:
    """That derivative of log I₀(x) - x. It loses a quarter of the working precision at most."""
    from flint import arb, arb_poly, ctx, fmpq

    if x > arb(2) ** (ctx.prec // 16):
        *terms, last = (fmpq(*c.as_integer_ratio()) for c in _asymptotic_terms(order, _EXACT_TERMS))
        # So far out, the rest of the series is less than its first term again.
        series = arb_poly([*terms, arb(0, 2) * last])(1 / x) / x**order
        return series if order else series - (2 * arb.pi() * x).log() / 2
    if order == 0:
        return (_exact_log_i0(x) if x.mid() < 1 else x.bessel_i(0).log()) - x
    return _cumulant(order, functools.cache(x.bessel_i)) - (order == 1)


def _exact_log_i0(x: Any) -> Any:
    if abs(x.mid()) < 1:
        return (x * x / 4 * (x * x / 4).hypgeom([1], [2, 2])).log1p()
    return abs(x) + _exact_scaled(0, abs(x))


def _exact_derivative(order: int, x: Any) -> Any:
    if x.mid() < 0:
        return (-1) ** order * _exact_derivative(order, -x)
    if order == 1 and x.mid() < 1:
        return _cumulant(1, x.bessel_i)
    return _exact_scaled(order, x) + (order == 1)


@function(slopes=lambda x: [-bessel_gap(x)], exact=lambda x: _exact_scaled(0, x), error=4)
def log_i0e(x: Node) -> Node:
    """log I₀(x) - x, for x >= 0."""
    # e^x / cosh x is 1 + tanh x. One logarithm serves both parts.
    excess = fma(x * _near(0, x) * x, 1 + tanh(x), tanh(x))
    logarithm = log1p(where(_is_far(x), x - 1, excess))
    return where(_is_far(x), fma(-0.5, logarithm, _far(0, x) - HALF_LOG_TWO_PI), -logarithm)


_SERIES_REACH = 3
_EXCESS = Approximation(
    lambda square: (_decimal_bessel(square.sqrt(), 0) - 1) / square, 0, _SERIES_REACH**2, (5, 9, 15)
)


@function(slopes=lambda x: [bessel_ratio(x)], exact=_exact_log_i0, error=4)
def log_i0(x: Node) -> Node:
    t = abs(x)
    large = where(t < math.inf, t + log_i0e(t), t)
    return where(t < _SERIES_REACH, log1p(t * _EXCESS(t * t) * t), large)


@function(slopes=lambda x: [-bessel_slope(x)], exact=lambda x: -_exact_scaled(1, x), error=4)
def bessel_gap(x: Node) -> Node:
    """1 - I₁(x) / I₀(x), for x >= 0."""
    # 1 - A² is A' + A / x, in which nothing cancels.
    near = (_near(2, x) + _near(1, x)) / fma(x, _near(1, x), 1)
    return where(_is_far(x), -_far(1, x), near)


@function(slopes=lambda x: [bessel_slope(x)], exact=lambda x: _exact_derivative(1, x), error=4)
def bessel_ratio(x: Node) -> Node:
    """I₁(x) / I₀(x)."""
    t = abs(x)
    size = where(_is_far(t), 1 + _far(1, t), t * _near(1, t))
    return where(x < 0, -size, size)


@function(slopes=lambda x: [bessel_curvature(x)], exact=lambda x: _exact_derivative(2, x), error=4)
def bessel_slope(x: Node) -> Node:
    """The derivative of I₁(x) / I₀(x)."""
    t = abs(x)
    return where(_is_far(t), _far(2, t), _near(2, t))


@function(slopes=lambda x: [_curvature_slope(x)], exact=lambda x: _exact_derivative(3, x), error=6)
def bessel_curvature(x: Node) -> Node:
    """The second derivative of I₁(x) / I₀(x)."""
    t = abs(x)
    size = where(_is_far(t), _far(3, t), t * _near(3, t))
    return where(x < 0, -size, size)


@function(slopes=lambda x: [], exact=lambda x: _exact_derivative(4, x), error=math.inf)
def _curvature_slope(x: Node) -> Node:
    """For tracking errors. No formula calls it, so it needs no slope or error of its own."""
    t = abs(x)
    return where(_is_far(t), _far(4, t), _near(4, t))
