"""The reference's special functions of several arguments, from Arb's own."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import sympy as sp
from flint import arb, ctx

from symloss.check.jets import Jet, composed

# Beyond this, Arb's series take long.
_LARGEST_SHAPE = 1000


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


@dataclass(frozen=True)
class _Integral:
    """An incomplete integral. Each function takes the shapes, and then the end that moves."""

    value: Callable[..., arb]
    integrand: Callable[..., arb]
    # The derivative of the integrand's logarithm.
    pace: Callable[..., arb]

    def derivative(self, places: Sequence[int], *args: arb) -> arb:
        """In the arguments at these places. Arb has none in a shape, so that takes differences."""
        *shapes, x = args
        if not (x >= 0 and all(0 < shape < _LARGEST_SHAPE for shape in shapes)):
            return arb("nan")
        in_shapes = [place for place in places if place < len(shapes)]
        forms = self.value, self.integrand, lambda *at: self.integrand(*at) * self.pace(*at)
        function = forms[len(places) - len(in_shapes)]
        if not in_shapes:
            return function(*args)
        # Each derivative in a shape brings down a logarithm of the variable of integration.
        scales = [abs(s.log()) for s in (x, 1 - x)[: len(shapes)] if not s.is_zero()]
        growth = 8 * (sum(scales, arb(1)) + sum(1 / a + abs(a.log()) for a in shapes)).mid()
        share = arb(2) ** -(ctx.prec // 4)
        step, total = share / growth, arb(0)
        for signs in itertools.product((1, -1), repeat=len(in_shapes)):
            moved = list(args)
            for place, sign in zip(in_shapes, signs, strict=True):
                moved[place] += sign * step
            total += math.prod(signs) * (found := function(*moved))
        truncation = arb(0, 1) * found * share**2 * growth ** len(in_shapes)
        return total / (2 * step) ** len(in_shapes) + truncation

    def __call__(self, *args: Jet) -> Jet:
        @functools.cache
        def derivative(*places: int) -> np.ndarray:
            each = np.frompyfunc(functools.partial(self.derivative, places), len(args), 1)
            return each(*(x.value for x in args))

        return composed(args, derivative)


def _gamma_integrand(a: arb, x: arb) -> arb:
    return x ** (a - 1) * (-x).exp()


def _gamma_pace(a: arb, x: arb) -> arb:
    return (a - 1) / x - 1


def _beta_integral(a: arb, b: arb, x: arb) -> arb:
    """By a series of positive terms, from the nearer end."""
    if x.mid() <= 0.5:
        return x**a * (1 - x) ** b / a * x.hypgeom([a + b, 1], [a + 1])
    whole = (a.lgamma() + b.lgamma() - (a + b).lgamma()).exp()
    return whole - _beta_integral(b, a, 1 - x) if x <= 1 else arb("nan")


_BETA = _Integral(
    _beta_integral,
    lambda a, b, x: x ** (a - 1) * (1 - x) ** (b - 1),
    lambda a, b, x: (a - 1) / x - (b - 1) / (1 - x),
)

SPECIAL: dict[type, Callable[..., Jet]] = {
    sp.polygamma: _of_order(_polygamma),
    sp.besseli: _of_order(_besseli),
    sp.lowergamma: _Integral(lambda a, x: x.gamma_lower(a), _gamma_integrand, _gamma_pace),
    sp.uppergamma: _Integral(
        lambda a, x: x.gamma_upper(a), lambda a, x: -_gamma_integrand(a, x), _gamma_pace
    ),
    sp.betainc: lambda a, b, low, high: _BETA(a, b, high) + _BETA(a, b, low).linear(np.negative),
}
