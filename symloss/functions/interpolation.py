"""Polynomials and rational functions through given points, for functions without a good series.

The work is done in `decimal`, which takes milliseconds and gives the same digits on any machine.
Coefficients are listed from the constant term up.
"""

import decimal
import math
from collections.abc import Callable, Sequence
from decimal import Decimal
from fractions import Fraction

_CONTEXT = decimal.Context(
    prec=160,
    rounding=decimal.ROUND_HALF_EVEN,
    Emin=-9999,
    Emax=9999,
    traps=[decimal.DivisionByZero],
)


def to_decimal(value: Fraction) -> Decimal:
    return _CONTEXT.divide(value.numerator, value.denominator)


def chebyshev_points(count: int, low: float = -1, high: float = 1) -> list[float]:
    angles = (math.pi * (i + 0.5) / count for i in range(count))
    return [low + (high - low) * (1 - math.cos(angle)) / 2 for angle in angles]


def interpolate(
    f: Callable[[Decimal], Decimal], points: Sequence[float], poles: int = 0
) -> tuple[list[Fraction], list[Fraction]]:
    """The numerator and the monic denominator, of degree `poles`, that match `f` at `points`."""
    terms = len(points) - poles
    with decimal.localcontext(_CONTEXT):
        rows = []
        # Six digits of each point hide the differences between machines' cosines.
        for x in (Decimal(f"{point:.5e}") for point in points):
            powers, y = [x**n for n in range(max(terms, poles + 1))], f(x)
            rows.append([*powers[:terms], *(-y * p for p in powers[:poles]), y * powers[poles]])
        solution = [Fraction(value) for value in _solve(rows)]
    return solution[:terms], [*solution[terms:], Fraction(1)]


def _solve(rows: list[list[Decimal]]) -> list[Decimal]:
    """Gaussian elimination. Each row ends with its right-hand side."""
    if not rows:
        return []
    pivot, *rest = sorted(rows, key=lambda row: -abs(row[0]))
    scaled = [entry / pivot[0] for entry in pivot[1:]]
    later = _solve([[a - row[0] * b for a, b in zip(row[1:], scaled, strict=True)] for row in rest])
    return [scaled[-1] - sum(a * x for a, x in zip(scaled[:-1], later, strict=True)), *later]
