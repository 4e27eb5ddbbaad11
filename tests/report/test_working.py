"""Reports in the user's own variables, with the chain rule shown."""

import io
import re
from typing import Annotated

import pytest
import sympy as sp
from rich.console import Console

import symloss as sl
from symloss import catalog
from symloss.report.analysis import working
from symloss.report.analysis.measure import measure
from symloss.report.plain_text import derivation_text
from symloss.report.sections import plots
from symloss.report.subject import Subject

Share = Annotated[sl.Real, sl.Interval(0, 1, low_open=True, high_open=True)]


def expit(x):
    return 1 / (1 + sp.exp(-x))


@sl.likelihood(wrt=("log_lambda", "logit_pi"))
def excess_zeros(log_lambda: sl.Real, logit_pi: sl.Real, y: sl.Count):
    rate, pi = sp.exp(log_lambda), expit(logit_pi)
    counts = (1 - pi) * rate**y * sp.exp(-rate) / sp.factorial(y)
    return sp.Piecewise((pi + (1 - pi) * sp.exp(-rate), sp.Eq(y, 0)), (counts, True))


@sl.likelihood(wrt=("logit_mu", "log_phi"))
def shares(logit_mu: sl.Real, log_phi: sl.Real, y: Share):
    mu, phi = expit(logit_mu), sp.exp(log_phi)
    a, b = mu * phi, (1 - mu) * phi
    return y ** (a - 1) * (1 - y) ** (b - 1) * sp.gamma(phi) / sp.gamma(a) / sp.gamma(b)


@sl.likelihood(keep_constants=True)
def censored(mu: sl.Real, y: sl.NonNegative):
    pi = (1 - sp.erf(mu / sp.sqrt(2))) / 2
    return sp.Piecewise((sp.exp(-((y - mu) ** 2) / 2) / sp.sqrt(2 * sp.pi), y > 0), (pi, True))


@sl.loss
def imitation(own: sl.Vector[sl.Real], model: sl.Vector[sl.Real], *, T: sl.Positive = 2.0):
    q, p = (sp.exp(z / T) / sl.sum(sp.exp(z / T)) for z in (own, model))
    return -sl.sum(p * sp.log(q))


def shown(loss):
    console = Console(file=io.StringIO(), width=400)
    console.print(derivation_text(loss.derivation))
    return [" ".join(line.split()) for line in console.file.getvalue().splitlines()]


@pytest.mark.parametrize(
    ("loss", "lines"),
    [
        (
            excess_zeros,
            [
                "ζ = log(π / (1 - π)) logit_pi real numbers prediction",
                "u = π + (1 - π) exp(-λ)",
                "If y = 0,",
                "∂ℓ/∂λ = -(1 - π) exp(-λ) ∂ℓ/∂u = (1 - π) exp(-λ) / u",
                "Otherwise,",
                "∂ℓ/∂ζ = π (1 - π) ∂ℓ/∂π = π",
                "∂²ℓ/∂η∂ζ = λ π (1 - π) ∂²ℓ/∂λ∂π",
            ],
        ),
        (
            shares,
            [
                "The model gives the density of one sample as",
                "ℓ = log Γ(a) + log Γ(b) - log Γ(φ) - a log y - b log(1 - y)",
                "∂ℓ/∂a = ψ(a) - log y",
                "∂ℓ/∂μ = φ ∂ℓ/∂a - φ ∂ℓ/∂b = φ (ψ(a) + log(1 - y) - log y - ψ(b))",
                "∂²ℓ/∂μ² = φ² (ψ₁(a) + ψ₁(b))",
            ],
        ),
        (censored, ["p pi intermediate", "ℓ = (log(2 π) + (μ - y)²) / 2 if y > 0"]),
        (imitation, ["∂ℓ/∂qₖ = -pₖ/qₖ", "∂ℓ/∂oₖ = (qₖ/T) (∂ℓ/∂qₖ - Σⱼ qⱼ ∂ℓ/∂qⱼ) = (qₖ - pₖ) / T"]),
    ],
    ids=lambda x: getattr(x, "__name__", ""),
)
def test_the_working_is_in_the_users_variables(loss, lines):
    found = shown(loss)
    assert [line for line in lines if line not in found] == []
    taught = " ".join(found[: found.index("The stable form")])
    assert not re.search(r"\b[ABCD]\b(?! data| vector| softmax)", taught)


@pytest.mark.parametrize("name", catalog.__all__)
def test_every_line_holds_for_each_catalogue_loss_with_intermediates(name):
    subject = Subject(getattr(catalog, name).derivation)
    variables = subject.variables
    has_intermediates = any(map(variables.moves, variables.needed(variables.folded(subject.loss))))
    assert subject.working or not has_intermediates


@pytest.mark.parametrize("part", ["simplest", "derivative"])
def test_working_with_a_false_line_is_not_shown(part, monkeypatch):
    true = getattr(working, part)
    monkeypatch.setattr(working, part, lambda *args: 2 * true(*args))
    assert Subject(catalog.poisson.derivation).working is None
    assert "∂ℓ/∂η = μ - y" in shown(catalog.poisson)


def test_a_slope_without_a_value_does_no_harm_where_its_intermediate_is_flat():
    @sl.loss
    def clipped(z: sl.Real, *, gamma: sl.Positive = 2.0):
        s = sp.Max(z, 0)
        return s**gamma

    assert "∂ℓ/∂s = γ s^(γ - 1)" in shown(clipped)


def test_a_case_that_chance_never_meets_is_checked_too():
    subject = Subject(censored.derivation)
    mu, y = censored.definition.symbols.values()
    assert not subject.numbers.agree(sp.Piecewise((mu, y > 0), (0, True)), mu)


def test_a_scale_for_logits_is_no_logit():
    @sl.loss
    def scaled(z: sl.Real, *, logit_scale: sl.Positive = 2.0):
        return sp.log(1 + sp.exp(logit_scale * z))

    assert not Subject(scaled.derivation).notation.links


@pytest.mark.parametrize(
    ("loss", "noun"),
    [
        (catalog.bce, "probability"),
        (catalog.poisson, "probability"),
        (catalog.cross_entropy_of_probs, "probability"),
        (excess_zeros, "probability"),
        (catalog.gamma, "density"),
        (catalog.gaussian, "density"),
        (censored, "density, or at a point mass the probability,"),
        (catalog.weibull_aft, "probability or density"),
    ],
)
def test_a_density_is_called_one(loss, noun):
    subject = Subject(loss.derivation)
    assert measure(subject.probability, subject.derivation.facts, subject.numbers) == noun


def test_each_branch_has_its_curve():
    (figure,) = plots.plot(Subject(censored.derivation))
    curves = figure.panels[0].curves
    assert [curve.label[0].text for curve in curves] == ["y = 0", "y = 2"]
    at_zero = [curve.values[figure.points.index(0)] for curve in curves]
    assert at_zero == pytest.approx([float(sp.log(2)), float(2 + sp.log(2 * sp.pi) / 2)])


def test_a_linear_model_has_its_cross_blocks_and_compiles(report, typeset):
    tex = report(excess_zeros, format="tex")
    assert (
        r"\frac{\partial^{2}\ell}{\partial\mathbf{w}_{1}\,\partial\mathbf{w}_{2}^{\top}} & = "
        r"\frac{\partial^{2}\ell}{\partial\eta\,\partial\zeta}\,\mathbf{x}_{1}\,\mathbf{x}_{2}^{\top}"
    ) in tex
    typeset(tex)
