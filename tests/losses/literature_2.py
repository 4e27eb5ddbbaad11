"""Losses from the literature that no rule was written for: the second batch."""

from typing import Annotated

import sympy as sp
from sympy import exp, log, pi, sqrt
from textbook import normal_cdf, normal_pdf, poisson_pmf, sigmoid, softmax

import symloss as sl

Open = Annotated[sl.Real, sl.Interval(0, 1, low_open=True, high_open=True)]


@sl.likelihood
def aranda_ordaz(z: sl.Real, y: sl.Binary, *, a: sl.Positive = 0.5):
    p = 1 - (1 + a * exp(z)) ** (-1 / a)
    return p**y * (1 - p) ** (1 - y)


@sl.likelihood
def scobit(z: sl.Real, y: sl.Binary, *, a: sl.Positive = 2.0):
    p = 1 / (1 + exp(-z)) ** a
    return p**y * (1 - p) ** (1 - y)


@sl.likelihood
def three_parameter_logistic(z: sl.Real, y: sl.Binary, *, guess: Open = 0.2):
    p = guess + (1 - guess) * exp(z) / (1 + exp(z))
    return p**y * (1 - p) ** (1 - y)


@sl.likelihood
def algebraic_link(z: sl.Real, y: sl.Binary):
    p = (1 + z / sqrt(1 + z**2)) / 2
    return p**y * (1 - p) ** (1 - y)


@sl.loss
def ramp(z: sl.Real, y: sl.Sign):
    return sp.Min(2, sp.Max(0, 1 - y * z))


@sl.loss
def tanh_margin(z: sl.Real, y: sl.Sign):
    return 1 - (exp(y * z) - exp(-y * z)) / (exp(y * z) + exp(-y * z))


@sl.loss
def asymmetric_focal(
    z: sl.Real, y: sl.Probability, *, up: sl.NonNegative = 1.0, down: sl.NonNegative = 4.0
):
    p = sigmoid(z)
    return -y * (1 - p) ** up * log(p) - (1 - y) * p**down * log(1 - p)


@sl.loss
def wing(x: sl.Real, y: sl.Real, *, w: sl.Positive = 10.0, e: sl.Positive = 2.0):
    r = abs(x - y)
    return sp.Piecewise((w * log(1 + r / e), r < w), (r - w + w * log(1 + w / e), True))


@sl.loss
def charbonnier(x: sl.Real, y: sl.Real, *, e: sl.Positive = 0.001):
    return sqrt((x - y) ** 2 + e**2) - e


@sl.loss
def lp(x: sl.Real, y: sl.Real, *, p: Annotated[sl.Real, sl.Interval(1, 8)] = 1.5):
    return abs(x - y) ** p / p


@sl.loss
def smape(x: sl.Positive, y: sl.Positive):
    return 2 * abs(x - y) / (x + y)


@sl.loss
def beta_divergence(
    x: sl.Positive, y: sl.Positive, *, b: Annotated[sl.Real, sl.Interval(1.1, 3)] = 1.5
):
    return (y**b + (b - 1) * x**b - b * y * x ** (b - 1)) / (b * (b - 1))


@sl.loss
def binomial_deviance(z: sl.Real, y: Open):
    return 2 * (y * log(y / sigmoid(z)) + (1 - y) * log((1 - y) / (1 - sigmoid(z))))


@sl.loss(wrt=("m", "s"))
def normal_crps(m: sl.Real, s: sl.Real, y: sl.Real):
    u = (y - m) / exp(s)
    return exp(s) * (u * (2 * normal_cdf(u) - 1) + 2 * normal_pdf(u, 0, 1) - 1 / sqrt(pi))


@sl.loss(wrt=("m", "log_variance"))
def variational_kl(m: sl.Real, log_variance: sl.Real):
    return -(1 + log_variance - m**2 - exp(log_variance)) / 2


@sl.likelihood(wrt=("m", "s"))
def truncated_normal(m: sl.Real, s: sl.Real, y: sl.NonNegative):
    return normal_pdf(y, m, exp(s)) / (1 - normal_cdf(-m / exp(s)))


@sl.likelihood
def exponentially_modified_normal(m: sl.Real, y: sl.Real, *, rate: sl.Positive = 1.0):
    return rate / 2 * exp(rate / 2 * (2 * m + rate - 2 * y)) * sp.erfc((m + rate - y) / sqrt(2))


@sl.likelihood(wrt=("m", "s"))
def sinh_arcsinh(
    m: sl.Real, s: sl.Real, y: sl.Real, *, skew: Annotated[sl.Real, sl.Interval(-5, 5)] = 0.5
):
    u = (y - m) / exp(s)
    w = sp.asinh(u) - skew
    return sp.cosh(w) * exp(-(sp.sinh(w) ** 2) / 2) / (exp(s) * sqrt(2 * pi * (1 + u**2)))


@sl.likelihood(wrt=("s", "shape"))
def generalised_pareto(s: sl.Real, shape: sl.Positive, y: sl.NonNegative):
    return (1 + shape * y / exp(s)) ** (-1 / shape - 1) / exp(s)


@sl.likelihood(wrt=("a", "b"))
def kumaraswamy(a: sl.Real, b: sl.Real, y: Open):
    return exp(a) * exp(b) * y ** (exp(a) - 1) * (1 - y ** exp(a)) ** (exp(b) - 1)


@sl.likelihood(wrt=("a", "b"))
def beta_binomial(a: sl.Real, b: sl.Real, hits: sl.Count, misses: sl.Count):
    return sp.beta(hits + exp(a), misses + exp(b)) / sp.beta(exp(a), exp(b))


@sl.likelihood(wrt=("a", "z1", "z2"))
def poisson_mixture(a: sl.Real, z1: sl.Real, z2: sl.Real, y: sl.Count):
    return sigmoid(a) * poisson_pmf(y, exp(z1)) + (1 - sigmoid(a)) * poisson_pmf(y, exp(z2))


@sl.likelihood(wrt=("weights", "means"))
def mixture_density(weights: sl.Vector[sl.Real], means: sl.Vector[sl.Real], y: sl.Real):
    return sl.sum(softmax(weights) * normal_pdf(y, means, 1))


@sl.loss
def z_loss(z: sl.Vector[sl.Real], y: sl.Label, *, weight: sl.NonNegative = 0.0001):
    total = log(sl.sum(exp(z)))
    return total - sl.pick(z, y) + weight * total**2


@sl.loss
def hellinger(p: sl.Vector[sl.Probability], q: sl.Vector[sl.Probability]):
    return sl.sum((sqrt(p) - sqrt(q)) ** 2) / 2
