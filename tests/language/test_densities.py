import subprocess
import sys
from typing import Annotated

import numpy as np
import pytest
import scipy.stats as peer
import sympy as sp
from sympy import stats

import symloss as sl
from symloss.check.references import References
from symloss.interpret import exact


def model(probability, domain=sl.Real):
    @sl.likelihood(keep_constants=True)
    def fitted(a: sl.Positive, y: domain):
        return probability(a, y)

    return fitted


def density(variable):
    return lambda a, y: stats.density(variable(a))(y)


def losses(loss, a, y):
    value = References(loss.derivation).stable.value
    return exact.evaluate([value], {"a": a, "y": np.array(y, float)[:, None]})[0][:, 0]


CONTINUOUS = {
    "exponential": (lambda a: stats.Exponential("Y", a), peer.expon(scale=1 / 2)),
    "gamma": (lambda a: stats.Gamma("Y", 3, a), peer.gamma(3, scale=2)),
    "beta": (lambda a: stats.Beta("Y", a, 3), peer.beta(2, 3)),
    "pareto": (lambda a: stats.Pareto("Y", a, 3), peer.pareto(3, scale=2)),
    "frechet": (lambda a: stats.Frechet("Y", a, 1, -1), peer.invweibull(2, loc=-1)),
    "kumaraswamy": (lambda a: stats.Kumaraswamy("Y", 1, a), peer.beta(1, 2)),
    "uniform": (lambda a: stats.Uniform("Y", 0, a), peer.uniform(0, 2)),
    "shifted": (lambda a: stats.Exponential("Y", a) + 1, peer.expon(1, 1 / 2)),
}
DISCRETE = {
    "geometric": (lambda a: stats.Geometric("Y", 1 / a), peer.geom(1 / 2)),
    "beta binomial": (lambda a: stats.BetaBinomial("Y", 3, a, 1), peer.betabinom(3, 2, 1)),
    "doubled": (
        lambda a: 2 * stats.Bernoulli("Y", 1 / (1 + a)),
        peer.rv_discrete(values=([0, 2], [2 / 3, 1 / 3])),
    ),
}


@pytest.mark.parametrize("name", CONTINUOUS)
def test_a_density_is_zero_outside_its_support(name):
    variable, expected = CONTINUOUS[name]
    y = [-3, -0.5, 0.25, 1.5, 4]
    np.testing.assert_allclose(losses(model(density(variable)), 2.0, y), -expected.logpdf(y))


@pytest.mark.parametrize("name", DISCRETE)
def test_a_count_outside_the_support_is_impossible(name):
    variable, expected = DISCRETE[name]
    found = losses(model(density(variable), sl.Count), 2.0, range(6))
    np.testing.assert_allclose(found, -expected.logpmf(range(6)))


def test_the_other_ways_to_a_probability_have_the_support_too():
    pdf = model(lambda a, y: stats.density(stats.Exponential("Y", a)).pdf(y))
    assert losses(pdf, 2.0, [-1]) == np.inf
    cdf = model(lambda a, y: stats.cdf(stats.Gompertz("Y", a, 1))(y))
    assert losses(cdf, 2.0, [-1]) == np.inf
    table = model(lambda a, y: stats.density(stats.DiscreteUniform("Y", [1, 2]))(y) / a)
    np.testing.assert_allclose(losses(table, 2.0, [1, 3]), [np.log(4), np.inf])


def test_a_kernel_whose_support_moves_with_the_prediction():
    @sl.likelihood
    def pareto(least: sl.Positive, y: sl.Real):
        return stats.density(stats.Pareto("Y", least, 3))(y)

    values, slopes = pareto.value_and_grad([2.0] * 3, [4, 1, -1], reduction="none")
    np.testing.assert_allclose(values, -peer.pareto(3, scale=2).logpdf([4, 1, -1]))
    np.testing.assert_array_equal(slopes, [-1.5, 0, 0])


@pytest.mark.parametrize(
    ("variable", "domain"),
    [
        (lambda a: stats.Exponential("Y", a), sl.NonNegative),
        (lambda a: stats.Beta("Y", a, 3), sl.Probability),
        (lambda a: stats.LogitNormal("Y", a, 1), Annotated[sl.Real, sl.Interval(0.1, 0.9)]),
        (lambda a: stats.Pareto("Y", 2, a), Annotated[sl.Real, sl.Interval(2, 9)]),
        (lambda a: stats.Poisson("Y", a), sl.Count),
        (lambda a: stats.Normal("Y", 0, a), sl.Real),
    ],
)
def test_a_domain_inside_the_support_costs_nothing(variable, domain):
    assert not model(density(variable), domain).definition.expression.has(sp.Piecewise)


def test_a_discrete_density_of_a_real_number_is_refused():
    with pytest.raises(sl.DefinitionError, match=r"Poisson variable is a whole number.*sl\.Count"):
        model(density(lambda a: stats.Poisson("Y", a)), sl.NonNegative)


def test_sympy_is_left_as_it_was():
    model(density(lambda a: stats.Exponential("Y", a)))
    distribution = stats.density(stats.Exponential("Y", 1))
    assert distribution(-1) == distribution.pdf(-1) == sp.E
    assert not hasattr(distribution.pdf, "__wrapped__")


def test_a_definition_may_be_the_first_to_import_the_densities():
    script = """
import symloss as sl

@sl.likelihood
def waiting(rate: sl.Positive, y: sl.Real):
    from sympy import stats
    return stats.density(stats.Exponential("Y", rate))(y)

assert waiting.definition.expression.is_Piecewise
"""
    subprocess.run([sys.executable, "-c", script], check=True)
