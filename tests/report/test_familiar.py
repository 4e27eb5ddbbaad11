import io
from dataclasses import replace

import pytest
import sympy as sp
from rich.console import Console

import symloss as sl
from symloss import catalog
from symloss.derive.intermediates import Intermediate
from symloss.report.analysis import familiar
from symloss.report.plain_text import derivation_text
from symloss.report.subject import Subject

SOFTMAX_STEP = "∂ℓ/∂zₖ = pₖ (∂ℓ/∂pₖ - Σⱼ pⱼ ∂ℓ/∂pⱼ) = pₖ - yₖ"


def terminal(loss, width=80):
    console = Console(file=io.StringIO(), width=width)
    console.print(derivation_text(loss.derivation))
    return [line.strip() for line in console.file.getvalue().splitlines()]


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        (
            "bce_with_logits",
            [
                "P = p^y (1 - p)^(1 - y)",
                "where p = σ(z)",
                "ℓ = -y log p - (1 - y) log(1 - p)",
                "∂ℓ/∂z = p (1 - p) ∂ℓ/∂p = p - y",
                "∂²ℓ/∂z² = p (1 - p)",
                "P = p^(ω y) (1 - p)^(1 - y)",
                "ℓ = (1 - y) softplus(z) + ω y softplus(-z)",
            ],
        ),
        ("cross_entropy", ["ℓ = -log p[c]", SOFTMAX_STEP, "∇²ℓ = diag(p) - p pᵀ"]),
        ("poisson", ["P = μ^y exp(-μ) / y!", "ℓ = μ - y log μ", "∂ℓ/∂η = μ ∂ℓ/∂μ = μ - y"]),
        ("gaussian", ["∂ℓ/∂μ = (μ - y) / σ²", "∂²ℓ/∂μ² = 1/σ²"]),
        ("cosine_embedding", ["u = ‖a‖", "∂c/∂u = -aᵀb / (u² s)"]),
    ],
)
def test_the_terminal_shows_the_textbooks_formulas(name, lines):
    shown = terminal(getattr(catalog, name))
    assert [line for line in lines if line not in shown] == []


def test_a_users_own_spelling_reaches_the_same_forms():
    @sl.loss
    def mine(scores: sl.Vector[sl.Real], answer: sl.Label):
        """[bold]Stays[/bold] text."""
        return sp.log(sl.sum(sp.exp(scores))) - sl.pick(scores, answer)

    shown = terminal(mine)
    assert {SOFTMAX_STEP, "∇²ℓ = diag(p) - p pᵀ", "[bold]Stays[/bold] text."} <= set(shown)


@pytest.mark.parametrize("name", catalog.__all__)
def test_each_catalogue_loss_has_a_checked_hessian_and_no_debris(name):
    subject = Subject(getattr(catalog, name).derivation)
    entries = [x[-1] for x in subject.entries.steps.values()] if subject.entries else []
    if any(x.has(Intermediate) for x in subject.derivation.stable.hessian_product):
        # The generator itself could not write it out, so a report stops at the gradient.
        assert subject.working or subject.hessian or entries
    else:
        assert subject.hessian or entries
    forms = [subject.loss, *subject.familiar.gradient, *subject.hessian.values(), *entries]
    text = " ".join(subject.show(x).text for x in forms).lower()
    for debris in (
        "where",
        "pick",
        "rowsum",
        "others",
        "piecewise",
        "antilog",
        "**",
        "expm1",
        "atj",
    ):
        assert debris not in text


def test_a_wrong_rewriting_is_not_shown(monkeypatch):
    derivation = catalog.mse_of_sigmoid.derivation
    monkeypatch.setattr(familiar, "simplest", lambda x: 2 * x)
    subject = Subject(derivation)
    assert subject.familiar == familiar.Familiar(derivation.stable.gradient, {})
    assert not subject.hessian


def test_a_hessian_that_differs_from_the_recorded_one_is_not_shown(monkeypatch):
    monkeypatch.setattr(familiar, "matrix", lambda parts: sp.S.Zero)
    derivation = catalog.cross_entropy_of_probs.derivation
    found = Subject(derivation).familiar
    assert replace(found, uncollected=()) == familiar.Familiar(derivation.stable.gradient, {})


def test_a_definition_and_its_derivation_display_in_jupyter():
    loss = catalog.poisson
    assert r"P & = \frac{\mu^{y}\,e^{-\mu}}{y!}" in loss.latex()
    assert r"\eta & = \log \mu" in loss.latex()
    assert loss._repr_latex_() == f"$$\n{loss.latex()}\n$$"
    assert r"\frac{\partial\ell}{\partial\eta} & = \mu - y" in loss.derivation._repr_latex_()
    markdown = loss.derivation._repr_markdown_()
    assert "The samples are independent" in markdown and "$$" in markdown and "```" not in markdown
