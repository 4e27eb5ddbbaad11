import dask
import dask.array as da
import numpy as np
import pytest
import sympy as sp
from distributed import Client, LocalCluster

import symloss as sl
from symloss.errors import InputError
from symloss.integrations import dask as lazy
from symloss_kernels import bce_with_logits, cross_entropy, gaussian, mse, ordered_logit

N, K = 50, 4
UNEVEN = (1, 30, 0, 7, 12)
rng = np.random.default_rng(0)
Z, Y, W = rng.normal(size=N), rng.random(N), rng.random(N)
LOGITS, LABELS = rng.normal(size=(N, K)), rng.integers(K, size=N)


def chunked(x):
    return da.from_array(x, (UNEVEN, *[2] * (x.ndim - 1)))


def assert_same(result, expected):
    if isinstance(expected, tuple):
        for part, expected_part in zip(result, expected, strict=True):
            assert_same(part, expected_part)
        return
    assert isinstance(result, da.Array)
    assert result.dtype == expected.dtype
    tolerance = 50 * np.finfo(expected.dtype).eps
    np.testing.assert_allclose(result.compute(), expected, rtol=tolerance, strict=True)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("method", ["value", "grad", "value_and_grad", "grad_hess", "hvp"])
def test_every_method_gives_the_local_result(method, reduction):
    options = {"reduction": reduction, "sample_weight": W}
    local = options | ({"vector": (Y, W)} if method == "hvp" else {})
    options |= {"vector": (chunked(Y), W)} if method == "hvp" else {}
    result = getattr(lazy, method)(gaussian, chunked(Z), da.from_array(W, 9), Y, **options)
    assert_same(result, getattr(gaussian, method)(Z, W, Y, **local))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("smoothing", [0.0, 0.2])
def test_mean_with_class_weights_ignored_rows_and_weightless_chunks(dtype, smoothing):
    labels, weights, logits = LABELS.copy(), W.copy(), LOGITS.astype(dtype)
    labels[0], labels[31:38], weights[38:] = -1, 2, 0
    options = {"class_weight": [1, 3, 0, 0.5], "ignore_index": -1, "label_smoothing": smoothing}
    result = lazy.value_and_grad(
        cross_entropy, chunked(logits), labels, sample_weight=chunked(weights), **options
    )
    expected = cross_entropy.value_and_grad(logits, labels, sample_weight=weights, **options)
    assert_same(result, expected)
    assert result[1].chunks == (UNEVEN, (K,))


def test_denominator():
    weights = np.array([1, 3, 0, 0.5])
    options = {"class_weight": weights, "ignore_index": 0, "sample_weight": W}
    expected = np.sum(W * weights[LABELS], where=LABELS != 0)
    assert cross_entropy.denominator(LOGITS, LABELS, **options) == pytest.approx(expected)
    assert mse.denominator(Z, Y) == N
    assert mse.denominator(Z, Y, sample_weight=0) == 0


@pytest.mark.parametrize("scale", [0, 1e-40, 1e38])
def test_extreme_weights(scale):
    z, y, w = (x.astype(np.float32) for x in (Z, Y, W * scale))
    result = lazy.value_and_grad(mse, chunked(z), y, sample_weight=w)
    assert_same(result, mse.value_and_grad(z, y, sample_weight=w))


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_chunks_of_unknown_size(reduction):
    keep = chunked(Z) > 0
    arrays = chunked(LOGITS)[keep], chunked(LABELS)[keep]
    result = lazy.value_and_grad(cross_entropy, *arrays, reduction=reduction)
    expected = cross_entropy.value_and_grad(LOGITS[Z > 0], LABELS[Z > 0], reduction=reduction)
    assert_same(result, expected)


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize(
    "arrays",
    [
        (da.from_array(LOGITS, (7, 3)), da.from_array(LOGITS**2, (11, 2))),
        (chunked(Z), 0.5),
        (0.5, chunked(Z)),
        (chunked(Y).max(), chunked(Z)),
        (da.from_array(np.array(2.0)), 1),
        (Z, list(Y)),
        (chunked(Z)[:0], Y[:0]),
    ],
)
def test_ranks_scalars_and_local_arrays(arrays, reduction):
    expected = mse.value_and_grad(*dask.compute(*arrays), reduction=reduction)
    assert_same(lazy.value_and_grad(mse, *arrays, reduction=reduction), expected)


def test_reads_only_the_predictions_that_are_asked_for():
    seen = []

    def watch(block):
        seen.append(len(block))
        return block

    z = chunked(Z).map_blocks(watch, meta=np.empty(0))
    gradient = lazy.grad(bce_with_logits, z, chunked(Y), sample_weight=chunked(W))
    assert seen == []
    assert_same(gradient.blocks[3], bce_with_logits.grad(Z, Y, sample_weight=W)[31:38])
    assert seen == [7]


def test_results_of_different_calls_do_not_collide():
    z, y = chunked(Z), chunked(Y)
    calls = [(mse, {}), (bce_with_logits, {}), (bce_with_logits, {"pos_weight": 2})]
    results = dask.compute(*(lazy.value(kernel, z, y, **x) for kernel, x in calls))
    assert results == pytest.approx([kernel(Z, Y, **x) for kernel, x in calls])


def test_mistakes_of_the_whole_are_raised_at_once():
    unknown = chunked(Z)[chunked(Z) > 0]
    for arrays, options, message in [
        ((chunked(Z)[:, None], chunked(Y)), {}, r"\(50,\).*\(50, 1\)"),
        ((chunked(Z), Y[:49]), {}, r"\(49,\).*\(50,\)"),
        ((chunked(Z), Y), {"pos_weight": -1}, "pos_weight"),
        ((chunked(Z), Y), {"out": Z.copy()}, "`out`"),
        ((chunked(Z + 1j), Y), {}, "complex"),
        ((unknown, Y[Z > 0]), {}, "compute_chunk_sizes"),
        ((unknown, da.from_array(Y, 25)[da.from_array(Z, 25) > 0]), {}, "chunked differently"),
    ]:
        with pytest.raises(sl.SymlossError, match=message):
            lazy.grad(bce_with_logits, *arrays, **options)


def test_a_bad_value_is_reported_with_its_index_in_the_whole():
    labels, weights = LABELS.copy(), W.copy()
    labels[40], weights[33] = 9, -2
    with pytest.raises(sl.InputError, match=r"label\[40\] is 9"):
        lazy.value(cross_entropy, chunked(LOGITS), labels).compute()
    with pytest.raises(sl.InputError, match=r"sample_weight\[33\] is -2"):
        lazy.value(mse, chunked(Z), Y, sample_weight=weights).compute()
    keep = chunked(labels) >= 0
    with pytest.raises(sl.InputError, match=r"in chunk \(4,\).*label\[2\] is 9"):
        lazy.value(cross_entropy, chunked(LOGITS)[keep], chunked(labels)[keep]).compute()


@pytest.mark.slow
def test_a_users_loss_on_worker_processes():
    @sl.loss
    def cauchy(prediction: sl.Real, target: sl.Real, *, scale: sl.Positive = 1.0):
        return sp.log(1 + ((prediction - target) / scale) ** 2)

    result = lazy.value_and_grad(cauchy, chunked(Z), chunked(Y), scale=2, sample_weight=W)
    expected = cauchy.value_and_grad(Z, Y, scale=2, sample_weight=W)
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, processes=True, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster):
        assert_same(result, expected)


WHOLE_GROUPS = (7, 0, 4, 9)
# Neither sorted nor side by side, but each in one chunk.
IDS = np.array(list("eebebeb" + "aaaf" + "cdcdcdcdd"), object)
SCORES, VALUES = rng.normal(size=(2, len(IDS)))
CHOICES, GROUP_WEIGHTS = np.array([2, 1, 3, 4, 0, 0]), rng.random(6)
LEVELS = rng.integers(3, size=len(IDS))


def by_groups(x):
    return da.from_array(x, (WHOLE_GROUPS,))


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("method", ["value_and_grad", "hvp"])
def test_groups_give_the_local_result(method, reduction):
    options = {"reduction": reduction} | ({"vector": VALUES} if method == "hvp" else {})
    expected = getattr(cross_entropy, method)(
        SCORES, CHOICES, groups=IDS, sample_weight=GROUP_WEIGHTS, **options
    )
    for ids, weights in (
        (by_groups(IDS), da.from_array(GROUP_WEIGHTS, 4)),
        (list(IDS), GROUP_WEIGHTS),
    ):
        result = getattr(lazy, method)(
            cross_entropy, by_groups(SCORES), CHOICES, groups=ids, sample_weight=weights, **options
        )
        assert_same(result, expected)


def test_groups_in_chunks_of_unknown_size():
    ids = by_groups(np.unique(IDS, return_inverse=True)[1])
    result = lazy.value_and_grad(cross_entropy, by_groups(SCORES)[ids > 0], 0, groups=ids[ids > 0])
    assert_same(result, cross_entropy.value_and_grad(SCORES[IDS != "a"], 0, groups=IDS[IDS != "a"]))


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_a_group_in_two_chunks_raises(reduction):
    gradient = lazy.grad(
        cross_entropy, da.from_array(SCORES, 10), 0, groups=IDS, reduction=reduction
    )
    result = lazy.grad(cross_entropy, da.from_array(SCORES, 5), 0, groups=IDS, reduction=reduction)
    assert gradient.compute().shape == SCORES.shape
    with pytest.raises(InputError, match="group b is in chunks 0 and 1"):
        result[:1].compute()


def test_errors_with_groups_give_places_in_the_whole():
    with pytest.raises(InputError, match=r"`logits` has shape \(20,\), `groups` has shape \(19,\)"):
        lazy.value(cross_entropy, by_groups(SCORES), 0, groups=IDS[1:])
    with pytest.raises(InputError, match="one value for each group, and `groups` has 6"):
        lazy.value(cross_entropy, by_groups(SCORES), CHOICES[1:], groups=IDS).compute()
    weights = np.where(np.arange(6) == 4, -1, GROUP_WEIGHTS)
    with pytest.raises(InputError, match=r"sample_weight\[4\] is -1"):
        lazy.value(cross_entropy, by_groups(SCORES), 0, groups=IDS, sample_weight=weights).compute()
    ids = np.where(np.arange(20) == 12, np.nan, np.repeat([0, 1, 2, 3], WHOLE_GROUPS))
    with pytest.raises(InputError, match=r"groups\[12\] is nan"):
        lazy.value(cross_entropy, by_groups(SCORES), 0, groups=by_groups(ids)).compute()


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.slow
def test_a_learned_vector_has_the_sum_of_its_derivatives(reduction):
    options = {"cuts": [-0.5, 0.7], "reduction": reduction}
    result = lazy.value_and_grad(ordered_logit, by_groups(SCORES), LEVELS, **options)
    assert_same(result, ordered_logit.value_and_grad(SCORES, LEVELS, **options))


@pytest.mark.slow
def test_a_learned_number_has_the_sum_of_its_derivatives():
    @sl.loss(wrt=("prediction", "slope"))
    def scaled(prediction: sl.Real, target: sl.Real, *, slope: sl.Real = 2.0):
        return (slope * prediction - target) ** 2

    assert_same(
        lazy.value_and_grad(scaled, by_groups(SCORES), VALUES),
        scaled.value_and_grad(SCORES, VALUES),
    )
