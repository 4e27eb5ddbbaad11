import math

import pytest
import sympy as sp
from sympy import stats

import symloss as sl
from symloss import catalog, interpret
from symloss.check.references import References
from symloss.derive.derivation import derive
from symloss.derive.instances import FalseStep, SampleProduct, SampleSum, require_equal
from symloss.derive.primitives import loggamma, sigmoid, softplus
from symloss.interpret import exact
from symloss.ir.graph import Type
from symloss.language.rows import RowSum
from symloss.passes.precision import lower


def test_bce_comes_out_of_the_bernoulli_likelihood():
    derivation = derive(catalog.bce.definition)
    p, y = catalog.bce.definition.symbols.values()
    assert derivation.steps[0].expression == p**y * (1 - p) ** (1 - y)
    assert [step.quantity for step in derivation.steps] == [
        "probability",
        "likelihood",
        *["log-likelihood"] * 4,
        "negative log-likelihood",
    ]
    assert sp.expand(derivation.loss + y * sp.log(p) + (1 - y) * sp.log(1 - p)) == 0


def test_cross_entropy_comes_out_of_the_categorical_likelihood():
    p, y = catalog.cross_entropy_of_probs.definition.symbols.values()
    assert derive(catalog.cross_entropy_of_probs.definition).loss == -RowSum(y * sp.log(p))


def test_the_stable_form_is_derived_and_its_rewrites_recorded():
    derivation = derive(catalog.bce_with_logits.definition)
    z, y, w = catalog.bce_with_logits.definition.symbols.values()
    assert derivation.stable.value == w * y * softplus(-z) + (1 - y) * softplus(z)
    assert derivation.stable.gradient == ((1 - y) * sigmoid(z) - w * y * sigmoid(-z),)
    assert "sigmoid_complement" in [x.rule.name for x in derivation.rewrites["value"]]


@pytest.mark.parametrize("keep", [False, True])
def test_constants_are_dropped_as_a_step_unless_kept(keep):
    @sl.likelihood(keep_constants=keep)
    def counts(z: sl.Real, y: sl.Count):
        return sp.exp(z) ** y * sp.exp(-sp.exp(z)) / sp.factorial(y)

    derivation = derive(counts.definition)
    z, y = counts.definition.symbols.values()
    assert derivation.loss + derivation.dropped == sp.exp(z) - y * z + loggamma(y + 1)
    assert derivation.dropped == (0 if keep else loggamma(y + 1))
    assert (derivation.steps[-1].quantity == "loss") is not keep


def test_a_false_step_is_caught():
    facts = derive(catalog.bce.definition).facts
    p, y = catalog.bce.definition.symbols.values()
    whole = sp.log(SampleProduct(p**y))
    require_equal(whole, SampleSum(y * sp.log(p)), facts, "true")
    # The second holds for one sample, and for no more.
    for wrong in (SampleSum(p * sp.log(y)), SampleProduct(y * sp.log(p))):
        with pytest.raises(FalseStep):
            require_equal(whole, wrong, facts, "false")


def test_the_coin():
    @sl.likelihood(keep_constants=True)
    def coin(p: sl.Probability, heads: sl.Count, tosses: sl.Count):
        return sp.binomial(tosses, heads) * p**heads * (1 - p) ** (tosses - heads)

    losses = coin([0.1, 0.2, 0.3], 3, 10, reduction="none")
    assert [round(float(sp.exp(-x)), 4) for x in losses] == [0.0574, 0.2013, 0.2668]
    p, heads, tosses = coin.definition.symbols.values()
    (gradient,) = derive(coin.definition).stable.gradient
    assert sp.solve(gradient.subs({heads: 3, tosses: 10}), p) == [sp.Rational(3, 10)]


DENSITIES = {
    "Normal": (sl.Real, lambda z: (z, 2)),
    "Laplace": (sl.Real, lambda z: (z, 2)),
    "Logistic": (sl.Real, lambda z: (z, 2)),
    "Cauchy": (sl.Real, lambda z: (z, 2)),
    "Gumbel": (sl.Real, lambda z: (2, z)),
    "StudentT": (sl.Real, lambda z: (sp.exp(z),)),
    "Exponential": (sl.Positive, lambda z: (sp.exp(z),)),
    "Gamma": (sl.Positive, lambda z: (sp.exp(z), 2)),
    "LogNormal": (sl.Positive, lambda z: (z, 2)),
    "Weibull": (sl.Positive, lambda z: (sp.exp(z), 2)),
    "Rayleigh": (sl.Positive, lambda z: (sp.exp(z),)),
    "Beta": (sl.Probability, lambda z: (sp.exp(z), 2)),
    "Poisson": (sl.Count, lambda z: (sp.exp(z),)),
    "Geometric": (sl.Count, lambda z: (1 / (1 + sp.exp(-z)),)),
    "NegativeBinomial": (sl.Count, lambda z: (3, 1 / (1 + sp.exp(-z)))),
    "Bernoulli": (sl.Binary, lambda z: (1 / (1 + sp.exp(-z)),)),
}


@pytest.mark.parametrize("family", DENSITIES)
def test_a_sympy_stats_density_is_derived(family):
    domain, arguments = DENSITIES[family]

    @sl.likelihood(keep_constants=True)
    def model(z: sl.Real, y: domain):
        variable = getattr(stats, family)("X", *arguments(z))
        return (
            variable.pspace.distribution.pmf(y)
            if domain is sl.Binary
            else stats.density(variable)(y)
        )

    z, y = model.definition.symbols.values()
    point = {z: sp.Rational(3, 8), y: sp.Rational(1, 4) if domain is sl.Probability else 1}
    loss = -sp.log(model.definition.expression.subs(y, point[y]))
    formula = References(derive(model.definition)).stable
    outputs = [formula.value, *formula.gradient, *formula.outputs["hessian_diagonal"]]
    found = exact.evaluate(outputs, {str(name): float(value) for name, value in point.items()})
    for order, value in enumerate(found):
        assert value.item() == pytest.approx(float(loss.diff(z, order).subs(point)), rel=1e-12)


def outputs_at(loss, **inputs):
    """The value, gradient and Hessian of the stable form, after comparing with the written one."""
    references = References(derive(loss.definition))
    stable, written = (
        [
            x.item()
            for x in exact.evaluate([f.value, *f.gradient, *f.outputs["hessian_diagonal"]], inputs)
        ]
        for f in (references.stable, references.written)
    )
    assert math.isinf(stable[0]) or stable == pytest.approx(written, rel=1e-14)
    return stable


@pytest.mark.parametrize(
    ("formula", "gradient", "hessian"),
    [
        (lambda x: sp.Max(x, 0) - x + sp.log(1 + sp.exp(-abs(x))), -1 / 2, 1 / 4),
        (lambda x: sp.Max(-x, 0) + sp.log(1 + sp.exp(-abs(2 * x))) / 2, -1 / 2, 1 / 2),
        (lambda x: sp.Piecewise((abs(x), x > 0), (-abs(x), True)), 1, 0),
        (lambda x: (sp.sign(x) * sp.atan(abs(x)) - 1) ** 2, -2, 2),
        (lambda x: sp.Max(x, 0) ** 2 + sp.Max(-x, 0) ** 2, 0, 2),
        (lambda x: sp.Min(abs(x), 1) ** 2 / 2 + abs(x) - sp.Min(abs(x), 1), 0, 1),
        (lambda x: sp.Max(x, 0) + sp.Min(x, 0) / 10, 1, 0),
    ],
)
def test_kinks_that_meet_take_one_side(formula, gradient, hessian):
    @sl.loss
    def loss(x: sl.Real):
        return formula(x)

    assert outputs_at(loss, x=0.0)[1:] == [gradient, hessian]


def test_an_impossible_observation_is_not_dropped_as_a_constant():
    @sl.likelihood
    def waiting(z: sl.Real, y: sl.Real):
        return sp.Piecewise((sp.exp(z - y * sp.exp(z)), y >= 0), (0, True))

    @sl.likelihood
    def heads(p: sl.Probability, k: sl.Count, n: sl.Count):
        return sp.binomial(n, k) * p**k * (1 - p) ** (n - k)

    assert [outputs_at(waiting, z=0, y=y)[0] for y in (2, -2)] == [2, math.inf]
    assert [outputs_at(heads, p=0.5, k=k, n=1)[0] for k in (1, 2)] == [math.log(2), math.inf]


def test_a_large_constant_is_not_spread_over_a_difference():
    @sl.loss
    def stiff(x: sl.Real, y: sl.Real):
        return 10**12 * (x - y) + sp.exp(y)

    value = References(derive(stiff.definition)).stable.value
    (found,) = interpret.evaluate(lower([value], Type.FLOAT32).outputs, {"x": 1, "y": 1})
    assert found == pytest.approx(math.e)
