"""Models that need special functions, as their users type them."""

import numpy as np
import pytest
import sympy as sp
from scipy import special, stats

import symloss as sl
from symloss.calls import recompute

pytestmark = pytest.mark.slow


@sl.loss
def evidential(logits: sl.Vector[sl.Real], label: sl.Label):
    alpha = 1 + sp.log(1 + sp.exp(logits))
    return sp.digamma(sl.sum(alpha)) - sp.digamma(sl.pick(alpha, label))


@sl.likelihood(wrt=("log_mean", "log_shape"), keep_constants=True)
def censored_gamma(log_mean: sl.Real, log_shape: sl.Real, time: sl.Positive, event: sl.Binary):
    shape = sp.exp(log_shape)
    x = time * shape / sp.exp(log_mean)
    density = x**shape * sp.exp(-x) / (time * sp.gamma(shape))
    return density**event * (1 - sp.lowergamma(shape, x) / sp.gamma(shape)) ** (1 - event)


@sl.likelihood(wrt=("mu", "log_sigma", "log_nu"), keep_constants=True)
def censored_student(
    mu: sl.Real, log_sigma: sl.Real, log_nu: sl.Real, y: sl.Real, event: sl.Binary
):
    sigma, nu = sp.exp(log_sigma), sp.exp(log_nu)
    t = (y - mu) / sigma
    density = (1 + t**2 / nu) ** (-(nu + 1) / 2) / (sigma * sp.sqrt(nu) * sp.beta(nu / 2, 0.5))
    tail = sp.betainc_regularized(nu / 2, 0.5, 0, nu / (nu + t**2)) / 2
    return sp.Piecewise((density, sp.Eq(event, 1)), (tail, t > 0), (1 - tail, True))


def censored(distribution, y, event):
    return -np.where(event, distribution.logpdf(y), distribution.logsf(y))


def gamma_by_scipy(log_mean, log_shape, time, event):
    return censored(stats.gamma(np.exp(log_shape), scale=np.exp(log_mean - log_shape)), time, event)


def student_by_scipy(mu, log_sigma, log_nu, y, event):
    return censored(stats.t(np.exp(log_nu), mu, np.exp(log_sigma)), y, event)


rng = np.random.default_rng(0)
A, B, C, D = rng.normal(size=(4, 2000))
EVENT = rng.integers(2, size=2000)


@pytest.mark.parametrize(
    ("loss", "by_scipy", "arrays", "dtype"),
    [
        (censored_gamma, gamma_by_scipy, (A / 2, B, np.exp(C / 2), EVENT), np.float64),
        (censored_student, student_by_scipy, (A, B, 1 + C, D, EVENT), np.float32),
    ],
    ids=["gamma", "student"],
)
def test_a_censored_model_agrees_with_scipy_and_spares_arb(
    loss, by_scipy, arrays, dtype, monkeypatch
):
    arrays = np.array(arrays, dtype)
    loss.value_and_grad(*arrays, reduction="none")
    monkeypatch.setattr(recompute, "recompute_in_arb", lambda *arguments: pytest.fail("Arb"))
    value, gradients = loss.value_and_grad(*arrays, reduction="none")
    arrays = arrays.astype(float)
    np.testing.assert_allclose(value, by_scipy(*arrays), 1e-6 if dtype is np.float32 else 1e-11)
    for gradient, step in zip(gradients, 1e-5 * np.eye(len(arrays))[:, :, None], strict=False):
        slope = (by_scipy(*(arrays + step)) - by_scipy(*(arrays - step))) / 2e-5
        np.testing.assert_allclose(gradient, slope, rtol=1e-5, atol=1e-7)


def test_a_survival_probability_that_underflows_keeps_its_logarithm():
    # At shape 2 and mean 2 it is (1 + t) e^-t.
    value, (slope, _) = censored_gamma.value_and_grad(
        [np.log(2)], [np.log(2)], [1e4], [0.0], reduction="none"
    )
    np.testing.assert_allclose([value, slope], [[1e4 - np.log1p(1e4)], [-1e8 / (1 + 1e4)]], 1e-14)


def test_an_evidential_loss_agrees_with_scipy():
    logits, label = np.c_[A, B, C] * 5, EVENT
    alpha, is_label = 1 + np.logaddexp(0, logits), np.eye(3)[label]
    value, gradient = evidential.value_and_grad(logits, label, reduction="none")
    total = alpha.sum(1, keepdims=True)
    np.testing.assert_allclose(value, ((special.psi(total) - special.psi(alpha)) * is_label).sum(1))
    slope = special.polygamma(1, total) - is_label * special.polygamma(1, alpha)
    np.testing.assert_allclose(gradient, slope * special.expit(logits))
