"""The operations on NumPy arrays of Arb balls that NumPy's own do not give.

A truth value is a pair of arrays: where it is certainly true, and where certainly false.
"""

import functools
import math
from typing import Any

import numpy as np

type Truth = tuple[np.ndarray, np.ndarray]


@functools.cache
def _zero() -> Any:
    # Few calls of a kernel get as far as Arb, so the others are spared its import.
    from flint import arb

    return arb(0)


def where(condition: Truth, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    yes, no, a, b = np.broadcast_arrays(*condition, a, b)
    result = np.where(yes, a, b)
    undecided = ~(yes | no)
    result[undecided] = np.frompyfunc(type(_zero()).union, 2, 1)(a[undecided], b[undecided])
    return result


def divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    poles = b == _zero()
    return np.where(poles, a * math.inf, a / b) if poles.any() else a / b


def times(weight: np.ndarray, x: np.ndarray) -> np.ndarray:
    return np.where(weight == _zero(), _zero(), weight * x)


def pick(row: np.ndarray, here: np.ndarray) -> np.ndarray:
    return np.where(here, row, _zero()).sum(axis=1, keepdims=True)


def is_largest(row: np.ndarray) -> np.ndarray:
    """One column a row. Nothing is lost if overlapping balls make it only nearly the largest."""
    middles = np.frompyfunc(type(_zero()).mid, 1, 1)(row)
    return np.arange(row.shape[1]) == middles.argmax(axis=1)[:, None]


def below_max(row: np.ndarray) -> np.ndarray:
    top = is_largest(row)
    return np.where(top, _zero(), row - pick(row, top))


def others(row: np.ndarray) -> np.ndarray:
    zero = np.full((len(row), 1), _zero(), object)
    before = np.hstack([zero, row[:, :-1]]).cumsum(axis=1)
    after = np.hstack([zero, row[:, :0:-1]]).cumsum(axis=1)
    return before + after[:, ::-1]
