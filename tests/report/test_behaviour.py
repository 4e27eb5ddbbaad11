import numpy as np
import pytest
import sympy as sp

import symloss as sl
from symloss import catalog
from symloss.report.analysis import behaviour
from symloss.report.sections import plots
from symloss.report.sections import shape as sections
from symloss.report.subject import Subject


@sl.loss
def ramp(score: sl.Real, label: sl.Sign):
    return sp.Min(1, sp.Max(0, 1 - label * score))


@sl.loss
def welsch(x: sl.Real, y: sl.Real):
    return 1 - sp.exp(-((x - y) ** 2))


@sl.loss
def linex(x: sl.Real, y: sl.Real, *, a: sl.Positive = 0.3):
    return sp.exp(a * (x - y)) - a * (x - y) - 1


@sl.loss
def stairs(x: sl.Real, y: sl.Real):
    return sp.Piecewise((x**2 + 1, x > y), (x**2, True))


@sl.loss
def pole(x: sl.Real):
    return 1 / x**2


@sl.likelihood
def zero_inflated(log_rate: sl.Real, count: sl.Count):
    rate = sp.exp(log_rate)
    poisson = rate**count * sp.exp(-rate) / sp.factorial(count)
    return sp.Piecewise(((1 + sp.exp(-rate)) / 2, sp.Eq(count, 0)), (poisson / 2, True))


def subject_of(loss):
    return Subject((getattr(catalog, loss) if isinstance(loss, str) else loss).derivation).plain


def tails_of(subject):
    gradient = subject.derivation.stable.gradient[0]
    return behaviour.tails(subject.derivation, gradient, subject.wrt[0], subject.defaults)


@pytest.mark.parametrize(
    ("loss", "trends"),
    [
        ("mse", "growing growing"),
        ("huber", "bounded bounded"),
        ("bce", "growing growing"),
        ("bce_with_logits", "bounded bounded"),
        ("mse_of_sigmoid", "vanishing vanishing"),
        ("poisson", "bounded growing"),
        ("student_t", "vanishing vanishing"),
        ("probit", "growing vanishing vanishing growing"),
        ("focal", "bounded vanishing vanishing bounded"),
        ("tweedie", "growing growing"),
        (welsch, "vanishing vanishing"),
        (linex, "bounded growing"),
        (zero_inflated, "vanishing vanishing bounded growing"),
    ],
)
def test_tails_are_derived_and_match_the_gradient_far_out(loss, trends):
    subject = subject_of(loss)
    (x, *_), found = subject.wrt, tails_of(subject)
    assert [tail.trend for tail in found] == trends.split()
    for tail in (tail for tail in found if tail.term is not None):
        point = {
            y: [[0.25 if row[0] == 1 else row[0]]] for y, row in plots.example(subject).items()
        }
        point |= {y: [[float(value)]] for y, value in tail.setting.items() if y.is_Symbol}
        far = 200 * np.sign(float(tail.end)) if tail.end.is_infinite else abs(tail.end - 1e-9)
        point[x] = [[float(far)]]
        term, gradient = subject.numbers([tail.term, subject.derivation.stable.gradient[0]], point)
        assert term == pytest.approx(gradient, rel=0.02, abs=0)


def test_a_column_that_may_be_the_label_keeps_both_cases(report):
    assert r"| $`\to -y_{k}`$ | bounded |" in report(catalog.nll)


def test_what_was_only_sampled_says_so(report):
    assert "No limit was derived for the gradient in $`p_{0}`$" in report(catalog.dice)


@pytest.mark.parametrize(
    "loss", ["mse", "l1", "huber", "hinge", "pinball", "bce", "probit", "cross_entropy", linex]
)
def test_convexity_is_proved(loss):
    assert sections.convexity_in_brief(subject_of(loss)) == "yes"


@pytest.mark.parametrize(
    "loss", ["mse_of_sigmoid", "focal", "gaussian", "cosine_embedding", ramp, welsch, pole]
)
def test_convexity_is_refuted_at_a_point(loss):
    witness, proof = subject_of(loss).convexity
    assert witness.curvature < 0 and proof is None


def test_a_jump_is_not_taken_for_convex(report):
    text = report(stairs)
    assert "Convexity was not proved" in text and "the loss jumps" in text


@pytest.mark.parametrize(
    ("loss", "text"),
    [
        ("mse", "ŷ = mean(y)"),
        ("bce_with_logits", "σ(z) = mean(y)"),
        ("poisson", "μ = mean(y)"),
        ("cross_entropy", "pₖ = mean(yₖ)"),
        ("l1", "ŷ is a median of y"),
        ("pinball", "ŷ is a quantile of y at level τ"),
        ("huber", None),
        ("student_t", None),
    ],
)
def test_the_best_constant(loss, text):
    subject = subject_of(loss)
    best = sections.best_constants(subject).get(subject.wrt[0])
    parts = best and sections.constant_in_brief(subject, subject.wrt[0], best)
    assert (parts and "".join(getattr(x, "text", x) for x in parts)) == text


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        ("l1", [("y", "-1", "1", "0")]),
        ("pinball", [("y", "-τ", "1 - τ", "1/2 - τ")]),
        ("hinge", [("Δ", "-1", "0", "-1"), ("-Δ", "0", "1", "1")]),
        ("huber", [("y - δ", "-δ", "-δ", "-δ"), ("y + δ", "δ", "δ", "δ")]),
        ("mse", []),
    ],
)
def test_kinks_have_their_slopes_and_the_one_taken(loss, expected):
    subject = subject_of(loss)
    found = ((x.at, x.left, x.right, x.taken) for x in behaviour.kinks(subject.derivation, 0))
    assert [tuple(subject.show(x).text for x in kink) for kink in found] == expected


def test_the_stabilisers_branches_are_no_kinks(report):
    @sl.likelihood
    def interval(mu: sl.Real, y: sl.Real):
        return (sp.erf(y + 1 - mu) - sp.erf(y - mu)) / 2

    assert "The loss has no kink" in report(interval)
