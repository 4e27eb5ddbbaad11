"""The reference's special functions of several arguments, from Arb's own."""

import math
from collections.abc import Callable

import numpy as np
import sympy as sp
from flint import arb

from symloss.check.jets import Jet


def _polygamma(order: arb, x: arb, derivative: int) -> arb:
    n = order + derivative
    if not x > 0:
        return arb("nan")
    return x.digamma() if n == 0 else (-1) ** (n + 1) * (n + 1).gamma() * (n + 1).zeta(x)


def _besseli(order: arb, x: arb, derivative: int) -> arb:
    """Each derivative is the mean of the two neighbouring orders."""
    terms = (
        math.comb(derivative, k) * x.bessel_i(abs(order - derivative + 2 * k))
        for k in range(derivative + 1)
    )
    return sum(terms, arb(0)) / 2**derivative


def _of_order(function: Callable[[arb, arb, int], arb]) -> Callable[[Jet, Jet], Jet]:
    each = np.frompyfunc(function, 3, 1)
    return lambda order, x: x.chain(lambda derivative: each(order.value, x.value, derivative))


SPECIAL: dict[type, Callable[..., Jet]] = {
    sp.polygamma: _of_order(_polygamma),
    sp.besseli: _of_order(_besseli),
}
