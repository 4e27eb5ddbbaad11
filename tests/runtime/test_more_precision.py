"""Flagged samples go on to twice the precision, and from there to Arb."""

import math

import numpy as np
import pytest
from flint import arb, ctx

from symloss.backends.cpu.records import MAX_UNRESOLVED
from symloss.functions import exp, sigmoid
from symloss.interpret import exact
from symloss.ir import signature as s
from symloss.ir.ops import at_label, pick, row_sum, uncancelled, where, widened
from symloss.ir.signature import Array, Parameter

both_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def reference(x):
    with ctx.workprec(400):
        return np.array([float(arb(float(t)).expm1() - float(t)) for t in x.flat]).reshape(x.shape)


@pytest.fixture
def exact_samples(monkeypatch):
    """The sizes of the batches that reach Arb."""
    sizes, evaluate = [], exact.evaluate

    def counted(*arguments, **options):
        results = evaluate(*arguments, **options)
        sizes.append(len(results[0]))
        return results

    monkeypatch.setattr(exact, "evaluate", counted)
    return sizes


@both_dtypes
@pytest.mark.parametrize("order", "CF")
def test_every_tier_is_accurate_and_weighted(cancelling, rng, exact_samples, dtype, order):
    x = rng.choice([3, 0.01], (100, 90)) * (1 + rng.random((100, 90)))
    x[7, 3] = x[90, 80] = 1e-14
    x, w = np.asarray(x, dtype, order), rng.random(x.shape).astype(dtype)
    tolerance = 16 * np.finfo(dtype).eps
    values = cancelling(x, sample_weight=w, reduction="none")
    np.testing.assert_allclose(values, w * reference(x), rtol=tolerance)
    assert exact_samples == [2]
    value, gradient = cancelling.value_and_grad(x, sample_weight=w)
    np.testing.assert_allclose(value, np.average(reference(x), weights=w), rtol=tolerance)
    np.testing.assert_allclose(gradient, w * np.expm1(x) / w.sum(dtype=float), rtol=tolerance)


@both_dtypes
def test_an_exact_cancellation_at_a_start_of_zero_needs_no_arb(make_kernel, exact_samples, dtype):
    def value(x, y):
        return widened(1 - exp(-2 * x) * y * y + (2 * sigmoid(x) - 1))

    arrays = Array("x", s.REAL), Array("y", s.REAL)
    kernel = make_kernel("start", arrays, (), [value, *[lambda *inputs: [0]] * 3])
    assert kernel(np.zeros(3, dtype), dtype([1, -1, 2]), reduction="none").tolist() == [0, 0, -3]
    assert not exact_samples


def test_more_exact_samples_than_one_run_reports(cancelling, rng):
    x = 1e-30 * (1 + rng.random(MAX_UNRESOLVED + 100))
    value, gradient = cancelling.value_and_grad(x, reduction="sum")
    assert value == pytest.approx((x * x / 2).sum(), rel=1e-14, abs=0)
    np.testing.assert_allclose(gradient, x, rtol=1e-15)
    assert cancelling(1e-30) == pytest.approx(5e-61, rel=1e-15, abs=0)


def test_flagging_leaves_results_independent_of_the_threads(cancelling, rng):
    x = rng.choice([3, 0.01, 1e-30], 200_000, p=[0.5, 0.4999, 0.0001])
    results = [cancelling.value_and_grad(x, n_threads=n) for n in (1, 2, 5)]
    np.testing.assert_equal(results[1:], [results[0]] * 2)


@both_dtypes
def test_a_formula_that_is_always_widened_has_no_first_tier(make_kernel, dtype):
    functions = [lambda x: widened(exp(x) - 1 - x), *[lambda *inputs: [0]] * 3]
    kernel = make_kernel("widened", [Array("x", s.REAL)], (), functions)
    x = np.array([1e-3, 2, math.nan, 3], dtype)
    values = kernel(x, sample_weight=[1, 2, 1, 0], reduction="none")
    np.testing.assert_allclose(values, reference(x) * [1, 2, 1, 0], rtol=4 * np.finfo(dtype).eps)
    assert "fmadd" not in kernel.assembly("value", dtype)


def test_samples_that_do_not_count_are_never_flagged(cancelling, exact_samples):
    values = cancelling([1e-30, math.nan], sample_weight=[0, 1], reduction="none")
    np.testing.assert_equal(values, [0, math.nan])
    assert not exact_samples


@both_dtypes
@pytest.mark.parametrize("columns", [4, 100])
@pytest.mark.parametrize("factors", [(1, 1e6, 1e35), (1e6, 1e35)], ids=["some", "all"])
def test_flagged_rows(make_kernel, rng, dtype, columns, factors):
    def rest(x, y, w):
        return uncancelled(row_sum(w * x) - pick(w * x, y), pick(w * x, y) / 4)

    functions = [rest, lambda x, y, w: [where(at_label(y), 0, rest(x, y, w))]]
    arrays = Array("x", s.POSITIVE, True), Array("y", s.LABEL)
    parameters = [Parameter("w", s.POSITIVE, vector=True)]
    kernel = make_kernel("rest", arrays, parameters, functions + [lambda *inputs: [0]] * 2)
    x, y = (1 + rng.random((50, columns))).astype(dtype), rng.integers(columns, size=50)
    hot, w = np.arange(columns) == y[:, None], rng.choice([1, 2], columns)
    x[hot] *= rng.choice(factors, 50)
    expected = np.where(hot, 0, w * x).sum(1)
    value, gradient = kernel.value_and_grad(x, y, w=w, reduction="none")
    tolerance = 16 * np.finfo(dtype).eps
    np.testing.assert_allclose(value, expected, rtol=tolerance)
    np.testing.assert_allclose(gradient, np.where(hot, 0, expected[:, None]), rtol=tolerance)


@pytest.mark.parametrize("stored", ["?", "i8", "f4"])
def test_flagged_and_special_samples_beside_arrays_of_other_dtypes(make_kernel, rng, stored):
    def value(x, y):
        return uncancelled(exp(x) - 1 - x, 0.25) * (1 + y)

    arrays = Array("x", s.REAL), Array("y", s.BINARY)
    kernel = make_kernel("scaled", arrays, (), [value, *[lambda *inputs: [0]] * 3])
    x, (y, w) = rng.choice([3, 1e-4], 5003), rng.integers(2, size=(2, 5003)).astype(stored)
    x[4000], w[4000] = math.nan, 0
    expected = np.nan_to_num(reference(x)) * (1.0 + y) * w
    np.testing.assert_allclose(kernel(x, y, sample_weight=w, reduction="none"), expected, 1e-14)
    for _ in range(2):
        assert kernel(x, y, sample_weight=w) == pytest.approx(expected.sum() / w.sum(), rel=1e-14)
