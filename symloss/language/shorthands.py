"""Short names for textbook formulas. The derivation makes them stable, as it does any other."""

from typing import Any

import sympy as sp

from symloss.language import indexing
from symloss.language.rows import Index


def sigmoid(x: Any) -> Any:
    """`1 / (1 + exp(-x))`."""
    return 1 / (1 + sp.exp(-x))


def softplus(x: Any) -> Any:
    """`log(1 + exp(x))`."""
    return sp.log(1 + sp.exp(x))


def normal_cdf(x: Any) -> Any:
    """The distribution function of the standard normal."""
    return (1 + sp.erf(x / sp.sqrt(2))) / 2


def softmax(vector: Any) -> Any:
    """`exp(v) / sum(exp(v))`."""
    return sp.exp(vector) / indexing.sum(sp.exp(vector))


def logsumexp(vector: Any, **keywords: Any) -> Any:
    """`log(sum(exp(v)))`. It takes the keywords of `sum`."""
    return sp.log(indexing.sum(sp.exp(vector), **keywords))


def log_softmax(vector: Any) -> Any:
    """The logarithm of the softmax."""
    return sp.log(softmax(vector))


def mean(vector: Any, *, over: Index | None = None, where: Any = True) -> Any:
    """The sum of the terms over their number."""
    total = indexing.sum(vector, over=over, where=where)
    # SymPy decides a condition that the domains prove.
    takes_all = over is None and sp.sympify(where) is sp.true
    return total / (indexing.size(vector) if takes_all else indexing.sum(1, over=over, where=where))
