"""The polygamma functions beyond the tetragamma function, for a >= 0."""

import functools
import math
from decimal import Decimal
from fractions import Fraction

from symloss.functions.polynomial import Approximation
from symloss.functions.registry import FUNCTIONS, Function
from symloss.functions.stirling import decimal_polygamma, exact_polygamma
from symloss.ir.graph import Node
from symloss.ir.ops import fma, where

# A definition may use order 3. Its Hessian then takes order 5, and that one's error bound order 6.
ORDERS = range(3, 7)
# So many poles are summed one by one, and Stirling's series has the rest.
_POLES = 5


def polygamma(order: int) -> Function:
    return FUNCTIONS[f"polygamma({order})"]


def _stirling_tail(order: int, inverse_square: Decimal) -> Decimal:
    """What follows the two leading terms of z^order |ψ(z)|, times z²."""
    z = 1 / inverse_square.sqrt()
    leading = math.factorial(order - 1) + math.factorial(order) / (2 * z)
    return (abs(decimal_polygamma(order, z)) * z**order - leading) / inverse_square


def _body(order: int, tail: Approximation, a: Node) -> Node:
    u, scale = 1 / (a + _POLES), math.factorial(order)
    series = fma(u, fma(u, tail(u * u), Fraction(scale, 2)), scale // order)
    # The factorials go in before a power can underflow.
    rest = series * u * u ** (order - 1)
    for pole in reversed(range(_POLES)):
        inverse = 1 / (abs(a) + pole)
        rest = fma(scale * inverse, inverse**order, rest)
    return where(a >= 0, rest if order % 2 else -rest, math.nan)


def _register(order: int) -> None:
    name = f"polygamma({order})"
    tail = Approximation(functools.partial(_stirling_tail, order), 0, _POLES**-2, (3, 11, 29))
    FUNCTIONS[name] = Function(
        name,
        body=functools.partial(_body, order, tail),
        slopes=lambda a: [polygamma(order + 1)(a)],
        exact=functools.partial(exact_polygamma, order),
        error=order + 2,
        conditioned=False,
    )


for _order in ORDERS:
    _register(_order)
