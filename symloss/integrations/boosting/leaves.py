"""The slope of the loss in each leaf of a tree, computed on ever fewer samples."""

import numpy as np

from symloss.integrations.boosting import loops
from symloss.integrations.scores.loss import Samples, ScoreLoss


class LeafSlopes:
    """For `line_minima`, along one column of the scores. `gradient` is that before any step.

    A sample whose slope is the same at both ends of its leaf's bracket has no kink within it, and
    is left out from then on. So each halving of the brackets halves the samples.
    """

    def __init__(
        self,
        loss: ScoreLoss,
        scores: np.ndarray,
        samples: Samples,
        column: int,
        gradient: np.ndarray,
        leaves: np.ndarray,
        count: int,
    ) -> None:
        self.loss, self.scores, self.samples = loss, scores, samples
        self.column, self.leaves = column, leaves
        # The samples' slopes at the near and the far end. No bracket has a far end yet.
        self.near = np.ascontiguousarray(gradient[:, column])
        self.far = np.full(len(leaves), np.nan)
        self.first = loops.leaf_sums(self.near, leaves, count)
        # What the samples that were left out add to each leaf's slope.
        self.settled = np.zeros((loops.LANES, count))

    def __call__(self, steps: np.ndarray) -> np.ndarray:
        moved = self.scores.copy(order="F")
        loops.add_steps(moved[:, self.column], steps, self.leaves)
        slopes = np.ascontiguousarray(self.loss.gradient(moved, self.samples)[:, self.column])
        totals = self.settled.sum(axis=0) + loops.leaf_sums(slopes, self.leaves, len(steps))
        self._narrow(slopes, falls=totals * np.sign(self.first) > 0)
        return totals

    def _narrow(self, slopes: np.ndarray, falls: np.ndarray) -> None:
        kept, ends = np.empty(len(slopes), np.intp), np.empty((2, len(slopes)))
        count = loops.settle_rows(
            self.settled, kept, ends, self.near, self.far, slopes, falls, self.leaves
        )
        kept = kept[:count]
        self.scores, self.samples = self.scores.take(kept, axis=0), self.samples[kept]
        self.leaves, self.near, self.far = self.leaves.take(kept), ends[0], ends[1]
