"""The minimum of a loss with kinks, as the limit of those of its moving averages.

Averaging over a window of scores gives a kink the curvature that Newton's method needs. It moves
the loss of a sample by at most the window times its jump in slope, and the window shrinks to 1e-9
of the residuals (Madsen and Nielsen's finite smoothing, for any convex loss).
"""

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from symloss.integrations.linear import diagnosis
from symloss.integrations.linear.diagnosis import Spectrum
from symloss.integrations.linear.newton import finite_start
from symloss.integrations.linear.objective import LinearObjective
from symloss.integrations.linear.problem import Point
from symloss.integrations.scores.constant import descend
from symloss.integrations.scores.loss import Samples, ScoreLoss, spread_rows

_STAGES = 10
_SHRINK = 10
_STEPS = 200


class _Averaged(ScoreLoss):
    """A loss whose derivatives are averaged over `scores ± window`. Its value is the loss's own."""

    def __init__(self, loss: ScoreLoss, column: int, window: float) -> None:
        vars(self).update(vars(loss))
        self.exact, self.column, self.window = loss, column, window

    def _ends(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        shift = self.window * (np.arange(scores.shape[1]) == self.column)
        low, high = scores - shift, scores + shift
        return low, high, (high - low)[:, self.column]

    def gradient(self, scores: np.ndarray, samples: Samples, **options: Any) -> np.ndarray:
        low, high, span = self._ends(scores)
        (below, left), (above, right) = (
            self.exact.value_and_gradient(end, samples, reduction="none", **options)
            for end in (low, high)
        )
        # The difference of values cancels; the slopes at the ends hold it in.
        ends = left[:, self.column], right[:, self.column]
        mean = np.clip((above - below) / span, np.minimum(*ends), np.maximum(*ends))
        gradient = (left + right) / 2
        gradient[:, self.column] = mean
        return gradient

    def value_and_gradient(
        self, scores: np.ndarray, samples: Samples, **options: Any
    ) -> tuple[float, np.ndarray]:
        return self.exact.value(scores, samples, **options), self.gradient(scores, samples)

    def hessian_product(
        self, scores: np.ndarray, samples: Samples, vector: np.ndarray, **options: Any
    ) -> np.ndarray:
        """For a `vector` along one score. The averaged one is left uncoupled from the others."""
        if not vector[self.column]:
            product = self.exact.hessian_product(scores, samples, vector, **options)
            product[:, self.column] = 0
            return product
        low, high, span = self._ends(scores)
        jump = self.exact.gradient(high, samples, **options) - self.exact.gradient(low, samples)
        return jump * vector / span[:, None]


def solve_smoothed(objective: LinearObjective, x: np.ndarray) -> Point | None:
    """The minimum, or None where this method does not apply or does not reach it."""
    diagnosis.require_independent_columns(objective)
    point = finite_start(objective, x, hessian=False)
    column = _kinked_column(objective, point)
    if column is None:
        return None
    smoothed = copy.copy(objective)
    is_kinked = np.nonzero(objective.free)[0] == column
    gram = objective.gram() * np.outer(is_kinked, is_kinked)
    widest = _residual_scale(objective, point, column)
    for stage in range(_STAGES):
        # A window must span many floating-point numbers.
        window = max(widest / _SHRINK**stage, 1e-11 * abs(point.scores[:, column]).max())
        smoothed.loss = _Averaged(objective.loss, column, window)
        found = _minimise(smoothed, point.x, gram, column, window)
        if found is None:
            return None
        point = found
    diagnosis.require_bounded(objective, point)
    return replace(point, hessian=None, at_kink=True)


def _kinked_column(objective: LinearObjective, point: Point) -> int | None:
    """The one score to average over. A kink across several scores is beyond this method."""
    if objective.count == 1:
        return 0
    flat = objective.flat_scores(point)
    return int(flat[0]) if len(flat) == 1 and not objective.loss.has_classes else None


def _residual_scale(objective: LinearObjective, point: Point, column: int) -> float:
    """The mean distance of a few samples from their own minima."""
    distances = [0.0]
    along = np.arange(objective.count) == column
    for row in spread_rows(len(point.scores), 32):
        scores, sample = point.scores[[row]], objective.samples[[row]].unweighted()

        def slope(step: float, scores: np.ndarray = scores, sample: Samples = sample) -> float:
            return objective.loss.gradient(scores + step * along, sample)[0, column]

        distances.append(abs(descend(slope, objective.loss.name)[0]))
    return float(np.mean(distances)) or 1.0


def _minimise(
    smoothed: LinearObjective, x: np.ndarray, gram: np.ndarray, column: int, window: float
) -> Point | None:
    """Newton's method with exact line searches. It ends where the samples' slopes cancel."""
    spread = Spectrum(gram + np.diag(gram.diagonal() == 0)).whitening
    weight = smoothed.samples.weight
    total_weight = len(smoothed.samples) if weight is None else weight.sum(dtype=np.float64)
    for _ in range(_STEPS):
        point = smoothed.at(x, hessian=True)
        if not point.is_finite:
            return None
        slopes = smoothed.loss.gradient(point.scores, smoothed.samples)
        typical = abs(slopes).sum(axis=0) / total_weight
        # With too few samples inside the window, this much curvature still gives a direction.
        ridge = gram * (1e-6 * typical[column] / window / len(slopes))
        step = -Spectrum(point.hessian + ridge).solve(point.gradient)
        changes = smoothed.score_changes(step)
        is_balanced = np.linalg.norm(spread.T @ point.gradient) <= 1e-9 * typical.max()
        resolution = np.where(np.arange(smoothed.count) == column, 1e-3 * window, 1e-8)
        if is_balanced or np.all(abs(changes) <= resolution):
            return point

        def slope(t: float, at: Point = point, step: Any = step, changes: Any = changes) -> float:
            gradient = smoothed.loss.gradient(at.scores + t * changes, smoothed.samples)
            return (gradient * changes).sum() + smoothed.penalty * (at.x + t * step) @ step

        x = x + descend(slope, smoothed.loss.name, rtol=1e-6)[0] * step
    return None
