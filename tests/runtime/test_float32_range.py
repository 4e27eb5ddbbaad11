"""Weights, scalars and parameters beyond the range of float32, beside float32 data."""

import numpy as np
import pytest

from symloss.errors import InputError, InputTypeError
from symloss.ir import signature as s
from symloss.ir.signature import Array, Parameter

X, Y = np.float32([1, 2, 5]), np.float32([0, 0, 1])


@pytest.mark.parametrize("size", [1e-300, 1e-60, 1e-43, 1e60])
def test_a_mean_does_not_depend_on_the_size_of_its_weights(square, size):
    for weight in (size * np.array([1, 3, 4]), [size, 3 * size, 4 * size]) * 2:
        value, gradient = square.value_and_grad(X, Y, sample_weight=weight)
        assert value.dtype == gradient.dtype == np.float32
        assert value == square(X, Y, sample_weight=weight) == 77 / 8
        assert gradient.tolist() == [0.25, 1.5, 4]
        assert square.denominator(X, Y, sample_weight=weight) == pytest.approx(8 * size, abs=0)
    assert square(X, Y, sample_weight=size) == 7


def test_sums_and_samples_are_rounded_last(square):
    huge, tiny = np.float32([2**100, np.inf]), np.float32([2**-100])
    assert square(huge, 0, sample_weight=[2.0**-200, 1e-60], reduction="none").tolist() == [
        1,
        np.inf,
    ]
    assert square(tiny, 0, sample_weight=[2.0**200], reduction="sum") == 1
    assert square(X, Y, sample_weight=1e60, reduction="sum") == np.inf


def test_one_weight_in_a_large_batch(square):
    x, weight = np.zeros(200_001, np.float32), np.zeros(200_001)
    x[150_000], weight[150_000] = 3, 1e-60
    assert square(x, 0, sample_weight=weight, n_threads=2) == 9
    assert square(x[::-1], 0, sample_weight=weight[::-1].astype(">f8")) == 9


def test_scalars_and_parameters(make_kernel):
    functions = [lambda x, y, p: x * y * p, *[lambda *inputs: [0]] * 3]
    arrays = Array("x", s.REAL), Array("y", s.POSITIVE)
    product = make_kernel("product", arrays, [Parameter("p", s.REAL)], functions)
    for _ in range(2):
        assert product(np.float32([2**100]), 2.0**-200, p=1) == 2.0**-100
        assert product(np.float32([2**-100]), np.array(2.0**200), p=1) == 2.0**100
        assert product(np.float32([2**100]), 1, p=2.0**-200) == 2.0**-100


def test_class_weights(picked):
    scores = np.float32([[1, 0], [0, 5]])
    assert picked(scores, [0, 1], class_weight=np.array([1e-60, 3e-60])) == -4
    assert picked(scores, [0, 1], class_weight=1e-60) == -3


def test_out_is_checked_and_written(square, dot):
    out = np.empty(3, np.float32)
    assert square.value_and_grad(X, Y, sample_weight=1e-60, out=out)[1] is out
    np.testing.assert_equal(out, square.grad(X, Y))
    with pytest.raises(InputTypeError, match="has dtype float32"):
        square.grad(X, Y, sample_weight=1e-60, out=np.empty(3))
    with pytest.raises(InputError, match="overlaps"):
        square.grad(out, Y, sample_weight=1e-60, out=out)
    rows = np.float32([[1, 2]]), np.float32([[-3, -4]]), 1
    np.testing.assert_equal(
        dot.value_and_grad(*rows, sample_weight=1e60), dot.value_and_grad(*rows)
    )
