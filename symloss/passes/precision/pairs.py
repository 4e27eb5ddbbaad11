"""Double-double arithmetic on pairs of float64 nodes.

A pair is a float64 and the error of that float64. Beside an infinity the low part is 0 or NaN, and
every operation falls back on its float64 result there.
"""

import math
from collections.abc import Callable

from symloss.ir import ops
from symloss.ir.graph import Node, Type, constant, is_constant
from symloss.ir.ops import (
    equal,
    fma,
    ldexp,
    rint,
    sqrt,
    where,
)

# (high, low) for a double-double, and one node for any other type.
type Parts = tuple[Node, ...]

ZERO = constant(0, Type.FLOAT64)


def two_sum(a: Node, b: Node) -> Parts:
    """The rounded sum, and exactly what the rounding left out."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def _normalise(high: Node, low: Node, fallback: Node) -> Parts:
    total = high + low
    return where(equal(total, total), total, fallback), low - (total - high)


def _corrected(estimate: Node, correction: Node) -> Parts:
    """One Newton step, whose correction is NaN where the estimate is an exact 0 or infinity."""
    correction = where(abs(correction) < math.inf, correction, 0)
    total = estimate + correction
    return total, correction - (total - estimate)


def negative(a: Parts) -> Parts:
    return -a[0], -a[1]


def add(a: Parts, b: Parts) -> Parts:
    total, error = two_sum(a[0], b[0])
    if is_constant(a[1], 0) and is_constant(b[1], 0):
        return total, error
    if is_constant(a[1], 0) or is_constant(b[1], 0):
        return _normalise(total, error + (a[1] + b[1]), total)
    # The low parts need their own exact sum for the result to be accurate after cancellation.
    low, low_error = two_sum(a[1], b[1])
    high = total + (error + low)
    return _normalise(high, (error + low) - (high - total) + low_error, total)


def _plus_product(total: Node, factor: Node, low: Node) -> Node:
    return total if is_constant(low, 0) else fma(factor, low, total)


def _two_product(a: Parts, b: Parts) -> Parts:
    product = a[0] * b[0]
    return product, _plus_product(_plus_product(fma(a[0], b[0], -product), a[0], b[1]), b[0], a[1])


def multiply(a: Parts, b: Parts) -> Parts:
    product, error = _two_product(a, b)
    return _normalise(product, error, product)


def horner_step(a: Parts, x: Parts, c: Parts) -> Parts:
    """The compensated scheme: no normalising, and so far shorter chains."""
    product = a[0] * x[0]
    total = product + c[0]
    from_c = total - product
    # As in `two_sum`, with the product's own rounding taken in by the same operation.
    error = fma(a[0], x[0], from_c - total) + ((c[0] - from_c) + c[1])
    return total, _plus_product(_plus_product(error, a[0], x[1]), x[0], a[1])


def multiply_add(a: Parts, b: Parts, c: Parts) -> Parts:
    """Good to the product's own rounding. A constant of one word may have none, and cancel."""
    if any(x[0].op is ops.CONSTANT and is_constant(x[1], 0) for x in (a, b)):
        return add(multiply(a, b), c)
    total, error = horner_step(a, b, c)
    return _normalise(total, error, total)


def dominant_step(a: Parts, x: Parts, c: Parts) -> Parts:
    """The total is so close to `c` that their difference is exact."""
    total = fma(a[0], x[0], c[0])
    error = fma(a[0], x[0], c[0] - total) + c[1]
    return total, _plus_product(_plus_product(error, a[0], x[1]), x[0], a[1])


def horner_end(a: Parts) -> Parts:
    return add((a[0], ZERO), (where(equal(a[1], a[1]), a[1], 0), ZERO))


def divide(a: Parts, b: Parts) -> Parts:
    quotient = a[0] / b[0]
    remainder = _plus_product(fma(-quotient, b[0], a[0]) + a[1], -quotient, b[1])
    return _corrected(quotient, remainder / b[0])


def square_root(a: Parts) -> Parts:
    root = sqrt(a[0])
    return _corrected(root, (fma(-root, root, a[0]) + a[1]) / (root + root))


def nearest_whole(a: Parts) -> Parts:
    """A tie of the high part goes to even, whichever side the low part is on."""
    whole = rint(a[0])
    return _normalise(whole, where(equal(whole, a[0]), rint(a[1]), 0), whole)


def scale(a: Parts, power: Parts) -> Parts:
    high = ldexp(a[0], power[0])
    if is_constant(a[1], 0):
        return high, a[1]
    return high, where(abs(high) < math.inf, ldexp(a[1], power[0]), 0)


def with_high(high: Node, a: Parts) -> Parts:
    """`a` or `-a`, whichever has this high part."""
    return high, where(equal(high, a[0]), a[1], -a[1])


def _is_landmark(a: Parts) -> bool:
    """Whether it is 0 or an infinity, beside which a low part decides nothing."""
    return a[0].op is ops.CONSTANT and abs(a[0].data) in (0, math.inf)


def _less(a: Parts, b: Parts) -> Parts:
    if _is_landmark(a) or _is_landmark(b):
        return (a[0] < b[0],)
    return ((a[0] < b[0]) | (equal(a[0], b[0]) & (a[1] < b[1])),)


def _less_equal(a: Parts, b: Parts) -> Parts:
    if _is_landmark(a) or _is_landmark(b):
        return (a[0] <= b[0],)
    return ((a[0] < b[0]) | (equal(a[0], b[0]) & ~(a[1] > b[1])),)


def _equal(a: Parts, b: Parts) -> Parts:
    if _is_landmark(a) or _is_landmark(b):
        return (equal(a[0], b[0]),)
    return (equal(a[0], b[0]) & ~(abs(a[1] - b[1]) > 0),)


def select(condition: Parts, a: Parts, b: Parts) -> Parts:
    return where(condition[0], a[0], b[0]), where(condition[0], a[1], b[1])


COMPARISONS: dict[str, Callable[[Parts, Parts], Parts]] = {
    "<": _less,
    ">": lambda a, b: _less(b, a),
    "<=": _less_equal,
    "==": _equal,
}
