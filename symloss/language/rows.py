"""Vectors and their reductions.

A vector is written as its typical element, so SymPy's scalar functions apply to it unchanged.
There is no index for a derivative to capture: reductions are opaque to SymPy.
"""

import functools
from typing import Any

import sympy as sp

from symloss.errors import DefinitionError


class Scalar(sp.Symbol):
    """An argument with one value per sample, or a parameter."""


class Element(Scalar):
    """The typical element of a vector argument."""


class ClassLabel(Scalar):
    """An argument that names a column."""


class RowLength(sp.Symbol):
    """The length of the vectors: a class of its own, so that an argument may be called K too."""


K = RowLength("K", integer=True, positive=True)


class RealFunction(sp.Function):
    """A real function that SymPy leaves unevaluated."""

    is_commutative = True
    is_real = True
    is_number = False

    @classmethod
    def _should_evalf(cls, arg: sp.Basic) -> int:
        return -1


class RowFunction(RealFunction):
    """A function that reads the whole row of its first argument."""


class Reduction(RowFunction):
    """A row function with one value per sample. It keeps the sign of its row."""

    def _eval_is_extended_positive(self) -> bool | None:
        return self.args[0].is_positive or None

    def _eval_is_extended_nonnegative(self) -> bool | None:
        return self.args[0].is_nonnegative or None


class RowSum(Reduction):
    @classmethod
    def eval(cls, row: sp.Expr) -> sp.Expr | None:
        return None if is_vector(row) else K * row


class RowProduct(Reduction):
    @classmethod
    def eval(cls, row: sp.Expr) -> sp.Expr | None:
        return None if is_vector(row) else row**K


class Pick(Reduction):
    @classmethod
    def eval(cls, row: sp.Expr, label: sp.Expr) -> sp.Expr | None:
        if isinstance(row, OneHot) and row.args[0] == label:
            return sp.S.One
        return None if is_vector(row) else row


class OneHot(RealFunction):
    """1 in the label's column and 0 elsewhere."""

    is_integer = True
    is_nonnegative = True


@functools.lru_cache(maxsize=1 << 14)
def is_vector(expression: sp.Basic) -> bool:
    if isinstance(expression, Reduction):
        return False
    return isinstance(expression, Element | OneHot) or any(map(is_vector, expression.args))


def sum(vector: Any) -> Any:
    """The sum of a vector's elements."""
    return RowSum(_vector("sum", vector))


def prod(vector: Any) -> Any:
    """The product of a vector's elements, which must not be negative."""
    return RowProduct(_vector("prod", vector))


def pick(vector: Any, label: Any) -> Any:
    """The element of a vector at a `Label` argument."""
    return Pick(_vector("pick", vector), _label("pick", label))


def one_hot(label: Any) -> Any:
    """The vector that is 1 at a `Label` argument and 0 elsewhere."""
    return OneHot(_label("one_hot", label))


def size(vector: Any) -> Any:
    """The number of a vector's elements."""
    _vector("size", vector)
    return K


def _vector(caller: str, vector: object) -> sp.Expr:
    if not (isinstance(vector, sp.Expr) and is_vector(vector)):
        raise DefinitionError(
            f"sl.{caller} takes an expression of a Vector argument, and {vector} is none. "
            "A definition gives the loss of one sample and cannot reduce over samples"
        )
    return vector


def _label(caller: str, label: object) -> ClassLabel:
    if not isinstance(label, ClassLabel):
        raise DefinitionError(f"sl.{caller} takes an argument declared sl.Label, not {label}")
    return label
