"""The exponential, and the differences and ratios of it that cancel when written out."""

# Slopes name functions that are defined further down.
# mypy: disable-error-code="has-type"

from __future__ import annotations

import math
from decimal import Decimal
from typing import Any, NamedTuple

from symloss.runtime.formats import FORMATS, LN2, leading
from symloss.runtime.functions.polynomial import Approximation
from symloss.runtime.functions.registry import function
from symloss.runtime.graph import Node, Type
from symloss.runtime.operations import copysign, equal, fma, ldexp, maximum, minimum, rint, where


def _taylor_tail(order: int, low: float, high: float, degrees: tuple[int, ...]) -> Approximation:
    """e^x without its first `order` Taylor terms, over x^order."""

    def tail(x: Decimal) -> Decimal:
        return (x.exp() - sum(x**k / math.factorial(k) for k in range(order))) / x**order

    return Approximation(tail, low, high, degrees)


_REDUCED_TAIL = _taylor_tail(2, -0.3467, 0.3467, (4, 10, 18))
_SECOND_TAIL = _taylor_tail(2, -2, 2, (9, 16, 28))
_WIDE_SECOND_TAIL = _taylor_tail(2, -2, 4, (11, 19, 32))
_WIDE_THIRD_TAIL = _taylor_tail(3, -2, 4, (11, 19, 31))


class Exponential(NamedTuple):
    """e^x = 2^power * (1 + remainder * secant), where |remainder| <= ln(2) / 2."""

    power: Node
    remainder: Node
    secant: Node

    @classmethod
    def of_parts(cls, power: Node, remainder: Node) -> Exponential:
        return cls(power, remainder, fma(_REDUCED_TAIL(remainder), remainder, 1))

    @classmethod
    def of(cls, x: Node) -> Exponential:
        """For an `x` within ±`saturation`."""
        power, ln2 = rint(x * (1 / LN2)), leading(LN2, x.type)
        return cls.of_parts(power, fma(power, ln2 - LN2, fma(power, -ln2, x)))

    @classmethod
    def decaying(cls, x: Node) -> Exponential:
        """e^-|x|, which the logistic and the hyperbolic functions of x and of -x all share."""
        return cls.of(-minimum(saturation(x.type), abs(x)))

    @property
    def mantissa(self) -> Node:
        return fma(self.remainder, self.secant, 1)

    @property
    def value(self) -> Node:
        return ldexp(self.mantissa, self.power)

    def minus_one(self, divisor: Node | int = 1) -> Node:
        """(e^x - 1) / divisor, which overflows only if the quotient does."""
        power = maximum(-FORMATS[self.power.type].bits - 8, self.power)
        return ldexp(fma(self.remainder, self.secant, 1 - ldexp(1, -power)) / divisor, power)


def saturation(type: Type) -> int:
    """Beyond this, an exponential is 0 or infinite with room to spare."""
    return 110 if type is Type.FLOAT32 else 760


def _clamp(x: Node) -> Node:
    return maximum(-saturation(x.type), _cap(x))


def _cap(x: Node) -> Node:
    return minimum(saturation(x.type), x)


@function(slopes=lambda x: [exp(x)], exact=lambda x: x.exp(), error=1)
def exp(x: Node) -> Node:
    return Exponential.of(_clamp(x)).value


@function(slopes=lambda x: [exp(x)], exact=lambda x: x.expm1(), error=1.5)
def expm1(x: Node) -> Node:
    return Exponential.of(_clamp(x)).minus_one()


def _exact_expm1mx(x: Any) -> Any:
    return x * x / 2 * x.hypgeom_1f1(1, 3) if abs(x.mid()) < 1 else x.expm1() - x


@function(slopes=lambda x: [expm1(x)], exact=_exact_expm1mx, error=2.5)
def expm1mx(x: Node) -> Node:
    """e^x - 1 - x."""
    return where(abs(x) < 2, x * _SECOND_TAIL(x) * x, exp(x) - (1 + _cap(x)))


def _exact_invexpm1(x: Any) -> Any:
    return -(-x).exp() / (-x).expm1() if x.mid() > 1 else 1 / x.expm1()


@function(slopes=lambda x: [invexpm1(x) * invexpm1(-x)], exact=_exact_invexpm1, error=2)
def invexpm1(x: Node) -> Node:
    """1 / (e^x - 1)."""
    decay = Exponential.decaying(x)
    return copysign(where(x > 0, decay.value, 1) * (1 / decay.minus_one()), x)


def _exact_exprel(x: Any, order: int = 0) -> Any:
    """The derivative of that order, which is the integral of t^order e^(xt) over [0, 1]."""
    if abs(x.mid()) < 1:
        return x.hypgeom_1f1(order + 1, order + 2) / (order + 1)
    return (x.exp() - order * _exact_exprel(x, order - 1) if order else x.expm1()) / x


@function(slopes=lambda x: [exprel_slope(x)], exact=_exact_exprel, error=1.5)
def exprel(x: Node) -> Node:
    """(e^x - 1) / x, and 1 at 0."""
    parts = Exponential.of(_clamp(x))
    return where(equal(parts.power, 0), parts.secant, parts.minus_one(_cap(x)))


@function(slopes=lambda x: [exprel_curvature(x)], exact=lambda x: _exact_exprel(x, 1), error=2.5)
def exprel_slope(x: Node) -> Node:
    bounded, inverse = _clamp(x), 1 / x
    parts = Exponential.of(bounded)
    growth = ldexp(parts.mantissa * ((bounded - 1) / (bounded * bounded)), parts.power)
    near = parts.value * _WIDE_SECOND_TAIL(-x)
    return where((x > -4) & (x < 2), near, fma(inverse, inverse, growth))


@function(
    # This cancels near 0, but it is a third derivative, and only error bounds use those.
    slopes=lambda x: [(exp(x) - 3 * exprel_curvature(x)) / x],
    exact=lambda x: _exact_exprel(x, 2),
    error=3,
)
def exprel_curvature(x: Node) -> Node:
    bounded, inverse = _clamp(x), 1 / x
    parts = Exponential.of(bounded)
    growth = ldexp(parts.mantissa * (fma(bounded - 2, bounded, 2) / bounded**3), parts.power)
    near = 2 * parts.value * _WIDE_THIRD_TAIL(-x)
    return where((x > -4) & (x < 2), near, fma(-2 * inverse, inverse * inverse, growth))
