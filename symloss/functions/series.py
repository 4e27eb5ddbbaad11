"""f(x) / x and its derivatives near 0, where the quotient as written is 0 / 0 or cancels."""

import functools
import itertools
import math
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from operator import methodcaller
from typing import Any, NamedTuple

from symloss.functions.interpolation import to_decimal
from symloss.functions.polynomial import Approximation
from symloss.functions.registry import FUNCTIONS, Function
from symloss.ir.float_types import FORMATS
from symloss.ir.graph import Node

# A Hessian takes the second derivative, and its error bound the third.
_ORDERS = 4
# Enough for 50 digits at half the radius of convergence.
_TERMS = 200


class Expansion(NamedTuple):
    # The function, of a power series.
    of: Callable[[Any], Any]
    # How far the series is used: at most half its radius of convergence.
    reach: Fraction
    is_odd: bool = True


EXPANSIONS = {
    "expm1": Expansion(lambda x: x.exp() - 1, Fraction(2), is_odd=False),
    "log1p": Expansion(lambda x: (1 + x).log(), Fraction(1, 2), is_odd=False),
    **{x: Expansion(methodcaller(x), Fraction(1)) for x in ("sin", "sinh")},
    **{
        x: Expansion(methodcaller(x), Fraction(1, 2))
        for x in ("tan", "tanh", "asin", "asinh", "atan", "atanh")
    },
}


def series(function: Function, order: int) -> Function:
    """The derivative of that order of `function(x) / x`, within the reach of its expansion."""
    return FUNCTIONS[f"series({function.name}, {order})"]


@functools.cache
def _taylor(name: str, order: int, terms: int) -> Any:
    from flint import ctx, fmpq_poly, fmpq_series

    cap, ctx.cap = ctx.cap, terms + order + 1
    try:
        polynomial = fmpq_poly(EXPANSIONS[name].of(fmpq_series([0, 1])).coeffs()[1:])
    finally:
        ctx.cap = cap
    for _ in range(order):
        polynomial = polynomial.derivative()
    return polynomial


@functools.cache
def _approximation(name: str, order: int) -> Approximation:
    """For an odd function, a polynomial in x², which an odd order multiplies by x."""
    _, reach, is_odd = EXPANSIONS[name]
    taylor = [Fraction(int(c.p), int(c.q)) for c in _taylor(name, order, _TERMS).coeffs()]
    taylor = taylor[order % 2 :: 2] if is_odd else taylor
    low, high = (0, reach**2) if is_odd else (-reach, reach)

    def total(x: Decimal) -> Decimal:
        return functools.reduce(lambda rest, c: rest * x + to_decimal(c), taylor[::-1], Decimal(0))

    def degree(bits: int) -> int:
        # A Chebyshev coefficient is about the Taylor one times a power of a quarter of the width.
        sizes = (
            abs(c / taylor[0]) * ((high - low) * Fraction(2, 7)) ** n for n, c in enumerate(taylor)
        )
        return len(list(itertools.takewhile(lambda size: size * 2 ** (bits + 3) > 1, sizes)))

    return Approximation(
        total, float(low), float(high), tuple(degree(x.bits) for x in FORMATS.values())
    )


def _body(name: str, order: int, x: Node) -> Node:
    polynomial = _approximation(name, order)
    if not EXPANSIONS[name].is_odd:
        return polynomial(x)
    return x * polynomial(x * x) if order % 2 else polynomial(x * x)


def _exact(name: str, order: int, x: Any) -> Any:
    from flint import arb, arb_poly, ctx

    radius = 2 * float(EXPANSIONS[name].reach)
    if not abs(x) < 0.6 * radius:
        return x.nan()
    ratio = x.abs_upper() / radius
    gain = -math.log2(max(float(ratio), 2.0**-64))
    # A power of two, so that few polynomials are kept.
    terms = 1 << int((ctx.prec + 16) / gain + 4).bit_length()
    # No coefficient is above 16 (n + order)^order / radius^n, so the rest is below this.
    rest = ratio**terms * (1000 * (terms + order) ** order)
    return arb_poly(_taylor(name, order, terms))(x) + arb(0, 1) * rest


def _register(name: str, order: int) -> None:
    key = f"series({name}, {order})"
    FUNCTIONS[key] = Function(
        key,
        body=functools.partial(_body, name, order),
        slopes=lambda x: [series(FUNCTIONS[name], order + 1)(x)],
        exact=functools.partial(_exact, name, order),
        error=6,
        conditioned=False,
    )


for _name, _order in itertools.product(EXPANSIONS, range(_ORDERS)):
    _register(_name, _order)
