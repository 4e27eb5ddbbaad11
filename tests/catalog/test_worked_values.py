"""Values worked out by hand, and the conventions at kinks, zeros and infinities."""

from math import inf, log

import numpy as np
import pytest
from scipy import stats

import symloss as sl
import symloss_kernels as k


def near(value, digits=5):
    return pytest.approx(value, abs=0.6 * 10**-digits)


def test_worked_values():
    assert k.hinge_embedding([1, 0.8, 0.5], [1, 1, -1]) == near(0.76667)
    assert k.hinge([1, 0.8, 0.5], [1, 1, -1]) == near(0.56667)
    pair = [[0.3, 0.5, 0.7]] * 2, [[0.1, 0.3, 0.5]] * 2, [1, -1]
    assert k.cosine_embedding(*pair, reduction="none") == near([0.016662, 0.983338], 6)
    assert k.cosine_embedding(*pair) == near(0.5, 15)
    q, p = [[0.5, 0.3, 0.2], [0.2, 0.3, 0.5]], [[0.9, 0.05, 0.05], [0.1, 0.7, 0.2]]
    assert k.kl_div(np.log(q), p) == near(0.35532)
    assert k.bce([0.8, 0.3], [1, 0], reduction="sum") == near(0.5798, 4)
    assert k.bce([0.8, 0.3], [1, 0]) == near(0.2899, 4)
    assert k.cross_entropy([[1, 2, 3]], [2]) == near(0.4076, 4)
    assert k.mse_of_sigmoid.grad([0], [1]) == [-0.25]
    assert (k.sse([1, 2], [0, 0]), k.mse([1, 2], [0, 0])) == (5, 2.5)


def test_kinks():
    assert k.l1.grad([2], [2]) == [0]
    assert k.hinge.grad([1, -1], [1, -1], reduction="sum").tolist() == [-1, 1]
    assert k.hinge_embedding.grad([1], [-1]) == [-1]
    a, b = k.cosine_embedding.grad([[1, 0]], [[0, 2]], [-1])
    assert (a.tolist(), b.tolist()) == ([[0, 1]], [[0.5, 0]])


def test_there_are_no_clamps_or_epsilons():
    assert k.bce([1e-60], [1]) == near(138.155, 3)
    assert k.bce([0, 1, 0], [0, 1, 1], reduction="none").tolist() == [0, 0, inf]
    for scale, dtype in ((1e-7, "f8"), (1e-30, "f4"), (1e30, "f4"), (1e-300, "f8"), (1e300, "f8")):
        a, b = (np.array([x], dtype) * np.dtype(dtype).type(scale) for x in ([3, 4], [4, 3]))
        assert k.cosine_embedding(a, b, [-1]) == near(0.96, 6)
    assert k.cross_entropy([[46, 0, -1]], [0]) == pytest.approx(1.44046e-20, rel=1e-5)


def test_a_zero_length_has_gradient_zero():
    value, (a, b) = k.cosine_embedding.value_and_grad([[0, 0]], [[1, 2]], [1])
    assert (value, a.tolist(), b.tolist()) == (1, [[0, 0]], [[0, 0]])
    value, (a, p, _) = k.triplet_margin.value_and_grad([[1, 2]], [[1, 2]], [[1, 2.5]])
    assert (value, a.tolist(), p.tolist()) == (0.5, [[0, 1]], [[0, 0]])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_infinite_logits_give_the_limit(dtype):
    z = np.array([inf, -inf, inf, -inf], dtype)
    for kernel in (k.bce_with_logits, k.focal):
        value, gradient = kernel.value_and_grad(z, [1, 0, 0, 1], reduction="none")
        assert (value.tolist(), gradient.tolist()) == ([0, 0, inf, inf], [0, 0, 1, -1])
        assert not kernel.grad_hess(z, [1, 0, 0, 1])[1].any()
    rows = np.array([[inf, 0, 1], [0, -inf, -inf], [inf, 0, 1]], dtype)
    for kernel in (k.cross_entropy, k.softmax_focal):
        value, gradient = kernel.value_and_grad(rows, [0, 0, 1], reduction="none")
        assert value.tolist() == [0, 0, inf]
        assert gradient.tolist() == [[0, 0, 0], [0, 0, 0], [1, -1, 0]]


def test_an_ignored_row_counts_for_nothing_whatever_it_holds():
    rows = [[np.nan, inf], [0, 0]]
    value, gradient = k.cross_entropy.value_and_grad(rows, [7, 1], ignore_index=7)
    assert (value, gradient.tolist()) == (pytest.approx(log(2)), [[0, 0], [0.5, -0.5]])


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: k.hinge([0.5, 1], [1, 0]), r"-1 or \+1"),
        (lambda: k.bce([0.5, 2.3], [1, 0]), "takes probabilities"),
        (lambda: k.kl_div([[0.5, 0.5]], [[0.5, 0.5]]), "takes log-probabilities"),
        (lambda: k.cross_entropy([[0, 0], [0, 0]], [0, 2]), "label"),
        (lambda: k.tweedie([0], [1], power=3), r"\[1, 2\]"),
    ],
)
def test_the_usual_mistakes_are_named(call, words):
    with pytest.raises(sl.InputError, match=words):
        call()


@pytest.mark.slow
def test_the_extended_losses_follow_their_formulas():
    rng = np.random.default_rng(0)
    z, s, y = rng.normal(size=(3, 50))
    r, t, n, b = z - y, np.exp(y), rng.poisson(3, 50), rng.integers(0, 2, 50)
    p = 1 / (1 + np.exp(-z * (2 * b - 1)))
    weibull = stats.weibull_min(np.exp(s), scale=np.exp(z))
    size = np.exp(s)
    expected = [
        (k.pseudo_huber, (z, y), {"delta": 2}, 4 * (np.sqrt(1 + r**2 / 4) - 1)),
        (k.log_cosh, (z, y), {}, np.log(np.cosh(r))),
        (k.pinball, (z, y), {"level": 0.9}, np.where(r < 0, -0.9 * r, 0.1 * r)),
        (k.expectile, (z, y), {"level": 0.9}, np.where(r < 0, 0.9, 0.1) * r**2),
        (k.squared_hinge, (z, 2 * b - 1), {}, np.maximum(0, 1 - z * (2 * b - 1)) ** 2),
        (
            k.focal,
            (z, b),
            {"gamma": 1.5, "pos_weight": 3},
            -(1 + 2 * b) * (1 - p) ** 1.5 * np.log(p),
        ),
        (k.softmax_focal, (np.c_[0 * z, z], b), {}, -((1 - p) ** 2) * np.log(p)),
        (k.probit, (z, b), {}, -stats.norm.logcdf(z * (2 * b - 1))),
        (k.tweedie, (z, t), {}, 2 * np.exp(z / 2) + 2 * t * np.exp(-z / 2)),
        (k.tweedie, (z, t), {"power": 1}, np.exp(z) - t * z),
        (k.tweedie, (z, t), {"power": 2}, z + t * np.exp(-z)),
        (k.student_t, (z, s, y), {"df": 3}, stats.t.logpdf(0, 3) - stats.t.logpdf(y, 3, z, size)),
        (k.von_mises, (z, s, y), {}, -stats.vonmises.logpdf(y, size, z) - np.log(2 * np.pi)),
        (
            k.distillation,
            (np.c_[0 * z, z], np.c_[0 * y, y]),
            {"temperature": 3},
            9 * stats.entropy(np.exp([0 * y, y / 3]), np.exp([0 * z, z / 3])),
        ),
        (k.weibull_aft, (z, s, t, b), {}, -np.where(b, weibull.logpdf(t), weibull.logsf(t))),
        (
            k.negative_binomial,
            (z, s, n),
            {},
            stats.poisson.logpmf(n, 1)
            + 1
            - stats.nbinom.logpmf(n, size, size / (size + np.exp(z))),
        ),
        (k.dice, (np.c_[p, 1 - p], np.c_[b, 1 - b]), {}, 1 - (2 * np.where(b, p, 1 - p) + 1) / 3),
    ]
    for kernel, arrays, parameters, values in expected:
        found = kernel(*arrays, reduction="none", **parameters)
        np.testing.assert_allclose(found, values, rtol=1e-9, err_msg=kernel.__name__)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_von_mises_at_a_concentration_where_its_bessel_function_overflows(dtype):
    # By the asymptotic series, log I₀(κ) - κ is -log(2πκ) / 2 + 1 / 8κ to this precision.
    arrays = np.array([[0.25], [16], [0.25]], dtype)
    value, (_, slope) = k.von_mises.value_and_grad(*arrays)
    small = np.exp(-16) / 8
    expected = -8 - log(2 * np.pi) / 2 + small, -0.5 - small
    np.testing.assert_allclose([value, *slope], expected, rtol=32 * np.finfo(dtype).eps)


@pytest.mark.slow
def test_ciou_of_equal_and_of_different_boxes():
    boxes = np.array([[1, 2, 3, 4, 1, 2, 3, 4], [1, 2, 3, 4, 1.75, 2.5, 2, 5.5]]).T
    np.testing.assert_allclose(k.ciou(*boxes, reduction="none"), [0, 0.584481746595239], 1e-14)
