"""Scans: for each element, a reduction over a stretch of its row in sorted order.

The row is sorted by some keys and then by position, so no two elements tie, and no stretch holds
the element itself.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

type State = Sequence[np.ndarray]


class Stretch(NamedTuple):
    """The elements that equal this one in `keys[:equal]`, and differ from it in `keys[:upto]`.

    They come after it if `above`, and else before it. The position counts as the last key.
    """

    equal: int
    upto: int
    above: bool


def sorted_order(keys: Sequence[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    order = np.broadcast_to(np.arange(shape[-1]), shape)
    for key in reversed(keys):
        ranks = np.argsort(in_order(key, order), axis=-1, kind="stable")
        order = np.take_along_axis(order, ranks, axis=-1)
    return order


def in_order(row: np.ndarray, order: np.ndarray) -> np.ndarray:
    return np.take_along_axis(np.broadcast_to(row, order.shape), order, axis=-1)


def scan(
    stretch: Stretch,
    keys: Sequence[np.ndarray],
    elements: State,
    identity: Sequence[Any],
    merge: Callable[[State, State], State],
    columns: int,
) -> list[np.ndarray]:
    """In NumPy, for floats or balls. The elements are merged into the state one at a time."""
    shape = np.broadcast_shapes(*(np.shape(x) for x in (*keys, *elements)), (1, columns))
    order = sorted_order(keys, shape)[:, :: -1 if stretch.above else 1]
    # In how many leading keys each element equals the one before it.
    depth, is_equal = np.zeros(shape, int), np.ones((shape[0], columns - 1), bool)
    for key in (in_order(x, order) for x in keys):
        is_equal &= key[:, 1:] == key[:, :-1]
        depth[:, 1:] += is_equal
    rows = [in_order(x, order) for x in elements]
    empty = [np.full((shape[0], 1), x, row.dtype) for x, row in zip(identity, rows, strict=True)]
    results, running, held = [np.empty(shape, x.dtype) for x in rows], empty, empty
    for step in range(columns):
        here = np.s_[:, step : step + 1]
        running = _chosen(depth[here] < stretch.equal, empty, running)
        held = _chosen(depth[here] < stretch.upto, running, held)
        for result, value in zip(results, held, strict=True):
            np.put_along_axis(result, order[here], value, axis=-1)
        running = list(merge(running, [row[here] for row in rows]))
    return results


def _chosen(condition: np.ndarray, a: State, b: State) -> list[np.ndarray]:
    return [np.where(condition, x, y) for x, y in zip(a, b, strict=True)]


def at_j(row: np.ndarray) -> np.ndarray:
    """Arrays of pairs have the axes (j, sample, i), so that all others broadcast against them."""
    return row.T[:, :, None]


def any_in_sample(truths: np.ndarray) -> np.ndarray:
    return np.asarray(truths.any(axis=(0, 2) if truths.ndim == 3 else 1))
