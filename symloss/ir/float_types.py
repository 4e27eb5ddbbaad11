"""The limits of each floating-point type, and constants rounded to them."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from symloss.ir.graph import Number, Type

PI = Fraction("3.14159265358979323846264338327950288419716939937510582097494459")
LN2 = Fraction("0.69314718055994530941723212145817656807550013436025525412068001")


@dataclass(frozen=True)
class Format:
    # Significant bits. A double-double has 106, but its arithmetic is not correctly rounded.
    bits: int
    # The powers of two of the smallest and the largest normal number.
    min_power: int
    max_power: int

    @property
    def eps(self) -> float:
        return 2.0 ** (1 - self.bits)

    @property
    def smallest_normal(self) -> float:
        return 2.0**self.min_power

    @property
    def largest(self) -> float:
        return (2 - self.eps) * 2.0**self.max_power


FORMATS = {
    Type.FLOAT32: Format(24, -126, 127),
    Type.FLOAT64: Format(53, -1022, 1023),
    Type.DOUBLE_DOUBLE: Format(101, -1022, 1023),
}


WIDER = {Type.FLOAT32: Type.FLOAT64, Type.FLOAT64: Type.DOUBLE_DOUBLE}


def rounded(value: Number, type: Type) -> float:
    """The float32 or float64 nearest to `value`, rounded once."""
    if value == 0 or (isinstance(value, float) and not math.isfinite(value)):
        return float(value)
    limits, size = FORMATS[type], abs(Fraction(value))
    power = size.numerator.bit_length() - size.denominator.bit_length()
    power -= size < Fraction(2) ** power
    spacing = Fraction(2) ** (max(power, limits.min_power) + 1 - limits.bits)
    size = round(size / spacing) * spacing
    nearest = float(size) if size < 2 ** (limits.max_power + 1) else math.inf
    return nearest if value > 0 else -nearest


def neighbour(value: float, type: Type, *, above: bool) -> float:
    """The next float32 or float64."""
    scalar = np.dtype(type.value).type
    return float(np.nextafter(scalar(value), scalar(math.inf if above else -math.inf)))


def leading(value: Number, type: Type) -> Fraction:
    """The part of `value` that one machine word of `type` holds, so that the rest can follow."""
    return Fraction(rounded(value, Type.FLOAT32 if type is Type.FLOAT32 else Type.FLOAT64))
