"""A special sample changes no other's result, wherever it lies, and calls keep no references."""

import sys
import tracemalloc

import numpy as np
import pytest

from symloss.errors import InputError
from symloss.functions import log
from symloss.ir import signature as s
from symloss.ir.ops import row_sum
from symloss.ir.signature import Array, Parameter

both_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@both_dtypes
@pytest.mark.parametrize("place", [0, 15, 2047, 2048, 30_000, 40_002])
def test_one_special_sample_among_many(logistic, rng, dtype, place):
    z, y = rng.normal(size=40_003).astype(dtype), rng.random(40_003).astype(dtype)
    z[place], y[place] = 1000, 1
    expected = logistic.value_and_grad(z, y)
    z[place] = np.inf
    for threads in (1, 3):
        np.testing.assert_equal(logistic.value_and_grad(z, y, n_threads=threads), expected)
    z[place] = np.nan
    assert np.flatnonzero(np.isnan(logistic.grad(z, y))).tolist() == [place]
    z[place], y[place] = 0, np.nextafter(dtype(1), dtype(2))
    with pytest.raises(InputError, match=rf"target\[{place}\]"):
        logistic(z, y)


@both_dtypes
@pytest.mark.parametrize("columns", [3, 21, 130])
def test_a_masked_row_of_nan_changes_no_bit(softmax, rng, dtype, columns):
    z, y = rng.normal(size=(700, columns)).astype(dtype), rng.integers(1, columns, size=700)
    y[::99] = 0
    expected = softmax.value_and_grad(z, y, ignore_index=0)
    z[::99, -1] = np.nan
    found = softmax.value_and_grad(z, y, ignore_index=0)
    assert (found[0], found[1].tobytes()) == (expected[0], expected[1].tobytes())


def test_a_sum_of_a_vector_parameter_is_checked_after_its_pass(make_kernel):
    functions = [lambda x, w: row_sum(w * x) + log(row_sum(w)), *[lambda *inputs: [0]] * 3]
    parameters = [Parameter("w", s.NON_NEGATIVE, vector=True)]
    kernel = make_kernel("summed", [Array("x", s.REAL, True)], parameters, functions)
    assert kernel(np.ones((3, 2)), w=[1, 2]) == pytest.approx(3 + np.log(3))
    assert kernel(np.ones((3, 2)), w=[0, 0]) == -np.inf


@pytest.mark.parametrize("weight", [1.0, 0.0, 1e-300, -1.0])
def test_calls_leak_nothing(dot, weight):
    a, b, y, w = np.ones((3, 4)), -np.ones((3, 4)), np.ones(3), np.full(3, weight)
    held = a, w, a.dtype, type(a)

    def call():
        if weight < 0:
            with pytest.raises(InputError):
                dot.value_and_grad(a, b, y, sample_weight=w)
        else:
            _, gradients = dot.value_and_grad(a, b, y, sample_weight=w)
            assert gradients[0].flags.owndata

    call()
    before = list(map(sys.getrefcount, held))
    tracemalloc.start()
    for _ in range(300):
        call()
    grown, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert list(map(sys.getrefcount, held)) == pytest.approx(before, abs=100)
    assert grown < 300 * 24 or weight < 0
