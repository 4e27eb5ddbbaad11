"""Many line searches at once: one for each sample, or one for each leaf."""

from __future__ import annotations

import numpy as np

from symloss.errors import InputError
from symloss.integrations.scores.loss import Samples, ScoreLoss

_EXPANSIONS = 60
_HALVINGS = 100
_NOTHING = 1e-6
# A kernel plans each new length of array, which takes as long as this many samples do.
_WORTH_LEAVING_OUT = 8192
# A slope that has fallen to this share of itself is about to underflow, not to change sign.
_FADED = 1e-100


def line_minima(
    loss: ScoreLoss,
    scores: np.ndarray,
    samples: Samples,
    groups: np.ndarray,
    *,
    column: int = 0,
    guess: float = 1.0,
    precision: float = 1e-3,
) -> np.ndarray:
    """For each group of samples, the shortest step in one score after which its loss stops falling.

    It is infinite where the loss only levels off. `guess` is about the size of a step.
    """
    search = _Search(loss, scores, samples, groups, column)
    count = len(search.first)
    near, far = np.zeros(count), np.where(search.first != 0, np.inf, 0)
    last = np.ones(count)
    for turn in range(_EXPANSIONS + _HALVINGS):
        is_open = np.isinf(far)
        unsolved = np.where(is_open, turn < _EXPANSIONS, far - near > precision * far)
        unsolved &= last > _FADED
        if not unsolved.any():
            break
        trial = np.where(is_open, np.maximum(guess, 4 * near), (near + far) / 2)
        share = search.slopes(np.where(unsolved, trial, 0))
        falls = unsolved & (share > 0)
        near, last = np.where(falls, trial, near), np.where(falls, share, last)
        far = np.where(unsolved & ~falls, trial, far)
        # A group that sits on a kink has a slope but no step.
        far[far < _NOTHING * guess] = 0
    if np.any(np.isinf(far) & (last > 0.5)):
        raise InputError(f"{loss.name} falls without end, so boosting would never settle")
    return search.direction * np.where(last > _FADED, far, np.inf)


class _Search:
    """The groups' slopes, computed on ever fewer samples."""

    def __init__(
        self, loss: ScoreLoss, scores: np.ndarray, samples: Samples, groups: np.ndarray, column: int
    ) -> None:
        self.loss, self.scores, self.samples, self.groups = loss, scores, samples, groups
        self.column = column
        self.gradient = loss.gradient(scores, samples)[:, column]
        self.first = np.bincount(groups, self.gradient)
        self.direction = np.where(self.first > 0, -1.0, 1.0)
        # What the samples that were left out add to each group's slope.
        self.settled = np.zeros(len(self.first))

    def slopes(self, distances: np.ndarray) -> np.ndarray:
        """After going these distances downhill, as shares of the first slopes.

        No group may be asked again about a distance beyond one at which it had stopped falling.
        """
        scores = self.scores.astype(np.float64)
        scores[:, self.column] += (self.direction * distances).take(self.groups)
        gradient = self.loss.gradient(scores, self.samples)[:, self.column]
        sums = np.bincount(self.groups, gradient, len(self.first))
        with np.errstate(all="ignore"):
            shares = (self.settled + sums) / self.first
        # A sample that passed no kink on the way to a bound keeps its slope anywhere within it.
        is_bound = (distances == 0) | ~(shares > 0)
        rows = np.flatnonzero(~is_bound.take(self.groups) | (gradient != self.gradient))
        if _WORTH_LEAVING_OUT < len(gradient) - len(rows) > len(rows) / 2:
            self.scores, self.samples = self.scores[rows], self.samples[rows]
            self.groups, self.gradient = self.groups[rows], self.gradient[rows]
            self.settled += sums - np.bincount(self.groups, gradient[rows], len(sums))
        return shares
