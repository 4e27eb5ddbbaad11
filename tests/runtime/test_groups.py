"""Flat vectors with group ids give what each group gives as a row of its own."""

import numpy as np
import pandas as pd
import pytest

import symloss as sl
from symloss_kernels import cox_breslow, cross_entropy, mse, ordered_logit, ranknet

RNG = np.random.default_rng(0)
IDS = RNG.permutation(np.repeat([30, 10, 50, 20, 40], [3, 1, 7, 3, 20]))
SCORE, GRADE = RNG.normal(size=len(IDS)), RNG.integers(3, size=len(IDS))
MEMBERS = [x == IDS for x in np.unique(IDS)]


@pytest.mark.parametrize(
    "ids",
    [IDS, list(IDS), IDS / 4, IDS.astype(str), pd.Series(IDS.astype(str)), sl.Groups(IDS)],
    ids=["ints", "list", "floats", "text", "series", "prepared"],
)
def test_values_follow_the_sorted_ids_and_derivatives_the_callers_order(ids):
    values, gradient = ranknet.value_and_grad(SCORE, GRADE, groups=ids, reduction="none")
    for value, members in zip(values, MEMBERS, strict=True):
        alone = ranknet.value_and_grad(SCORE[members], GRADE[members])
        assert value == alone[0]
        np.testing.assert_array_equal(gradient[members], alone[1])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_labels_weights_and_means_are_by_group(dtype):
    logits, label, weights = SCORE.astype(dtype), [0, 2, 1, -1, 6], np.array([1, 2, 0.5, 4, 3])
    options = {"groups": IDS, "sample_weight": weights, "ignore_index": -1}
    out = np.empty_like(logits)
    value, gradient = cross_entropy.value_and_grad(logits, label, out=out, **options)
    assert gradient is out
    assert value.dtype == dtype
    assert cross_entropy.denominator(logits, label, **options) == 6.5
    total = 0
    for members, y, weight in zip(MEMBERS, label, weights / 6.5, strict=True):
        one, slope = cross_entropy.value_and_grad(
            logits[members], y, ignore_index=-1, reduction="sum"
        )
        total += weight * one
        np.testing.assert_allclose(gradient[members], weight * slope, rtol=1e-6)
    np.testing.assert_allclose(value, total, rtol=1e-6)


@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_a_float32_mean_does_not_depend_on_the_scale_of_its_weights(scale):
    logits, label, weights = SCORE.astype(np.float32), [0, 2, 1, 0, 6], np.arange(5.0)
    plain, scaled = (
        cross_entropy.value_and_grad(logits, label, groups=IDS, sample_weight=x)
        for x in (weights, weights * scale)
    )
    np.testing.assert_allclose(np.hstack(scaled), np.hstack(plain), rtol=1e-6)


def test_a_mean_whose_class_weights_add_up_to_zero_is_nan_and_flat():
    options = {"groups": [0, 0, 1, 1], "class_weight": [0, 1], "label_smoothing": 0.2}
    value, gradient = cross_entropy.value_and_grad(SCORE[:4], [0, 0], **options)
    assert np.isnan(value)
    assert not gradient.any()


def test_sorting_the_keys_beforehand_changes_no_bit():
    event, vector = GRADE > 0, SCORE[::-1]
    groups = sl.Groups(IDS).presorted(cox_breslow.formula.nodes, {"time": GRADE})
    assert all((np.diff(rows) >= 0).all() for rows in groups.rows(GRADE))
    products = (
        cox_breslow.hvp(SCORE, GRADE, event, vector=vector, groups=x) for x in (IDS, groups)
    )
    np.testing.assert_array_equal(*products)


def test_no_elements_make_no_groups():
    value, gradient = ranknet.value_and_grad([], [], groups=[])
    assert np.isnan(value)
    assert gradient.shape == ranknet([], [], groups=[], reduction="none").shape == (0,)
    assert ranknet([], [], groups=[], reduction="sum") == 0


def test_a_group_of_one_has_no_pairs():
    value, gradient = cox_breslow.value_and_grad([3.0, -2], [1, 1], [1, 1], groups=["a", "b"])
    assert (value, *gradient) == (0, 0, 0)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"groups": [1, 2]}, r"`score` has shape \(3,\).* each element, and `groups` has 2"),
        ({"groups": [[1, 2, 3]]}, "one id for each element"),
        ({"groups": [1, np.nan, 2]}, r"no missing id, but groups\[1\] is nan"),
        ({"groups": ["a", np.nan, "b"]}, r"no missing id, but groups\[1\] is nan"),
        ({"groups": ["a", None, "b"]}, "ids that can be sorted"),
        ({"groups": pd.array(["a", None, "b"])}, "missing"),
        ({"groups": [1, 1, 2], "sample_weight": [1, 1, 1]}, "each group, and `groups` has 2"),
        ({"groups": [1, 1, 2], "out": np.empty(2)}, r"`out` of grad takes arrays of shape \(3,\)"),
        ({"groups": [2, 2, 1], "event": [1, 0, 7]}, r"event\[2\] is 7"),
    ],
)
def test_a_mistake_is_named(options, cause):
    with pytest.raises(sl.SymlossError, match=cause):
        cox_breslow.grad([0.0, 1, 2], [1, 2, 3], **{"event": [1, 1, 1]} | options)


def test_only_a_loss_of_rows_takes_groups():
    for kernel in (mse, ordered_logit):
        assert not kernel.signature.takes_groups
    with pytest.raises(TypeError, match="groups"):
        mse([1.0], [1.0], groups=[1])
