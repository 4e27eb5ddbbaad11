"""A correctly rounded `a * b + c` for NumPy, which has none.

The sum is formed exactly in several parts, and the small ones are rounded to odd, so that the last
rounding sees on which side of a tie they lay (Boldo and Melquiond's method).
"""

from fractions import Fraction

import numpy as np

_SPLITTER = 2.0**27 + 1
# Below this, the error of a float64 product may underflow.
_TINY_PRODUCT = 2.0**-960
# A term this many binary orders below another only decides its ties.
_FAR = 200
_BELOW_FLOAT32_TIE = 2**28 - 1


def fused_multiply_add(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    shape = np.broadcast(a, b, c).shape
    a, b, c = np.atleast_1d(a, b, c)
    if a.dtype == np.float32:
        return _in_float64(np.multiply(a, b, dtype=np.float64), c).reshape(shape)
    result = _in_range(a, b, c)
    extreme = ~np.isfinite(result) | (np.abs(result) < _TINY_PRODUCT * 2.0**110)
    if extreme.any():
        result[extreme] = _rescaled(*(x[extreme] for x in np.broadcast_arrays(a, b, c)))
    return result.reshape(shape)


def _in_float64(product: np.ndarray, c: np.ndarray) -> np.ndarray:
    """The product is exact. Rounding twice matters only where the first ends on a float32 tie."""
    total = product + c
    # Subnormals tie at higher bits, so any sum whose lowest bits are clear counts.
    may_tie = (total.view(np.int64) & _BELOW_FLOAT32_TIE) == 0
    result = total.astype(np.float32)
    may_tie &= result != total
    if may_tie.any():
        terms = (np.broadcast_to(x, total.shape)[may_tie].astype(np.float64) for x in (product, c))
        result[may_tie] = _sum_to_odd(*terms)
    return result


def _two_sum(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def _sum_to_odd(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`a + b` if that is a float64, else its neighbour whose last bit is set."""
    total, error = _two_sum(a, b)
    inexact = np.abs(error) > 0
    bits = total.view(np.int64)
    rounded_away = inexact & ((bits ^ error.view(np.int64)) < 0)
    return ((bits - rounded_away) | inexact).view(np.float64)


def _halves(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    scaled = x * _SPLITTER
    high = scaled - (scaled - x)
    return high, x - high


def _in_range(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    product = a * b
    product_error = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    total, total_error = _two_sum(product, c)
    return total + _sum_to_odd(total_error, product_error)


def _rescaled(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """For any operands: compute with the product scaled to about 1."""
    plain = ~np.isfinite(a) | ~np.isfinite(b) | (a == 0) | (b == 0)
    if plain.all():
        return a * b + c
    (a_unit, a_power), (b_unit, b_power), (c_unit, c_power) = map(np.frexp, (a, b, c))
    power = a_power + b_power
    scaled = _in_range(a_unit, b_unit, np.ldexp(c_unit, np.clip(c_power - power, -_FAR, _FAR)))
    result = np.ldexp(scaled, power)
    only_c = ~np.isfinite(c) | ((c != 0) & (c_power - power > _FAR))
    # Scaling back to a subnormal rounds a second time, which matters only at a tie.
    tie = np.abs(np.ldexp(result, -power) - scaled) == np.ldexp(0.5, -1074 - power)
    for i in np.flatnonzero(
        tie & (np.abs(result) <= 2.0**-1022) & (scaled != 0) & ~plain & ~only_c
    ):
        result[i] = float(Fraction(a[i]) * Fraction(b[i]) + Fraction(c[i]))
    return np.where(plain, a * b + c, np.where(only_c, c, result))
