"""Losses that are not in the catalogue, typed as their textbooks print them."""

from typing import Annotated

import sympy as sp

import symloss as sl


def sigmoid(z):
    return 1 / (1 + sp.exp(-z))


def normal_cdf(z):
    return (1 + sp.erf(z / sp.sqrt(2))) / 2


def normal_pdf(y, mean, scale):
    return sp.exp(-((y - mean) ** 2) / (2 * scale**2)) / (scale * sp.sqrt(2 * sp.pi))


def poisson_pmf(y, rate):
    return rate**y * sp.exp(-rate) / sp.factorial(y)


def softmax(z):
    return sp.exp(z) / sl.sum(sp.exp(z))


@sl.likelihood
def cloglog(z: sl.Real, y: sl.Binary):
    p = 1 - sp.exp(-sp.exp(z))
    return p**y * (1 - p) ** (1 - y)


@sl.likelihood(wrt=("z", "a"))
def zero_inflated_poisson(z: sl.Real, a: sl.Real, y: sl.Count):
    extra = sigmoid(a)
    count = (1 - extra) * poisson_pmf(y, sp.exp(z))
    return sp.Piecewise((extra + count, sp.Eq(y, 0)), (count, True))


@sl.likelihood
def zero_truncated_poisson(z: sl.Real, y: sl.Count):
    return poisson_pmf(y, sp.exp(z)) / (1 - sp.exp(-sp.exp(z)))


@sl.likelihood
def softplus_poisson(z: sl.Real, y: sl.Count):
    return poisson_pmf(y, sp.log(1 + sp.exp(z)))


@sl.likelihood(keep_constants=True)
def whole_poisson(z: sl.Real, y: sl.Count):
    return poisson_pmf(y, sp.exp(z))


@sl.likelihood
def ordinal_logit(z: sl.Real, lower: sl.Real, upper: sl.Real):
    return sigmoid(upper - z) - sigmoid(lower - z)


@sl.likelihood(wrt=("mean", "log_scale"))
def right_censored_normal(mean: sl.Real, log_scale: sl.Real, y: sl.Real, observed: sl.Binary):
    scale = sp.exp(log_scale)
    return normal_pdf(y, mean, scale) ** observed * (1 - normal_cdf((y - mean) / scale)) ** (
        1 - observed
    )


@sl.likelihood(wrt=("mean", "log_scale"))
def interval_censored_normal(mean: sl.Real, log_scale: sl.Real, lower: sl.Real, width: sl.Positive):
    scale = sp.exp(log_scale)
    return normal_cdf((lower + width - mean) / scale) - normal_cdf((lower - mean) / scale)


@sl.loss
def linex(x: sl.Real, y: sl.Real, *, a: sl.Real = 0.5):
    return sp.exp(a * (x - y)) - a * (x - y) - 1


@sl.loss
def geman_mcclure(x: sl.Real, y: sl.Real, *, c: sl.Positive = 1.0):
    r = (x - y) / c
    return 2 * r**2 / (r**2 + 4)


@sl.loss
def welsch(x: sl.Real, y: sl.Real, *, c: sl.Positive = 1.0):
    return c**2 / 2 * (1 - sp.exp(-(((x - y) / c) ** 2)))


@sl.loss
def generalised_cross_entropy(z: sl.Vector[sl.Real], y: sl.Label, *, q: sl.Positive = 0.7):
    return (1 - sl.pick(softmax(z), y) ** q) / q


@sl.loss
def brier(z: sl.Vector[sl.Real], y: sl.Vector[sl.Probability]):
    return sl.sum((softmax(z) - y) ** 2)


@sl.loss
def entropy(z: sl.Vector[sl.Real]):
    return -sl.sum(softmax(z) * sp.log(softmax(z)))


@sl.loss
def jensen_shannon(z: sl.Vector[sl.Real], q: sl.Vector[sl.Probability]):
    p = softmax(z)
    m = (p + q) / 2
    return (sl.sum(p * sp.log(p / m)) + sl.sum(q * sp.log(q / m))) / 2


@sl.likelihood(wrt=("z", "log_precision"))
def beta_regression(
    z: sl.Real,
    log_precision: sl.Real,
    y: Annotated[sl.Real, sl.Interval(0, 1, low_open=True, high_open=True)],
):
    a, b = sigmoid(z) * sp.exp(log_precision), (1 - sigmoid(z)) * sp.exp(log_precision)
    return y ** (a - 1) * (1 - y) ** (b - 1) / sp.beta(a, b)
