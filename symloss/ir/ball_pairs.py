"""The operations over a second index, on NumPy arrays of Arb balls. Each takes the row's length."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from symloss.ir import ball_arrays, scans
from symloss.ir.ball_arrays import Truth

# Balls that still overlap with so many bits are taken to be tied.
_TIE_BITS = 1280


def _each(name: str, balls: np.ndarray) -> np.ndarray:
    return np.frompyfunc(lambda x: getattr(x, name)(), 1, 1)(balls)


def sort_key(x: np.ndarray) -> np.ndarray:
    from flint import ctx

    return _each("mid", x) if ctx.prec >= _TIE_BITS else x


def _larger(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return ball_arrays.where((a >= b, b >= a), a, b)


def _pairs(columns: int, x: np.ndarray) -> np.ndarray:
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, (columns, 1, columns)))


def transposed(columns: int, x: np.ndarray) -> np.ndarray:
    return _pairs(columns, x).T


def sum_over_j(columns: int, x: np.ndarray) -> np.ndarray:
    return np.asarray(_pairs(columns, x).sum(axis=0))


def max_over_j(columns: int, x: np.ndarray) -> np.ndarray:
    return functools.reduce(_larger, _pairs(columns, x))


def at_max(axis: int, columns: int, x: np.ndarray) -> Truth:
    x = sort_key(np.broadcast_to(x, (len(x), columns)) if axis else _pairs(columns, x))
    top = np.take_along_axis(x, _each("mid", x).argmax(axis, keepdims=True), axis)
    below = x < top
    return ~below & ((x == top) | ((~below).sum(axis, keepdims=True) == 1)), below


def _scan(
    merge: Callable[..., Any], identity: float, columns: int, row: np.ndarray, keys: Any, data: Any
) -> np.ndarray:
    from flint import arb

    middles = [_each("mid", key) for key in keys]
    (result,) = scans.scan(
        scans.Stretch(*data), middles, [row], [arb(identity)], lambda a, b: [merge(*a, *b)], columns
    )
    for key, middle in zip(keys, middles, strict=True):
        ordered = scans.in_order(key, scans.sorted_order([middle], result.shape))
        low, high = ordered[:, :-1], ordered[:, 1:]
        result[~((low < high) | (low == high)).all(axis=1)] = arb(0, math.inf)
    return result


def scan_sum(columns: int, row: np.ndarray, *keys: np.ndarray, data: Any) -> np.ndarray:
    return _scan(np.add, 0, columns, row, keys, data)


def scan_max(columns: int, row: np.ndarray, *keys: np.ndarray, data: Any) -> np.ndarray:
    return _scan(_larger, -math.inf, columns, row, keys, data)


def scan_exp(columns: int, *operands: Any, data: Any) -> np.ndarray:
    from flint import arb

    weight, power, own_power, mask, *keys = operands
    terms = ball_arrays.where(mask, weight * _each("exp", power), np.array([[arb(0)]], object))
    return ball_arrays.times(scan_sum(columns, terms, *keys, data=data), _each("exp", own_power))
