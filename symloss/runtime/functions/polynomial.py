"""Polynomial approximations, whose coefficients are derived on first use."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

from symloss.runtime.functions.interpolation import chebyshev_points, interpolate
from symloss.runtime.graph import Node, Number, Type, constant
from symloss.runtime.operations import convert, fma

_TYPES = (Type.FLOAT32, Type.FLOAT64, Type.DOUBLE_DOUBLE)


def horner(x: Node, coefficients: Sequence[Number], lead: Node | None = None) -> Node:
    """The polynomial with these coefficients, lowest power first, and then `lead` if given."""
    if lead is None:
        *coefficients, last = coefficients
        lead = constant(last, x.type)
    for coefficient in reversed(coefficients):
        lead = fma(lead, x, coefficient)
    return lead


@dataclass(frozen=True)
class Approximation:
    """Interpolates `function` at the Chebyshev points of [low, high], which is nearly minimax.

    The points are stretched to reach the ends, so that limits there come out exactly. `function`
    is never asked for its value at 0. `degrees` are for float32, float64 and double-double.
    """

    function: Callable[[Decimal], Decimal]
    low: float
    high: float
    degrees: tuple[int, ...]

    def __call__(self, x: Node) -> Node:
        coefficients = _coefficients(self, self.degrees[_TYPES.index(x.type)])
        if x.type is not Type.DOUBLE_DOUBLE:
            return horner(x, coefficients)
        # The last terms are so small that plain float64 will do for them.
        reach = max(-self.low, self.high)
        sizes = [abs(float(c)) * reach**power for power, c in enumerate(coefficients)]
        wide = max(power for power, size in enumerate(sizes[:-1]) if size > sizes[0] * 2.0**-53) + 1
        tail = horner(convert(x, Type.FLOAT64), coefficients[wide:])
        return horner(x, coefficients[:wide], convert(tail, x.type))


@functools.cache
def _coefficients(approximation: Approximation, degree: int) -> list[Fraction]:
    low, high = approximation.low, approximation.high
    unit = chebyshev_points(degree + 1)
    points = [(low + high + (high - low) * x / unit[-1]) / 2 for x in unit]
    return interpolate(approximation.function, [round(x, 6) or 1e-7 for x in points])[0]
