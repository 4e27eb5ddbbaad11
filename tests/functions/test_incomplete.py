"""The continued fractions keep their stated errors, and give the incomplete functions."""

import flint
import mpmath
import numpy as np
import pytest
import sympy as sp
from flint import arb

import symloss as sl
from symloss.check.references import References
from symloss.functions import beta_fraction, gamma_fraction
from symloss.interpret import exact
from symloss.ir.graph import Type
from symloss.passes.precision.values import slopes_at
from tests.functions.test_functions import TYPES, run

COUNT = 60


def arguments(fraction):
    """Shapes of all sizes, some whole, and positions mostly where the fractions are slowest."""
    rng = np.random.default_rng(0)
    shapes = np.exp(rng.uniform(-7, 10, (fraction.shapes, COUNT)))
    shapes = np.where(rng.random(shapes.shape) < 0.3, np.ceil(shapes**0.3), shapes)
    spread = np.where(rng.random(COUNT) < 0.6, (shapes.min(axis=0) + 2) ** -0.5, 4)
    offset = rng.normal(size=COUNT) * rng.random(COUNT) * spread
    position = (shapes[0] + 5**0.5) * np.exp(offset)
    if fraction is beta_fraction:
        position = (position / (shapes[1] + 6**0.5)) ** -np.sign(offset)
    return np.array([*shapes, position, offset < 0], np.float32).astype(float)


@pytest.mark.parametrize(
    ("fraction", "index"),
    [
        *((gamma_fraction, (order, 0)) for order in range(3)),
        *((beta_fraction, (i, j, 0)) for i in range(3) for j in range(3 - i)),
    ],
    ids=lambda x: getattr(x, "name", str(x)),
)
def test_the_error_is_within_the_stated_shortfall(fraction, index):
    function, arrays = fraction(*index), arguments(fraction)
    with flint.ctx.workprec(256):
        expected = [function.exact(*map(arb, point)) for point in arrays.T.tolist()]
        for type in TYPES:
            parts = np.transpose(run(function, type, *arrays)).tolist()
            errors = [
                float(abs(sum(map(arb, x)) - y)) for x, y in zip(parts, expected, strict=True)
            ]
            (stated,) = run(function.shortfall, type, *arrays)
            assert (errors <= stated).all(), type
    assert np.median(stated) < 1e-18


@pytest.mark.parametrize(
    ("function", "point"),
    [(gamma_fraction(2, 0), [3.0, 9.0, 0.0]), (beta_fraction(1, 1, 0), [2.5, 2.0, 0.5, 1.0])],
    ids=["gamma", "beta"],
)
def test_slopes_are_the_derivatives(function, point):
    step = arb(2) ** -40
    for place in range(len(point) - 1):
        with flint.ctx.workprec(256):
            above, below = (
                function.exact(*(arb(x) + s * (i == place) for i, x in enumerate(point)))
                for s in (step, -step)
            )
        (slope,) = run(lambda *x, i=place: slopes_at(function, x)[i], Type.FLOAT64, *point)
        assert slope == pytest.approx(float((above - below) / (2 * step)), rel=1e-10)


@sl.loss(wrt=("a", "x"))
def lower_gamma(a: sl.Positive, x: sl.Positive):
    return sp.log(sp.lowergamma(a, x) / sp.gamma(a))


@sl.loss(wrt=("a", "x"))
def upper_gamma(a: sl.Positive, x: sl.Positive):
    return sp.log(1 - sp.lowergamma(a, x) / sp.gamma(a))


@sl.loss(wrt=("a", "b", "x"))
def upper_beta(a: sl.Positive, b: sl.Positive, x: sl.Probability):
    return sp.log(1 - sp.betainc_regularized(a, b, 0, x))


GAMMA_POINTS = [(0.5, 2.0), (1, 4.0), (3, 1e-6), (0.001, 0.5), (2.5, 900.0), (300, 310.0)]
BETA_POINTS = [(2, 2, 0.5), (0.5, 40, 0.5), (200, 0.5, 0.96875), (0.25, 0.125, 1e-9)]


@pytest.mark.parametrize(
    ("loss", "tail", "points"),
    [
        (lower_gamma, lambda a, x: mpmath.gammainc(a, 0, x, regularized=True), GAMMA_POINTS[:4]),
        (upper_gamma, lambda a, x: mpmath.gammainc(a, x, regularized=True), GAMMA_POINTS),
        (upper_beta, lambda a, b, x: mpmath.betainc(b, a, 0, 1 - x, regularized=True), BETA_POINTS),
    ],
    ids=["lower_gamma", "upper_gamma", "upper_beta"],
)
def test_a_tail_and_all_its_derivatives_are_those_of_mpmath(loss, tail, points):
    formula, names = References(loss.derivation).stable, loss.signature.wrt
    for point in points:
        # The product with the first axis has the mixed derivatives.
        inputs = dict(zip(names, point, strict=True))
        inputs |= {f"vector[{name}]": float(name == "a") for name in names}
        nodes = [node for output in formula.outputs.values() for node in output]
        found = [x.item() for x in exact.evaluate(nodes, inputs)]
        axes = np.eye(len(names), dtype=int)
        orders = [0 * axes[0], *axes, *(2 * axes), *(axes + axes[0])]
        with mpmath.workdps(60):
            expected = [
                mpmath.diff(
                    lambda *x: mpmath.log(tail(*x)), point, order.tolist(), h=mpmath.mpf(1e-20)
                )
                for order in orders
            ]
        np.testing.assert_allclose(
            found, np.array(expected, float), rtol=1e-13, atol=1e-40, err_msg=str(point)
        )
