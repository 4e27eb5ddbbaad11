"""The NumPy interpreter of machine graphs: the same bits as a compiled kernel, on any CPU."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from symloss.ir import ops
from symloss.ir.float_types import rounded
from symloss.ir.folds import Fold
from symloss.ir.graph import Node, Type, walk
from symloss.ir.scans import scan
from symloss.system.float_mode import default_float_mode

_DTYPES: dict[Type, Any] = {Type.BOOL: np.bool_, Type.FLOAT32: np.float32, Type.FLOAT64: np.float64}

# Folds a row: given the fold, the types and values of its elements' states, and their number.
FoldOrder = Callable[[Fold, tuple[Type, ...], list[np.ndarray], int], list[np.ndarray]]


@default_float_mode()
def evaluate(
    outputs: Sequence[Node],
    inputs: Mapping[str, Any],
    order: FoldOrder | None = None,
    *,
    rough: bool = False,
) -> list[np.ndarray]:
    """The values of machine nodes, for inputs given by name and rounded to their nodes' types.

    Inputs broadcast: (N, 1) per sample, (N, K) per element, (1, K) per column, 0-d per call. So do
    the results, which have only the axes they vary along. A label outside the row picks its nearest
    element. `order` is how a backend adds up a row.

    `rough` leaves float64 products unfused: many times as fast, and a few digits worse.
    """
    if any(node.type is Type.REAL for node in outputs):
        raise TypeError("the interpreter takes machine nodes: call passes.precision.lower first")
    columns = max((np.shape(x)[-1] for x in inputs.values() if np.ndim(x)), default=1)
    values: dict[Node, Any] = {}
    folded: dict[tuple[Any, ...], list[np.ndarray]] = {}
    with np.errstate(all="ignore"):
        for node, last_uses in _steps(tuple(outputs)):
            args = [values[arg] for arg in node.args]
            match node.op:
                case ops.fma if rough and node.type is Type.FLOAT64:
                    value = args[0] * args[1] + args[2]
                case op if op.floats:
                    value = op.floats(*args)
                case ops.INPUT:
                    value = np.asarray(inputs[node.data], _DTYPES[node.type])
                case ops.CONSTANT:
                    value = _constant(node)
                case ops.CONVERT:
                    value = args[0].astype(_DTYPES[node.type])
                case ops.ROW_LENGTH:
                    value = _DTYPES[node.type](columns)
                case ops.at_label:
                    value = np.arange(columns)[None] == inputs[node.args[0].data]
                case ops.pick:
                    value = _pick(args[0], inputs[node.args[1].data], columns)
                case ops.POSITION:
                    value = np.arange(columns, dtype=_DTYPES[node.type])[None]
                case ops.FOLD | ops.FOLD_OVER_J | ops.SCAN:
                    fold, index, *stretch = node.data
                    if (key := (node.op, fold, node.args, *stretch)) not in folded:
                        folded[key] = _reduce(node, args, order or _fold, columns)
                    value = folded[key][index]
                case op:
                    value = op.meaning("floats")(*args)
            values[node] = value
            for arg in last_uses:
                del values[arg]
    return [np.asarray(values[node]) for node in outputs]


@functools.lru_cache(maxsize=64)
def _steps(outputs: tuple[Node, ...]) -> list[tuple[Node, list[Node]]]:
    """Each node, with the arguments whose arrays can be freed after it."""
    steps: dict[Node, list[Node]] = {node: [] for node in walk(outputs)}
    readers = {arg: node for node in steps for arg in node.args}
    kept = set(outputs)
    for arg, node in readers.items():
        steps[node] += [arg] * (arg not in kept)
    return list(steps.items())


@functools.lru_cache(maxsize=4096)
def _constant(node: Node) -> Any:
    return _DTYPES[node.type](
        node.data if node.type is Type.BOOL else rounded(node.data, node.type)
    )


def _pick(row: np.ndarray, label: Any, columns: int) -> np.ndarray:
    shape = np.broadcast_shapes(row.shape, np.shape(label), (1, columns))
    index = np.clip(np.asarray(label).astype(np.intp), 0, columns - 1)
    index = np.broadcast_to(index, (*shape[:-1], 1))
    return np.take_along_axis(np.broadcast_to(row, shape), index, axis=-1)


def _reduce(node: Node, args: list[np.ndarray], order: FoldOrder, columns: int) -> list[np.ndarray]:
    fold, _, *stretch = node.data
    count = len(fold.identity)
    types = tuple(arg.type for arg in node.args[:count])
    if node.op is ops.FOLD:
        return order(fold, types, args, columns)
    if node.op is ops.SCAN:
        state = list(map(np.asarray, args[:count]))
        return scan(stretch[0], args[count:], state, fold.identity, merger(fold, types), columns)
    shape = np.broadcast_shapes(*map(np.shape, args), (columns, 1, columns))
    state = [np.moveaxis(np.broadcast_to(x, shape), 0, -1) for x in args]
    return [x[..., 0] for x in order(fold, types, state, columns)]


def merger(fold: Fold, types: tuple[Type, ...]) -> Callable[..., list[np.ndarray]]:
    """A fold's merge of two states, in NumPy."""
    left, right, merged = _merge_graph(fold, types)
    names = [x.data for x in (*left, *right)]
    return lambda a, b: evaluate(merged, dict(zip(names, (*a, *b), strict=True)))


def _fold(
    fold: Fold, types: tuple[Type, ...], state: list[np.ndarray], columns: int
) -> list[np.ndarray]:
    """Merge the row's two halves until one column is left."""
    left, right, merged = _merge_graph(fold, types)
    shape = np.broadcast_shapes(*(part.shape for part in state), (1, columns))
    state = [np.broadcast_to(part, shape) for part in state]
    while columns > 1:
        half = columns // 2
        halves = {x.data: part[..., :half] for x, part in zip(left, state, strict=True)}
        halves |= {x.data: part[..., -half:] for x, part in zip(right, state, strict=True)}
        state = [
            np.concatenate([new, old[..., half:-half]], axis=-1)
            for new, old in zip(evaluate(merged, halves), state, strict=True)
        ]
        columns -= half
    return state


@functools.cache
def _merge_graph(fold: Fold, types: tuple[Type, ...]) -> tuple[Sequence[Node], ...]:
    left, right = fold.operands(types)
    return left, right, fold.merge(left, right)
