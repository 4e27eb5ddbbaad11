"""Compiled kernels against NumPy and the interpreter, on every schedule."""

import math

import numpy as np
import pytest

from symloss import interpret
from symloss.functions.exponential import exp
from symloss.functions.logarithmic import log, power
from symloss.ir import signature as s
from symloss.ir.graph import Type
from symloss.ir.ops import at_label, pick, row_length, row_sum, sqrt, where
from symloss.ir.signature import Array, Parameter
from symloss.passes import precision

both_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def close(actual, expected, dtype, size=None):
    tolerance = 16 * np.finfo(dtype).eps
    size = np.abs(expected).max() if size is None else size
    assert actual.dtype == dtype
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance * size)


@both_dtypes
@pytest.mark.parametrize("count", [1, 15, 17, 4097, 100_003])
def test_elementwise_methods(logistic, rng, dtype, count):
    z, v = rng.normal(size=(2, count)).astype(dtype)
    y, w = rng.random((2, count)).astype(dtype)
    p, share = 1 / (1 + np.exp(-z.astype(float))), w / w.sum(dtype=float)
    value = -(share * (3 * y * np.log(p) + (1 - y) * np.log1p(-p))).sum()
    gradient = share * ((1 - y) * p - 3 * y * (1 - p))
    hessian = share * (1 + 2 * y) * p * (1 - p)
    options = {"pos_weight": 3, "sample_weight": w}
    results = [
        (logistic(z, y, **options), value),
        (logistic.grad(z, y, **options), gradient),
        *zip(logistic.value_and_grad(z, y, **options), (value, gradient), strict=True),
        *zip(logistic.grad_hess(z, y, **options), (gradient, hessian), strict=True),
        (logistic.hvp(z, y, vector=v, **options), hessian * v),
    ]
    for actual, expected in results:
        close(actual, expected, dtype)


@both_dtypes
@pytest.mark.parametrize(
    "shape",
    [(50, 1), (700, 2), (333, 3), (100, 7), (99, 17), (40, 64), (37, 65), (21, 1001), (3, 9001)],
)
def test_row_methods(softmax, rng, dtype, shape):
    z, v = rng.normal(size=(2, *shape)).astype(dtype)
    y, c = rng.integers(shape[1], size=shape[0]), rng.random(shape[1]).astype(dtype)
    p = np.exp(z.astype(float))
    p /= p.sum(1, keepdims=True)
    hot, share = np.arange(shape[1]) == y[:, None], c[y, None] / c[y].sum(dtype=float)
    value, gradient = softmax.value_and_grad(z, y, class_weight=c)
    close(value, -(share * hot * np.log(p)).sum(), dtype)
    close(gradient, share * (p - hot), dtype)
    close(softmax.grad_hess(z, y, reduction="none")[1], p * (1 - p), dtype)
    product = p * (v - (p * v).sum(1, keepdims=True))
    close(softmax.hvp(z, y, vector=v, reduction="sum"), product, dtype, size=1)


def test_several_differentiated_arrays_give_tuples(dot, rng):
    a, u, v = rng.normal(size=(3, 20, 5))
    b, y = -rng.random((20, 5)), rng.choice([-1, 1], (20, 1))
    value, gradients = dot.value_and_grad(a, b, y[:, 0], reduction="none")
    close(value, (y * a * b).sum(1), np.float64)
    np.testing.assert_array_equal(gradients, (y * b, y * a))
    products = dot.hvp(a, b, y[:, 0], vector=(u, v), reduction="sum")
    assert isinstance(products, tuple)
    np.testing.assert_array_equal(products, (y * v, y * u))
    assert np.shape(dot.grad_hess(a, b, y[:, 0])) == (2, 2, 20, 5)


@pytest.mark.parametrize("columns", [5, 40, 100])
def test_picks_of_expressions_and_two_labels(make_kernel, rng, columns):
    def value(x, a, b):
        return pick(x * x / row_length(), a) - pick(x / row_sum(x), b) + a

    arrays = Array("x", s.POSITIVE, True), Array("a", s.LABEL), Array("b", s.LABEL)
    unused = [lambda *inputs: [0]] * 3
    x, (a, b) = 1 + rng.random((30, columns)), rng.integers(columns, size=(2, 30))
    expected = x[range(30), a] ** 2 / columns - x[range(30), b] / x.sum(1) + a
    kernel = make_kernel("picks", arrays, (), [value, *unused])
    close(kernel(x, a, b, reduction="none"), expected, np.float64)


@pytest.fixture(scope="module")
def operations(make_kernel):
    """Between them its outputs have every machine operation, ldexp and exponent at their limits."""
    functions = (
        lambda x, p: exp(x),
        lambda x, p: [log(abs(x))],
        lambda x, p: [power(abs(x), p) / sqrt(1 + x * x)],
        lambda x, p, v: [0],
    )
    return make_kernel("operations", [Array("x", s.REAL)], [Parameter("p", s.REAL)], functions)


def across_the_range(rng, dtype):
    limits = np.finfo(dtype)
    sizes = np.exp2(rng.uniform(limits.minexp - limits.nmant, limits.maxexp - 1, 3000))
    near_limits = rng.uniform(0.9, 1.25, 2000) * math.log(limits.max)
    values = np.concatenate([sizes, near_limits, [0, math.inf]]).astype(dtype)
    return np.concatenate([values, -values])


def interpreted(kernel, x):
    formula = kernel.formula
    outputs = [formula.value, *formula.gradient, *formula.outputs["hessian_diagonal"]]
    machine = precision.lower(outputs, Type(x.dtype.name)).outputs
    return [y[:, 0] for y in interpret.evaluate(machine, {"x": x[:, None], "p": 0.3})]


@both_dtypes
def test_compiled_code_has_the_interpreters_bits(operations, rng, dtype):
    x, options = across_the_range(rng, dtype), {"p": 0.3, "reduction": "none"}
    compiled = [operations(x, **options), *operations.grad_hess(x, **options)]
    np.testing.assert_array_equal(compiled, interpreted(operations, x))


def test_a_cpu_without_avx512_gets_the_same_bits(operations, softmax, rng, in_new_process):
    from llvmlite.binding import get_host_cpu_features

    if not get_host_cpu_features().get("avx2"):
        pytest.skip("this CPU is not an x86 with AVX2")
    xs = [across_the_range(rng, dtype) for dtype in (np.float32, np.float64)]
    rows = [rng.normal(size=(37, k)).astype(np.float32) for k in (3, 21, 101)]
    labels = rng.integers(3, size=37)
    script = """
        assert "zmm" not in operations.assembly("value", "float32")
        for x, expected in zip(xs, bits):
            results = operations.grad_hess(x, p=0.3, reduction="none")
            np.testing.assert_array_equal(results, expected[1:])
        for z, expected in zip(rows, fused):
            np.testing.assert_equal(softmax.value_and_grad(z, labels), expected)
    """
    in_new_process(
        script,
        {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"},
        **{"operations": operations, "xs": xs, "bits": [interpreted(operations, x) for x in xs]},
        **{"softmax": softmax, "rows": rows, "labels": labels},
        fused=[softmax.value_and_grad(z, labels) for z in rows],
    )


@both_dtypes
def test_long_sums_keep_their_digits(square, dot, dtype):
    tenth = dtype(0.1)
    limit = 2 * np.finfo(dtype).eps
    assert abs(square(np.broadcast_to(tenth, 10**7), 0) / (tenth * tenth) - 1) <= limit
    row = np.full(131_072, tenth)
    assert abs(dot(row, -np.ones_like(row), -1) / (131_072 * tenth) - 1) <= limit


@both_dtypes
def test_a_finite_mean_does_not_overflow(square, dtype):
    x = np.full(5000, np.sqrt(np.finfo(dtype).max) / 2, dtype)
    value, gradient = square.value_and_grad(x, 0)
    close(value, x[0] * x[0], dtype)
    close(gradient, 2 * x / 5000, dtype)
    assert square(x, 0, reduction="sum") == math.inf


@both_dtypes
@pytest.mark.parametrize("size", ["max", "smallest_subnormal"])
def test_the_size_of_the_weights_does_not_matter(square, rng, dtype, size):
    x = rng.normal(size=1000).astype(dtype)
    weight = np.full_like(x, getattr(np.finfo(dtype), size))
    weighted = square.value_and_grad(x, 1, sample_weight=weight)
    assert square(x, 1, sample_weight=weight) == weighted[0]
    for actual, expected in zip(weighted, square.value_and_grad(x, 1), strict=True):
        close(actual, expected, dtype)


@both_dtypes
@pytest.mark.parametrize("count", [1, 37, 300_001])
def test_value_divides_by_the_same_weight_as_the_other_methods(square, rng, dtype, count):
    x, y, w = rng.random((3, count), dtype)
    for threads in (1, 3):
        expected = square.value_and_grad(x, y, sample_weight=w, n_threads=threads)[0]
        assert square(x, y, sample_weight=w, n_threads=threads) == expected
    assert np.isnan(square(x, y, sample_weight=0 * w))


def test_a_mean_over_nothing_is_nan_with_a_zero_gradient(square, softmax):
    z, y = np.ones((2, 3)), [1, 1]
    for value, gradient in (
        square.value_and_grad([], []),
        square.value_and_grad([1, math.inf], 0, sample_weight=0),
        softmax.value_and_grad(z[:0], []),
        softmax.value_and_grad(z, y, ignore_index=1),
        softmax.value_and_grad(z, y, class_weight=[1, 0, 1]),
    ):
        assert math.isnan(value)
        assert not gradient.any()
    assert square([], [], reduction="sum") == 0


@pytest.mark.parametrize("columns", [3, 100])
@pytest.mark.parametrize("ignored", [-100, 1, 2**40])
def test_ignored_and_weightless_rows_give_zero(softmax, columns, ignored):
    z = np.zeros((4, columns))
    z[1], z[2, 0] = math.nan, math.inf
    options = {"ignore_index": ignored, "sample_weight": [1, 1, 0, 3]}
    value, gradient = softmax.value_and_grad(z, [0, ignored, 2, 0], **options)
    assert value == pytest.approx(math.log(columns))
    assert not gradient[1:3].any()
    close(gradient[3], 3 * gradient[0], np.float64)


def test_infinite_logits_give_the_limit(logistic):
    value, gradient = logistic.value_and_grad([math.inf, -math.inf], 1, reduction="none")
    np.testing.assert_array_equal([value, gradient], [[0, math.inf], [0, -1]])


@pytest.mark.parametrize("columns", [3, 100])
def test_nan_reaches_its_own_sample_only(square, softmax, picked, columns):
    nan = math.nan
    spoilt = np.isnan(square.grad_hess([nan, 1, 1], [1, nan, 1]))
    assert spoilt.tolist() == [[True, True, False]] * 2
    assert np.isnan(square.hvp([nan, 1, 1], 0, vector=[1, nan, 1])).tolist() == [True, True, False]
    z = np.zeros((3, columns))
    z[0, -1] = z[1, 0] = nan
    for kernel, expected in ((softmax, [True, True, False]), (picked, [False, True, False])):
        value, gradient = kernel.value_and_grad(z, 0, reduction="none")
        assert np.isnan(value).tolist() == expected
        assert np.isnan(gradient).tolist() == [[x] * columns for x in expected]


def test_a_shared_scalar_has_the_sum_of_the_derivatives(square):
    assert square.grad_hess(1.0, [0, 1, 5]) == pytest.approx((-2, 2))
    assert square.hvp(1.0, [0, 1, 5], vector=3, reduction="sum") == 18
    assert square.grad(1.0, [0, 1, 5], reduction="none").tolist() == [2, 0, -8]
    assert square.value_and_grad(3, 1) == (4, 4)


def test_a_single_row_is_one_sample(softmax):
    value, gradient = softmax.value_and_grad([1, 2, 3], 2, reduction="none")
    assert value == pytest.approx(0.4076, abs=1e-4)
    assert (np.shape(value), gradient.shape) == ((), (3,))


@both_dtypes
@pytest.mark.parametrize("columns", [9, 34, 5000])
@pytest.mark.parametrize("elsewhere", [0, 0.5])
def test_rows_that_differ_only_at_their_label(make_kernel, rng, dtype, columns, elsewhere):
    def gradient(x, y):
        return [where(at_label(y), pick(x, y), elsewhere)]

    arrays = Array("x", s.REAL, True), Array("y", s.LABEL)
    functions = [lambda x, y: pick(x, y), gradient, *[lambda *inputs: [0]] * 2]
    kernel = make_kernel("hot", arrays, [Parameter("skip", s.IGNORED_LABEL)], functions)
    x, y = rng.normal(size=(70, columns)).astype(dtype), rng.integers(columns, size=70)
    x[50], y[3] = np.nan, -100
    expected = np.where(np.arange(columns) == y[:, None], x, elsewhere)
    expected[50], expected[3] = np.nan, 0
    for count in (40, 70):
        options, wider = {"skip": -100, "reduction": "sum"}, np.ones((count, columns + 1), dtype)
        np.testing.assert_equal(kernel.grad(x[:count], y[:count], **options), expected[:count])
        kernel.grad(x[:count], y[:count], out=wider[:, 1:], **options)
        np.testing.assert_equal(wider, np.c_[np.ones(count), expected[:count]])
