"""Vectors and their reductions.

A vector is written as its typical element, so SymPy's scalar functions apply to it unchanged.
There is no index for a derivative to capture: reductions are opaque to SymPy.
"""

import functools
from collections.abc import Iterator
from typing import Any

import sympy as sp


class Scalar(sp.Symbol):
    """An argument with one value per sample, or a parameter."""


class Element(Scalar):
    """The typical element of a vector argument."""

    # With `__getitem__` alone, Python and SymPy would take it for an endless sequence.
    __iter__, _iterable = None, False

    def __getitem__(self, index: Any) -> sp.Expr:
        from symloss.language.indexing import pick

        return pick(self, index)


class Position(Element):
    """An element's place in its row: a class of its own, so that no argument can be it."""


POSITION = Position("i", integer=True, nonnegative=True)


class Index(sp.Dummy):
    """A second position in the row, to sum over: `sl.sum(score[j], over=j, where=...)`."""

    def __new__(cls, name: str = "j", **assumptions: Any) -> Index:
        return super().__new__(cls, name, **assumptions)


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

    # It is a vector whatever its arguments are.
    is_row = False


class Indexed(RealFunction):
    """A vector's element at an `Index`, until the reduction over that index replaces it."""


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
    """The element in a column, which is a `ClassLabel` or any other whole number."""

    @classmethod
    def eval(cls, row: sp.Expr, label: sp.Expr) -> sp.Expr | None:
        if isinstance(row, OneHot) and row.args[0] == label:
            return sp.S.One
        if isinstance(row, OneHot) and (row.args[0] - label).is_Rational:
            return sp.S.Zero
        return label if row == POSITION else None if is_vector(row) else row


class OneHot(RealFunction):
    """1 in the label's column and 0 elsewhere."""

    is_integer = True
    is_nonnegative = True


@functools.lru_cache(maxsize=1 << 14)
def is_vector(expression: sp.Basic) -> bool:
    if isinstance(expression, Reduction | Indexed):
        return False
    if isinstance(expression, Element | OneHot) or getattr(expression, "is_row", False):
        return True
    return any(map(is_vector, expression.args))


def outer_nodes(expression: sp.Basic) -> Iterator[sp.Basic]:
    """The nodes that are not inside a row function, outermost first."""
    nodes = sp.preorder_traversal(expression)
    for node in nodes:
        yield node
        if isinstance(node, RowFunction):
            nodes.skip()
