"""Each loss as an expert would write it for an array library: stable, and with no wasted pass.

`xp` is PyTorch or JAX behind a few common names. A formula returns one value for each sample.
"""

import math

FORMULAS = {}


def formula(function):
    FORMULAS[function.__name__] = function
    return function


@formula
def mse(xp, x, y):
    return xp.square(x - y)


FORMULAS["sse"] = mse


@formula
def l1(xp, x, y):
    return abs(x - y)


@formula
def smooth_l1(xp, x, y, beta):
    r = abs(x - y)
    return xp.where(r < beta, xp.square(r) * (0.5 / beta), r - beta / 2)


@formula
def huber(xp, x, y, delta):
    r = abs(x - y)
    return xp.where(r < delta, 0.5 * xp.square(r), delta * (r - delta / 2))


@formula
def pseudo_huber(xp, x, y, delta):
    square = xp.square(x - y)
    return square / (xp.sqrt(1 + square * delta**-2) + 1)


@formula
def log_cosh(xp, x, y):
    r = x - y
    return r + xp.softplus(-2 * r) - math.log(2)


@formula
def pinball(xp, x, y, level):
    r = y - x
    return xp.maximum(level * r, (level - 1) * r)


@formula
def expectile(xp, x, y, level):
    square = xp.square(x - y)
    return xp.where(x < y, level * square, (1 - level) * square)


@formula
def hinge(xp, z, y, margin):
    return xp.relu(margin - y * z)


@formula
def squared_hinge(xp, z, y, margin):
    return xp.square(xp.relu(margin - y * z))


@formula
def hinge_embedding(xp, distance, y, margin):
    return xp.where(y > 0, distance, xp.relu(margin - distance))


@formula
def bce(xp, p, y):
    return -(y * xp.log(p) + (1 - y) * xp.log1p(-p))


@formula
def bce_with_logits(xp, z, y, pos_weight):
    weight = 1 if pos_weight == 1 else 1 + (pos_weight - 1) * y
    return (1 - y) * z + weight * xp.softplus(-z)


@formula
def mse_of_sigmoid(xp, z, y):
    return xp.square(xp.sigmoid(z) - y)


@formula
def focal(xp, z, y, gamma, pos_weight):
    wrong = (1 - 2 * y) * z
    entropy = xp.softplus(wrong)
    damping = xp.square(xp.sigmoid(wrong)) if gamma == 2 else xp.exp(gamma * (wrong - entropy))
    return damping * entropy if pos_weight == 1 else (1 + (pos_weight - 1) * y) * damping * entropy


@formula
def probit(xp, z, y):
    return -xp.log_ndtr((2 * y - 1) * z)


@formula
def poisson(xp, z, y):
    return xp.exp(z) - y * z


@formula
def gamma(xp, z, y):
    return z + y * xp.exp(-z)


@formula
def tweedie(xp, z, y, power):
    return xp.exp((2 - power) * z) / (2 - power) - y * xp.exp((1 - power) * z) / (1 - power)


@formula
def negative_binomial(xp, log_mean, log_size, y):
    size, odds = xp.exp(log_size), log_mean - log_size
    return (size + y) * xp.softplus(odds) - y * odds - xp.lgamma(size + y) + xp.lgamma(size)


@formula
def gaussian(xp, location, log_scale, y):
    return log_scale + 0.5 * xp.square((y - location) * xp.exp(-log_scale))


@formula
def laplace(xp, location, log_scale, y):
    return log_scale + abs(y - location) * xp.exp(-log_scale)


@formula
def student_t(xp, location, log_scale, y, df):
    return log_scale + (df + 1) / 2 * xp.log1p(xp.square((y - location) * xp.exp(-log_scale)) / df)


@formula
def weibull_aft(xp, log_scale, log_shape, time, event):
    log_time = xp.log(time)
    z = xp.exp(log_shape) * (log_time - log_scale)
    return xp.exp(z) - event * (log_shape + z - log_time)


@formula
def von_mises(xp, location, log_concentration, y):
    concentration = xp.exp(log_concentration)
    return 2 * concentration * xp.square(xp.sin((y - location) / 2)) + xp.log(xp.i0e(concentration))


@formula
def ciou(xp, x, y, w, h, target_x, target_y, target_w, target_h):
    def spans(a, a_size, b, b_size):
        lows, highs = (a - a_size / 2, b - b_size / 2), (a + a_size / 2, b + b_size / 2)
        shared = xp.relu(xp.minimum(*highs) - xp.maximum(*lows))
        return shared, xp.maximum(*highs) - xp.minimum(*lows)

    (shared_w, outer_w), (shared_h, outer_h) = (
        spans(x, w, target_x, target_w),
        spans(y, h, target_y, target_h),
    )
    shared = shared_w * shared_h
    miss = 1 - shared / (w * h + target_w * target_h - shared)
    distance = xp.square(x - target_x) + xp.square(y - target_y)
    aspect = 4 / math.pi**2 * xp.square(xp.atan(target_w / target_h) - xp.atan(w / h))
    return (
        miss
        + distance / (outer_w * outer_w + outer_h * outer_h)
        + aspect * aspect / (miss + aspect)
    )


@formula
def cross_entropy(xp, z, label, label_smoothing):
    log_p = xp.log_softmax(z)
    if label_smoothing == 0:
        return -xp.pick(log_p, label)
    return (label_smoothing - 1) * xp.pick(log_p, label) - label_smoothing * log_p.mean(-1)


@formula
def soft_cross_entropy(xp, z, y, label_smoothing):
    if label_smoothing:
        y = (1 - label_smoothing) * y + label_smoothing / z.shape[-1]
    return -(y * xp.log_softmax(z)).sum(-1)


@formula
def cross_entropy_of_probs(xp, p, y):
    return -(y * xp.log(p)).sum(-1)


@formula
def nll(xp, log_p, label):
    return -xp.pick(log_p, label)


@formula
def kl_div(xp, log_q, p):
    return (xp.xlogy(p, p) - p * log_q).sum(-1)


@formula
def distillation(xp, student, teacher, temperature):
    log_p, log_q = (xp.log_softmax(z / temperature) for z in (teacher, student))
    return temperature**2 * (xp.exp(log_p) * (log_p - log_q)).sum(-1)


@formula
def softmax_focal(xp, z, label, gamma):
    log_p = xp.pick(xp.log_softmax(z), label)
    # The floor keeps a fractional power's derivatives finite where p rounds to 1.
    return -((1e-20 - xp.expm1(log_p)) ** gamma) * log_p


@formula
def dice(xp, p, y, smooth):
    return 1 - (2 * (p * y).sum(-1) + smooth) / (p.sum(-1) + y.sum(-1) + smooth)


@formula
def cosine_embedding(xp, a, b, y, margin):
    cosine = (a * b).sum(-1) / xp.sqrt((a * a).sum(-1) * (b * b).sum(-1))
    return xp.where(y > 0, 1 - cosine, xp.relu(cosine - margin))


@formula
def triplet_margin(xp, anchor, positive, negative, margin):
    near, far = (xp.sqrt(xp.square(anchor - other).sum(-1)) for other in (positive, negative))
    return xp.relu(near - far + margin)


@formula
def cloglog(xp, z, y):
    rate = xp.exp(z)
    return xp.where(y > 0, -xp.log(-xp.expm1(-rate)), rate)


@formula
def softplus_poisson(xp, z, y):
    rate = xp.softplus(z)
    return rate - y * xp.log(rate)


@formula
def welsch(xp, x, y, c):
    return -(c**2) / 2 * xp.expm1(-(c**-2) * xp.square(x - y))


@formula
def brier(xp, z, y):
    return xp.square(xp.softmax(z) - y).sum(-1)


def _softmax_diagonal(xp, z, *targets):
    p = xp.softmax(z)
    return p * (1 - p)


# Automatic differentiation gives the Hessian's diagonal in one sweep only where a row's elements do
# not interact. Of the other losses of rows, only those with a textbook diagonal have a peer for it.
DIAGONALS = {"cross_entropy": _softmax_diagonal, "soft_cross_entropy": _softmax_diagonal}
HAS_DIAGONAL = (*DIAGONALS, "cross_entropy_of_probs", "kl_div", "nll")
