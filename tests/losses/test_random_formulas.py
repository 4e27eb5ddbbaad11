"""Whatever gets built from a random expression agrees with the reference at fresh points."""

import random

import pytest
import sympy as sp

import symloss as sl
from symloss.check.references import References
from symloss.check.verify import verify

UNARY = [
    lambda u: sp.exp(-(u**2)),
    lambda u: 1 / (1 + sp.exp(-u)),
    lambda u: sp.log(1 + sp.exp(u)),
    lambda u: sp.log(1 + u**2),
    lambda u: sp.sqrt(1 + u**2),
    lambda u: 1 - u,
    lambda u: u**2,
    lambda u: sp.Max(u, 0),
    lambda u: sp.Piecewise((u, u < 1), (u**3, True)),
    sp.exp,
    sp.tanh,
    sp.atan,
    sp.erf,
    sp.asinh,
    abs,
]
BINARY = [lambda a, b: a + b, lambda a, b: a - b, lambda a, b: a * b, lambda a, b: a / (1 + b**2)]


def grow(rng, depth, x, others):
    """An expression of `x`, and perhaps of the others."""
    if depth == 0:
        return x
    inner = grow(rng, depth - 1, x, others)
    if rng.random() < 0.55:
        return rng.choice(UNARY)(inner)
    other = grow(rng, rng.randrange(depth), rng.choice([x, *others]), others)
    result = rng.choice(BINARY)(*rng.sample([inner, other], 2))
    return result if result.has(x) else inner


def random_loss(seed):
    def formula(x: sl.Real, y: sl.Real, p: sl.Probability):
        return grow(random.Random(seed), 4, x, [y, p])

    return sl.loss(formula)


@pytest.mark.parametrize(
    "seed", [pytest.param(x, marks=[pytest.mark.slow] * (x > 0)) for x in range(8)]
)
def test_a_random_formula_holds_at_fresh_points(seed):
    loss = random_loss(seed)
    assert loss.checks.grade == "full", loss.checks.message
    fresh = verify(loss.kernel, References(loss.derivation), seed=1000 + seed)
    assert fresh.grade == "full", fresh.message
