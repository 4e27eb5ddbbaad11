"""Formulas in Arb's ball arithmetic: the checks' reference, and the kernels' last resort.

Two working precisions can agree on a wrong answer; a ball that is narrow cannot be wrong.
"""

from __future__ import annotations

import contextlib
import math
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from flint import arb, ctx, fmpq

from symloss.runtime.functions import FUNCTIONS
from symloss.runtime.graph import Node, Type, Varies, walk
from symloss.runtime.operations import GUARDS

PRECISIONS = (128, 512, 1536, 4096, 16384)
# Infinite inputs are replaced by 2 to these powers. What differs between the two is diverging.
_STAND_INS = (1100, 1200)
_ZERO: Any = arb(0)
_EXPONENTIALS = ("exp", "expm1", "expm1mx", "sinh", "cosh")

Inputs = Mapping[str, Any]


class Target(NamedTuple):
    """When a ball is narrow enough: at `bits` good bits, or a radius below `floor`."""

    bits: int = 56
    floor: float = 5e-324


_FLOAT64 = Target()


def evaluate(
    outputs: Sequence[Node],
    inputs: Inputs,
    target: Target = _FLOAT64,
    precisions: Sequence[int] = PRECISIONS,
) -> list[np.ndarray]:
    """The outputs as float64, NaN where they are undefined or no precision resolves them.

    Inputs broadcast as in `interpret.evaluate`. Each result is (N, 1), or (N, K) if it varies by
    column. An infinite input gives the limit.
    """
    arrays = _as_rows(inputs)
    results = _escalate(outputs, arrays, target, precisions, _STAND_INS[0])
    infinite = np.zeros(len(results[0]), bool)
    for array in arrays.values():
        infinite |= np.isinf(array).any(axis=1)
    if infinite.any():
        further = _escalate(outputs, _take(arrays, infinite), target, precisions, _STAND_INS[1])
        for result, far in zip(results, further, strict=True):
            near = result[infinite]
            with np.errstate(all="ignore"):
                diverging = np.where(abs(far) > 1.01 * abs(near), far * np.inf, np.nan)
                result[infinite] = np.where(np.isclose(near, far, 1e-15, 0), near, diverging)
    return results


def first_undefined(outputs: Sequence[Node], sample: Inputs) -> Node | None:
    """The operation whose arguments leave its domain and so spoil an output of one sample."""
    with _precision(PRECISIONS[1]):
        values = _run(outputs, _as_rows(sample), _STAND_INS[0])

    def spoilt(node: Node) -> bool:
        return node.type is Type.REAL and any(x.is_nan() for x in values[node].flat)

    node = next(filter(spoilt, outputs), None)
    while node is not None:
        args = node.args
        if node.op == "where":
            args = tuple(
                x for x, no in zip(args[1:], values[args[0]][::-1], strict=True) if not no.all()
            )
        cause = next(filter(spoilt, args), None)
        if cause is None:
            balls = [x for arg in args if arg.type is Type.REAL for x in values[arg].flat]
            return node if all(x.is_finite() and not _is_loose(x) for x in balls) else None
        node = cause
    return None


def conditions(comparisons: Sequence[Node], inputs: Inputs) -> list[np.ndarray]:
    """Each comparison's outcome: 1 if certainly true, -1 if certainly false, else 0."""
    with _precision(PRECISIONS[1]):
        values = _run(comparisons, _as_rows(inputs), _STAND_INS[0])
    return [values[node][0].astype(int) - values[node][1] for node in comparisons]


def _as_rows(inputs: Inputs) -> dict[str, np.ndarray]:
    return {name: np.atleast_2d(np.asarray(x, np.float64)) for name, x in inputs.items()}


def _take(arrays: Mapping[str, np.ndarray], samples: np.ndarray) -> dict[str, np.ndarray]:
    return {name: x if len(x) == 1 else x[samples] for name, x in arrays.items()}


def _escalate(
    outputs: Sequence[Node],
    arrays: Mapping[str, np.ndarray],
    target: Target,
    precisions: Sequence[int],
    stand_in: int,
) -> list[np.ndarray]:
    count, columns = np.broadcast_shapes(*(x.shape for x in arrays.values()))
    widths = [columns if Varies.BY_COLUMN in node.varies else 1 for node in outputs]
    results = [np.full((count, width), np.nan) for width in widths]
    floor = arb(target.floor)
    beyond_floats = arb(2) ** 1025

    def resolve(ball: arb) -> float:
        narrow = ball.rel_accuracy_bits() >= target.bits or ball.rad() < floor
        return float(ball) if narrow or ball.abs_lower() > beyond_floats else math.nan

    pending = np.arange(count)
    for bits in precisions:
        wanted = [i for i, result in enumerate(results) if np.isnan(result[pending]).any()]
        with _precision(bits):
            values = _run([outputs[i] for i in wanted], _take(arrays, pending), stand_in)
            open_samples = np.zeros(len(pending), bool)
            for i in wanted:
                results[i][pending] = _each(resolve, values[outputs[i]])
                open_samples |= np.isnan(results[i][pending]).any(axis=1)
            if bits != precisions[0]:
                open_samples &= _could_improve(values, open_samples)
        pending = pending[open_samples]
        if not len(pending):
            break
    return results


def _could_improve(values: Mapping[Node, Any], samples: np.ndarray) -> np.ndarray:
    """More bits help only where some ball is loose. Elsewhere a NaN is outside the domain."""
    loose = np.zeros(len(samples), bool)
    for node, balls in values.items():
        if node.type is Type.REAL and node.op != "input":
            rows = np.flatnonzero(samples & ~loose)
            loose[rows] = _each(_is_loose, balls if len(balls) == 1 else balls[rows]).any(axis=1)
    return loose


def _is_loose(ball: arb) -> bool:
    return bool(ball.rel_accuracy_bits() < 64 and not ball.is_nan())


_lock = threading.RLock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


@contextlib.contextmanager
def _precision(bits: int) -> Iterator[None]:
    # FLINT's precision is one setting for the whole process.
    with _lock, ctx.workprec(bits), np.errstate(all="ignore"):
        yield


def _each(function: Callable[..., Any], *arrays: np.ndarray) -> np.ndarray:
    return np.frompyfunc(function, len(arrays), 1)(*arrays)


def _run(
    outputs: Sequence[Node], arrays: Mapping[str, np.ndarray], stand_in: int
) -> dict[Node, Any]:
    """A real value is a 2-D array of balls; a truth value is (certainly true, certainly false)."""
    columns = max(x.shape[1] for x in arrays.values())
    huge = arb(2) ** stand_in

    def ball(x: float) -> arb:
        return arb(x) if not math.isinf(x) else huge if x > 0 else -huge

    values: dict[Node, Any] = {}
    for node in walk(outputs):
        args = [values[arg] for arg in node.args]
        if node.op == "input":
            values[node] = _each(ball, arrays[node.data])
        elif node.op in GUARDS:
            values[node] = args[0]
        elif node.op == "call":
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


def _call(name: str, args: Sequence[np.ndarray]) -> np.ndarray:
    values = _each(FUNCTIONS[name].exact, *args)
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
    result[undecided] = _each(arb.union, a[undecided], b[undecided])
    return result


def _divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    poles = b == _ZERO
    return np.where(poles, a * arb("inf"), a / b) if poles.any() else a / b


def _pick(row: np.ndarray, here: np.ndarray) -> np.ndarray:
    return np.where(here, row, _ZERO).sum(axis=1, keepdims=True)


def _is_largest(row: np.ndarray) -> np.ndarray:
    """One column a row. Nothing is lost if overlapping balls make it only nearly the largest."""
    return np.arange(row.shape[1]) == _each(arb.mid, row).argmax(axis=1)[:, None]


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
    "sqrt": lambda x: _each(arb.sqrt, x),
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
