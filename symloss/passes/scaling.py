"""The factors that turn weighted terms into a sum or a mean, without overflow on the way."""

import math
from types import SimpleNamespace
from typing import Any, NamedTuple

from symloss.ir import ops
from symloss.ir.float_types import FORMATS
from symloss.ir.graph import Node, Type

# Terms this much smaller cannot overflow, however many are added.
SHRINK = 2.0**-64
# Weights whose average is within this factor of 1 need no prescale.
ORDINARY = 2.0**20
_ON_FLOATS = SimpleNamespace(
    exponent=lambda x: math.frexp(x)[1] - 1, ldexp=math.ldexp, minimum=min, maximum=max
)


class Scales(NamedTuple):
    """A term counts `weight * prescale * value`, a derivative `weight * prescale * derivative`."""

    prescale: float = 1.0
    value: float = 1.0
    derivative: float = 1.0


def is_ordinary(denominator: Any, count: Any) -> Any:
    """Whether a mean needs no prescale. It takes floats, or the `Real`s of machine code."""
    return (denominator < count * ORDINARY) & (count < denominator * ORDINARY)


def mean_scales(total: float, shrunk_by: float, count: int, type: Type) -> tuple[Scales, float]:
    """The scales of a mean whose denominator is `total / shrunk_by`, and the terms' divisor."""
    if total == 0:
        return Scales(0.0, 0.0, 0.0), math.nan
    if is_ordinary(total / shrunk_by, count):
        return Scales(1.0, 1.0, shrunk_by / total), total / shrunk_by
    prescale, divisor = prescaled(total, shrunk_by, count, type)
    return Scales(prescale, 1.0, 1 / divisor), divisor


def prescaled(total: Any, shrunk_by: Any, count: Any, type: Type) -> tuple[Any, Any]:
    """The power of two that brings the average weight close to 1, and the denominator times that.

    It takes floats, or nodes for a device to evaluate.
    """
    on: Any = ops if isinstance(total, Node) else _ON_FLOATS
    power, limit = on.exponent(count * shrunk_by) - on.exponent(total), -FORMATS[type].min_power
    prescale = on.ldexp(1, on.minimum(on.maximum(power, -limit), limit))
    return prescale, total * prescale / shrunk_by
