"""The trigonometric functions and their inverses."""

# Slopes name functions that are defined further down.
# mypy: disable-error-code="has-type"

import math
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction

from symloss.functions.polynomial import Approximation
from symloss.functions.registry import function
from symloss.ir.float_types import PI, leading
from symloss.ir.graph import Node, Type, constant
from symloss.ir.ops import copysign, fma, maximum, minimum, rint, sqrt, where


def _series(
    coefficient: Callable[[int], Decimal], reach: float, degrees: tuple[int, ...]
) -> Approximation:
    """A power series in x², without its constant term and over x², for |x| up to `reach`."""

    def total(square: Decimal) -> Decimal:
        return sum((coefficient(n) * square ** (n - 1) for n in range(1, 70)), Decimal(0))

    return Approximation(total, 0, reach**2, degrees)


# Beyond π/4, because a large argument's count of quarter turns may be rounded the wrong way.
_REACH = 0.82
_SINE = _series(lambda n: Decimal(-1) ** n / math.factorial(2 * n + 1), _REACH, (2, 5, 10))
_COSINE = _series(lambda n: Decimal(-1) ** n / math.factorial(2 * n), _REACH, (3, 6, 11))
_ARCTANGENT = _series(lambda n: Decimal(-1) ** n / (2 * n + 1), 0.4143, (4, 10, 21))
_ARCSINE = _series(lambda n: Decimal(math.comb(2 * n, n)) / 4**n / (2 * n + 1), 0.5, (4, 11, 24))


def _odd(series: Approximation, x: Node) -> Node:
    return fma(x * (x * x), series(x * x), x)


def _without(x: Node, count: Node, angle: Fraction) -> Node:
    """x - count * angle, with the angle in three parts so that what cancels is exact."""
    for _ in range(2):
        part = leading(angle, x.type)
        x, angle = fma(count, -part, x), angle - part
    return fma(count, -angle, x)


def _sine_and_cosine(x: Node) -> tuple[Node, Node]:
    """Accurate to eps² |x| besides their rounding, and within [-1, 1] where that says nothing."""
    huge = abs(x) > (2**18 if x.type is Type.FLOAT32 else 2**47)
    x = _without(x, where(huge, rint(x * (1 / (2 * PI))), 0), 2 * PI)
    quarters = rint(x * (2 / PI))
    rest = maximum(-_REACH, minimum(_REACH, _without(x, quarters, PI / 2)))
    sine, cosine = _odd(_SINE, rest), fma(rest * rest, _COSINE(rest * rest), 1)
    # Rotate by the quarter turns, which are from -2 to 2 within a whole one.
    quadrant = fma(-4, rint(0.25 * quarters), quarters)
    along, across = 1 - abs(quadrant), quadrant * (2 - abs(quadrant))
    return fma(sine, along, cosine * across), fma(cosine, along, -(sine * across))


@function(slopes=lambda x: [cos(x)], exact=lambda x: x.sin(), error=2, conditioned=True)
def sin(x: Node) -> Node:
    return _sine_and_cosine(x)[0]


@function(slopes=lambda x: [-sin(x)], exact=lambda x: x.cos(), error=2, conditioned=True)
def cos(x: Node) -> Node:
    return _sine_and_cosine(x)[1]


@function(slopes=lambda x: [1 + tan(x) ** 2], exact=lambda x: x.tan(), error=2, conditioned=True)
def tan(x: Node) -> Node:
    return sin(x) / cos(x)


@function(slopes=lambda x: [1 / (1 + x**2)], exact=lambda x: x.atan(), error=2)
def atan(x: Node) -> Node:
    # Measure from the nearest of the angles 0, π/4 and π/2.
    t = abs(x)
    low, high = t < math.sqrt(2) - 1, t > math.sqrt(2) + 1
    tangent = where(low, t, where(high, -1, t - 1)) / where(low, 1, where(high, t, t + 1))
    start = where(low, 0, where(high, PI / 2, constant(PI / 4, x.type)))
    return copysign(start + _odd(_ARCTANGENT, tangent), x)


def _small_arcsine(x: Node) -> Node:
    """asin(|x|) for |x| below 1/2, and half of acos(|x|) from there on."""
    t = abs(x)
    square = where(t < 0.5, t * t, fma(-0.5, t, 0.5))
    sine = where(t < 0.5, t, sqrt(square))
    return fma(sine * square, _ARCSINE(square), sine)


@function(slopes=lambda x: [1 / sqrt((1 - x) * (1 + x))], exact=lambda x: x.asin(), error=3)
def asin(x: Node) -> Node:
    small = _small_arcsine(x)
    return copysign(where(abs(x) < 0.5, small, fma(-2, small, PI / 2)), x)


@function(slopes=lambda x: [-1 / sqrt((1 - x) * (1 + x))], exact=lambda x: x.acos(), error=2)
def acos(x: Node) -> Node:
    small = _small_arcsine(x)
    outer = where(x > 0, 2 * small, fma(-2, small, PI))
    return where(abs(x) < 0.5, PI / 2 - copysign(small, x), outer)
