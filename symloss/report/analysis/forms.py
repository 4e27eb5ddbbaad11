"""Functions that a textbook has a notation for and a kernel has no use for."""

import sympy as sp

from symloss.derive.row_functions import LogSoftmax
from symloss.language.rows import RealFunction, RowFunction


class Softmax(RowFunction):
    is_positive = True


class Antilog(RealFunction):
    """The `exp` of an argument named `log_...`, which has a letter of its own."""

    is_positive = True


class Diagonal(RealFunction):
    """The diagonal matrix of a vector."""


class Outer(RealFunction):
    """The outer product of two vectors."""


class Mean(RealFunction):
    """The mean over the samples."""


def computable(expression: sp.Expr) -> sp.Expr:
    """The same expression in the functions of a derivation."""
    return expression.replace(Antilog, sp.exp).replace(Softmax, lambda u: sp.exp(LogSoftmax(u)))
