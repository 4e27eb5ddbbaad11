"""What a loss looks like on the training data, and so what its Hessian needs."""

import enum
import math

import numpy as np

from symloss.integrations.boosting.search import sample_minima
from symloss.integrations.scores.loss import PROBED_ROWS, Samples, ScoreLoss, spread_rows
from symloss.ir.signature import LABEL

_PRECISION = 1e-3
# Stands for the minimum of a loss that only levels off.
_FAR = 1e30


class CurvatureRule(enum.Flag):
    """What is done to the Hessian. With no rule it is exact."""

    EXACT = 0
    # At least so large that no sample's own step goes beyond twice the way to its own minimum.
    SECANT = enum.auto()
    # |Hessian|, and at least half the squared gradient, whose mean is the Fisher information. A
    # parameter after the first, as a rule a log-scale or a shape, also gets at least its mean.
    FISHER = enum.auto()
    # 1, for a piecewise-linear loss. It serves to choose splits; the leaves must be refitted.
    FLAT = enum.auto()


def has_bounded_observations(loss: ScoreLoss) -> bool:
    """Classes and probabilities have no units, and neither have their scores."""
    domains = [array.domain for array in loss.observed]
    return all(x == LABEL or math.isfinite(x.high - x.low) for x in domains)


def choose_rule(loss: ScoreLoss, few: Samples, start: np.ndarray, can_refit: bool) -> CurvatureRule:
    """By the derivatives of a few samples, at scores scattered round the start."""
    noise = np.random.default_rng(0).normal(size=(5, *start.shape))
    probes = [start, *(start + x * 2.0**i for i, x in enumerate(noise))]
    if start.shape[1] == 1:
        return _rule_for_one_score(loss, few, probes, can_refit)
    diagonal = _derivatives(loss, few, probes)[1]
    is_flat = ~diagonal.any(axis=(0, 1))
    # A likelihood's squared gradient is a curvature in its own right.
    if is_flat.all() or (is_flat.any() and not loss.signature.likelihood):
        return CurvatureRule.FLAT
    is_tame = loss.has_classes and has_bounded_observations(loss) and np.all(diagonal >= 0)
    return CurvatureRule.EXACT if is_tame else CurvatureRule.FISHER


def _rule_for_one_score(
    loss: ScoreLoss, few: Samples, probes: list[np.ndarray], can_refit: bool
) -> CurvatureRule:
    start, ways = probes[0], _exact_ways(loss, few, probes[0])
    has_minimum = np.isfinite(ways)
    ways = np.where(has_minimum, ways, 0)
    probes = [*probes, *(start + share * ways for share in (1, -1, 0.5, 2))]
    gradient, diagonal = _derivatives(loss, few, probes)
    if not diagonal.any():
        return CurvatureRule.FLAT
    is_convex = np.all(diagonal >= 0)
    # Of the loss that there is to gain, the part that lies where the loss is nearly straight.
    gain = abs(gradient[0] * ways)
    straight = gain[diagonal[0] * ways**2 < gain / 20].sum()
    if can_refit and is_convex and has_minimum.all() and straight > 0.9 * gain.sum():
        return CurvatureRule.FLAT
    rule = CurvatureRule.EXACT if is_convex or has_minimum.all() else CurvatureRule.FISHER
    distance = abs(np.array(probes) - start - ways) + _PRECISION * abs(ways)
    overshoots = has_minimum & (abs(gradient) > 2 * distance * diagonal)
    # A rare observation, missing from the few, may have a minimum unless it is a class.
    is_unseen = not has_minimum.any() and not has_bounded_observations(loss)
    return rule | CurvatureRule.SECANT if overshoots.any() or is_unseen else rule


def _derivatives(loss: ScoreLoss, few: Samples, probes: list[np.ndarray]) -> np.ndarray:
    """The gradients, then the Hessians' diagonals, by probe, sample and score."""
    pairs = np.array([loss.gradient_and_diagonal(scores, few) for scores in probes])
    return np.where(np.isfinite(pairs), pairs, 0).swapaxes(0, 1)


def _exact_ways(loss: ScoreLoss, few: Samples, start: np.ndarray) -> np.ndarray:
    """The steps to the samples' minima, so exact that they find the narrowest rounded corner."""
    return sample_minima(loss, start, few, few.fine_length(), precision=1e-15)[:, None]


def own_minima(loss: ScoreLoss, samples: Samples, start: np.ndarray) -> list[np.ndarray]:
    """The score at which each sample's own loss is least, and how near to it counts as there."""
    samples, index = samples.unweighted(), None
    if len(samples.arrays) == 1 and len(np.unique(samples.arrays[0][:4096])) < 1024:
        values = np.unique(samples.arrays[0])
        index = np.searchsorted(values, samples.arrays[0])
        samples, start = Samples((values,)), np.full((len(values), 1), start.mean())
    rows = spread_rows(len(samples), PROBED_ROWS)
    ways = abs(_exact_ways(loss, samples[rows], start[rows]))
    ways = ways[np.isfinite(ways) & (ways > 0)]
    guess = float(np.median(ways)) if ways.size else 1.0
    steps = sample_minima(loss, start, samples, guess, _PRECISION)
    minima = np.clip(start[:, 0] + steps, -_FAR, _FAR)
    slack = np.where(np.isfinite(steps), 2 * _PRECISION * abs(steps), 0) + 1e-6 * guess
    # In float32 they widen no other array.
    arrays = [x.astype(np.float32) for x in (minima, slack + 1e-7 * abs(minima))]
    return arrays if index is None else [x[index] for x in arrays]
