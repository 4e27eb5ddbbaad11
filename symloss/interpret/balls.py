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

from symloss.functions import FUNCTIONS
from symloss.ir import ball_arrays, ops
from symloss.ir.graph import Node, Type, walk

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
        if node.op is ops.INPUT:
            values[node] = each(ball, arrays[node.data])
            if node.data in offsets:
                values[node] = values[node] + _finest(arrays) * arb(offsets[node.data])
        elif node.op.is_guard:
            values[node] = args[0]
        elif node.op is ops.CALL:
            if node.data == "log" and approach.finite_logarithms:
                args = [np.where(args[0] == _ZERO, 1 / huge, args[0])]
            values[node] = _call(node.data, args)
        elif node.op in (ops.pick, ops.at_label):
            here = np.arange(columns) == arrays[node.args[-1].data]
            is_pick = node.op is ops.pick
            values[node] = ball_arrays.pick(args[0], here) if is_pick else (here, ~here)
        elif node.op is ops.POSITION:
            values[node] = each(arb, np.arange(columns, dtype=float)[None])
        elif node.op.along:
            data = {"data": node.data} if node.data else {}
            values[node] = node.op.meaning("balls")(columns, *args, **data)
        elif not args:
            values[node] = _constant(node, columns)
        else:
            if node.op.reduces or node.op.spreads:
                args = [np.broadcast_to(x, (len(x), columns)) for x in args]
            values[node] = node.op.meaning("balls")(*args)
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
    value: Any = {ops.PI: arb.pi(), ops.ROW_LENGTH: columns}.get(node.op, node.data)
    exact = fmpq(value.numerator, value.denominator) if isinstance(value, Fraction) else value
    return np.array([[arb(exact)]], object)
