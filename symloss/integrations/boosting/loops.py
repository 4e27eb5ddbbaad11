"""The passes over all rows that refitting makes in each round. NumPy would need several for each.

They allocate nothing and take contiguous arrays, which keeps their compilation short.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

# Unsigned, so that an index needs no test for being negative.
LEAF = np.uint32
# Rows take turns among this many sums for each leaf, or each addition would wait for the last.
LANES = 4


def _compiled(loop: Callable[..., Any]) -> Callable[..., Any]:
    """At its first call, so that a smooth loss never waits for Numba."""

    @functools.cache
    def machine_code() -> Any:
        import numba

        return numba.njit(loop, nogil=True, error_model="numpy")

    return functools.wraps(loop)(lambda *arguments: machine_code()(*arguments))


def leaf_sums(values: np.ndarray, leaves: np.ndarray, count: int) -> np.ndarray:
    sums = np.zeros((LANES, count))
    _add_to_leaves(sums, values, leaves)
    return sums.sum(axis=0)


@_compiled
def _add_to_leaves(sums: np.ndarray, values: np.ndarray, leaves: np.ndarray) -> None:
    for row in range(len(leaves)):
        sums[row % LANES, leaves[row]] += values[row]


@_compiled
def add_steps(scores: np.ndarray, steps: np.ndarray, leaves: np.ndarray) -> None:
    for row in range(len(leaves)):
        scores[row] += steps[leaves[row]]


@_compiled
def decay_and_add(
    totals: np.ndarray, decay: float, means: np.ndarray, weight: np.ndarray, leaves: np.ndarray
) -> None:
    for row in range(len(leaves)):
        totals[row] = decay * totals[row] + means[leaves[row]] * weight[row]


@_compiled
def settle_rows(
    settled: np.ndarray,
    kept: np.ndarray,
    ends: np.ndarray,
    near: np.ndarray,
    far: np.ndarray,
    slopes: np.ndarray,
    falls: np.ndarray,
    leaves: np.ndarray,
) -> int:
    """`slopes` replace those at `near` in the leaves whose loss still falls, and else at `far`.

    A row with the same slope at both is added to `settled`. The others are counted, and listed in
    `kept` and `ends`.
    """
    count = np.uintp(0)
    for row in range(len(leaves)):
        leaf, slope = leaves[row], slopes[row]
        # No branch, as none could be predicted.
        is_kept = (falls[leaf] & (slope != far[row])) | (~falls[leaf] & (slope != near[row]))
        settled[row % LANES, leaf] += 0.0 if is_kept else slope
        kept[count] = row
        count += np.uintp(is_kept)
    for i in range(count):
        row = kept[i]
        ends[0, i], ends[1, i] = near[row], far[row]
        ends[np.uintp(~falls[leaves[row]]), i] = slopes[row]
    return int(count)


@_compiled
def find_levels(
    found: np.ndarray,
    scores: np.ndarray,
    seen: np.ndarray,
    edges: np.ndarray,
    below_bin: np.ndarray,
    lowest: float,
    scale: float,
) -> None:
    """Count the edges below each score's gain, on from the number that lie below its bin."""
    # The bins have a loop of their own, which vectorises.
    for row in range(len(found)):
        found[row] = min(max(0.0, (scores[row] - seen[row] - lowest) * scale), len(below_bin) - 1.0)
    for row in range(len(found)):
        level = below_bin[found[row]]
        while edges[level] < scores[row] - seen[row]:
            level += LEAF(1)
        found[row], seen[row] = level, scores[row]
