"""The exponential, and the differences and ratios of it that cancel when written out."""

# Slopes name functions that are defined further down.
# mypy: disable-error-code="has-type"

import math
from decimal import Decimal
from typing import Any, NamedTuple

from symloss.functions.polynomial import Approximation
from symloss.functions.registry import function
from symloss.ir import ops
from symloss.ir.float_types import FORMATS, LN2, leading
from symloss.ir.graph import Node, Type, is_constant
from symloss.ir.ops import copysign, fma, ldexp, maximum, minimum, rint, where


def _taylor_tail(order: int, low: float, high: float, degrees: tuple[int, ...]) -> Approximation:
    """e^x without its first `order` Taylor terms, over x^order."""

    def tail(x: Decimal) -> Decimal:
        return (x.exp() - sum(x**k / math.factorial(k) for k in range(order))) / x**order

    return Approximation(tail, low, high, degrees)


_REDUCED_TAIL = _taylor_tail(2, -0.3467, 0.3467, (4, 9, 18))
_SECOND_TAIL = _taylor_tail(2, -2, 2, (9, 16, 28))


class Exponential(NamedTuple):
    """e^x = 2^power * (1 + remainder * secant), where |remainder| <= ln(2) / 2."""

    power: Node
    remainder: Node
    secant: Node
    is_at_most_one: bool = False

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
        return cls.of(maximum(-saturation(x.type), -abs(x)))._replace(is_at_most_one=True)

    @property
    def mantissa(self) -> Node:
        return fma(self.remainder, self.secant, 1)

    @property
    def value(self) -> Node:
        return ldexp(self.mantissa, self.power, data=self.is_at_most_one or None)

    def minus_one(self, divisor: Node | int = 1) -> Node:
        """(e^x - 1) / divisor, which overflows only if the quotient does."""
        power = maximum(-FORMATS[self.power.type].bits - 8, self.power)
        return ldexp(fma(self.remainder, self.secant, 1 - ldexp(1, -power)) / divisor, power)


def saturation(type: Type) -> int:
    """Beyond this, an exponential is 0 or infinite with room to spare."""
    return 110 if type is Type.FLOAT32 else 760


def _clamp(x: Node) -> Node:
    if x.op is ops.negative:
        # The products that follow take the sign for free.
        return -_clamp(x.args[0])
    return maximum(-saturation(x.type), _cap(x))


def _cap(x: Node) -> Node:
    return x if _is_capped(x) else minimum(saturation(x.type), x)


def _is_capped(x: Node) -> bool:
    return x.op is ops.minimum and is_constant(x.args[1], 0)


@function(slopes=lambda x: [exp(x)], exact=lambda x: x.exp(), error=1, exact_at_zero=True)
def exp(x: Node) -> Node:
    return Exponential.of(_clamp(x))._replace(is_at_most_one=_is_capped(x)).value


def exact_expm1(x: Any) -> Any:
    # Arb's own keeps only 30 bits where the argument's exponent needs more than a machine word.
    return x + (x * x).union(0) if abs(x) < type(x)(2) ** -100_000 else x.expm1()


@function(slopes=lambda x: [exp(x)], exact=exact_expm1, error=1.5)
def expm1(x: Node) -> Node:
    return Exponential.of(_clamp(x)).minus_one()


def _exact_expm1mx(x: Any) -> Any:
    return x * x / 2 * x.hypgeom_1f1(1, 3) if abs(x.mid()) < 1 else x.expm1() - x


@function(slopes=lambda x: [expm1(x)], exact=_exact_expm1mx, error=2.5)
def expm1mx(x: Node) -> Node:
    """e^x - 1 - x."""
    return where(abs(x) < 2, x * _SECOND_TAIL(x) * x, exp(x) - (1 + _cap(x)))


def _exact_invexpm1(x: Any) -> Any:
    return -(-x).exp() / (-x).expm1() if x.mid() > 1 else 1 / exact_expm1(x)


@function(slopes=lambda x: [invexpm1(x) * invexpm1(-x)], exact=_exact_invexpm1, error=2)
def invexpm1(x: Node) -> Node:
    """1 / (e^x - 1)."""
    decay = Exponential.decaying(x)
    return copysign(where(x > 0, decay.value, 1) * (1 / decay.minus_one()), x)
