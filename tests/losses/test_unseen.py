"""The third batch of literature losses against independent references in PyTorch's float64."""

import math
import runpy
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from torch import distributions as dist
from torch.nn.functional import cross_entropy, kl_div, logsigmoid, one_hot, softplus

import symloss as sl

HERE = Path(__file__).parent
with mock.patch.object(sys, "path", [str(HERE), *sys.path]):
    NAMES = runpy.run_path(str(HERE / "literature_3.py"))
LOSSES = {name: loss for name, loss in NAMES.items() if isinstance(loss, sl.Loss)}

N, K = 40, 5
ROWS = (N, K)
# Relative tolerance, and absolute tolerance as a share of the output's mean size.
TOLERANCES = {np.float64: (1e-9, 1e-10), np.float32: (1e-4, 1e-5)}
CASES = {}


def case(**draws):
    """Register a reference. Each draw takes a generator and the arrays drawn before it."""

    def register(reference):
        CASES[reference.__name__] = reference, draws
        return reference

    return register


def normal(scale=1.0, size=N):
    return lambda rng, _: rng.normal(0, scale, size)


def uniform(low, high, size=N):
    return lambda rng, _: rng.uniform(low, high, size)


def whole(low, high, size=N):
    return lambda rng, _: rng.integers(low, high, size, endpoint=True)


def beyond(name, low, high):
    return lambda rng, drawn: drawn[name] + rng.uniform(low, high, N)


def sometimes(draw, *values):
    """Replace about a quarter of a draw's samples by these values."""
    return lambda rng, drawn: np.where(
        rng.random(N) < 0.25, rng.choice(values, N), draw(rng, drawn)
    )


REAL, SMALL, POSITIVE, BINARY = normal(), normal(0.4), uniform(0.5, 3), whole(0, 1)
LOGITS, LABEL, MASK = normal(2, ROWS), whole(0, K - 1), whole(0, 1, ROWS)
COUNT = sometimes(whole(0, 12), 0)


def exprel(x):
    """(exp(x) - 1) / x, with accurate derivatives at and near 0."""
    near = x.abs() < 0.5
    series = torch.zeros_like(x)
    for n in range(20, 0, -1):
        series = series * x + 1 / math.factorial(n)
    far = torch.where(near, 1.0, x)
    return torch.where(near, series, far.expm1() / far)


def log_gamma(x):
    """PyTorch's trigamma has only nine digits at small arguments, so move away from them."""
    return (x + 20).lgamma() - (x[..., None] + torch.arange(20)).log().sum(-1)


def log_beta(a, b):
    return log_gamma(a) + log_gamma(b) - log_gamma(a + b)


def at_bound(cdf, bound, missing, limit):
    """A distribution function at a bound, kept away from those that autograd cannot pass."""
    return torch.where(missing, limit, cdf(torch.where(missing, 1.0, bound)))


def negative_binomial(log_mu, log_theta):
    return dist.NegativeBinomial(log_theta.exp(), logits=log_mu - log_theta)


def pair(a, b):
    return torch.stack([a, b], -1)


def compare_boxes(low, high, other_low, other_high):
    """IoU, the centres' squared distance over the hull's squared diagonal, and the hull's sides."""
    overlap = (high.minimum(other_high) - low.maximum(other_low)).relu().prod(-1)
    areas = (high - low).prod(-1) + (other_high - other_low).prod(-1)
    hull = high.maximum(other_high) - low.minimum(other_low)
    shift = (low + high - other_low - other_high) / 2
    return overlap / (areas - overlap), shift.square().sum(-1) / hull.square().sum(-1), hull


@case(
    x1=REAL,
    y1=SMALL,
    x2=beyond("x1", 0.5, 3),
    y2=beyond("y1", 0.5, 3),
    a1=REAL,
    b1=SMALL,
    a2=beyond("a1", 0.5, 3),
    b2=beyond("b1", 0.5, 3),
)
def distance_iou(x1, y1, x2, y2, a1, b1, a2, b2):
    iou, distance, _ = compare_boxes(pair(x1, y1), pair(x2, y2), pair(a1, b1), pair(a2, b2))
    return 1 - iou + distance


@case(x=REAL, y=SMALL, w=POSITIVE, h=POSITIVE, gx=REAL, gy=SMALL, gw=POSITIVE, gh=POSITIVE)
def efficient_iou(x, y, w, h, gx, gy, gw, gh):
    c, half, gc, ghalf = pair(x, y), pair(w, h) / 2, pair(gx, gy), pair(gw, gh) / 2
    iou, distance, hull = compare_boxes(c - half, c + half, gc - ghalf, gc + ghalf)
    return 1 - iou + distance + (2 * (half - ghalf) / hull).square().sum(-1)


@case(**dict.fromkeys(["top", "bottom", "left", "right", "gt", "gb", "gl", "gr"], POSITIVE))
def unitbox(top, bottom, left, right, gt, gb, gl, gr):
    iou, _, _ = compare_boxes(-pair(left, top), pair(right, bottom), -pair(gl, gt), pair(gr, gb))
    return -iou.log()


@case(x=REAL, y=REAL)
def balanced_l1(x, y):
    r, b = (x - y).abs(), math.expm1(3)
    inner = r.clamp(max=1)
    return ((inner + 1 / b) * (b * inner).log1p() - inner) / 2 + 1.5 * (r - inner)


@case(z1=LOGITS, z2=LOGITS)
def symmetric_kl(z1, z2):
    p, q = dist.Categorical(logits=z1), dist.Categorical(logits=z2)
    return (dist.kl_divergence(p, q) + dist.kl_divergence(q, p)) / 2


@case(student=LOGITS, teacher=LOGITS)
def renyi(student, teacher):
    return (0.7 * teacher.log_softmax(-1) + 0.3 * student.log_softmax(-1)).logsumexp(-1) / -0.3


@case(student=LOGITS, teacher=LOGITS, y=LABEL)
def target_class_distillation(student, teacher, y):
    def two_classes(z):
        log_p, hit = (z / 4).log_softmax(-1), one_hot(y.long(), K).bool()
        return pair(log_p[hit], log_p[~hit].reshape(-1, K - 1).logsumexp(-1))

    terms = kl_div(two_classes(student), two_classes(teacher), reduction="none", log_target=True)
    return 16 * terms.sum(-1)


@case(cosine=uniform(-0.6, 0.8, ROWS), y=LABEL)
def arcface(cosine, y):
    shifted = cosine * math.cos(0.5) - (1 - cosine**2).sqrt() * math.sin(0.5)
    logits = 30 * torch.where(one_hot(y.long(), K).bool(), shifted, cosine)
    return cross_entropy(logits, y.long(), reduction="none")


@case(z=LOGITS, g=MASK)
def focal_tversky(z, g):
    errors = torch.where(g == 1, 0.7 * (-z).sigmoid(), 0.3 * z.sigmoid()).sum(-1)
    return (errors / (errors + (z.sigmoid() * g).sum(-1) + 1)) ** 0.75


@case(z=LOGITS, g=MASK)
def soft_jaccard(z, g):
    return (z.sigmoid() - g).abs().sum(-1) / torch.where(g == 1, 1.0, z.sigmoid()).sum(-1)


@case(source=LOGITS, estimate=lambda rng, drawn: drawn["source"] + rng.normal(0, 0.7, ROWS))
def scale_invariant_sdr(estimate, source):
    cosine = torch.cosine_similarity(estimate, source, dim=-1)
    return -10 / math.log(10) * cosine.square().logit()


@case(a=REAL, log_mu=REAL, log_theta=REAL, y=COUNT)
def hurdle_negative_binomial(a, log_mu, log_theta, y):
    count = negative_binomial(log_mu, log_theta)
    truncated = count.log_prob(y) - (-count.log_prob(0 * y).expm1()).log()
    return -torch.where(y == 0, logsigmoid(-a), logsigmoid(a) + truncated)


@case(a=REAL, log_mu=REAL, log_theta=REAL, y=COUNT)
def zero_inflated_negative_binomial(a, log_mu, log_theta, y):
    count = logsigmoid(-a) + negative_binomial(log_mu, log_theta).log_prob(y)
    return -torch.where(y == 0, torch.logaddexp(logsigmoid(a), count), count)


@case(a=REAL, mu=REAL, s=SMALL, y=sometimes(uniform(0.1, 9), 0))
def zero_inflated_lognormal(a, mu, s, y):
    amount = dist.LogNormal(mu, softplus(s)).log_prob(torch.where(y > 0, y, 1.0))
    return -torch.where(y > 0, logsigmoid(a) + amount, logsigmoid(-a))


@case(
    mu=SMALL,
    s=uniform(-0.3, 0.7),
    lower=sometimes(POSITIVE, 0),
    upper=sometimes(beyond("lower", 0.5, 3), math.inf),
)
def interval_censored_lognormal(mu, s, lower, upper):
    cdf = dist.LogNormal(mu, s.exp()).cdf
    return -(at_bound(cdf, upper, upper.isinf(), 1) - at_bound(cdf, lower, lower == 0, 0)).log()


@case(
    mu=REAL,
    s=SMALL,
    y=REAL,
    left=sometimes(beyond("y", -3, -0.2), -math.inf),
    right=sometimes(beyond("y", 0.2, 3), math.inf),
)
def truncated_logistic(mu, s, y, left, right):
    def cdf(x):
        return ((x - mu) / s.exp()).sigmoid()

    u = (y - mu) / s.exp()
    mass = at_bound(cdf, right, right.isinf(), 1) - at_bound(cdf, left, left.isinf(), 0)
    return mass.log() + s - logsigmoid(u) - logsigmoid(-u)


@case(
    log_rate=REAL,
    shape=sometimes(SMALL, 0),
    entry=sometimes(uniform(0, 2), 0),
    t=beyond("entry", 0.2, 2),
    event=BINARY,
)
def delayed_entry_gompertz(log_rate, shape, entry, t, event):
    exposure = (log_rate + shape * entry).exp() * (t - entry) * exprel(shape * (t - entry))
    return exposure - event * (log_rate + shape * t)


@case(a=REAL, log_scale=SMALL, log_shape=SMALL, t=POSITIVE, event=BINARY)
def mixture_cure(a, log_scale, log_shape, t, event):
    density = dist.Weibull(log_scale.exp(), log_shape.exp()).log_prob(t)
    hazard = (log_shape.exp() * (t.log() - log_scale)).exp()
    return softplus(a) - torch.where(event == 1, a + density, softplus(a - hazard))


@case(weights=LOGITS, mu=uniform(100, 140, ROWS), log_s=uniform(1, 3, ROWS), x=whole(100, 140))
def discretised_logistic_mixture(weights, mu, log_s, x):
    width = (-log_s).exp()
    u = (x[:, None] - mu) * width
    bins = logsigmoid(u + width / 2) + logsigmoid(width / 2 - u) + (-(-width).expm1()).log()
    return -(weights.log_softmax(-1) + bins).logsumexp(-1)


@case(z=normal(1, ROWS), x=whole(0, 6, ROWS))
def dirichlet_multinomial(z, x):
    # Bayes' rule holds at any point of the simplex: evidence = likelihood * prior / posterior.
    p = torch.full_like(x, 1 / K)
    likelihood = dist.Multinomial(probs=p, validate_args=False).log_prob(x)
    prior, posterior = dist.Dirichlet(z.exp()), dist.Dirichlet(z.exp() + x)
    return posterior.log_prob(p) - prior.log_prob(p) - likelihood


@case(z=normal(1, ROWS), log_phi=uniform(0, 3), y=lambda rng, _: rng.dirichlet([2] * K, N))
def dirichlet_regression(z, log_phi, y):
    return -dist.Dirichlet(z.softmax(-1) * log_phi.exp()[:, None]).log_prob(y)


@case(a=POSITIVE, b=POSITIVE, renewals=COUNT, churned=BINARY)
def beta_geometric(a, b, renewals, churned):
    period = torch.arange(int(renewals.max()))
    retention = (b[:, None] + period) / ((a + b)[:, None] + period)
    stays = (retention.log() * (period < renewals[:, None])).sum(-1)
    return -stays - churned * (a / (a + b + renewals)).log()


@case(
    r=POSITIVE,
    alpha=uniform(2, 10),
    a=POSITIVE,
    b=POSITIVE,
    x=COUNT,
    last=lambda rng, drawn: rng.uniform(1, 30, N) * (drawn["x"] > 0),
    T=beyond("last", 1, 20),
)
def bg_nbd(r, alpha, a, b, x, last, T):
    purchases = log_gamma(r + x) - log_gamma(r) + r * alpha.log() - (r + x) * (alpha + T).log()
    odds_gone = (x > 0) * a / (b + (x - 1).relu()) * ((alpha + T) / (alpha + last)) ** (r + x)
    return log_beta(a, b) - log_beta(a, b + x) - purchases - odds_gone.log1p()


@case(mean=REAL, nu=POSITIVE, alpha=uniform(1, 5), beta=POSITIVE, y=REAL)
def evidential_regression(mean, nu, alpha, beta, y):
    marginal = dist.StudentT(2 * alpha, mean, (beta * (1 + nu) / (nu * alpha)).sqrt())
    return 0.01 * (y - mean).abs() * (2 * nu + alpha) - marginal.log_prob(y)


@case(m1=REAL, m2=REAL, s1=SMALL, s2=SMALL, r=normal(0.7), x1=REAL, x2=REAL)
def bivariate_normal(m1, m2, s1, s2, r, x1, x2):
    second = dist.Normal(m2 + r.tanh() * (s2 - s1).exp() * (x1 - m1), s2.exp() / r.cosh())
    return -dist.Normal(m1, s1.exp()).log_prob(x1) - second.log_prob(x2)


@case(mu=REAL, s=SMALL, lam=sometimes(uniform(-1, 2), 0), y=uniform(0.2, 5))
def box_cox(mu, s, lam, y):
    u = y.log()
    return -dist.Normal(mu, s.exp()).log_prob(u * exprel(lam * u)) - (lam - 1) * u


@case(mu=REAL, s=SMALL, lam=sometimes(uniform(-0.5, 2.5), 0, 2), y=normal(1.5))
def yeo_johnson(mu, s, lam, y):
    # The transformation is smooth in lam, so the cases at 0 and 2 have its derivatives.
    u, power = y.abs().log1p(), torch.where(y >= 0, lam, 2 - lam)
    return -dist.Normal(mu, s.exp()).log_prob(y.sign() * u * exprel(power * u)) - (power - 1) * u


@case(chosen=uniform(-3, -0.1), rejected=uniform(-4, -0.1))
def orpo(chosen, rejected):
    return 0.1 * softplus(rejected.exp().logit() - chosen.exp().logit()) - chosen


@case(
    chosen=uniform(-90, -20),
    rejected=uniform(-90, -20),
    ref_chosen=beyond("chosen", -15, 10),
    ref_rejected=beyond("rejected", -10, 15),
)
def robust_dpo(chosen, rejected, ref_chosen, ref_rejected):
    h = (chosen - rejected - ref_chosen + ref_rejected) / 10
    return softplus(-h) - h / 8


@case(a=REAL, b=REAL, log_nu=REAL, outcome=whole(-1, 1))
def davidson(a, b, log_nu, outcome):
    logits = torch.stack([b, log_nu + (a + b) / 2, a], -1)
    return cross_entropy(logits, outcome.long() + 1, reduction="none")


def inputs(name, dtype):
    rng, drawn = np.random.default_rng(list(name.encode())), {}
    for argument, draw in CASES[name][1].items():
        drawn[argument] = draw(rng, drawn)
    return {key: x.astype(dtype) if x.dtype.kind == "f" else x for key, x in drawn.items()}


def expected(name, arrays):
    """The reference's value, gradients and Hessian diagonals, in float64 whatever the arrays."""
    tensors = {key: torch.tensor(x, dtype=torch.float64) for key, x in arrays.items()}
    wrt = [tensors[key].requires_grad_() for key in LOSSES[name].definition.signature.wrt]
    with mock.patch.object(torch, "lgamma", log_gamma):  # For torch.distributions.
        value = CASES[name][0](**tensors)
    grads = torch.autograd.grad(value.sum(), wrt, create_graph=True)
    diagonals = []
    for x, grad in zip(wrt, grads, strict=True):
        columns = [
            torch.autograd.grad(column.sum(), x, retain_graph=True)[0].reshape(N, -1)[:, k]
            for k, column in enumerate(grad.reshape(N, -1).T)
        ]
        diagonals.append(torch.stack(columns, -1).reshape(x.shape))
    return [value], grads, diagonals


def assert_close(actual, references, dtype, what):
    rtol, share = TOLERANCES[dtype]
    actual = actual if isinstance(actual, tuple) else (actual,)
    for index, (got, reference) in enumerate(zip(actual, references, strict=True)):
        want = reference.detach().numpy()
        assert np.isfinite(want).all()
        assert (got.dtype, got.shape) == (dtype, want.shape)
        np.testing.assert_allclose(
            got, want, rtol, share * np.abs(want).mean(), err_msg=f"{what} {index}, {got.dtype}"
        )


@pytest.mark.slow
@pytest.mark.parametrize("name", LOSSES)
def test_an_unseen_loss_agrees_with_its_reference(name):
    for dtype in TOLERANCES:
        arrays = inputs(name, dtype)
        values, grads, diagonals = expected(name, arrays)
        value, grad = LOSSES[name].value_and_grad(**arrays, reduction="none")
        assert_close(value, values, dtype, "value")
        assert_close(grad, grads, dtype, "gradient")
        if dtype is np.float64:
            grad, diagonal = LOSSES[name].grad_hess(**arrays, reduction="none")
            assert_close(grad, grads, dtype, "gradient beside the Hessian")
            assert_close(diagonal, diagonals, dtype, "Hessian")
