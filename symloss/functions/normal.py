"""The normal distribution: its distribution function Φ, and Mills' ratio φ/Φ for its density φ.

Everything follows from φ(t) and one rational function of t = |x|, the gap mills(-t) - t, so any mix
of these functions at x and at -x evaluates those two once.
"""

# Slopes name functions that are defined further down.
# mypy: disable-error-code="has-type"

import functools
import math
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple

from symloss.functions.exponential import exp
from symloss.functions.interpolation import chebyshev_points, interpolate, to_decimal
from symloss.functions.logarithmic import log
from symloss.functions.polynomial import Approximation, horner
from symloss.functions.registry import function
from symloss.functions.stirling import HALF_LOG_TWO_PI
from symloss.ir.float_types import FORMATS, PI
from symloss.ir.graph import Node, Type
from symloss.ir.ops import copysign, fma, pi, sqrt, where


def _root(value: Fraction) -> Fraction:
    return Fraction(math.isqrt(int(value * 2**400)), 2**200)


_SQRT_2 = _root(Fraction(2))
_PEAK = _root(1 / (2 * PI))

# The gap's number of poles, and the median of its points, chosen for the least measured error.
_GAP_FIT = {Type.FLOAT32: (5, 3.0), Type.FLOAT64: (11, 3.9), Type.DOUBLE_DOUBLE: (21, 5.25)}


def _continued_fraction(t: Any, depth: int, rest: Any) -> tuple[Any, Any]:
    """The gap at -t, which is 1 / (t + 2 / (t + 3 / ...)), and its slope, for a large t."""
    for k in range(depth, 1, -1):
        rest = k / (t + rest)
    gap = 1 / (t + rest)
    return gap, gap * (rest - gap)


def _decimal_gap_and_slope(t: Decimal) -> tuple[Decimal, Decimal]:
    if t > 6:
        return _continued_fraction(t, 300, 0)
    term = series = t
    for n in range(3, 400, 2):
        term *= t * t / n
        series += term
    gap = 1 / ((t * t / 2).exp() / to_decimal(2 * _PEAK) - series) - t
    return gap, 1 - gap * (t + gap)


def _decimal_gap(t: Decimal) -> Decimal:
    return _decimal_gap_and_slope(t)[0]


def _decimal_scaled_slope(t: Decimal) -> Decimal:
    return (1 + t) * _decimal_gap_and_slope(t)[1]


def _far(type: Type) -> int:
    """Beyond this the gap is 1 / t to the last bit."""
    return 2 ** (FORMATS[type].bits // 2 + 2)


@functools.cache
def _decaying_fit(
    f: Callable[[Decimal], Decimal], type: Type, extra_poles: int = 0
) -> list[list[Fraction]]:
    """A numerator and a denominator for an `f` that decays as 1 / t, scaled not to overflow."""
    poles, median = _GAP_FIT[type]
    poles += extra_poles
    points = [median * (1 + s) / (1 - s) for s in chebyshev_points(2 * poles)]
    # Rounding errors are largest near 0, so the fit is made exact there.
    points = [t - 0.999 * points[0] for t in points]
    scale = _far(type) ** (poles // 2)
    return [[c / scale for c in part] for part in interpolate(f, points, poles)]


class _Tail(NamedTuple):
    """The lower tail, at -|x|."""

    gap: Node
    # Mills' ratio there, left undivided because both it and its reciprocal are wanted.
    numerator: Node
    denominator: Node
    density: Node

    @classmethod
    def of(cls, x: Node) -> _Tail:
        t = abs(x)
        above, below = (horner(t, part) for part in _decaying_fit(_decimal_gap, x.type))
        far = t > _far(x.type)
        return cls(
            gap=where(far, 1, above) / where(far, t, below),
            numerator=where(far, t, fma(t, below, above)),
            denominator=where(far, 1, below),
            density=_PEAK * exp(-0.5 * t * t),
        )

    @property
    def mass_per_density(self) -> Node:
        return self.denominator / self.numerator

    @property
    def mass(self) -> Node:
        return self.density * self.mass_per_density


def _exact_ndtr(x: Any) -> Any:
    return (-x / type(x)(2).sqrt()).erfc() / 2


def _exact_log_ndtr(x: Any) -> Any:
    if x.mid() > 0:
        return (-_exact_ndtr(-x)).log1p()
    return -x * x / 2 - (_exact_mills(x)[0] * (2 * x.pi()).sqrt()).log()


def _exact_mills(x: Any) -> tuple[Any, Any, Any]:
    """Mills' ratio, its gap and the gap's slope."""
    from flint import arb, ctx

    # From here on, each level of the continued fraction gains four bits or more.
    depth = max(ctx.prec // 4, 16)
    if x.mid() < -depth:
        gap, slope = _continued_fraction(-x, depth, arb(0).union((depth + 1) / -x))
        return gap - x, gap, slope
    ratio = (-x * x / 2).exp() / (2 * x.pi()).sqrt() / _exact_ndtr(x)
    return ratio, x + ratio, 1 - ratio * (x + ratio)


@function(
    slopes=lambda x: [exp(-(x**2) / 2) / sqrt(2 * pi)], exact=_exact_ndtr, error=4, conditioned=True
)
def ndtr(x: Node) -> Node:
    """Φ(x)."""
    mass = _Tail.of(x).mass
    return where(x < 0, mass, 1 - mass)


@function(slopes=lambda x: [mills(x)], exact=_exact_log_ndtr, error=4, conditioned=True)
def log_ndtr(x: Node) -> Node:
    """log Φ(x)."""
    tail, t = _Tail.of(x), abs(x)
    rest = 1 - tail.mass
    # One logarithm serves both sides. On the right, the offset restores what `rest` rounded off.
    offset = where(x < 0, -0.5 * t * t - HALF_LOG_TWO_PI, (1 - rest) - tail.mass)
    return offset + log(where(x < 0, tail.mass_per_density, rest))


@function(
    slopes=lambda x: [-mills(x) * mills_gap(x)],
    exact=lambda x: _exact_mills(x)[0],
    error=4,
    conditioned=True,
)
def mills(x: Node) -> Node:
    """φ(x) / Φ(x)."""
    tail = _Tail.of(x)
    numerator = where(x < 0, tail.numerator, tail.density)
    return numerator / where(x < 0, tail.denominator, 1 - tail.mass)


@function(slopes=lambda x: [mills_gap_slope(x)], exact=lambda x: _exact_mills(x)[1], error=4)
def mills_gap(x: Node) -> Node:
    """x + mills(x), which tends to 0 on the left."""
    return where(x < 0, _Tail.of(x).gap, x + mills(x))


@function(
    slopes=lambda x: [mills(x) * (mills_gap(x) ** 2 - mills_gap_slope(x))],
    exact=lambda x: _exact_mills(x)[2],
    error=12,
)
def mills_gap_slope(x: Node) -> Node:
    """1 - mills(x) mills_gap(x): the variance of a standard normal that is known to be below x."""
    t = abs(x)
    above, below = (horner(t, part) for part in _decaying_fit(_decimal_scaled_slope, x.type, 1))
    far = t > _far(x.type)
    left = where(far, 1, above) / where(far, t, below) / where(far, t, 1 + t)
    return where(x < 0, left, where(far, 1, fma(-mills(x), mills_gap(x), 1)))


def _erf_excess(square: Decimal) -> Decimal:
    """erf(x) / x - 1, given x²."""
    series = sum((-square) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(45))
    return to_decimal(2 * _SQRT_2 * _PEAK) * series - 1


_ERF_NEAR = 0.875
_ERF_EXCESS = Approximation(_erf_excess, 0, _ERF_NEAR**2, (5, 11, 19))


@function(slopes=lambda x: [2 * exp(-(x**2)) / sqrt(pi)], exact=lambda x: x.erf(), error=2)
def erf(x: Node) -> Node:
    near = fma(x, _ERF_EXCESS(x * x), x)
    return where(abs(x) < _ERF_NEAR, near, copysign(fma(-2, _Tail.of(_SQRT_2 * x).mass, 1), x))
