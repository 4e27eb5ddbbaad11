"""Double-double arithmetic, expanded into pairs of float64 machine operations.

A pair is a float64 and the error of that float64. Beside an infinity the low part is 0 or NaN, and
every operation falls back on its float64 result there.
"""

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any

from symloss.runtime.formats import rounded
from symloss.runtime.graph import (
    Node,
    Number,
    Type,
    constant,
    is_constant,
    rebuild,
    transform,
)
from symloss.runtime.operations import (
    Fold,
    convert,
    copysign,
    equal,
    exponent,
    fma,
    ldexp,
    pick,
    rint,
    row_length,
    sqrt,
    where,
)

# (high, low) for a double-double, and one node for any other type.
type Parts = tuple[Node, ...]

_ZERO = constant(0, Type.FLOAT64)


def expand(outputs: Sequence[Node], given: Mapping[Node, Parts] | None = None) -> list[Parts]:
    """The parts of each output. Those of double-double inputs must be `given`."""
    known = given or {}
    return transform(outputs, lambda node, args: known.get(node) or _expand(node, args))


def two_sum(a: Node, b: Node) -> Parts:
    """The rounded sum, and exactly what the rounding left out."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def _expand(node: Node, args: list[Parts]) -> Parts:
    wide = node.type is Type.DOUBLE_DOUBLE
    if not wide and all(len(parts) == 1 for parts in args):
        return (rebuild(node, [parts[0] for parts in args]),)
    match node.op:
        case "constant":
            return tuple(constant(part, Type.FLOAT64) for part in _split(node.data))
        case "row_length":
            return row_length(Type.FLOAT64), _ZERO
        case "convert":
            high = args[0][0]
            return (convert(high, Type.FLOAT64), _ZERO) if wide else (convert(high, node.type),)
        case "fold":
            fold, index = node.data
            types = tuple(arg.type for arg in node.args)
            return _group(_expand_fold(fold, types)(*_flatten(args)), types)[index]
    return _OPERATIONS[node.op](*args)


def _split(value: Number) -> tuple[Number, Number]:
    high = rounded(value, Type.FLOAT64)
    if not math.isfinite(high):
        return high, 0
    return high, rounded(value - Fraction(high), Type.FLOAT64)


def _flatten(groups: Iterable[Sequence[Any]]) -> list[Any]:
    return [part for parts in groups for part in parts]


def _group(flat: Sequence[Node], types: Sequence[Type]) -> list[Parts]:
    rest = iter(flat)
    return [(next(rest), next(rest)) if t is Type.DOUBLE_DOUBLE else (next(rest),) for t in types]


@functools.cache
def _expand_fold(fold: Fold, types: tuple[Type, ...]) -> Fold:
    left, right = fold.operands(types)
    merged = fold.merge(left, right)

    def merge(a: Sequence[Node], b: Sequence[Node]) -> list[Node]:
        given = dict(zip(left + right, _group([*a, *b], types * 2), strict=True))
        return _flatten(expand(merged, given))

    identity = _flatten(
        _split(value) if type is Type.DOUBLE_DOUBLE else [value]
        for value, type in zip(fold.identity, types, strict=True)
    )
    return Fold(f"wide_{fold.name}", tuple(identity), merge)


def _normalise(high: Node, low: Node, fallback: Node) -> Parts:
    total = high + low
    return where(equal(total, total), total, fallback), low - (total - high)


def _corrected(estimate: Node, correction: Node) -> Parts:
    """One Newton step, whose correction is NaN where the estimate is an exact 0 or infinity."""
    correction = where(abs(correction) < math.inf, correction, 0)
    total = estimate + correction
    return total, correction - (total - estimate)


def _negative(a: Parts) -> Parts:
    return -a[0], -a[1]


def _add(a: Parts, b: Parts) -> Parts:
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


def _multiply(a: Parts, b: Parts) -> Parts:
    product, error = _two_product(a, b)
    return _normalise(product, error, product)


def _horner_step(a: Parts, x: Parts, c: Parts) -> Parts:
    """The compensated scheme: no normalising, and so far shorter chains."""
    product = a[0] * x[0]
    total = product + c[0]
    from_c = total - product
    # As in `two_sum`, with the product's own rounding taken in by the same operation.
    error = fma(a[0], x[0], from_c - total) + ((c[0] - from_c) + c[1])
    return total, _plus_product(_plus_product(error, a[0], x[1]), x[0], a[1])


def _fma(a: Parts, b: Parts, c: Parts) -> Parts:
    """Good to the product's own rounding. A constant of one word may have none, and cancel."""
    if any(x[0].op == "constant" and is_constant(x[1], 0) for x in (a, b)):
        return _add(_multiply(a, b), c)
    total, error = _horner_step(a, b, c)
    return _normalise(total, error, total)


def _dominant_step(a: Parts, x: Parts, c: Parts) -> Parts:
    """The total is so close to `c` that their difference is exact."""
    total = fma(a[0], x[0], c[0])
    error = fma(a[0], x[0], c[0] - total) + c[1]
    return total, _plus_product(_plus_product(error, a[0], x[1]), x[0], a[1])


def _divide(a: Parts, b: Parts) -> Parts:
    quotient = a[0] / b[0]
    remainder = _plus_product(fma(-quotient, b[0], a[0]) + a[1], -quotient, b[1])
    return _corrected(quotient, remainder / b[0])


def _sqrt(a: Parts) -> Parts:
    root = sqrt(a[0])
    return _corrected(root, (fma(-root, root, a[0]) + a[1]) / (root + root))


def _rint(a: Parts) -> Parts:
    """A tie of the high part goes to even, whichever side the low part is on."""
    whole = rint(a[0])
    return _normalise(whole, where(equal(whole, a[0]), rint(a[1]), 0), whole)


def _ldexp(a: Parts, power: Parts) -> Parts:
    high = ldexp(a[0], power[0])
    if is_constant(a[1], 0):
        return high, a[1]
    return high, where(abs(high) < math.inf, ldexp(a[1], power[0]), 0)


def _with_high(high: Node, a: Parts) -> Parts:
    """`a` or `-a`, whichever has this high part."""
    return high, where(equal(high, a[0]), a[1], -a[1])


def _is_landmark(a: Parts) -> bool:
    """Whether it is 0 or an infinity, beside which a low part decides nothing."""
    return a[0].op == "constant" and abs(a[0].data) in (0, math.inf)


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


def _where(condition: Parts, a: Parts, b: Parts) -> Parts:
    return where(condition[0], a[0], b[0]), where(condition[0], a[1], b[1])


_OPERATIONS: dict[str, Callable[..., Parts]] = {
    "add": _add,
    "subtract": lambda a, b: _add(a, _negative(b)),
    "multiply": _multiply,
    "divide": _divide,
    "negative": _negative,
    "abs": lambda a: _with_high(abs(a[0]), a),
    "sqrt": _sqrt,
    "fma": _fma,
    "horner_step": _horner_step,
    "dominant_step": _dominant_step,
    "horner_end": lambda a: _add((a[0], _ZERO), (where(equal(a[1], a[1]), a[1], 0), _ZERO)),
    "minimum": lambda a, b: _where(_less(a, b), a, b),
    "maximum": lambda a, b: _where(_less(b, a), a, b),
    "rint": _rint,
    "ldexp": _ldexp,
    "exponent": lambda a: (exponent(a[0]), _ZERO),
    "copysign": lambda a, sign: _with_high(copysign(a[0], sign[0]), a),
    "less": _less,
    "less_equal": _less_equal,
    "equal": _equal,
    "where": _where,
    "pick": lambda row, label: (pick(row[0], label[0]), pick(row[1], label[0])),
}
