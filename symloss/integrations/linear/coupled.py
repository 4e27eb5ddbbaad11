"""What a linear model does differently where the loss couples the samples of a group."""

import itertools
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from scipy import sparse

from symloss.integrations.linear.problem import NoCovariance, Point
from symloss.integrations.scores.grouped import GroupedSamples
from symloss.integrations.scores.loss import Samples, ScoreLoss
from symloss.system.cores import core_count

# So many of the Hessian's columns share one pass over X.
_BATCH = 16
_LONG = 4096


def within_groups(
    matrix: Any, order: np.ndarray, samples: GroupedSamples, is_relative: bool
) -> Any:
    """The rows in this order. With `is_relative`, less one row of their group.

    That changes no loss of differences. It centres the columns, and makes exactly 0 of one that
    varies only between groups, whose coefficient is then seen to be undetermined.
    """
    if sparse.issparse(matrix):
        matrix = matrix[order]
        return matrix - matrix[samples.leaders[samples.groups.codes]] if is_relative else matrix
    matrix = matrix.take(order, axis=0).astype(np.float64, copy=False)
    if is_relative:
        leading = matrix[samples.leaders]
        with np.errstate(all="ignore"):
            matrix -= leading if len(leading) == 1 else leading[samples.groups.codes]
    return matrix


def hessian(
    loss: ScoreLoss, samples: Samples, scores: np.ndarray, matrix: Any, free: np.ndarray
) -> np.ndarray:
    """One Hessian product for each coefficient. `free` marks them, by score and by column."""

    def product(place: np.ndarray) -> np.ndarray:
        score, column = place
        direction = np.zeros(scores.shape, order="F")
        values: Any = matrix[:, column] if column < matrix.shape[1] else 1
        direction[:, score] = values.toarray() if sparse.issparse(values) else values
        return loss.hessian_product(scores, samples, direction, n_threads=1)

    result = _projected(np.argwhere(free), product, matrix)[:, free]
    return (result + result.T) / 2


def slope_changes(
    loss: ScoreLoss, samples: Samples, point: Point, matrix: Any, tables: Iterable[np.ndarray]
) -> np.ndarray:
    """For each small change of the table of coefficients, that of the gradient in the table."""

    def change(table: np.ndarray) -> np.ndarray:
        scores = point.scores + (matrix @ table[:, :-1].T + table[:, -1])
        # Sample by sample, since the rounding of whole sums would swamp their difference.
        return loss.gradient(scores, samples, n_threads=1) - point.slopes

    return _projected(tables, change, matrix)


def _projected(
    items: Iterable[np.ndarray], slopes: Callable[[np.ndarray], np.ndarray], matrix: Any
) -> np.ndarray:
    """Each item's slopes in the scores, as slopes by score and by column, the intercept last."""
    # A scan along one row is serial, so the items run side by side.
    workers, parts = core_count() if matrix.shape[0] >= _LONG else 1, []

    def transposed(item: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return slopes(item).T

    with ThreadPoolExecutor(workers) as pool:
        for batch in itertools.batched(items, _BATCH, strict=False):
            flat = np.concatenate(list(pool.map(transposed, batch)))
            sums = np.c_[flat @ matrix, flat.sum(axis=1)]
            parts.append(sums.reshape(len(batch), -1, sums.shape[1]))
    return np.concatenate(parts)


def clusters_of_groups(
    samples: GroupedSamples, clusters: np.ndarray | None, size: int
) -> np.ndarray:
    """Only whole groups are independent, so each is a cluster, or lies within one."""
    codes = samples.groups.codes
    if clusters is None:
        is_counted = True if samples.weight is None else samples.weight > 0
        lowest = codes[np.argmax(is_counted)]
        clusters = np.unique(np.where(is_counted, codes, lowest), return_inverse=True)[1]
    if np.any(clusters != clusters[samples.leaders][codes]):
        raise NoCovariance("the loss couples the samples of a group, and `clusters` splits one")
    if clusters.max() < size:
        raise NoCovariance(
            "the loss couples the samples of a group, so a sandwich needs more groups, or "
            "clusters of groups, than coefficients"
        )
    return clusters
