"""The order in which blocks add and fold, in NumPy. The last bits of a sum depend on it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from symloss.backends.cpu.simd import RUN
from symloss.backends.selfcheck.expected import Merge, State
from symloss.interpret.floats import merger
from symloss.ir.folds import Fold
from symloss.ir.graph import Type


def fold_in_lanes(
    lanes: int, fold: Fold, types: tuple[Type, ...], state: State, columns: int
) -> State:
    """Each lane folds every `lanes`-th column, and then neighbouring lanes merge."""
    # A fold over j, whose state has three axes, gives each i one lane.
    merge, lanes = merger(fold, types), 1 if np.ndim(state[0]) == 3 else lanes
    shape = np.broadcast_shapes(*(part.shape for part in state), (1, columns))
    state = _in_each_lane([np.broadcast_to(x, shape) for x in state], fold.identity, merge, lanes)
    while state[0].shape[-1] > 1:
        state = merge([x[..., ::2] for x in state], [x[..., 1::2] for x in state])
    return state


def block_sum(terms: np.ndarray, lanes: int) -> float:
    """Each lane adds in the terms' dtype, and then halves of the lanes are added in float64."""
    with np.errstate(all="ignore"):
        (sums,) = _in_each_lane([terms], (0,), lambda a, b: [a[0] + b[0]], lanes)
        sums = sums.astype(np.float64)
        while half := len(sums) // 2:
            sums = sums[:half] + sums[half:]
    return float(sums[0])


def _in_each_lane(elements: State, identity: Sequence[Any], merge: Merge, lanes: int) -> State:
    """Reduce as `Simd.accumulate` does: `RUN` vectors in sequence, and those runs pairwise."""
    *rows, count = elements[0].shape
    runs = -(-count // (lanes * RUN))
    # The elements' indices, with the axes (step, run, lane).
    places = np.arange(runs * RUN * lanes).reshape(runs, RUN, lanes).swapaxes(0, 1)
    state = [
        np.full((*rows, runs, lanes), float(start), part.dtype)
        for start, part in zip(identity, elements, strict=True)
    ]
    for place in places[: -(-count // lanes)]:
        merged = merge(state, [part.take(place, axis=-1, mode="clip") for part in elements])
        state = [np.where(place < count, *pair) for pair in zip(merged, state, strict=True)]

    def pairwise(start: int, stop: int) -> State:
        if stop - start == 1:
            return [part[..., start, :] for part in state]
        middle = start + (1 << (stop - start - 1).bit_length() - 1)
        return merge(pairwise(start, middle), pairwise(middle, stop))

    return pairwise(0, runs)
