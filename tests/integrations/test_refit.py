"""Refitted leaves against searches that try every kink."""

import subprocess
import sys

import numpy as np
import pytest
import sympy as sp

import symloss as sl
import symloss_kernels as kernels
from symloss.integrations.boosting.refit import Refit, gained_levels
from symloss.integrations.scores.loss import ScoreLoss

N, COUNT = 3000, 12
rng = np.random.default_rng(0)
# The last leaf is empty, and the others range from a few samples to a third of them.
LEAVES = np.minimum(rng.geometric(0.35, N) - 1, COUNT - 2)
Y = rng.normal(size=N) + np.linspace(-3, 3, COUNT)[LEAVES] ** 3
WEIGHTS = rng.uniform(0.2, 3, N) * (rng.random(N) < 0.9)


@sl.loss(wrt=("centre", "radius"))
def interval(centre: sl.Real, radius: sl.Real, y: sl.Real):
    return radius / 4 + sp.Max(0, abs(y - centre) - radius)


def steps_of_one_round(loss, samples, scores):
    refit = Refit(loss, samples, "fit", {"fit": scores})
    refit.split_gradient(loss.gradient(scores, samples))
    return [refit.add_tree(i, {"fit": LEAVES}, COUNT, 1.0) for i in range(scores.shape[1])]


def best_steps(loss, samples, scores, column, kinks):
    """Of the steps to each sample's `kinks`, the shortest with the least loss in each leaf."""
    steps = np.zeros(COUNT)
    for leaf in np.unique(LEAVES):
        rows = np.flatnonzero(leaf == LEAVES)
        trials = np.array(sorted([0, *kinks[rows].ravel()], key=abs))
        table, part, along = scores[rows], samples[rows], np.eye(scores.shape[1])[column]
        values = np.array([loss.value(table + step * along, part) for step in trials])
        steps[leaf] = trials[np.argmax(values <= values.min() + 1e-13 * abs(values).max())]
    return steps


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
@pytest.mark.parametrize(("level", "weight"), [(0.5, None), (0.9, WEIGHTS)])
def test_a_leaf_is_its_weighted_quantile(level, weight, scale):
    loss, scores = ScoreLoss(kernels.pinball, {"level": level}), np.zeros((N, 1))
    samples = loss.samples(Y * scale, weight)
    (steps,) = steps_of_one_round(loss, samples, scores)
    np.testing.assert_allclose(steps, best_steps(loss, samples, scores, 0, Y * scale), rtol=2e-3)


def test_a_leaf_stops_where_its_loss_turns_level():
    loss, scores = ScoreLoss(kernels.hinge, {}), Y[:, None] / 10
    labels = np.where(LEAVES % 2, 1.0, -1.0)
    samples = loss.samples(labels, WEIGHTS)
    (steps,) = steps_of_one_round(loss, samples, scores)
    expected = best_steps(loss, samples, scores, 0, labels - scores[:, 0])
    np.testing.assert_allclose(steps, expected, rtol=2e-3)


def test_a_score_is_refitted_after_the_earlier_ones_have_moved():
    loss, scores = ScoreLoss(interval, {}), np.tile([0, 0.5], (N, 1))
    samples = loss.samples(Y, WEIGHTS)
    centres, radii = steps_of_one_round(loss, samples, scores)
    expected = best_steps(loss, samples, scores, 0, Y[:, None] + [-0.5, 0.5])
    np.testing.assert_allclose(centres, expected, rtol=2e-3)
    scores[:, 0] = centres[LEAVES]
    expected = best_steps(loss, samples, scores, 1, abs(Y - scores[:, 0]) - 0.5)
    np.testing.assert_allclose(radii, expected, rtol=2e-3)


@pytest.mark.parametrize("levels", [[0.3], [-2, -1e-9, 0, 1e-9, 1e-3, 50]])
def test_levels_are_told_apart_however_close(levels):
    levels, seen = np.array(levels), Y.copy()
    expected = LEAVES % len(levels)
    scores = seen + levels[expected]
    np.testing.assert_array_equal(gained_levels(levels, scores, seen), expected)
    np.testing.assert_array_equal(seen, scores)


def test_numba_waits_until_leaves_are_refitted():
    code = "import sys, symloss.integrations.boosting.training; assert 'numba' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
