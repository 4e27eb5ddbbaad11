"""Every schedule gives what the CPU gives."""

import numpy as np
import pytest

import symloss_kernels as kernels
from symloss.runtime import cuda

pytestmark = pytest.mark.cuda
METHODS = "value", "grad", "value_and_grad", "grad_hess", "hvp"


def flat(results):
    return [x for part in results for x in flat(part)] if isinstance(results, tuple) else [results]


def assert_as_on_cpu(target, method, *arrays, exactly=False, **options):
    """Sums are added in another order. Anything else must have the very same bits."""
    found, expected = target.run(method, *arrays, **options), method(*arrays, **options)
    for mine, theirs in zip(flat(found), flat(expected), strict=True):
        assert (mine.shape, mine.dtype) == (theirs.shape, theirs.dtype)
        tolerance = 0 if exactly else 32 * np.finfo(mine.dtype).eps
        size = np.abs(theirs[np.isfinite(theirs)]).max(initial=0) if mine.ndim else 0
        np.testing.assert_allclose(mine, theirs, rtol=tolerance, atol=tolerance * size)


def binary(rng, shape, dtype=np.float32):
    return (rng.normal(size=shape) * 4).astype(dtype), rng.uniform(size=shape).astype(dtype)


def classes(rng, rows, columns, dtype=np.float32):
    return (rng.normal(size=(rows, columns)) * 3).astype(dtype), rng.integers(columns, size=rows)


def two_tiles(target):
    return 2 * target.limits.threads * target.limits.elementwise_words + 3


def row_length(limits, schedule):
    """One that needs a part of a warp, a warp, a block, a cluster, or more than that holds."""
    cluster = limits.threads * limits.cluster
    teams = {
        "lanes": 2,
        "warp": limits.warp,
        "block": 2 * limits.threads,
        "cluster": 2 * cluster,
    }
    return teams.get(schedule, 5 * cluster) * limits.row_words - 4


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_elementwise_results_have_the_bits_of_the_cpu(target, rng, method, dtype):
    logit, label = binary(rng, two_tiles(target), dtype)
    logit[:6] = np.inf, -np.inf, np.nan, 100, -100, 1e-42
    options = {"vector": label - 1} if method == "hvp" else {}
    method = getattr(kernels.bce_with_logits, method)
    assert_as_on_cpu(target, method, logit, label, reduction="none", exactly=True, **options)


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_blocks_stride_over_more_samples_than_the_grid_holds(target, rng, reduction):
    count = two_tiles(target) * target.limits.most_blocks
    weight = rng.integers(3, size=count).astype(np.uint8)
    method, arrays = kernels.mse.value_and_grad, binary(rng, count)
    assert_as_on_cpu(target, method, *arrays, reduction=reduction)
    assert_as_on_cpu(target, method, *arrays, reduction=reduction, sample_weight=weight)


@pytest.mark.parametrize("odd", [False, True])
@pytest.mark.parametrize("schedule", ["lanes", "warp", "block", "cluster", "streamed"])
def test_a_team_for_each_row(target, sweeps, rng, schedule, odd):
    limits = target.limits
    logits, labels = classes(rng, 3, row_length(limits, schedule) + odd)
    logits[0, labels[0]] = 60
    labels[1] = logits.shape[1] - 1
    assert_as_on_cpu(target, kernels.cross_entropy.value_and_grad, logits, labels)
    ((*_, geometry),) = sweeps
    assert geometry.lanes.width == (1 if odd else 4)
    assert geometry.resident == (schedule != "streamed")
    assert (geometry.team > limits.warp) == (schedule not in ("lanes", "warp"))
    assert geometry.block.cluster == (limits.cluster if schedule in ("cluster", "streamed") else 1)


@pytest.mark.parametrize("columns", [1, 3, 6])
def test_a_thread_for_each_short_row(target, sweeps, rng, columns):
    arrays = classes(rng, target.limits.threads + 3, columns)
    assert_as_on_cpu(target, kernels.cross_entropy.value_and_grad, *arrays, reduction="none")
    assert (sweeps[0].geometry.team, sweeps[0].geometry.staged) == (1, True)


def test_a_thread_for_each_long_row_of_a_transposed_array(target, sweeps, rng):
    logits, labels = classes(rng, target.limits.many_samples, target.limits.row_words + 5)
    assert_as_on_cpu(target, kernels.cross_entropy.grad, np.asfortranarray(logits), labels)
    assert (sweeps[0].geometry.team, sweeps[0].geometry.resident) == (1, False)


@pytest.mark.parametrize("method", METHODS)
def test_class_weights_smoothing_and_ignored_rows(target, rng, method):
    logits, labels = classes(rng, 4, 12, np.float64)
    labels[1], logits[1] = -100, np.nan
    options = {
        "class_weight": rng.uniform(size=12),
        "label_smoothing": 0.1,
        "ignore_index": -100,
    }
    options |= {"vector": rng.normal(size=logits.shape)} if method == "hvp" else {}
    method = getattr(kernels.cross_entropy, method)
    assert_as_on_cpu(target, method, logits, labels, sample_weight=rng.uniform(size=4), **options)


def test_rows_that_are_only_picked_from(target, rng):
    scores, labels = classes(rng, 5, 20)
    assert_as_on_cpu(target, kernels.nll.value, scores, labels.astype(np.float32))
    assert_as_on_cpu(target, kernels.nll.value_and_grad, scores, labels.astype(np.uint8))


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.T,
        lambda x: x[::-1, :, ::2],
        lambda x: x.ravel()[1:],
        lambda x: np.broadcast_to(x[0], x.shape),
        lambda x: x[:0],
        lambda x: x[0, 0, 0, ...],
    ],
)
def test_any_strides(target, rng, view):
    logit, label = map(view, binary(rng, (2, 3, 4)))
    assert_as_on_cpu(target, kernels.mse.value_and_grad, logit, label.copy())


@pytest.mark.parametrize("shape", [(0, 0), (2, 0, 300)])
def test_a_weighted_mean_over_no_rows(target, shape):
    arrays = np.ones(shape), np.ones(shape[:-1], int)
    assert_as_on_cpu(target, kernels.cross_entropy.value_and_grad, *arrays, ignore_index=0)


def test_rows_with_any_strides(target, rng):
    logits = rng.normal(size=(2, 10, 3)).transpose(0, 2, 1)[:, ::-1]
    labels = rng.integers(10, size=(3, 2), dtype=np.int32).T
    assert_as_on_cpu(target, kernels.cross_entropy.value_and_grad, logits, labels, reduction="none")


def test_a_scalar_that_all_samples_share_has_the_sum_of_their_gradients(target, rng):
    location, observed = binary(rng, two_tiles(target))
    method, log_scale = kernels.laplace.value_and_grad, np.array(0.5, np.float32)
    assert_as_on_cpu(target, method, location, log_scale, observed)
    assert_as_on_cpu(target, method, location, 0.5, observed)


@pytest.mark.parametrize("weight", [0.0, 1e-44, 3e38])
def test_means_with_extreme_weights(target, rng, weight):
    weights = np.full(9, weight, np.float32)
    assert_as_on_cpu(target, kernels.mse.value_and_grad, *binary(rng, 9), sample_weight=weights)


@pytest.mark.parametrize("size", [1e-300, 1e-60, 1e-43, 1e60])
def test_float64_weights_beyond_the_range_of_float32(target, size):
    x, y, weight = np.float32([1, 2, 5]), np.float32([0, 0, 1]), size * np.array([1, 3, 4])
    value, gradient = target.run(kernels.mse.value_and_grad, x, y, sample_weight=weight)
    assert value.dtype == gradient.dtype == np.float32
    assert (value, gradient.tolist()) == (77 / 8, [0.25, 1.5, 4])
    assert target.run(kernels.mse, x, y, sample_weight=size) == 7


def test_ordinary_float64_weights_are_rounded_as_on_the_cpu(target, rng):
    (logit, label), weight = binary(rng, (3, 4)), rng.uniform(size=(4, 3)).T
    for weight[2, 1] in (0.5, 1e-60, 1e60, 0):
        options = {"sample_weight": weight, "reduction": "none", "exactly": True}
        assert_as_on_cpu(target, kernels.bce_with_logits.value, logit, label, **options)


@pytest.mark.parametrize("on_device", [False, True])
def test_scalars_and_parameters_beyond_the_range_of_float32(target, on_device):
    move = target.put if on_device else lambda x: x
    scores, labels = target.put((np.float32([[1, 0], [0, 5]]), np.array([0, 1])))
    for weight, right in ((np.array([1e-60, 3e-60]), -4), (np.array(1e-60), -3)):
        assert target.get(kernels.nll(scores, labels, class_weight=move(weight))) == right
    x, weight = target.put(np.float32([2**-100])), move(np.array(2.0**200))
    assert target.get(kernels.mse(x, 0, sample_weight=weight, reduction="sum")) == 1
    cuda.synchronize()


def test_guarded_formulas_with_weights_beyond_the_range_of_float32(target, cancelling):
    x = np.float32([3, 1e-2, 1e-15])
    for size in (1, 1e-60):
        assert_as_on_cpu(target, cancelling.value_and_grad, x, sample_weight=np.full(3, size * 1.0))


def test_a_mean_whose_sum_overflows(target):
    huge, weights = np.full(9, 1e308), np.full(9, 1e308)
    assert_as_on_cpu(target, kernels.l1.value, huge, 0 * huge)
    assert_as_on_cpu(target, kernels.l1.value, huge, 0 * huge, sample_weight=weights)


@pytest.mark.parametrize("type_name", ["float16", "bfloat16"])
def test_narrow_floats_are_read_and_written_directly(target, rng, type_name):
    logits, labels = classes(rng, 3, 16)
    narrow, out = target.put(logits, type_name), target.put(0 * logits, type_name)
    value, gradient = kernels.cross_entropy.value_and_grad(narrow, target.put(labels), out=out)
    expected = kernels.cross_entropy.value_and_grad(target.get(narrow), labels)
    assert gradient is out
    assert target.get(value) == pytest.approx(expected[0], rel=1e-6)
    np.testing.assert_array_equal(target.get(out), target.get(target.put(expected[1], type_name)))


def test_a_factor_on_the_device_scales_derivatives(target, rng):
    arrays, factor = binary(rng, two_tiles(target)), target.put(np.array(4, np.float32))
    out, expected = target.put(0 * arrays[0]), kernels.mse.grad(*arrays)
    kernels.mse.grad(*target.put(arrays), out=cuda.Scaled(out, factor))
    np.testing.assert_array_equal(target.get(out), 4 * expected)
    cuda.rescale(out, factor)
    np.testing.assert_array_equal(target.get(out), 16 * expected)


@pytest.mark.parametrize(("smallest", "has_wide"), [(3, False), (1e-2, True), (1e-15, True)])
def test_flagged_samples_get_more_precision(target, sweeps, cancelling, smallest, has_wide):
    x = np.full(two_tiles(target), 3, np.float32)
    x[[1, -1]] = smallest
    value, gradient = target.run(cancelling.value_and_grad, x, reduction="none")
    np.testing.assert_allclose(gradient, np.expm1(x.astype(float)), rtol=1e-6)
    np.testing.assert_array_equal(value, cancelling.value(x, reduction="none"))
    assert (sweeps[-1].wide is not None) == has_wide


def test_more_samples_for_the_host_than_there_is_room_to_list(target, cancelling, monkeypatch):
    monkeypatch.setattr("symloss.backends.cuda.launch_order._USUAL_ROOM", 2)
    x = np.arange(1, 6) * 1e-40
    assert_as_on_cpu(target, cancelling.value_and_grad, x, sample_weight=np.arange(5) * 1e30)


@pytest.mark.parametrize("schedule", ["lanes", "warp"])
def test_flagged_rows(target, rng, schedule):
    a, b = rng.normal(size=(2, 4, row_length(target.limits, schedule))).astype(np.float32)
    b[0], b[1], a[2] = a[0] + b[0] / 100, a[1], a[2] * 1e-30
    method, labels = kernels.cosine_embedding.value_and_grad, np.array([1, 1, 1, -1])
    found = target.run(method, a, b, labels, reduction="none")
    expected = method(a, b, labels, reduction="none")
    np.testing.assert_allclose(found[0], expected[0], rtol=1e-4)
    for mine, theirs in zip(np.vstack(found[1]), np.vstack(expected[1]), strict=True):
        np.testing.assert_allclose(mine, theirs, atol=1e-5 * abs(theirs).max())
