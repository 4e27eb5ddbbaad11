"""Leaves set to the loss's own minimum, for a loss whose curvature says nothing about a step."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

import numpy as np

from symloss.integrations.boosting.search import line_minima
from symloss.integrations.scores.loss import Samples, ScoreLoss

_BINS = 4096


class Refit:
    """The true scores of each data set. A booster's own do not follow when a leaf is changed."""

    def __init__(
        self,
        loss: ScoreLoss,
        samples: Samples,
        training: Hashable,
        scores: Mapping[Hashable, np.ndarray],
    ) -> None:
        self.loss, self.samples, self.training = loss, samples, training
        self.scores = {key: np.array(x, np.float64, order="F") for key, x in scores.items()}
        self._guesses = np.full(self.scores[training].shape[1], samples.fine_length())
        self._excess, self._gradient = (np.zeros_like(self.scores[training]) for _ in range(2))
        # For each score, the last tree's leaves, its rate and the gradient that it was grown on.
        self._last: dict[int, tuple[np.ndarray, float, np.ndarray]] = {}

    def split_gradient(self, gradient: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """The weighted gradient, less what the earlier trees should have taken from it.

        A smooth loss's mean gradient in a leaf shrinks by the learning rate. That of a piecewise-
        linear one stays until scores cross a kink, so that the same tree would be grown for ever.
        """
        gradient, weight = gradient.reshape(self._excess.shape), weight.reshape(self._excess.shape)
        for column, (groups, rate, before) in self._last.items():
            excess = self._excess[:, column]
            excess *= 1 - rate
            surplus = np.bincount(groups, gradient[:, column] - excess - (1 - rate) * before)
            total = np.bincount(groups, weight[:, column])
            excess += (surplus / np.where(total > 0, total, 1)).take(groups) * weight[:, column]
        self._last.clear()
        self._gradient = gradient - self._excess
        return self._gradient

    def add_tree(
        self, column: int, leaves: Mapping[Hashable, np.ndarray], count: int, rate: float
    ) -> np.ndarray:
        """The values of a new tree's `count` leaves, given each sample's leaf in each data set."""
        scores, groups = self.scores[self.training], leaves[self.training]
        steps = line_minima(
            self.loss, scores, self.samples, groups, column=column, guess=self._guesses[column]
        )
        steps[np.isinf(steps)] = 0
        if steps.any():
            self._guesses[column] = 2 * np.quantile(abs(steps[steps != 0]), 0.9)
        self._last[column] = groups, rate, self._gradient[:, column]
        values = np.zeros(count)
        values[: len(steps)] = rate * steps
        for key, scores in self.scores.items():
            scores[:, column] += values.take(leaves[key])
        return values


def nearest_level(levels: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The index of the sorted level that each value is next to. A table spares most searches."""
    edges, span = (levels[1:] + levels[:-1]) / 2, levels[-1] - levels[0] or 1.0
    bounds = np.searchsorted(edges, levels[0] + span / _BINS * np.arange(_BINS + 2))
    table = np.where(bounds[:-1] == bounds[1:], bounds[:-1], -1)
    indices = table.take(((values - levels[0]) * (_BINS / span)).astype(np.intp), mode="clip")
    unsure = np.flatnonzero(indices < 0)
    indices[unsure] = np.searchsorted(edges, values[unsure])
    return indices
