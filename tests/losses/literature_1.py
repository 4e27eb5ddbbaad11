"""Losses from the literature that no rule was written for: the first batch."""

from typing import Annotated

import sympy as sp
from sympy import exp, log, pi, sqrt
from sympy.stats import Cauchy, Gamma, Logistic, density
from textbook import normal_cdf, normal_pdf, sigmoid, softmax

import symloss as sl


@sl.likelihood
def cauchit(z: sl.Real, y: sl.Binary):
    p = sp.Rational(1, 2) + sp.atan(z) / pi
    return p**y * (1 - p) ** (1 - y)


@sl.likelihood
def loglog(z: sl.Real, y: sl.Probability):
    p = exp(-exp(-z))
    return p**y * (1 - p) ** (1 - y)


@sl.loss
def exponential_margin(z: sl.Real, y: sl.Sign):
    return exp(-y * z)


@sl.loss
def savage(z: sl.Real, y: sl.Sign):
    return 1 / (1 + exp(y * z)) ** 2


@sl.loss
def tangent(z: sl.Real, y: sl.Sign):
    return (2 * sp.atan(y * z) - 1) ** 2


@sl.loss
def modified_huber(z: sl.Real, y: sl.Sign):
    return sp.Piecewise((sp.Max(0, 1 - y * z) ** 2, y * z >= -1), (-4 * y * z, True))


@sl.loss
def tukey(x: sl.Real, y: sl.Real, *, c: sl.Positive = 4.685):
    r = x - y
    return sp.Piecewise((c**2 / 6 * (1 - (1 - (r / c) ** 2) ** 3), abs(r) <= c), (c**2 / 6, True))


@sl.loss
def fair(x: sl.Real, y: sl.Real, *, c: sl.Positive = 1.0):
    r = abs(x - y)
    return c**2 * (r / c - log(1 + r / c))


@sl.loss
def barron(
    x: sl.Real,
    y: sl.Real,
    *,
    alpha: Annotated[sl.Real, sl.Interval(0.1, 1.9)] = 1.0,
    c: sl.Positive = 1.0,
):
    return abs(alpha - 2) / alpha * ((((x - y) / c) ** 2 / abs(alpha - 2) + 1) ** (alpha / 2) - 1)


@sl.loss
def andrews(x: sl.Real, y: sl.Real):
    return sp.Piecewise((1 - sp.cos(x - y), abs(x - y) < pi), (2, True))


@sl.loss
def poisson_deviance(mu: sl.Positive, y: sl.NonNegative):
    return 2 * (y * log(y / mu) - y + mu)


@sl.loss
def gamma_deviance(z: sl.Real, y: sl.Positive):
    return 2 * (log(exp(z) / y) + y / exp(z) - 1)


@sl.loss
def msle(x: sl.NonNegative, y: sl.NonNegative):
    return (log(1 + x) - log(1 + y)) ** 2


@sl.likelihood(wrt=("a", "m1", "m2"))
def normal_mixture(a: sl.Real, m1: sl.Real, m2: sl.Real, y: sl.Real):
    return sigmoid(a) * normal_pdf(y, m1, 1) + (1 - sigmoid(a)) * normal_pdf(y, m2, 2)


@sl.likelihood(wrt=("m", "s"))
def skew_normal(m: sl.Real, s: sl.Real, y: sl.Real, *, alpha: sl.Real = 2.0):
    return 2 * normal_pdf(y, m, exp(s)) * normal_cdf(alpha * (y - m) / exp(s))


@sl.likelihood(wrt=("m", "s"))
def gumbel(m: sl.Real, s: sl.Real, y: sl.Real):
    u = (y - m) / exp(s)
    return exp(-(u + exp(-u))) / exp(s)


@sl.likelihood(wrt=("m", "s"))
def logistic_density(m: sl.Real, s: sl.Real, y: sl.Real):
    return density(Logistic("X", m, exp(s)))(y)


@sl.likelihood(wrt=("m", "scale"))
def cauchy_density(m: sl.Real, scale: sl.Positive, y: sl.Real):
    return density(Cauchy("X", m, scale))(y)


@sl.likelihood(wrt=("k", "s"))
def gamma_density(k: sl.Real, s: sl.Real, y: sl.Positive):
    return density(Gamma("X", exp(k), exp(s)))(y)


@sl.likelihood
def inverse_gaussian(z: sl.Real, y: sl.Positive, *, lam: sl.Positive = 1.0):
    mu = exp(z)
    return sqrt(lam / (2 * pi * y**3)) * exp(-lam * (y - mu) ** 2 / (2 * mu**2 * y))


@sl.likelihood(wrt=("a", "b"))
def log_logistic(a: sl.Real, b: sl.Real, t: sl.Positive, e: sl.Binary):
    al, be = exp(a), exp(b)
    S = 1 / (1 + (t / al) ** be)
    return (be / al * (t / al) ** (be - 1) / (1 + (t / al) ** be) ** 2) ** e * S ** (1 - e)


@sl.likelihood
def binomial_logit(z: sl.Real, k: sl.Count, n: sl.Count):
    return sp.binomial(n, k) * sigmoid(z) ** k * (1 - sigmoid(z)) ** (n - k)


@sl.loss
def poly1(z: sl.Vector[sl.Real], y: sl.Label, *, eps: sl.Real = 2.0):
    p = sl.pick(softmax(z), y)
    return -log(p) + eps * (1 - p)


@sl.loss
def multi_margin(z: sl.Vector[sl.Real], y: sl.Label):
    return (sl.sum(sp.Max(0, 1 - sl.pick(z, y) + z)) - 1) / sl.size(z)


@sl.loss
def distillation(z: sl.Vector[sl.Real], t: sl.Vector[sl.Real], *, T: sl.Positive = 2.0):
    p, q = softmax(t / T), softmax(z / T)
    return T**2 * sl.sum(p * log(p / q))
