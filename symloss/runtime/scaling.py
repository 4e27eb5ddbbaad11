"""The factors that turn weighted terms into a sum or a mean, without overflow on the way."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from symloss.runtime.formats import FORMATS
from symloss.runtime.graph import Type

# Terms this much smaller cannot overflow, however many are added.
SHRINK = 2.0**-64
# Weights whose average is within this factor of 1 need no prescale.
ORDINARY = 2.0**20


class Scales(NamedTuple):
    """A term counts `weight * prescale * value`, a derivative `weight * prescale * derivative`."""

    prescale: float = 1.0
    value: float = 1.0
    derivative: float = 1.0


def is_ordinary(denominator: Any, count: Any) -> Any:
    """Whether a mean needs no prescale. It takes floats, or the `Real`s of machine code."""
    return (denominator < count * ORDINARY) & (count < denominator * ORDINARY)


def mean_scales(total: float, shrunk_by: float, count: int, type: Type) -> tuple[Scales, float]:
    """The scales of a mean whose denominator is `total / shrunk_by`, and the terms' divisor.

    The prescale is a power of two, so exact, that brings the average weight close to 1.
    """
    if total == 0:
        return Scales(0.0, 0.0, 0.0), math.nan
    if is_ordinary(total / shrunk_by, count):
        return Scales(1.0, 1.0, shrunk_by / total), total / shrunk_by
    power = math.frexp(total)[1] - math.frexp(count * shrunk_by)[1]
    limit = -FORMATS[type].min_power
    prescale = 2.0 ** -min(max(power, -limit), limit)
    divisor = total * prescale / shrunk_by
    return Scales(prescale, 1.0, 1 / divisor), divisor
