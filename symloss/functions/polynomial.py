"""Polynomial approximations, whose coefficients are derived on first use."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

from symloss.functions.interpolation import chebyshev_points, interpolate
from symloss.ir.graph import Node, Number, Type, constant
from symloss.ir.ops import convert, horner_end, horner_step

_TYPES = (Type.FLOAT32, Type.FLOAT64, Type.DOUBLE_DOUBLE)


def horner(x: Node, coefficients: Sequence[Number], reach: float = math.inf) -> Node:
    """The polynomial with these coefficients, lowest power first. `reach` bounds |x|."""
    last = _wide_terms(coefficients, x.type, reach)
    if last == len(coefficients) - 1:
        chain = constant(coefficients[last], x.type)
    else:
        chain = convert(horner(convert(x, Type.FLOAT64), coefficients[last:]), x.type)
    rest = 0.0
    for power, coefficient in reversed(list(enumerate(coefficients))):
        size = abs(float(coefficient))
        if power < last:
            chain = horner_step(chain, x, coefficient, dominant=rest < 0.4 * size)
        rest = (rest + size) * reach
    return horner_end(chain)


def _wide_terms(coefficients: Sequence[Number], type: Type, reach: float) -> int:
    """Double-double leaves the terms after so many, which are tiny, to plain float64."""
    if type is not Type.DOUBLE_DOUBLE or reach == math.inf:
        return len(coefficients) - 1
    sizes = [abs(float(c)) * reach**power for power, c in enumerate(coefficients)]
    return max(power for power, size in enumerate(sizes[:-1]) if size > sizes[0] * 2.0**-53) + 1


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

    def covers(self, type: Type) -> bool:
        return _TYPES.index(type) < len(self.degrees)

    def __call__(self, x: Node) -> Node:
        coefficients = _coefficients(self, self.degrees[_TYPES.index(x.type)])
        return horner(x, coefficients, reach=max(-self.low, self.high))


@functools.cache
def _coefficients(approximation: Approximation, degree: int) -> list[Fraction]:
    low, high = approximation.low, approximation.high
    unit = chebyshev_points(degree + 1)
    points = [(low + high + (high - low) * x / unit[-1]) / 2 for x in unit]
    return interpolate(approximation.function, [round(x, 6) or 1e-7 for x in points])[0]
