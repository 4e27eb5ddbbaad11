"""The mean of a polynomial between two points of [-1, 1], however close they are."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from symloss.ir.graph import Node, Type, constant
from symloss.ir.ops import convert, horner_end, horner_step

_GRID = np.arange(-8, 9) / 8


def polynomial_mean(a: Node, b: Node, coefficients: Sequence[Fraction]) -> Node:
    """The divided difference of the antiderivative. Coefficients start at the lowest power."""
    antiderivative = [c / (power + 1) for power, c in enumerate(coefficients)]
    # Double-double leaves the tiny terms to plain float64.
    last = max(n for n, c in enumerate(coefficients) if abs(c) > abs(coefficients[0]) / 2**53)
    tail = Type.FLOAT64 if a.type is Type.DOUBLE_DOUBLE else a.type
    quotient = partial = constant(antiderivative[-1], tail)
    # The same recurrence on a grid shows which steps may take the cheaper form.
    quotients = partials = np.full((len(_GRID),) * 2, float(antiderivative[-1]))
    for power, c in reversed(list(enumerate(antiderivative[:-1]))):
        type = a.type if power <= last else tail
        partials, is_small = _step(partials * _GRID[:, None], float(c))
        partial = horner_step(convert(partial, type), convert(a, type), c, is_small)
        quotients, is_small = _step(quotients * _GRID, partials)
        quotient = horner_step(convert(quotient, type), convert(b, type), partial, is_small)
    return horner_end(quotient)


def _step(product: np.ndarray, addend: np.ndarray | float) -> tuple[np.ndarray, bool]:
    """The sum, and whether it is safely within a factor 2 of the addend everywhere."""
    total = product + addend
    ratio = total / addend
    return total, bool(((ratio > 0.55) & (ratio < 1.8)).all())
