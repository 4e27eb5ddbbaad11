"""Kernels inside users' own Numba code."""

import pickle
import platform
import re
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest

import symloss as sl
import symloss_kernels as kernels
from symloss.backends.cpu.jit import inline
from symloss.calls.argument_checks import flattened
from symloss.errors import InputError, InputTypeError, SelfCheckError
from symloss.functions import exp
from symloss.ir.ops import row_sum, uncancelled, widened
from symloss.ir.signature import REAL, Array

bce = kernels.bce_with_logits
OUTSIDE = "`target` takes probabilities, from 0 to 1, but it is 2.0"


@pytest.fixture
def samples(rng):
    z = np.r_[rng.normal(size=500) * 5, 40, -40, 700, -745, np.inf, -np.inf, np.nan, 0, 1e-300]
    return rng.permutation(z), rng.choice([0, 1, 0.3], len(z))


def loop_of(function, **options):
    @numba.njit(**options)
    def loop(z, y):
        results = np.empty_like(z)
        for i in numba.prange(len(z)):
            results[i] = function(z[i], y[i])
        return results

    return loop


def nesting(results):
    return list(map(nesting, results)) if isinstance(results, tuple) else np.shape(results)


def spoilt(y):
    """The last sample falls to a worker thread, whose exceptions Numba drops."""
    return np.r_[y[:-1], 2].astype(y.dtype)


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        (np.float64, {"fastmath": True}),
        (np.float64, {"parallel": True}),
        pytest.param(np.float32, {}, marks=pytest.mark.slow),
    ],
)
def test_a_loop_has_the_kernels_bits_and_its_errors(samples, dtype, options):
    z, y = (x.astype(dtype) for x in samples)
    loop = loop_of(bce.jit("grad"), **options)
    np.testing.assert_array_equal(loop(z, y), bce.grad(z, y, reduction="none"), strict=True)
    with pytest.raises(InputError, match=OUTSIDE):
        loop(z, spoilt(y))
    if platform.machine() == "x86_64" and "parallel" not in options:
        own = loop.inspect_asm(loop.signatures[0])
        assert len(re.findall(r"vfmadd\d+p[sd]", own)) >= 8


def test_an_error_leaves_prange_through_a_helper(samples):
    grad = bce.jit("grad")

    @numba.njit
    def helper(z, y, factor=1.0):
        return factor * grad(z, target=y)

    @numba.njit(parallel=True)
    def total(z, y):
        result = 0.0
        for i in numba.prange(len(z)):
            result += helper(z[i], y=y[i])
        return result

    z, y = np.nan_to_num(samples[0]), samples[1]
    assert total(z, y) == pytest.approx(bce.grad(z, y, reduction="sum").sum())
    with pytest.raises(InputError, match=OUTSIDE):
        total(z, spoilt(y))


@pytest.mark.slow
def test_an_error_leaves_prange_through_an_overload_and_a_method(samples):
    grad = bce.jit("grad")

    @numba.extending.register_jitable
    def overloaded(z, y):
        return grad(z, y)

    @numba.experimental.jitclass
    class Model:
        bias: float

        def __init__(self):
            self.bias = 0.0

        def slope(self, z, y):
            return grad(z + self.bias, y)

    @numba.njit(parallel=True)
    def by_method(z, y):
        model, results = Model(), np.empty_like(z)
        for i in numba.prange(len(z)):
            results[i] = model.slope(z[i], y[i])
        return results

    z, y = samples
    for loop in (loop_of(overloaded, parallel=True), by_method):
        np.testing.assert_array_equal(loop(z, y), bce.grad(z, y, reduction="none"))
        with pytest.raises(InputError, match=OUTSIDE):
            loop(z, spoilt(y))


def _zipped(grad, z, y):
    total = 0.0
    for sample in zip(z, y):  # noqa: B905
        total += grad(*sample)
    return total


def _nested(grad, z, y):
    total = 0.0
    for half in numba.prange(2):
        for i in range(half, len(z), 2):
            total += grad(z[i], y[i])
    return total


def _left_early(grad, z, y):
    total = 0.0
    for i in range(len(z) + 5):
        if i == len(z):
            break
        total += grad(z[i], y[i])
    return total


def _in_two_loops(grad, z, y):
    total = 0.0
    for i in numba.prange(len(z)):
        total += grad(z[i], y[i]) + grad(z[i], 0)
    for i in numba.prange(len(z)):
        total -= grad(z[i], 0)
    return total


def _listed(grad, z, y):
    return np.array([grad(z[i], y[i]) for i in range(len(z))]).sum()


@pytest.mark.slow
@pytest.mark.parametrize("loop", [_zipped, _nested, _left_early, _in_two_loops, _listed])
def test_loops_of_every_shape_give_the_sum_or_raise(rng, loop):
    total, grad = numba.njit(loop, parallel=loop in (_nested, _in_two_loops)), bce.jit("grad")
    z, y = rng.random((2, 101))
    assert total(grad, z, y) == pytest.approx(bce.grad(z, y, reduction="sum").sum())
    with pytest.raises(InputError, match=OUTSIDE):
        total(grad, z, spoilt(y))


def test_a_loop_that_cannot_vectorise_stops_at_the_bad_sample():
    grad = bce.jit("grad")

    @numba.njit
    def descend(y, weights):
        for i in range(len(y)):
            slope = grad(weights.sum(), y[i])
            for j in range(len(weights)):
                weights[j] -= slope

    weights = np.zeros(2)
    with pytest.raises(InputError, match=OUTSIDE):
        descend(np.array([1.0, 2, 1]), weights)
    assert weights.tolist() == [0.5, 0.5]


def test_numba_code_can_catch_the_error():
    grad = bce.jit("grad")

    @numba.njit
    def count_bad(y):
        count = 0
        for label in y:
            try:
                grad(0.0, label)
            except Exception:
                count += 1
        return count

    assert count_bad(np.array([2.0, 1, -1, 0])) == 2


@pytest.mark.slow
def test_threads_without_the_gil_reach_every_precision_and_keep_their_own_errors(cancelling):
    value = cancelling.jit("value")

    @numba.njit(nogil=True)
    def values(x):
        return [value(t) for t in x]

    x = np.array([3, 0.01, 1e-25] * 5)
    loop, z = loop_of(bce.jit("grad"), nogil=True), np.zeros(5000)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(values, [x] * 4))
        outcomes = [pool.submit(loop, z, z + i % 2 * 2) for i in range(8)]
    assert found == [cancelling(x, reduction="none").tolist()] * 4
    assert found[0][2] == pytest.approx(0.5e-50, rel=1e-14, abs=0)
    assert [x.exception() is None for x in outcomes] == [True, False] * 4


@pytest.mark.slow
def test_rows_under_prange(rng):
    options = {"class_weight": [1, 2, 5], "ignore_index": -100}
    both = kernels.cross_entropy.jit("value_and_grad", **options)

    @numba.njit(parallel=True)
    def run(z, labels, values, gradients):
        for i in numba.prange(len(z)):
            values[i], gradients[i] = both(z[i], labels[i])

    z, labels = rng.normal(size=(3, 40)).T * 30, rng.choice(np.int8([0, 1, 2, -100]), 40)
    z[3, 1] = -np.inf
    results = np.empty(40), np.empty((40, 3))
    run(z, labels, *results)
    wanted = kernels.cross_entropy.value_and_grad(z, labels, reduction="none", **options)
    for found, right in zip(results, wanted, strict=True):
        np.testing.assert_allclose(found, right, rtol=1e-14)
    labels[-1] = 3
    with pytest.raises(InputError, match="where K = 3, but it is 3"):
        run(z, labels, *results)
    with pytest.raises(InputError, match="`class_weight` and `logits` must have the same length"):
        both(z[:4, 0][::2], labels[0])


@pytest.mark.slow
def test_a_decorated_loss_of_two_arrays_with_a_parameter():
    @sl.loss(wrt=("a", "b"))
    def product(a: sl.Real, b: sl.Real, *, scale: sl.Positive):
        return scale * a**2 * b

    both = pickle.loads(pickle.dumps(product.jit("value_and_grad", scale=2)))
    assert both(3, 5.0) == (90, (60, 18))
    with pytest.raises(InputTypeError, match="needs its parameter `scale`"):
        product.jit("value")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "method"),
    [("gaussian", "grad_hess"), ("gaussian", "hvp"), ("cosine_embedding", "value_and_grad")],
)
def test_results_of_two_arrays_are_nested_like_the_kernels(rng, name, method):
    kernel, shape = getattr(kernels, name), (37,) * (name != "gaussian")
    a, b, u, v = rng.normal(size=(4, *shape)).astype(np.float32)
    vector = {"vector": (u, v)} if method == "hvp" else {}
    found = kernel.jit(method)(a, b, 1, *vector.values())
    wanted = getattr(kernel, method)(a, b, 1, reduction="none", **vector)
    assert nesting(found) == nesting(wanted)
    for ours, right in zip(flattened(found), flattened(wanted), strict=True):
        np.testing.assert_allclose(ours, right, rtol=1e-5, atol=1e-8)


@pytest.mark.slow
def test_rows_of_any_length_with_labels_held_as_floats(rng):
    value = kernels.cross_entropy.jit("value", label_smoothing=0.1)
    for columns in (1, 2, 17, 5000):
        z = rng.normal(size=columns)
        assert value(z, 0.0) == pytest.approx(kernels.cross_entropy(z, 0, label_smoothing=0.1))
    for row, label, message in ((z, 0.5, "whole numbers"), (z[:0], 0, "`logits` is empty")):
        with pytest.raises(InputError, match=message):
            value(row, float(label))


@pytest.mark.slow
def test_a_parameter_too_small_for_float32_is_not_lost():
    z, y = np.float32([-1e30, 1])
    assert bce.jit("value", pos_weight=1e-60)(z, y) == pytest.approx(1e-30, rel=1e-6, abs=0)


@pytest.mark.slow
def test_a_row_that_always_needs_twice_the_precision_and_sometimes_arb(make_kernel):
    def slopes(x, *vector):
        return [widened(uncancelled(exp(x) - 1, exp(x) / 4))]

    arrays = [Array("x", REAL, vector=True)]
    kernel = make_kernel("growth", arrays, (), [lambda x: row_sum(exp(x) - x), *[slopes] * 3])
    for x in np.array([[3, 0.01], [3, 1e-25]]):
        np.testing.assert_allclose(kernel.jit("grad")(x), np.expm1(x), rtol=1e-15)


def test_mistakes_are_named():
    with pytest.raises(InputError, match="`method` takes one of value, grad"):
        bce.jit("gradient")
    with pytest.raises(InputTypeError, match="no parameter `reduction`; it has pos_weight"):
        bce.jit("grad", reduction="sum")
    with pytest.raises(InputError, match="`pos_weight` takes numbers that are 0 or more"):
        bce.jit("grad", pos_weight=-1)
    with pytest.raises(numba.TypingError, match="`logit` takes one real number for each sample"):
        bce.jit("grad")(np.zeros(3), 1.0)


def test_numba_does_not_cache_code_that_holds_addresses():
    grad = bce.jit("grad")
    assert grad(0.0, 1.0) == -0.5
    assert all(x.library.has_dynamic_globals for x in grad.overloads.values())


def test_the_self_check_notices_a_lost_run_time_check(monkeypatch):
    monkeypatch.setattr(inline, "_passes", lambda printer, check, value: inline.ir.IntType(1)(1))
    with pytest.raises(SelfCheckError, match="inlined"):
        kernels.gamma.jit("grad")
