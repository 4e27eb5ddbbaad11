"""The scores that boosting starts from."""

import numpy as np

from symloss.integrations.boosting.curvature import ClassCurvature, curvature_of
from symloss.integrations.scores.constant import best_constant, merged
from symloss.integrations.scores.loss import Samples, ScoreLoss, spread_rows

# Coordinate descent over several scores takes many passes, and a start need not be exact.
_ENOUGH_ROWS = 20_000


def starting_score(
    loss: ScoreLoss, samples: Samples, count: int, offset: np.ndarray | None = None
) -> np.ndarray:
    """The best constant for each score. Where only their differences count, they sum to 0."""
    if loss.is_grouped:
        if loss.is_shift_invariant(samples, count):
            return np.zeros(count)
        base = np.zeros((len(samples), count)) if offset is None else offset
        return best_constant(loss, samples, count, base)
    if count > 1:
        samples, offset = _summary(samples, offset, _ENOUGH_ROWS)
    constant = best_constant(loss, samples, count, offset)
    return constant - constant.mean() * loss.is_shift_invariant(samples, count)


def is_within_reach(loss: ScoreLoss, samples: Samples, scores: np.ndarray) -> bool:
    """Whether 50 rounds at a rate of 0.1 get from these scores to near the best constant."""
    is_constant = bool(np.all(scores == scores[0]))
    if not loss.is_grouped:
        few, offset = _summary(samples, None if is_constant else scores, _ENOUGH_ROWS // 10)
    elif loss.is_shift_invariant(samples, scores.shape[1]):
        return True
    else:
        few, offset, is_constant = samples, scores, False
    base = np.zeros((len(few), scores.shape[1])) if offset is None else offset.astype(np.float64)
    reached = base + scores[0] * is_constant
    best = base + best_constant(loss, few, scores.shape[1], offset)
    curvature = curvature_of(loss, few, best, ClassCurvature())
    if curvature.is_flat:
        return True
    with np.errstate(all="ignore"):
        for _ in range(50):
            gradient, diagonal = curvature(reached)
            reached -= 0.1 * np.nan_to_num(gradient.sum(axis=0) / diagonal.sum(axis=0))
        # Near is within two of a typical sample's own steps.
        gradient, diagonal = curvature(best)
        step = 2 * np.nan_to_num(abs(gradient).sum(axis=0) / diagonal.sum(axis=0))
    shifts = (*np.diag(step), *np.diag(-step))
    return bool(loss.value(reached, few) <= max(loss.value(best + x, few) for x in shifts))


def _summary(
    samples: Samples, offset: np.ndarray | None, size: int
) -> tuple[Samples, np.ndarray | None]:
    """At most `size` samples that stand for them all."""
    if offset is None:
        samples = merged(samples)
    rows = spread_rows(len(samples), size)
    return samples[rows], None if offset is None else offset[rows]
