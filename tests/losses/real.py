"""Losses with several arguments and rows, typed as their users type them.

`real_cases.json` has values for some of them from mpmath at 900 digits.
"""

from typing import Annotated

import sympy as sp
from textbook import normal_cdf, sigmoid, softmax

import symloss as sl

Row = sl.Vector[sl.Real]
Share = Annotated[sl.Real, sl.Interval(0, 1, low_open=True, high_open=True)]


def gumbel_cdf(z):
    return 1 - sp.exp(-sp.exp(z))


@sl.likelihood
def aft_interval(
    score: sl.Real, lower: sl.NonNegative, upper: sl.Positive, *, sigma: sl.Positive = 1.0
):
    return gumbel_cdf((sp.log(upper) - score) / sigma) - gumbel_cdf((sp.log(lower) - score) / sigma)


@sl.likelihood(wrt=("mu", "sigma"), keep_constants=True)
def truncated_normal(mu: sl.Real, sigma: sl.Positive, y: sl.Real, low: sl.Real, high: sl.Real):
    density = sp.exp(-(((y - mu) / sigma) ** 2) / 2) / (sigma * sp.sqrt(2 * sp.pi))
    return density / (normal_cdf((high - mu) / sigma) - normal_cdf((low - mu) / sigma))


@sl.loss(wrt=("x", "y", "w", "h"))
def ciou(
    x: sl.Real,
    y: sl.Real,
    w: sl.Positive,
    h: sl.Positive,
    tx: sl.Real,
    ty: sl.Real,
    tw: sl.Positive,
    th: sl.Positive,
):
    iw = sp.Max(0, sp.Min(x + w / 2, tx + tw / 2) - sp.Max(x - w / 2, tx - tw / 2))
    ih = sp.Max(0, sp.Min(y + h / 2, ty + th / 2) - sp.Max(y - h / 2, ty - th / 2))
    iou = iw * ih / (w * h + tw * th - iw * ih)
    cw = sp.Max(x + w / 2, tx + tw / 2) - sp.Min(x - w / 2, tx - tw / 2)
    ch = sp.Max(y + h / 2, ty + th / 2) - sp.Min(y - h / 2, ty - th / 2)
    v = 4 / sp.pi**2 * (sp.atan(tw / th) - sp.atan(w / h)) ** 2
    return 1 - iou + ((x - tx) ** 2 + (y - ty) ** 2) / (cw**2 + ch**2) + v / (1 - iou + v) * v


@sl.likelihood
def continuous_bernoulli(logit: sl.Real, x: sl.Probability):
    p = 1 / (1 + sp.exp(-logit))
    return 2 * sp.atanh(1 - 2 * p) / (1 - 2 * p) * p**x * (1 - p) ** (1 - x)


@sl.likelihood(wrt=("mu", "sigma", "xi"))
def gev_piecewise(mu: sl.Real, sigma: sl.Positive, xi: sl.Real, y: sl.Real):
    z = (y - mu) / sigma
    t = sp.Piecewise((sp.exp(-z), sp.Eq(xi, 0)), ((1 + xi * z) ** (-1 / xi), True))
    return sp.Piecewise((t ** (xi + 1) * sp.exp(-t) / sigma, 1 + xi * z > 0), (0, True))


@sl.likelihood(keep_constants=True)
def weibull_at_zero(scale: sl.Positive, t: sl.NonNegative, *, shape: sl.Positive = 1.5):
    return shape / scale * (t / scale) ** (shape - 1) * sp.exp(-((t / scale) ** shape))


@sl.likelihood(wrt=("log_mu", "log_alpha"))
def nb2(log_mu: sl.Real, log_alpha: sl.Real, y: sl.Count):
    mu, r = sp.exp(log_mu), 1 / sp.exp(log_alpha)
    return (
        sp.gamma(y + r)
        / (sp.gamma(y + 1) * sp.gamma(r))
        * (r / (r + mu)) ** r
        * (mu / (r + mu)) ** y
    )


@sl.likelihood(wrt=("log_lambda", "logit_pi"))
def zero_inflated(log_lambda: sl.Real, logit_pi: sl.Real, y: sl.Count):
    rate, pi = sp.exp(log_lambda), sigmoid(logit_pi)
    poisson = rate**y * sp.exp(-rate) / sp.factorial(y)
    return sp.Piecewise((pi + (1 - pi) * sp.exp(-rate), sp.Eq(y, 0)), ((1 - pi) * poisson, True))


@sl.likelihood(wrt=("logit_mu", "log_phi"))
def beta_regression(logit_mu: sl.Real, log_phi: sl.Real, y: Share):
    mu, phi = sigmoid(logit_mu), sp.exp(log_phi)
    a, b = mu * phi, (1 - mu) * phi
    return sp.gamma(phi) / (sp.gamma(a) * sp.gamma(b)) * y ** (a - 1) * (1 - y) ** (b - 1)


@sl.likelihood(wrt=("mu", "log_sigma"), keep_constants=True)
def tobit(mu: sl.Real, log_sigma: sl.Real, y: sl.NonNegative):
    s = sp.exp(log_sigma)
    density = sp.exp(-(((y - mu) / s) ** 2) / 2) / (s * sp.sqrt(2 * sp.pi))
    return sp.Piecewise((density, y > 0), (1 - (1 + sp.erf(mu / s / sp.sqrt(2))) / 2, True))


@sl.likelihood(wrt=("mu", "log_sigma", "log_nu"))
def student(mu: sl.Real, log_sigma: sl.Real, log_nu: sl.Real, y: sl.Real):
    s, nu = sp.exp(log_sigma), sp.exp(log_nu)
    scale = sp.gamma((nu + 1) / 2) / (sp.gamma(nu / 2) * sp.sqrt(nu * sp.pi) * s)
    return scale * (1 + ((y - mu) / s) ** 2 / nu) ** (-(nu + 1) / 2)


@sl.likelihood(wrt=("log_sigma", "xi"))
def generalised_pareto(log_sigma: sl.Real, xi: sl.Real, y: sl.Positive):
    """Printed, as usual, without its support: 1 + xi y / sigma > 0."""
    s = sp.exp(log_sigma)
    return (1 + xi * y / s) ** (-1 / xi - 1) / s


@sl.loss
def ten_components(x: sl.Real, y: sl.Real):
    return -sp.log(sum(sp.exp(-((y - x - i) ** 2) / 2) for i in range(10)) / 10)


@sl.loss
def asymmetric(
    logit: sl.Real,
    y: sl.Binary,
    *,
    gamma_pos: sl.NonNegative = 0.0,
    gamma_neg: sl.NonNegative = 4.0,
    clip: sl.Probability = 0.05,
):
    p = sigmoid(logit)
    shifted = sp.Max(p - clip, 0)
    return -y * (1 - p) ** gamma_pos * sp.log(p) - (1 - y) * shifted**gamma_neg * sp.log(
        1 - shifted
    )


@sl.loss
def poly1(
    logits: Row, label: sl.Label, *, epsilon: sl.Real = 1.0, w: sl.Vector[sl.NonNegative] = 1.0
):
    p = sl.pick(softmax(logits), label)
    return sl.pick(w, label) * (-sp.log(p) + epsilon * (1 - p))


@sl.loss(wrt=("chosen", "rejected"))
def dpo(
    chosen: sl.Real,
    rejected: sl.Real,
    ref_chosen: sl.Real,
    ref_rejected: sl.Real,
    *,
    beta: sl.Positive = 0.1,
):
    return -sp.log(sigmoid(beta * ((chosen - ref_chosen) - (rejected - ref_rejected))))


@sl.loss
def distillation(student: Row, teacher: Row, *, T: sl.Positive = 2.0):
    p, q = softmax(teacher / T), softmax(student / T)
    return T**2 * sl.sum(p * (sp.log(p) - sp.log(q)))


@sl.loss
def z_loss(logits: Row, label: sl.Label, *, z: sl.NonNegative = 1e-4):
    log_total = sp.log(sl.sum(sp.exp(logits)))
    return log_total - sl.pick(logits, label) + z * log_total**2


@sl.loss(wrt=("logits", "log_t"))
def learned_temperature(logits: Row, log_t: sl.Real, label: sl.Label):
    return -sp.log(sl.pick(softmax(logits * sp.exp(log_t)), label))


@sl.likelihood(wrt=("logit", "mu", "log_sigma"), keep_constants=True)
def mixture_density(logit: Row, mu: Row, log_sigma: Row, y: sl.Real):
    s = sp.exp(log_sigma)
    return sl.sum(softmax(logit) * sp.exp(-((y - mu) ** 2) / (2 * s**2)) / (s * sp.sqrt(2 * sp.pi)))


@sl.loss
def soft_dice(logit: Row, target: sl.Vector[sl.Probability], *, smooth: sl.NonNegative = 1.0):
    p = sigmoid(logit)
    return 1 - (2 * sl.sum(p * target) + smooth) / (sl.sum(p) + sl.sum(target) + smooth)


@sl.loss(wrt=("x1", "y1", "x2", "y2"))
def giou(
    x1: sl.Real,
    y1: sl.Real,
    x2: sl.Real,
    y2: sl.Real,
    a1: sl.Real,
    b1: sl.Real,
    a2: sl.Real,
    b2: sl.Real,
):
    overlap = sp.Max(sp.Min(x2, a2) - sp.Max(x1, a1), 0) * sp.Max(
        sp.Min(y2, b2) - sp.Max(y1, b1), 0
    )
    union = (x2 - x1) * (y2 - y1) + (a2 - a1) * (b2 - b1) - overlap
    hull = (sp.Max(x2, a2) - sp.Min(x1, a1)) * (sp.Max(y2, b2) - sp.Min(y1, b1))
    return 1 - overlap / (union + 1e-7) + (hull - union) / (hull + 1e-7)
