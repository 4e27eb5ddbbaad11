import pytest
import sympy as sp

import symloss as sl
from symloss import catalog
from symloss.report.analysis import entries
from symloss.report.subject import Subject

RISK = r"\sum_{j:\,t_{j} \le t_{k}}"


def test_the_cox_report_derives_the_score_and_the_information(report):
    text = report(catalog.cox_breslow)
    share = r"\frac{\delta_{j}}{a_{j}}"
    assert r"a_{k} & = \sum_{j:\,t_{j} \ge t_{k}} e^{z_{j}}" in text
    assert rf"= e^{{z_{{k}}}}\,{RISK} {share} - \delta_{{k}}" in text
    assert r"t_{j} \le t_{l}}} \frac{\delta_{j}}{a_{j}^{2}}" in text
    assert "observed information" in text
    # The kernel's shift is defined, and nothing is claimed from a single element.
    assert r"m_{k} & = " in text and "shift " not in text and "Behaviour" not in text


def test_entries_that_differ_from_the_recorded_hessian_are_not_shown(monkeypatch):
    assert Subject(catalog.ranknet.derivation).entries
    right = entries.simplest
    monkeypatch.setattr(entries, "simplest", lambda x: 2 * right(x))
    assert Subject(catalog.ranknet.derivation).entries is None


@sl.loss
def hardest(score: sl.Vector[sl.Real], grade: sl.Vector[sl.Real]):
    j = sl.Index()
    rival = sl.max(score[j], over=j, where=grade[j] <= grade)
    return sl.sum((rival - grade) ** 2)


@sl.loss
def anchored(v: sl.Vector[sl.Real], y: sl.Real):
    return (sl.max(v) - y) ** 2 + sl.constant(sp.exp(v[0])) * v[0]


@pytest.mark.parametrize("loss", [hardest, anchored], ids=["hardest", "anchored"])
def test_a_maximum_has_a_hessian_and_is_called_a_kink(report, loss):
    text = report(loss)
    assert "Terms that tie" in text and "no kink" not in text and "No short form" not in text


def test_a_rank_is_said_to_have_no_derivative():
    assert "are taken as 0" in catalog.lambdarank.derivation._repr_markdown_()


def test_a_learned_parameter_gets_no_features(report):
    text = report(catalog.ordered_logit)
    assert "learned parameter" in text
    assert r"\mathbf{w} \cdot \mathbf{x}" in text and r"\mathbf{w}_{2" not in text


def test_they_typeset_side_by_side(report, typeset):
    tex = report(catalog.cox_breslow, catalog.lambdarank, anchored, format="tex")
    assert "not examined" in tex
    assert typeset(tex).startswith(b"%PDF")
