"""One evaluation of a graph in Arb's ball arithmetic, at a given precision."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from flint import arb, ctx, fmpq

from symloss.runtime.functions import FUNCTIONS
from symloss.runtime.graph import Node, Type, walk
from symloss.runtime.operations import GUARDS

_ZERO: Any = arb(0)
_EXPONENTIALS = ("exp", "expm1", "expm1mx", "sinh", "cosh")


class Approach(NamedTuple):
    """A point on the way to a limit."""

    # Infinite inputs are replaced by 2 to this power.
    infinity: int = 1100
    # What is added to some inputs, by name, in units of the sample's smallest input.
    offsets: tuple[tuple[str, float], ...] = ()
    # The logarithm of 0 is taken as that of the infinity's reciprocal.
    finite_logarithms: bool = False


_lock = threading.RLock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


@contextlib.contextmanager
def precision(bits: int) -> Iterator[None]:
    # FLINT's precision is one setting for the whole process.
    with _lock, ctx.workprec(bits), np.errstate(all="ignore"):
        yield


def each(function: Callable[..., Any], *arrays: np.ndarray) -> np.ndarray:
    return np.frompyfunc(function, len(arrays), 1)(*arrays)


def run(
    outputs: Sequence[Node], arrays: Mapping[str, np.ndarray], approach: Approach
) -> dict[Node, Any]:
    """A real value is a 2-D array of balls; a truth value is (certainly true, certainly false)."""
    columns = max(x.shape[1] for x in arrays.values())
    huge: Any = arb(2) ** approach.infinity
    offsets = dict(approach.offsets)

    def ball(x: float) -> arb:
        return arb(x) if abs(x) != np.inf else huge if x > 0 else -huge

    values: dict[Node, Any] = {}
    for node in walk(outputs):
        args = [values[arg] for arg in node.args]
        if node.op == "input":
            values[node] = each(ball, arrays[node.data])
            if node.data in offsets:
                values[node] = values[node] + _finest(arrays) * arb(offsets[node.data])
        elif node.op in GUARDS:
            values[node] = args[0]
        elif node.op == "call":
            if node.data == "log" and approach.finite_logarithms:
                args = [np.where(args[0] == _ZERO, 1 / huge, args[0])]
            values[node] = _call(node.data, args)
        elif node.op in ("pick", "at_label"):
            here = np.arange(columns) == arrays[node.args[-1].data]
            values[node] = (here, ~here) if node.op == "at_label" else _pick(args[0], here)
        elif node.op in _ROWS:
            values[node] = _ROWS[node.op](np.broadcast_to(args[0], (len(args[0]), columns)))
        elif not args:
            values[node] = _constant(node, columns)
        else:
            values[node] = _ELEMENTWISE[node.op](*args)
    return values


def _finest(arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    """For each sample, 1 or its smallest input other than 0, beside which an offset is small."""
    sizes = (np.where(x == 0, 1, abs(x)).min(axis=1, keepdims=True) for x in arrays.values())
    return each(arb, functools.reduce(np.fmin, sizes, np.ones((1, 1))))


def _call(name: str, args: Sequence[np.ndarray]) -> np.ndarray:
    values = each(FUNCTIONS[name].exact, *args)
    if name in _EXPONENTIALS:
        # Arb gives up on these, and even their logarithms are far beyond every float.
        values[args[0] > arb(2) ** 4000] = arb("inf")
    return values


def _constant(node: Node, columns: int) -> Any:
    if node.type is Type.BOOL:
        return np.array([[node.data]]), np.array([[not node.data]])
    value: Any = {"pi": arb.pi(), "row_length": columns}.get(node.op, node.data)
    exact = fmpq(value.numerator, value.denominator) if isinstance(value, Fraction) else value
    return np.array([[arb(exact)]], object)


def _where(condition: tuple[np.ndarray, np.ndarray], a: np.ndarray, b: np.ndarray) -> np.ndarray:
    yes, no, a, b = np.broadcast_arrays(*condition, a, b)
    result = np.where(yes, a, b)
    undecided = ~(yes | no)
    result[undecided] = each(arb.union, a[undecided], b[undecided])
    return result


def _divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    poles = b == _ZERO
    return np.where(poles, a * arb("inf"), a / b) if poles.any() else a / b


def _pick(row: np.ndarray, here: np.ndarray) -> np.ndarray:
    return np.where(here, row, _ZERO).sum(axis=1, keepdims=True)


def _is_largest(row: np.ndarray) -> np.ndarray:
    """One column a row. Nothing is lost if overlapping balls make it only nearly the largest."""
    return np.arange(row.shape[1]) == each(arb.mid, row).argmax(axis=1)[:, None]


def _others(row: np.ndarray) -> np.ndarray:
    zero = np.full((len(row), 1), _ZERO, object)
    before = np.hstack([zero, row[:, :-1]]).cumsum(axis=1)
    after = np.hstack([zero, row[:, :0:-1]]).cumsum(axis=1)
    return before + after[:, ::-1]


_ROWS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "row_sum": lambda row: row.sum(axis=1, keepdims=True),
    "row_max": lambda row: _pick(row, _is_largest(row)),
    "row_rest": lambda row: _pick(row, ~_is_largest(row)),
    "below_max": lambda row: np.where(top := _is_largest(row), _ZERO, row - _pick(row, top)),
    "others": _others,
}
_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": _divide,
    "negative": np.negative,
    "abs": np.abs,
    "sqrt": lambda x: each(arb.sqrt, x),
    "times": lambda weight, x: np.where(weight == _ZERO, _ZERO, weight * x),
    "minimum": lambda a, b: _where((a <= b, a >= b), a, b),
    "maximum": lambda a, b: _where((a >= b, a <= b), a, b),
    "less": lambda a, b: (a < b, a >= b),
    "less_equal": lambda a, b: (a <= b, a > b),
    "equal": lambda a, b: (a == b, a != b),
    "and": lambda a, b: (a[0] & b[0], a[1] | b[1]),
    "or": lambda a, b: (a[0] | b[0], a[1] & b[1]),
    "not": lambda a: a[::-1],
    "where": _where,
}
