"""Leaves set to the loss's own minimum, for a loss whose curvature says nothing about a step."""

from collections.abc import Hashable, Mapping

import numpy as np

from symloss.integrations.boosting import loops
from symloss.integrations.boosting.leaves import LeafSlopes
from symloss.integrations.boosting.search import line_minima
from symloss.integrations.scores.loss import Samples, ScoreLoss

_PRECISION = 1e-3
# Added to a leaf's mean slope, since one that is all but balanced still has to reach a kink.
_LEAST_PULL = 0.01
_BINS = 4096


class Refit:
    """The true scores of each data set. A booster's own do not follow when a leaf is changed.

    `loss` is scaled so that a sample's slope is about as large as its weight.
    """

    def __init__(
        self,
        loss: ScoreLoss,
        samples: Samples,
        training: Hashable,
        scores: Mapping[Hashable, np.ndarray],
    ) -> None:
        self.loss, self.samples, self.training = loss, samples, training
        self.scores = {key: np.array(x, np.float64, order="F") for key, x in scores.items()}
        table = self.scores[training]
        weight = np.ones(len(samples)) if samples.weight is None else samples.weight
        self._weight = np.array(weight, np.float32)
        # Boosters keep gradients in float32, so what is only for them needs no more.
        self._excess, self._gradient = np.zeros_like(table, np.float32), np.zeros_like(table)
        # For each score, a typical step per unit of mean slope.
        self._reaches = np.full(table.shape[1], samples.fine_length())
        # For each score, the last tree's leaves and rate, and its leaves' slopes and weights.
        self._last: dict[int, tuple[np.ndarray, float, np.ndarray, np.ndarray]] = {}

    def split_gradient(self, gradient: np.ndarray) -> np.ndarray:
        """The weighted gradient, less what the earlier trees should have taken from it.

        A smooth loss's mean gradient in a leaf shrinks by the learning rate. That of a piecewise-
        linear one stays until scores cross a kink, so that the same tree would be grown for ever.
        """
        self._gradient = np.asfortranarray(gradient.reshape(self._excess.shape))
        for column, (leaves, rate, before, total) in self._last.items():
            after = loops.leaf_sums(self._gradient[:, column], leaves, len(total))
            surplus = (after - (1 - rate) * before) / total
            loops.decay_and_add(self._excess[:, column], 1 - rate, surplus, self._weight, leaves)
        self._last.clear()
        return np.subtract(self._gradient, self._excess, dtype=np.float32)

    def add_tree(
        self, column: int, leaves: Mapping[Hashable, np.ndarray], count: int, rate: float
    ) -> np.ndarray:
        """The values of a new tree's `count` leaves, given each sample's leaf in each data set."""
        leaves = {key: np.ascontiguousarray(x, loops.LEAF) for key, x in leaves.items()}
        scores, own = self.scores[self.training], leaves[self.training]
        # The round's gradient holds until its first tree has moved the scores.
        gradient = self.loss.gradient(scores, self.samples) if self._last else self._gradient
        slopes = LeafSlopes(self.loss, scores, self.samples, column, gradient, own, count)
        total = loops.leaf_sums(self._weight, own, count)
        total[total == 0] = 1
        pull = abs(slopes.first) / total + _LEAST_PULL
        guess = self._reaches[column] * pull
        steps = line_minima(slopes, slopes.first, guess, _PRECISION, self.loss.name)
        steps[np.isinf(steps)] = 0
        if steps.any():
            # A guess that is too long costs a few rows, and one too short all of its leaf's.
            self._reaches[column] = 1.5 * np.median(abs(steps / pull)[steps != 0])
        self._last[column] = own, rate, slopes.first, total
        values = rate * steps
        for key, scores in self.scores.items():
            loops.add_steps(scores[:, column], values, leaves[key])
        return values


def gained_levels(levels: np.ndarray, scores: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """The index of the sorted level next to each score's gain over `seen`, which catches up."""
    edges = np.append((levels[1:] + levels[:-1]) / 2, np.inf)
    lowest, scale = levels[0], _BINS / (levels[-1] - levels[0] or 1.0)
    below_bin = np.searchsorted(edges, lowest + np.arange(_BINS) / scale).astype(np.uintp)
    found = np.empty(len(scores), loops.LEAF)
    loops.find_levels(found, np.ascontiguousarray(scores), seen, edges, below_bin, lowest, scale)
    return found
