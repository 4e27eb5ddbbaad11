"""The hyperbolic functions and their inverses."""

# Slopes name functions that are defined further down.
# mypy: disable-error-code="has-type"

from decimal import Decimal
from typing import Any

from symloss.functions.exponential import Exponential, saturation
from symloss.functions.logarithmic import log1p, plus_unit_log1p
from symloss.functions.polynomial import Approximation
from symloss.functions.registry import function
from symloss.ir.float_types import FORMATS, LN2
from symloss.ir.graph import Node
from symloss.ir.ops import copysign, fma, ldexp, maximum, minimum, sqrt, where


def _sinh_tail(square: Decimal) -> Decimal:
    x = square.sqrt()
    return ((x.exp() - (-x).exp()) / 2 - x) / x**3


def _cosh_tail(square: Decimal) -> Decimal:
    x = square.sqrt()
    return ((x.exp() + (-x).exp()) / 2 - 1) / square


# Series serve below this, where cosh(x) - 1 is still less than 1.
_SMALL = 1.3125
_SINH_TAIL = Approximation(_sinh_tail, 0, _SMALL**2, (3, 6, 12))
_COSH_TAIL = Approximation(_cosh_tail, 0, _SMALL**2, (4, 7, 12))


def _half_exp(x: Node) -> Node:
    """e^|x| / 2, which is finite a little further out than e^|x|."""
    parts = Exponential.of(minimum(saturation(x.type), abs(x)))
    return ldexp(parts.mantissa, parts.power - 1)


def _dwarfs_one(x: Node) -> Node:
    return x > 2.0 ** (FORMATS[x.type].bits + 4)


@function(slopes=lambda x: [cosh(x)], exact=lambda x: x.sinh(), error=1.5)
def sinh(x: Node) -> Node:
    large = copysign(_half_exp(x) - 0.25 / _half_exp(x), x)
    return where(abs(x) < _SMALL, fma(x * x * _SINH_TAIL(x * x), x, x), large)


@function(slopes=lambda x: [sinh(x)], exact=lambda x: x.cosh(), error=1.25)
def cosh(x: Node) -> Node:
    return _half_exp(x) + 0.25 / _half_exp(x)


def _shared_inverse(x: Node) -> Node:
    """1 / (1 + e^(-2|x|))."""
    decay = Exponential.decaying(x).value
    return 1 / fma(decay, decay, 1)


def _exact_decay(x: Any) -> Any:
    return (x if x.mid() < 0 else -x).exp()


def _exact_sech(x: Any) -> Any:
    decay = _exact_decay(x)
    return 2 * decay / (1 + decay * decay)


def _exact_logcosh(x: Any) -> Any:
    if abs(x.mid()) < 1:
        return (2 * (x / 2).sinh() * (x / 2).sinh()).log1p()
    return abs(x) + _exact_decay(2 * x).log1p() - x.const_log2()


@function(slopes=lambda x: [sech(x) ** 2], exact=lambda x: x.tanh(), error=2.5)
def tanh(x: Node) -> Node:
    decay = Exponential.decaying(x)
    drop = decay.minus_one()
    return copysign(fma(drop, decay.value, drop) * _shared_inverse(x), x)


@function(slopes=lambda x: [-sech(x) * tanh(x)], exact=_exact_sech, error=2)
def sech(x: Node) -> Node:
    return Exponential.decaying(x).value * (2 * _shared_inverse(x))


@function(slopes=lambda x: [tanh(x)], exact=_exact_logcosh, error=2.5)
def logcosh(x: Node) -> Node:
    small = abs(x) < _SMALL
    # The floor changes no result, and keeps the square from being a slow subnormal.
    decay = maximum(FORMATS[x.type].eps, Exponential.decaying(x).value)
    excess = where(small, x * _COSH_TAIL(x * x) * x, decay * decay)
    return plus_unit_log1p(where(small, 0, abs(x) - LN2), excess)


def _exact_hypot1(x: Any) -> Any:
    return (1 + x * x).sqrt()


@function(slopes=lambda x: [hypot1_slope(x)], exact=_exact_hypot1, error=1)
def hypot1(x: Node) -> Node:
    """sqrt(1 + x^2), without overflow."""
    return where(_dwarfs_one(abs(x)), abs(x), sqrt(fma(x, x, 1)))


@function(slopes=lambda x: [(1 / hypot1(x)) ** 3], exact=lambda x: x / _exact_hypot1(x), error=1.5)
def hypot1_slope(x: Node) -> Node:
    """x / sqrt(1 + x^2), as one function because the quotient rule would cancel for large `x`."""
    return where(_dwarfs_one(abs(x)), copysign(1, x), x / hypot1(x))


def _log1p_or_log_double(excess: Node, x: Node) -> Node:
    """log(1 + excess) for a 1 + excess that tends to 2x, and may overflow on its way."""
    logarithm = log1p(where(_dwarfs_one(x), x, excess))
    return where(_dwarfs_one(x), logarithm + LN2, logarithm)


@function(slopes=lambda x: [1 / hypot1(x)], exact=lambda x: x.asinh(), error=2)
def asinh(x: Node) -> Node:
    size = abs(x)
    return copysign(_log1p_or_log_double(fma(size, size / (1 + hypot1(x)), size), size), x)


@function(slopes=lambda x: [1 / (sqrt(x - 1) * sqrt(x + 1))], exact=lambda x: x.acosh(), error=2)
def acosh(x: Node) -> Node:
    return _log1p_or_log_double(x - 1 + sqrt((x - 1) * abs(x + 1)), x)


def _exact_atanh(x: Any) -> Any:
    return x * x.pos_inf() if abs(x) == 1 else x.atanh()


@function(slopes=lambda x: [1 / (1 - x * x)], exact=_exact_atanh, error=2)
def atanh(x: Node) -> Node:
    return copysign(0.5 * log1p(2 * abs(x) / (1 - abs(x))), x)
