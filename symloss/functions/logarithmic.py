"""Logarithms and powers."""

# Slopes name functions that are defined further down.
# mypy: disable-error-code="has-type"

import math
from decimal import Decimal
from typing import Any, NamedTuple

from symloss.functions.exponential import Exponential, exact_expm1, invexpm1, saturation
from symloss.functions.polynomial import Approximation
from symloss.functions.registry import function
from symloss.ir import ops
from symloss.ir.float_types import FORMATS, LN2, leading
from symloss.ir.graph import Node, constant
from symloss.ir.ops import equal, exponent, fma, ldexp, maximum, minimum, rint, where


def _log1p_tail(x: Decimal) -> Decimal:
    return ((1 + x).ln() - x) / x**2


def _atanh_tail(square: Decimal) -> Decimal:
    x = square.sqrt()
    return (((1 + x) / (1 - x)).ln() - 2 * x) / x**3


_SQRT2 = math.sqrt(2)
_REDUCED_TAIL = Approximation(_log1p_tail, -0.293, 0.4143, (7,))
_ACCURATE_TAIL = Approximation(_log1p_tail, -0.293, 0.4143, (9, 20))
_UNIT_TAIL = Approximation(_log1p_tail, 0, 1, (9,))
_UNIT_SECANT = Approximation(lambda x: (1 + x).ln() / x, 0, 1, (8,))
# For the same two ranges of x, in the square of x / (2 + x). A division halves the degree, which
# pays beyond float32.
_REDUCED_ATANH = Approximation(_atanh_tail, 0, 0.0295, (2, 6, 14))
_UNIT_ATANH = Approximation(_atanh_tail, 0, 1 / 9, (4, 9, 20))


def _square(ratio: Node) -> Node:
    """With a floor too small to matter, as subnormals are slow."""
    return fma(ratio, ratio, FORMATS[ratio.type].eps ** 2)


def _tail(x: Node, polynomial: Approximation) -> Node:
    """(log(1 + x) - x) / x^2, by the polynomial if it has a degree for this type."""
    if polynomial.covers(x.type):
        return polynomial(x)
    inverse = 1 / (2 + x)
    ratio = x * inverse
    return inverse * fma(ratio * inverse, _UNIT_ATANH(_square(ratio)), -1)


def _by_atanh(x: Node, tail: Approximation) -> Node:
    """log(1 + x), in a form where the ratio's rounding reaches only a small correction."""
    ratio = x / (2 + x)
    square = _square(ratio)
    return fma(ratio, fma(square, tail(square), -x), x)


def unit_log1p_tail(x: Node) -> Node:
    """(log(1 + x) - x) / x^2 on [0, 1]."""
    return _tail(x, _UNIT_TAIL)


def plus_unit_log1p(addend: Node, x: Node) -> Node:
    """addend + log(1 + x), for x in [0, 1]."""
    if _UNIT_SECANT.covers(x.type):
        return fma(x, _UNIT_SECANT(x), addend)
    return addend + _by_atanh(x, _UNIT_ATANH)


class _Logarithm(NamedTuple):
    """The logarithm of 2^power * (1 + excess), where 1 + excess is within a factor √2 of 1."""

    power: Node
    excess: Node

    @classmethod
    def of(cls, x: Node) -> _Logarithm:
        # Rounding can put a subnormal's excess a little out of range, which its power dwarfs.
        power = minimum(exponent(x * _SQRT2), FORMATS[x.type].max_power + 1)
        return cls(power, ldexp(x, -power) - 1)

    @classmethod
    def of_one_plus(cls, x: Node) -> _Logarithm:
        opposite = -1 - exponent(fma(x, 1 / _SQRT2, 1 / _SQRT2))
        scale = ldexp(1, opposite)
        return cls(-opposite, fma(x, scale, scale - 1))

    @property
    def of_mantissa(self) -> Node:
        if _REDUCED_TAIL.covers(self.excess.type):
            return fma(self.excess * self.excess, _REDUCED_TAIL(self.excess), self.excess)
        return _by_atanh(self.excess, _REDUCED_ATANH)

    @property
    def value(self) -> Node:
        return fma(self.power, LN2, self.of_mantissa)


def _with_limits(result: Node, x: Node, pole: int, at_infinity: Node) -> Node:
    """`result` above the pole, -inf at it and NaN below."""
    outside = where(equal(x, pole), -math.inf, constant(math.nan, x.type))
    return where(x > pole, where(x < math.inf, result, at_infinity), outside)


def _exact_log(x: Any) -> Any:
    return x.neg_inf() if x.is_zero() else x.log()


@function(slopes=lambda x: [1 / x], exact=_exact_log, error=1.25)
def log(x: Node) -> Node:
    return _with_limits(_Logarithm.of(x).value, x, 0, x)


def _exact_log1p(x: Any) -> Any:
    return x.log1p() if abs(x.mid()) < 1 else _exact_log(1 + x)


@function(slopes=lambda x: [1 / (1 + x)], exact=_exact_log1p, error=1.5)
def log1p(x: Node) -> Node:
    return _with_limits(_Logarithm.of_one_plus(x).value, x, -1, x)


def _exact_log1pmx(x: Any) -> Any:
    return -x * x / 2 * (-x).hypgeom_2f1(1, 2, 3) if abs(x.mid()) < 2**-8 else _exact_log1p(x) - x


@function(slopes=lambda x: [log1pmx_slope(x)], exact=_exact_log1pmx, error=4)
def log1pmx(x: Node) -> Node:
    """log(1 + x) - x."""
    power, excess = _Logarithm.of_one_plus(x)
    ln2 = leading(LN2, x.type)
    # Where these terms cancel, they do so exactly.
    linear = fma(power, LN2 - ln2, fma(power, ln2, -x) + excess)
    return _with_limits(fma(excess * _tail(excess, _ACCURATE_TAIL), excess, linear), x, -1, -x)


@function(slopes=lambda x: [-((1 / (1 + x)) ** 2)], exact=lambda x: -x / (1 + x), error=1)
def log1pmx_slope(x: Node) -> Node:
    """-x / (1 + x), as one function because the quotient rule would cancel for large `x`."""
    return where(equal(abs(x), math.inf), -1, -x / (1 + x))


def _exact_log1mexp(x: Any) -> Any:
    return (-(-x).exp()).log1p() if x.mid() > 1 else _exact_log(-exact_expm1(-x))


@function(slopes=lambda x: [invexpm1(x)], exact=_exact_log1mexp, error=2)
def log1mexp(x: Node) -> Node:
    """log(1 - e^-x)."""
    decay = Exponential.decaying(x)
    power, excess = _Logarithm.of(-decay.minus_one())
    # Here the power is 0 or -1, and the subtraction from 1 would lose digits of e^-x.
    excess = where(decay.value < 0.5, fma(decay.value, power - 1, -power), excess)
    result = _Logarithm(power, excess).value
    return _with_limits(result, x, 0, result)


def _exact_power(x: Any, y: Any) -> Any:
    if y.is_zero():
        return y + 1
    if x.is_zero() and y < 0:
        return x.pos_inf()
    if x.contains(0) and y > 0:
        return x if x.is_zero() else (x.abs_upper() ** y).union(0)
    return x.nan() if x < 0 else x**y


@function(
    slopes=lambda x, y: [y * power(x, y - 1), log(x) * power(x, y)],
    exact=_exact_power,
    error=1.5,
    conditioned=True,
)
def power(x: Node, y: Node) -> Node:
    """x^y for x >= 0. The error grows with |y|, but not with the size of `x`."""
    base, estimate = _Logarithm.of(x), y * log(x)
    whole = rint(estimate * (1 / LN2))
    # The large part of y log2(x) meets `whole` before it is rounded.
    if y.op is ops.CONSTANT and math.isfinite(y.data):
        head = leading(y.data, y.type)
        fraction = fma(base.power, y.data - head, fma(base.power, head, -whole))
    else:
        fraction = fma(base.power, y, -whole)
    result = Exponential.of_parts(whole, fma(fraction, LN2, y * base.of_mantissa)).value
    result = where(abs(estimate) < saturation(x.type), result, maximum(0, estimate * math.inf))
    return where(equal(y, 0), 1, result)


def _exact_signed_power(x: Any, y: Any) -> Any:
    if not (x.mid() < 0 and y.is_integer()):
        return _exact_power(x, y)
    size = _exact_power(-x, y)
    return size if (y / 2).is_integer() else -size


@function(
    slopes=lambda x, y: [y * signed_power(x, y - 1), log(x) * signed_power(x, y)],
    exact=_exact_signed_power,
    error=1.5,
    conditioned=True,
)
def signed_power(x: Node, y: Node) -> Node:
    """x^y, also for a negative x where y is a whole number."""
    size, half = power(abs(x), y), y / 2
    signed = where(equal(rint(half), half), size, where(equal(rint(y), y), -size, math.nan))
    return where(x < 0, signed, size)
