"""Functions that a textbook has a notation for and a kernel has no use for."""

import functools
from typing import Any

import sympy as sp

from symloss.derive.kinks import Where
from symloss.derive.primitives import sigmoid
from symloss.derive.row_functions import LogSoftmax
from symloss.language.rows import RealFunction, RowFunction


class Softmax(RowFunction):
    is_positive = True


class Antilog(RealFunction):
    """The `exp` of an argument named `log_...`, which has a letter of its own."""

    is_positive = True


class Expit(RealFunction):
    """The sigmoid of an argument named `logit_...`, which has a letter of its own."""

    is_positive = True


class Slope(RealFunction):
    """The partial derivative of the first argument in the other ones, as a name for it."""


class Diagonal(RealFunction):
    """The diagonal matrix of a vector."""


class Outer(RealFunction):
    """The outer product of two vectors."""


class Mean(RealFunction):
    """The mean over the samples."""


class Indicator(RealFunction):
    """1 where a condition holds, and else 0."""

    is_nonnegative = True

    @classmethod
    def eval(cls, condition: sp.Basic) -> sp.Expr | None:
        return {sp.true: sp.S.One, sp.false: sp.S.Zero}.get(condition)


# The position that a second derivative is taken at.
COLUMN = sp.Symbol("the column", integer=True, nonnegative=True)
LETTERED = (Antilog, Expit, Softmax)
THE_LOSS = sp.Symbol("the loss itself", real=True)


@functools.lru_cache(maxsize=1 << 14)
def computable(node: Any) -> Any:
    """The same expression in the functions of a derivation."""
    args = tuple(map(computable, node.args))
    if isinstance(node, Indicator):
        return Where(*args, 1, 0)
    if isinstance(node, Softmax):
        return sp.exp(LogSoftmax(*args))
    if isinstance(node, Antilog | Expit):
        return (sp.exp if isinstance(node, Antilog) else sigmoid)(*args)
    return node if args == node.args else node.func(*args)
