"""Functions that stay opaque through differentiation and bring their own stable form."""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import sympy as sp

from symloss.language.rows import RealFunction, Scalar


class Primitive(RealFunction):
    # The textbook formula: what reports print and the checker compares with.
    meaning: ClassVar[Callable[..., sp.Expr]]
    # The partial derivatives, one per argument, in terms of primitives.
    slopes: ClassVar[Callable[..., Sequence[sp.Expr]]]
    # What kernels evaluate; never differentiated, so it may branch. None where the runtime has a
    # function of the same name.
    body: ClassVar[Callable[..., sp.Expr] | None]
    bounds: ClassVar[tuple[float, float]]
    # The result has the sign of the first argument.
    keeps_sign: ClassVar[bool]
    # The function's name in LaTeX, or None for its Python name.
    latex: ClassVar[str | None]

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return sp.sympify(type(self).slopes(*self.args)[argindex - 1])

    def written_out(self) -> sp.Expr:
        return sp.sympify(type(self).meaning(*self.args))


class UserPrimitive(Primitive):
    """A primitive whose body and slopes the checker does not take on trust."""

    def _eval_evalf(self, prec: int) -> sp.Expr:
        # SymPy would take mpmath's function of the same name.
        return self.written_out()._eval_evalf(prec)


def primitive(
    *,
    body: Callable[..., Any],
    slopes: Callable[..., Sequence[Any]],
    bounds: tuple[float, float] = (-math.inf, math.inf),
    latex: str | None = None,
) -> Callable[[Callable[..., Any]], Any]:
    """Make a primitive of the decorated function, which gives its textbook formula.

    `body` is the stable formula that kernels evaluate, `slopes` returns the partial derivatives,
    and `bounds` encloses the function's values. All take and return SymPy expressions.
    """

    def define(meaning: Callable[..., Any]) -> Any:
        name = meaning.__name__
        return new_primitive(name, meaning, slopes, body, bounds, latex=latex, base=UserPrimitive)

    return define


def new_primitive(
    name: str,
    meaning: Callable[..., Any],
    slopes: Callable[..., Sequence[Any]],
    body: Callable[..., Any] | None,
    bounds: tuple[float, float] = (-math.inf, math.inf),
    *,
    keeps_sign: bool = False,
    latex: str | None = None,
    base: type[Primitive] = Primitive,
    arity: int | None = None,
) -> Any:
    fields = {
        "__doc__": meaning.__doc__,
        "nargs": arity or len(inspect.signature(meaning).parameters),
        "meaning": staticmethod(meaning),
        "slopes": staticmethod(slopes),
        "body": body and staticmethod(body),
        "bounds": bounds,
        "keeps_sign": keeps_sign,
        "latex": latex,
    }
    return type(base)(name, (base,), fields)  # type: ignore[misc]


def placeholders(kind: Any) -> list[sp.Symbol]:
    """Symbols for a primitive's arguments, with names that no definition's argument can have."""
    return [Scalar(f"[{index}]", real=True) for index in range(int(*kind.nargs))]


def forms_of(kind: Any) -> sp.Tuple:
    """The meaning, the body and the slopes, at the placeholders."""
    args = placeholders(kind)
    return sp.Tuple(kind.meaning(*args), kind.body(*args), *kind.slopes(*args))


def describe(kind: Any, forms: sp.Tuple) -> str:
    return f"{sp.srepr(forms, order='none')} {kind.bounds} {kind.latex}"
