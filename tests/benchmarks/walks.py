"""What training produces: each loss from ordinary data to its optimum, and at its edges."""

import itertools
import runpy
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_softmax, softmax

import symloss as sl
import symloss_kernels
from symloss import catalog
from symloss.ir.signature import LABEL, REAL

NOISES = (1, 1e-2, 1e-4, 1e-6, 0)
SCALES = (2, 0.02)
ROW_LENGTHS = (4, 1000)
# Logits that have run this far have saturated float32's sigmoid several times over.
SATURATED = 60
ORDINARY = "scale 2, noise 1"


def real_losses():
    folder = Path(__file__).parents[1] / "losses"
    sys.path.insert(0, str(folder))
    try:
        names = runpy.run_path(str(folder / "real.py"))
    finally:
        sys.path.remove(str(folder))
    return {name: loss for name, loss in names.items() if isinstance(loss, sl.Loss)}


LOSSES = {name: getattr(symloss_kernels, name) for name in catalog.__all__} | real_losses()


class Data:
    """Fresh values for each attribute, of one size and spread."""

    def __init__(self, samples, columns, scale):
        self.rng, self.scale = np.random.default_rng(0), scale
        self.samples, self.columns = samples, columns

    real = property(lambda d: d.scale * d.rng.standard_normal(d.samples))
    row = property(lambda d: d.scale * d.rng.standard_normal((d.samples, d.columns)))
    positive = property(lambda d: np.exp(d.real / 2))
    binary = property(lambda d: d.rng.integers(2, size=d.samples).astype(float))
    sign = property(lambda d: 2 * d.binary - 1)
    count = property(lambda d: 1.0 + d.rng.poisson(d.scale, d.samples))
    label = property(lambda d: d.rng.integers(d.columns, size=d.samples))
    mask = property(lambda d: d.rng.integers(2, size=(d.samples, d.columns)).astype(float))

    grades = property(lambda d: d.rng.integers(5, size=(d.samples, d.columns)).astype(float))

    def peaked(self, label):
        return self.row + 4 * self.scale * (np.arange(self.columns) == label[:, None])

    def box(self, corners):
        x, y, w, h = self.real, self.real, self.scale * self.positive, self.scale * self.positive
        return 2 * ([x, y, x + w, y + h] if corners else [x, y, w, h])


def _for(names, fit):
    return dict.fromkeys(names.split(), fit)


# For each loss, its arrays where the predictions fit the data as well as they can.
FITS = {
    **_for(
        "mse sse l1 smooth_l1 huber pseudo_huber log_cosh pinball expectile",
        lambda d: [(y := d.real), y],
    ),
    **_for("gaussian laplace student_t von_mises", lambda d: [(y := d.real), d.real / 4, y]),
    **_for(
        "bce_with_logits mse_of_sigmoid continuous_bernoulli", lambda d: [(z := d.real), expit(z)]
    ),
    **_for("focal probit asymmetric", lambda d: [(y := d.sign) * abs(2 * d.real), (y + 1) / 2]),
    **_for("hinge squared_hinge hinge_embedding", lambda d: [(y := d.sign), y]),
    **_for("poisson gamma tweedie", lambda d: [np.log(y := d.count), y]),
    **_for("negative_binomial nb2 zero_inflated", lambda d: [np.log(y := d.count), d.real / 4, y]),
    **_for("cross_entropy softmax_focal poly1 z_loss", lambda d: [d.peaked(y := d.label), y]),
    **_for("ranknet lambdarank list_mle", lambda d: [d.scale * (y := d.grades), y]),
    **_for("cox cox_breslow", lambda d: [-d.scale * (t := d.grades), t, d.mask]),
    "ordered_logit": lambda d: [(y := d.label) - 0.5, y, np.arange(d.columns) + 0 * d.row],
    "bce": lambda d: [(p := expit(d.real)), p],
    "weibull_aft": lambda d: [np.log(t := d.positive), d.real / 4, t, d.binary],
    "cross_entropy_of_probs": lambda d: [(p := softmax(d.row, 1)), p],
    "soft_cross_entropy": lambda d: [(z := d.row), softmax(z, 1)],
    "nll": lambda d: [log_softmax(d.peaked(y := d.label), 1), y],
    "kl_div": lambda d: [(z := log_softmax(d.row, 1)), np.exp(z)],
    "dice": lambda d: [(y := d.mask), y],
    "cosine_embedding": lambda d: [(a := d.row), a, np.ones(d.samples)],
    "triplet_margin": lambda d: [(a := d.row), a, d.row],
    "aft_interval": lambda d: [np.log(t := d.positive), t / 2, 2 * t],
    "truncated_normal": lambda d: [(y := d.real), d.positive, y, y - d.positive, y + d.positive],
    "ciou": lambda d: d.box(corners=False),
    "giou": lambda d: d.box(corners=True),
    "gev_piecewise": lambda d: [(y := d.real), 4 * d.positive, d.real / 16, y],
    "weibull_at_zero": lambda d: [(t := d.positive), t],
    "beta_regression": lambda d: [(z := d.real), 1 + d.real / 4, expit(z)],
    "tobit": lambda d: [(z := d.real), d.real / 4, np.maximum(z, 0)],
    "student": lambda d: [(y := d.real), d.real / 4, 1 + d.real / 4, y],
    "generalised_pareto": lambda d: [np.log(y := d.positive), d.real / 16, y],
    "ten_components": lambda d: [(y := d.real) - 4.5, y],
    "dpo": lambda d: [(a := d.real), (b := d.real), a, b],
    "distillation": lambda d: [(z := d.row), z],
    "learned_temperature": lambda d: [d.peaked(y := d.label), d.real / 4, y],
    "mixture_density": lambda d: [d.row, (y := d.real)[:, None] + 0 * d.row, d.row / 4, y],
    "soft_dice": lambda d: [4 * d.scale * (2 * (y := d.mask) - 1), y],
}

# Values of single arguments at which a formula is singular, or to which a fit runs off.
EDGES = {
    "negative_binomial": [{"log_size": 30}],
    "von_mises": [{"log_concentration": 12}, {"log_concentration": -30}],
    "nb2": [{"log_alpha": -30}],
    "student": [{"log_nu": 30}],
    "zero_inflated": [{"logit_pi": -30}],
    "beta_regression": [{"log_phi": 12}],
    "tweedie": [{"power": 1}, {"power": 2}],
    "gev_piecewise": [{"xi": 0}, {"xi": 1e-9}],
    "generalised_pareto": [{"xi": 0}, {"xi": 1e-9}, {"xi": -2}],
    "continuous_bernoulli": [{"logit": 0, "x": 0.5}],
    "weibull_at_zero": [{"t": 0, "shape": 1}],
    "aft_interval": [{"lower": 0}, {"upper": np.inf}, {"lower": 0, "upper": np.inf}],
    "truncated_normal": [{"low": -np.inf}, {"high": np.inf}, {"low": -np.inf, "high": np.inf}],
    "dice": [{"smooth": 0}],
}
# The arrays that are logits, where that is not clear from their names.
_LOGITS = {"probit": "score", "distillation": "student", "dpo": "chosen"}


class Point(NamedTuple):
    name: str
    arrays: list
    parameters: dict


def row_lengths(name):
    return ROW_LENGTHS if LOSSES[name].signature.has_rows else (1,)


def walk(name, dtype, elements, columns):
    """The first point is the ordinary one."""
    signature, samples = LOSSES[name].signature, max(elements // columns, 2)

    def point(label, arrays, edge=()):
        given = dict(zip((x.name for x in signature.arrays), arrays, strict=True))
        parameters = {key: float(x) for key, x in dict(edge).items() if key not in given}
        given |= {key: np.full_like(given[key], x) for key, x in dict(edge).items() if key in given}
        return Point(label, [_held(x, given[x.name], dtype) for x in signature.arrays], parameters)

    def fitted(scale, noise):
        data = Data(samples, columns, scale)
        pairs = zip(signature.arrays, FITS[name](data), strict=True)
        return [
            _noisy(array, x, noise, data)
            if array.name in signature.wrt and not array.learned
            else x
            for array, x in pairs
        ]

    def changed(change, chosen):
        return [
            change(x) if chosen(a) and not a.learned else x
            for a, x in zip(signature.arrays, ordinary, strict=True)
        ]

    for scale, noise in itertools.product(SCALES, NOISES):
        yield point(f"scale {scale}, noise {noise:g}", fitted(scale, noise))
    ordinary = fitted(2, 1)
    is_free = lambda a: a.domain == REAL and a.name in signature.wrt  # noqa: E731
    is_logit = lambda a: "logit" in a.name or a.name == _LOGITS.get(name)  # noqa: E731
    yield point("zero predictions", changed(np.zeros_like, is_free))
    if name != "truncated_normal":  # An interval of no width has no density.
        yield point("all zeros", changed(np.zeros_like, lambda a: a.domain == REAL))
    yield point(
        "ties", changed(np.round, lambda a: a.domain == REAL and a.name not in ("low", "high"))
    )
    if signature.has_rows:
        yield point("duplicates", changed(lambda x: x[:, :1] + 0 * x, lambda a: a.vector))
    if any(map(is_logit, signature.arrays)):
        yield point("saturation", changed(_saturated, is_logit))
    for edge in EDGES.get(name, ()):
        yield point(", ".join(f"{key} {x:g}" for key, x in edge.items()), ordinary, edge)


def _saturated(logits):
    if logits.ndim == 1:
        return np.clip(SATURATED * logits, -SATURATED, SATURATED)
    return logits * (SATURATED / abs(logits).max(axis=1, keepdims=True))


def _noisy(array, values, noise, data):
    steps, domain = noise * data.rng.standard_normal(values.shape), array.domain
    if domain == REAL:
        return values + steps * (data.scale / 16 if array.name == "xi" else data.scale / 2)
    if domain.high == 1:
        # Towards the middle, so that a mask's zeros and ones move too.
        return values + np.minimum(abs(steps) / 2, 1) * (values.mean() - values) * (noise > 0)
    return values * np.exp(steps / 2)


def _held(array, values, dtype):
    return values if array.domain == LABEL else np.ascontiguousarray(values, dtype)
