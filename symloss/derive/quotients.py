"""f(w z) / w as a primitive, for a function with f(0) = 0. It is smooth at w = 0."""

import functools
from typing import Any

import sympy as sp

from symloss.derive.kinks import Magnitude, Where
from symloss.derive.primitives import BY_NAME
from symloss.functions.series import EXPANSIONS
from symloss.language.primitive import new_primitive
from symloss.language.rows import RealFunction

_U = sp.Dummy("u", real=True)
# Only bodies call these, so they need no slopes.
SERIES = {
    (name, order): type(f"{name}_series_{order}", (RealFunction,), {})
    for name in EXPANSIONS
    for order in range(3)
}


def _derivative(name: str, order: int, u: sp.Expr) -> sp.Expr:
    return BY_NAME[name](_U).diff((_U, order)).xreplace({_U: u})


def _meaning(name: str, order: int, w: sp.Expr, z: sp.Expr) -> sp.Expr:
    """By Leibniz's rule."""
    return sp.Add(
        *(
            (-1) ** (order - k)
            * sp.ff(order, order - k)
            * z**k
            * _derivative(name, k, w * z)
            / w ** (order - k + 1)
            for k in range(order + 1)
        )
    )


def _body(name: str, order: int, w: sp.Expr, z: sp.Expr) -> sp.Expr:
    near = z ** (order + 1) * SERIES[name, order](w * z)
    is_near = Magnitude(w * z) < sp.Rational(EXPANSIONS[name].reach)
    return Where(is_near, near, _meaning(name, order, w, z))


def _slopes(name: str, order: int, w: sp.Expr, z: sp.Expr) -> list[sp.Expr]:
    return [quotient(name, order + 1)(w, z), z**order * _derivative(name, order + 1, w * z)]


@functools.cache
def quotient(name: str, order: int = 0) -> Any:
    """The derivative of that order in w."""
    return new_primitive(
        f"{name}_quotient{'_slope' * (order == 1)}{'_curvature' * (order == 2)}",
        lambda w, z: _meaning(name, order, w, z),
        functools.partial(_slopes, name, order),
        functools.partial(_body, name, order),
    )
