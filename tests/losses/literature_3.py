"""Losses from the literature that no rule was written for: the third batch."""

from typing import Annotated

import sympy as sp
from sympy import Eq, Max, Min, Piecewise, exp, gamma, log, pi, sqrt
from textbook import normal_cdf, normal_pdf, sigmoid, softmax

import symloss as sl

Row = sl.Vector[sl.Real]
Open = Annotated[sl.Real, sl.Interval(0, 1, low_open=True, high_open=True)]
Correlation = Annotated[sl.Real, sl.Interval(-1, 1, low_open=True, high_open=True)]


def negative_binomial_pmf(y, mu, theta):
    ways = gamma(y + theta) / (gamma(theta) * sp.factorial(y))
    return ways * (theta / (theta + mu)) ** theta * (mu / (theta + mu)) ** y


@sl.loss(
    wrt=("x1", "y1", "x2", "y2"),
    requires=lambda x1, y1, x2, y2, a1, b1, a2, b2: (x1 < x2, y1 < y2, a1 < a2, b1 < b2),
)
def distance_iou(
    x1: sl.Real,
    y1: sl.Real,
    x2: sl.Real,
    y2: sl.Real,
    a1: sl.Real,
    b1: sl.Real,
    a2: sl.Real,
    b2: sl.Real,
):
    """Distance-IoU of two boxes given by their corners (Zheng et al., 2020)."""
    overlap = Max(0, Min(x2, a2) - Max(x1, a1)) * Max(0, Min(y2, b2) - Max(y1, b1))
    union = (x2 - x1) * (y2 - y1) + (a2 - a1) * (b2 - b1) - overlap
    rho2 = ((x1 + x2) / 2 - (a1 + a2) / 2) ** 2 + ((y1 + y2) / 2 - (b1 + b2) / 2) ** 2
    c2 = (Max(x2, a2) - Min(x1, a1)) ** 2 + (Max(y2, b2) - Min(y1, b1)) ** 2
    return 1 - overlap / union + rho2 / c2


@sl.loss(wrt=("x", "y", "w", "h"))
def efficient_iou(
    x: sl.Real,
    y: sl.Real,
    w: sl.Positive,
    h: sl.Positive,
    gx: sl.Real,
    gy: sl.Real,
    gw: sl.Positive,
    gh: sl.Positive,
):
    """Efficient IoU of two boxes given by centre and size (Zhang et al., 2022)."""
    iw = Max(0, Min(x + w / 2, gx + gw / 2) - Max(x - w / 2, gx - gw / 2))
    ih = Max(0, Min(y + h / 2, gy + gh / 2) - Max(y - h / 2, gy - gh / 2))
    cw = Max(x + w / 2, gx + gw / 2) - Min(x - w / 2, gx - gw / 2)
    ch = Max(y + h / 2, gy + gh / 2) - Min(y - h / 2, gy - gh / 2)
    iou = iw * ih / (w * h + gw * gh - iw * ih)
    distance = ((x - gx) ** 2 + (y - gy) ** 2) / (cw**2 + ch**2)
    return 1 - iou + distance + (w - gw) ** 2 / cw**2 + (h - gh) ** 2 / ch**2


@sl.loss(wrt=("top", "bottom", "left", "right"))
def unitbox(
    top: sl.Positive,
    bottom: sl.Positive,
    left: sl.Positive,
    right: sl.Positive,
    gt: sl.Positive,
    gb: sl.Positive,
    gl: sl.Positive,
    gr: sl.Positive,
):
    """UnitBox's -ln IoU, from a pixel's distances to the four sides (Yu et al., 2016)."""
    overlap = (Min(top, gt) + Min(bottom, gb)) * (Min(left, gl) + Min(right, gr))
    union = (top + bottom) * (left + right) + (gt + gb) * (gl + gr) - overlap
    return -log(overlap / union)


@sl.loss
def balanced_l1(x: sl.Real, y: sl.Real, *, alpha: sl.Positive = 0.5, g: sl.Positive = 1.5):
    """The balanced L1 loss of Libra R-CNN (Pang et al., 2019)."""
    r, b = abs(x - y), exp(g / alpha) - 1
    inside = alpha / b * (b * r + 1) * log(b * r + 1) - alpha * r
    return Piecewise((inside, r < 1), (g * r + g / b - alpha, True))


@sl.loss(wrt=("z1", "z2"))
def symmetric_kl(z1: Row, z2: Row):
    """R-Drop's two-way KL divergence between two softmaxes (Liang et al., 2021)."""
    p, q = softmax(z1), softmax(z2)
    return (sl.sum(p * log(p / q)) + sl.sum(q * log(q / p))) / 2


@sl.loss
def renyi(student: Row, teacher: Row, *, alpha: Open = 0.7):
    """The divergence of order alpha (Rényi, 1961) between two softmaxes."""
    p, q = softmax(teacher), softmax(student)
    return log(sl.sum(p**alpha * q ** (1 - alpha))) / (alpha - 1)


@sl.loss
def target_class_distillation(student: Row, teacher: Row, y: sl.Label, *, T: sl.Positive = 4.0):
    """The target-class term of decoupled knowledge distillation (Zhao et al., 2022)."""
    p, q = sl.pick(softmax(teacher / T), y), sl.pick(softmax(student / T), y)
    return T**2 * (p * log(p / q) + (1 - p) * log((1 - p) / (1 - q)))


@sl.loss
def arcface(
    cosine: sl.Vector[Correlation], y: sl.Label, *, s: sl.Positive = 30.0, m: sl.NonNegative = 0.5
):
    """ArcFace's softmax with an additive angular margin (Deng et al., 2019)."""
    target = exp(s * sp.cos(sp.acos(sl.pick(cosine, y)) + m))
    others = sl.sum((1 - sl.one_hot(y)) * exp(s * cosine))
    return -log(target / (target + others))


@sl.loss
def focal_tversky(
    z: Row,
    g: sl.Vector[sl.Binary],
    *,
    alpha: Open = 0.7,
    power: sl.Positive = 0.75,
    smooth: sl.Positive = 1.0,
):
    """The focal Tversky loss (Abraham and Khan, 2019)."""
    p = sigmoid(z)
    tp, fn, fp = sl.sum(p * g), sl.sum((1 - p) * g), sl.sum(p * (1 - g))
    return (1 - (tp + smooth) / (tp + alpha * fn + (1 - alpha) * fp + smooth)) ** power


@sl.loss
def soft_jaccard(z: Row, g: sl.Vector[sl.Binary]):
    """The soft Jaccard loss of a mask (Rahman and Wang, 2016)."""
    p = sigmoid(z)
    return 1 - sl.sum(p * g) / sl.sum(p + g - p * g)


@sl.loss
def scale_invariant_sdr(estimate: Row, source: Row):
    """The negative scale-invariant signal-to-distortion ratio (Le Roux et al., 2019)."""
    target = sl.sum(estimate * source) / sl.sum(source**2) * source
    return -10 * log(sl.sum(target**2) / sl.sum((target - estimate) ** 2), 10)


@sl.likelihood(wrt=("a", "log_mu", "log_theta"), keep_constants=True)
def hurdle_negative_binomial(a: sl.Real, log_mu: sl.Real, log_theta: sl.Real, y: sl.Count):
    """A logit hurdle before a zero-truncated negative binomial."""
    mu, theta = exp(log_mu), exp(log_theta)
    truncated = negative_binomial_pmf(y, mu, theta) / (1 - (theta / (theta + mu)) ** theta)
    return Piecewise((1 - sigmoid(a), Eq(y, 0)), (sigmoid(a) * truncated, True))


@sl.likelihood(wrt=("a", "log_mu", "log_theta"), keep_constants=True)
def zero_inflated_negative_binomial(a: sl.Real, log_mu: sl.Real, log_theta: sl.Real, y: sl.Count):
    """The zero-inflated negative binomial, as in ZINB-WaVE (Risso et al., 2018)."""
    count = negative_binomial_pmf(y, exp(log_mu), exp(log_theta))
    return sigmoid(a) * sp.KroneckerDelta(y, 0) + (1 - sigmoid(a)) * count


@sl.likelihood(wrt=("a", "mu", "s"), keep_constants=True)
def zero_inflated_lognormal(a: sl.Real, mu: sl.Real, s: sl.Real, y: sl.NonNegative):
    """The zero-inflated lognormal of lifetime value (Wang, Liu and Miao, 2019)."""
    p, sigma = sigmoid(a), log(1 + exp(s))
    return Piecewise((p * normal_pdf(log(y), mu, sigma) / y, y > 0), (1 - p, True))


@sl.likelihood(wrt=("mu", "s"), keep_constants=True, requires=lambda lower, upper: lower < upper)
def interval_censored_lognormal(mu: sl.Real, s: sl.Real, lower: sl.NonNegative, upper: sl.Positive):
    """A lognormal time known to lie between two bounds, which may be 0 and infinity."""
    return normal_cdf((log(upper) - mu) / exp(s)) - normal_cdf((log(lower) - mu) / exp(s))


@sl.likelihood(wrt=("mu", "s"), keep_constants=True)
def truncated_logistic(mu: sl.Real, s: sl.Real, y: sl.Real, left: sl.Real, right: sl.Real):
    """A logistic response truncated to two bounds, either of which may be infinite."""
    u = (y - mu) / exp(s)
    density = exp(-u) / (exp(s) * (1 + exp(-u)) ** 2)
    return density / (sigmoid((right - mu) / exp(s)) - sigmoid((left - mu) / exp(s)))


@sl.likelihood(wrt=("log_rate", "shape"), keep_constants=True)
def delayed_entry_gompertz(
    log_rate: sl.Real, shape: sl.Real, entry: sl.NonNegative, t: sl.Positive, event: sl.Binary
):
    """A left-truncated, right-censored Gompertz time, which is exponential at shape 0."""

    def survival(time):
        return exp(-exp(log_rate) / shape * (exp(shape * time) - 1))

    return (exp(log_rate) * exp(shape * t)) ** event * survival(t) / survival(entry)


@sl.likelihood(wrt=("a", "log_scale", "log_shape"), keep_constants=True)
def mixture_cure(
    a: sl.Real, log_scale: sl.Real, log_shape: sl.Real, t: sl.Positive, event: sl.Binary
):
    """The mixture cure model with logistic incidence and Weibull latency (Farewell, 1982)."""
    p, scale, k = sigmoid(a), exp(log_scale), exp(log_shape)
    survival = exp(-((t / scale) ** k))
    density = k / scale * (t / scale) ** (k - 1) * survival
    return (p * density) ** event * (1 - p + p * survival) ** (1 - event)


@sl.likelihood(wrt=("weights", "mu", "log_s"), keep_constants=True)
def discretised_logistic_mixture(weights: Row, mu: Row, log_s: Row, x: sl.Count):
    """PixelCNN++'s mixture of discretised logistics, off the edges (Salimans et al., 2017)."""
    s = exp(log_s)
    return sl.sum(softmax(weights) * (sigmoid((x + 0.5 - mu) / s) - sigmoid((x - 0.5 - mu) / s)))


@sl.likelihood(keep_constants=True)
def dirichlet_multinomial(z: Row, x: sl.Vector[sl.Count]):
    """The Dirichlet-multinomial distribution with log concentrations (Mosimann, 1962)."""
    alpha, n = exp(z), sl.sum(x)
    front = gamma(sl.sum(alpha)) * gamma(n + 1) / gamma(n + sl.sum(alpha))
    return front * sl.prod(gamma(x + alpha) / (gamma(alpha) * gamma(x + 1)))


@sl.likelihood(wrt=("z", "log_phi"), keep_constants=True, requires=lambda y: Eq(sl.sum(y), 1))
def dirichlet_regression(z: Row, log_phi: sl.Real, y: sl.Vector[Open]):
    """Dirichlet regression by mean and precision (Maier, 2014)."""
    alpha = softmax(z) * exp(log_phi)
    return gamma(sl.sum(alpha)) / sl.prod(gamma(alpha)) * sl.prod(y ** (alpha - 1))


@sl.likelihood(wrt=("a", "b"), keep_constants=True)
def beta_geometric(a: sl.Positive, b: sl.Positive, renewals: sl.Count, churned: sl.Binary):
    """The shifted beta-geometric model of retention, with censoring (Fader and Hardie, 2007)."""
    leaves = sp.beta(a + 1, b + renewals) / sp.beta(a, b)
    stays = sp.beta(a, b + renewals) / sp.beta(a, b)
    return leaves**churned * stays ** (1 - churned)


@sl.likelihood(wrt=("r", "alpha", "a", "b"), keep_constants=True)
def bg_nbd(
    r: sl.Positive,
    alpha: sl.Positive,
    a: sl.Positive,
    b: sl.Positive,
    x: sl.Count,
    last: sl.NonNegative,
    T: sl.Positive,
):
    """The BG/NBD model of repeat purchases (Fader, Hardie and Lee, 2005)."""
    common = gamma(r + x) * alpha**r / (gamma(r) * sp.beta(a, b))
    alive = sp.beta(a, b + x) * common / (alpha + T) ** (r + x)
    gone = sp.beta(a + 1, b + x - 1) * common / (alpha + last) ** (r + x)
    return alive + Piecewise((gone, x > 0), (0, True))


@sl.loss(wrt=("mean", "nu", "alpha", "beta"))
def evidential_regression(
    mean: sl.Real,
    nu: sl.Positive,
    alpha: sl.Positive,
    beta: sl.Positive,
    y: sl.Real,
    *,
    weight: sl.NonNegative = 0.01,
):
    """Deep evidential regression, with its regulariser (Amini et al., 2020)."""
    omega = 2 * beta * (1 + nu)
    nll = (
        log(pi / nu) / 2
        - alpha * log(omega)
        + (alpha + 0.5) * log((y - mean) ** 2 * nu + omega)
        + log(gamma(alpha) / gamma(alpha + 0.5))
    )
    return nll + weight * abs(y - mean) * (2 * nu + alpha)


@sl.likelihood(wrt=("m1", "m2", "s1", "s2", "r"), keep_constants=True)
def bivariate_normal(
    m1: sl.Real, m2: sl.Real, s1: sl.Real, s2: sl.Real, r: sl.Real, x1: sl.Real, x2: sl.Real
):
    """A bivariate normal with a tanh correlation, as for pen offsets (Graves, 2013)."""
    u, v, rho = (x1 - m1) / exp(s1), (x2 - m2) / exp(s2), sp.tanh(r)
    z = u**2 + v**2 - 2 * rho * u * v
    return exp(-z / (2 * (1 - rho**2))) / (2 * pi * exp(s1) * exp(s2) * sqrt(1 - rho**2))


@sl.likelihood(wrt=("mu", "s", "lam"), keep_constants=True)
def box_cox(mu: sl.Real, s: sl.Real, lam: sl.Real, y: sl.Positive):
    """A normal after a power transformation, with no case for 0 (Box and Cox, 1964)."""
    return normal_pdf((y**lam - 1) / lam, mu, exp(s)) * y ** (lam - 1)


@sl.likelihood(wrt=("mu", "s", "lam"), keep_constants=True)
def yeo_johnson(mu: sl.Real, s: sl.Real, lam: sl.Real, y: sl.Real):
    """A normal after a power transformation in four cases (Yeo and Johnson, 2000)."""
    psi = Piecewise(
        (((y + 1) ** lam - 1) / lam, (y >= 0) & sp.Ne(lam, 0)),
        (log(y + 1), (y >= 0) & Eq(lam, 0)),
        (-((1 - y) ** (2 - lam) - 1) / (2 - lam), (y < 0) & sp.Ne(lam, 2)),
        (-log(1 - y), True),
    )
    return normal_pdf(psi, mu, exp(s)) * (abs(y) + 1) ** (sp.sign(y) * (lam - 1))


@sl.loss(wrt=("chosen", "rejected"))
def orpo(chosen: sl.LogProbability, rejected: sl.LogProbability, *, weight: sl.Positive = 0.1):
    """Odds-ratio preference optimisation, on mean log probabilities (Hong et al., 2024)."""

    def odds(log_p):
        return exp(log_p) / (1 - exp(log_p))

    return -chosen - weight * log(sigmoid(log(odds(chosen) / odds(rejected))))


@sl.loss(wrt=("chosen", "rejected"))
def robust_dpo(
    chosen: sl.Real,
    rejected: sl.Real,
    ref_chosen: sl.Real,
    ref_rejected: sl.Real,
    *,
    beta: sl.Positive = 0.1,
    flip: Annotated[sl.Real, sl.Interval(0, 0.5, high_open=True)] = 0.1,
):
    """Preference optimisation made unbiased under flipped labels (Chowdhury et al., 2024)."""
    h = beta * ((chosen - ref_chosen) - (rejected - ref_rejected))
    return (-(1 - flip) * log(sigmoid(h)) + flip * log(sigmoid(-h))) / (1 - 2 * flip)


@sl.likelihood(wrt=("a", "b", "log_nu"), keep_constants=True)
def davidson(a: sl.Real, b: sl.Real, log_nu: sl.Real, outcome: sl.Real):
    """Paired comparisons with ties, where the outcome's sign names the winner (Davidson, 1970)."""
    p, q = exp(a), exp(b)
    tie = exp(log_nu) * sqrt(p * q)
    return Piecewise((p, outcome > 0), (q, outcome < 0), (tie, True)) / (p + q + tie)
