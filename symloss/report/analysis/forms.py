"""Functions that a textbook has a notation for and a kernel has no use for."""

import functools
from typing import Any

import sympy as sp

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


LETTERED = (Antilog, Expit, Softmax)
THE_LOSS = sp.Symbol("the loss itself", real=True)


@functools.lru_cache(maxsize=1 << 14)
def computable(node: Any) -> Any:
    """The same expression in the functions of a derivation."""
    args = tuple(map(computable, node.args))
    if isinstance(node, Softmax):
        return sp.exp(LogSoftmax(*args))
    if isinstance(node, Antilog | Expit):
        return (sp.exp if isinstance(node, Antilog) else sigmoid)(*args)
    return node if args == node.args else node.func(*args)
