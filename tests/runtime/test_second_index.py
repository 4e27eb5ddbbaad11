"""Scans and loops over pairs, on rows that are long, tied, spread out or spoilt."""

import math

import numpy as np
import pytest

import symloss as sl
from symloss.backends.versions import MAX_PAIRED_ROW
from symloss.calls import recompute
from symloss.ir import ops
from symloss.ir.graph import Varies, walk
from symloss_kernels import cox, cox_breslow, list_mle, ranknet


@pytest.fixture
def no_arb(monkeypatch):
    monkeypatch.setattr(recompute, "recompute_in_arb", lambda *_: pytest.fail("it reached Arb"))


@pytest.mark.parametrize("kernel", [cox, cox_breslow, list_mle], ids=lambda x: x.__name__)
def test_terms_that_factor_take_no_pairs_in_any_method(kernel):
    nodes = walk(kernel.formula.nodes)
    assert any(x.op in ops.SCANS for x in nodes)
    assert not any(Varies.BY_J in x.varies for x in nodes)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_scores_may_differ_by_hundreds(dtype, no_arb):
    value, gradient = cox.value_and_grad(dtype([900, 0, 0]), [1, 2, 3], [1, 1, 0])
    np.testing.assert_allclose([value, *gradient], [math.log(2), 0, -0.5, 0.5], rtol=1e-6)


def test_a_subject_that_dominates_its_risk_set_keeps_its_digits():
    value, gradient = cox.value_and_grad([60.0, 0], [1, 2], [1, 0])
    np.testing.assert_allclose([value, *gradient], math.exp(-60) * np.array([1, -1, 1]), rtol=1e-13)


@pytest.mark.parametrize("trend", [0, 1, -1])
def test_a_long_row_keeps_the_digits_of_float32(trend, no_arb):
    """A steady trend would round a running sum at every step, if each new maximum rescaled it."""
    rng, count = np.random.default_rng(0), 300_000
    time = rng.integers(count // 3, size=count)
    score = np.float32(trend * 150 * time / count if trend else rng.normal(size=count))
    weights = np.exp(np.float64(score))
    at_risk = np.bincount(time, weights)[::-1].cumsum()[::-1]
    hazard = np.cumsum(np.bincount(time) / at_risk)[time] * weights
    value, gradient = cox_breslow.value_and_grad(score, time, np.ones(count, bool))
    np.testing.assert_allclose(value, np.sum(np.log(at_risk[time]) - score), rtol=1e-6)
    assert np.max(abs(gradient - (hazard - 1)) / (hazard + 1)) < 5e-6


def test_threads_share_one_row_and_change_no_bit():
    score, grade = np.random.default_rng(0).normal(size=(2, 1501))
    alone, shared = (ranknet.grad(score, grade, n_threads=n) for n in (1, 3))
    np.testing.assert_array_equal(alone, shared)
    slopes = (grade < grade[:, None]) / (1 + np.exp(score[:, None] - score))
    np.testing.assert_allclose(shared, slopes.sum(axis=0) - slopes.sum(axis=1), atol=1e-10)


def test_threads_share_the_scans_of_one_row_and_change_no_bit():
    score, time = np.random.default_rng(0).normal(size=(2, 300_001))
    event = np.ones(len(time), bool)
    alone, shared = (cox_breslow.value_and_grad(score, time, event, n_threads=n) for n in (1, 3))
    np.testing.assert_equal(alone, shared)


@pytest.mark.parametrize("count", [1, 2, 9, 256, 257, 5000])
def test_keys_of_either_sign_with_ties_are_sorted(count):
    rng = np.random.default_rng(count)
    score, time = rng.normal(size=count), rng.choice([-1e300, -2.5, -0.0, 0, 5e-324, 1, 7], count)
    time = np.where(rng.random(count) < 0.5, time, rng.normal(size=count))
    expected = np.sum(np.log((time >= time[:, None]) @ np.exp(score)) - score)
    np.testing.assert_allclose(cox_breslow(score, time, np.ones(count)), expected, atol=1e-10)


@pytest.mark.parametrize("kernel", [ranknet, list_mle], ids=lambda x: x.__name__)
def test_a_nan_key_spoils_its_own_row_alone(kernel):
    values, gradient = kernel.value_and_grad(
        np.ones((2, 3)), [[1, np.nan, 0], [1, 2, 0]], reduction="none"
    )
    assert np.isnan(values).tolist() == np.isnan(gradient).all(axis=1).tolist() == [True, False]


def test_too_many_pairs_are_refused():
    row = np.zeros(MAX_PAIRED_ROW + 1)
    with pytest.raises(sl.InputError, match="takes up to 100,000, since it visits all pairs"):
        ranknet(row, row)


def test_a_sum_of_sums_that_needs_three_indices_is_refused():
    @sl.loss
    def twice(x: sl.Vector[sl.Real]):
        return sl.sum(sl.cumsum(sl.cumsum(x) ** 2) ** 2)

    with pytest.raises(sl.DefinitionError, match="three indices at once"):
        twice([1.0, 2])
