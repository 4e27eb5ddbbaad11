"""A second position j in the row: elements at j, and sums and maxima over j.

A bare vector is the element at the first position, i. A formula that holds `AtJ` is one of a pair
(i, j), and a reduction over j makes it a vector again.
"""

import functools
from typing import Any

import sympy as sp

from symloss.language.rows import (
    POSITION,
    Element,
    OneHot,
    RealFunction,
    Reduction,
    RowFunction,
    is_vector,
    outer_nodes,
)


class AtJ(RowFunction):
    """A vector's element at j. It moves inwards, so that it only ever holds a leaf."""

    @classmethod
    def eval(cls, vector: sp.Expr) -> sp.Expr | None:
        return None if _is_leaf(vector) else at_j(vector)

    def _eval_is_extended_positive(self) -> bool | None:
        return self.args[0].is_positive

    def _eval_is_extended_nonnegative(self) -> bool | None:
        return self.args[0].is_nonnegative

    def _eval_is_integer(self) -> bool | None:
        return self.args[0].is_integer


class OverJ(RowFunction):
    """A reduction of a term over those j at which a condition holds."""

    is_row = True


class SumOverJ(OverJ):
    @classmethod
    def eval(cls, term: sp.Expr, condition: sp.Basic) -> sp.Expr | None:
        return sp.S.Zero if term == 0 or condition is sp.false else None

    def _eval_is_extended_nonnegative(self) -> bool | None:
        return self.args[0].is_nonnegative or None


class MaxOverJ(OverJ):
    """Minus infinity where the condition leaves no term."""


class RowMax(Reduction):
    @classmethod
    def eval(cls, row: sp.Expr) -> sp.Expr | None:
        return None if is_vector(row) else row


class AtMax(RowFunction):
    """1 where the terms of a `RowMax` or a `MaxOverJ` attain it, and 0 elsewhere."""

    is_row = is_nonnegative = True


class TransposedAtMax(AtMax):
    """The same for a `MaxOverJ`, with i and j exchanged."""


class Constant(RealFunction):
    """Its argument, with no derivative."""

    @classmethod
    def eval(cls, value: sp.Expr) -> sp.Expr | None:
        return value if value.is_number or isinstance(value, Constant) else None

    def _eval_derivative(self, x: sp.Symbol) -> sp.Expr:
        return sp.S.Zero


def _is_pair_leaf(node: sp.Basic) -> bool:
    return isinstance(node, AtJ) or (isinstance(node, AtMax) and isinstance(node.args[0], OverJ))


def _is_leaf(node: sp.Basic) -> bool:
    is_kind = isinstance(node, Element | OneHot | RowFunction)
    return is_kind and is_vector(node) and not _is_pair_leaf(node)


@functools.lru_cache(maxsize=1 << 14)
def reads_j(expression: sp.Basic) -> bool:
    """Whether it has an element at j that no reduction has summed away."""
    if isinstance(expression, RowFunction):
        return _is_pair_leaf(expression)
    return any(map(reads_j, expression.args))


@functools.lru_cache(maxsize=1 << 14)
def reads_i(expression: sp.Basic) -> bool:
    if isinstance(expression, Element | OneHot | RowFunction):
        return is_vector(expression) and not isinstance(expression, AtJ)
    return any(map(reads_i, expression.args))


def transposed(expression: Any) -> Any:
    """The formula of a pair, with i and j exchanged."""

    def exchanged(node: sp.Basic) -> sp.Basic:
        if isinstance(node, AtJ):
            return node.args[0]
        if _is_pair_leaf(node):
            return (AtMax if isinstance(node, TransposedAtMax) else TransposedAtMax)(*node.args)
        return AtJ(node) if _is_leaf(node) else node

    return with_leaves(expression, exchanged)


def at_j(vector: Any) -> Any:
    """A vector, or a condition on vectors, at j."""
    return transposed(vector)


def on_diagonal(expression: Any) -> Any:
    """The formula of a pair, where j is i."""
    return with_leaves(expression, lambda x: x.args[0] if isinstance(x, AtJ) else x)


def with_leaves(expression: Any, change: Any) -> Any:
    """The formula, with `change` of each vector and each outermost row function in it."""
    leaves = (x for x in outer_nodes(expression) if isinstance(x, Element | OneHot | RowFunction))
    return expression.xreplace({leaf: change(leaf) for leaf in leaves})


IS_DIAGONAL = sp.Eq(AtJ(POSITION), POSITION)


def off_diagonal(condition: Any) -> Any:
    """The condition, and that j is not i."""
    if IS_DIAGONAL in sp.And.make_args(condition):
        return sp.false
    return condition if on_diagonal(condition) is sp.false else condition & ~IS_DIAGONAL
