"""Polynomial approximations, whose coefficients are derived on first use."""

from __future__ import annotations

import decimal
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

from symloss.runtime.graph import Node, Number, Type, constant
from symloss.runtime.operations import convert, fma

_TYPES = (Type.FLOAT32, Type.FLOAT64, Type.DOUBLE_DOUBLE)
# Ample for the cancellation in the approximated functions and in their divided differences.
_CONTEXT = decimal.Context(prec=90, rounding=decimal.ROUND_HALF_EVEN)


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
        coefficients = _interpolate(self, self.degrees[_TYPES.index(x.type)])
        if x.type is not Type.DOUBLE_DOUBLE:
            return horner(x, coefficients)
        # The last terms are so small that plain float64 will do for them.
        reach = max(-self.low, self.high)
        sizes = [abs(float(c)) * reach**power for power, c in enumerate(coefficients)]
        wide = max(power for power, size in enumerate(sizes[:-1]) if size > sizes[0] * 2.0**-53) + 1
        tail = horner(convert(x, Type.FLOAT64), coefficients[wide:])
        return horner(x, coefficients[:wide], convert(tail, x.type))


@functools.cache
def _interpolate(approximation: Approximation, degree: int) -> tuple[Fraction, ...]:
    low, high = approximation.low, approximation.high
    cosines = [math.cos(math.pi * (k + 0.5) / (degree + 1)) for k in range(degree + 1)]
    # Rounding the points hides the last bits of the platform's cosine. The offset avoids 0.
    steps = [round((low + high + (high - low) * c / cosines[0]) * 2**19) for c in cosines]
    with decimal.localcontext(_CONTEXT):
        points = [Decimal(2 * step + 1) / 2**21 for step in steps]
        differences = [approximation.function(point) for point in points]
        for order in range(1, degree + 1):
            for k in range(degree, order - 1, -1):
                span = points[k] - points[k - order]
                differences[k] = (differences[k] - differences[k - 1]) / span
        # Multiply out Newton's form.
        coefficients: list[Decimal] = []
        for point, difference in zip(reversed(points), reversed(differences), strict=True):
            pairs = zip([difference, *coefficients], [*coefficients, Decimal(0)], strict=True)
            coefficients = [lower - point * same for lower, same in pairs]
    return tuple(map(Fraction, coefficients))
