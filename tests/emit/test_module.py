import re

import pytest
import sympy as sp

import symloss as sl
from symloss import catalog
from symloss.build.variable_names import variable_names
from symloss.check.references import References
from symloss.derive.derivation import derive
from symloss.emit.module import load, module_source
from symloss.guards.placement import track


def formula_of(loss):
    return References(derive(loss.definition)).stable


@pytest.mark.parametrize("name", catalog.__all__)
def test_the_source_traces_back_to_the_same_graph(name):
    formula = track(formula_of(getattr(catalog, name)), "gradient")
    loaded = load(module_source(formula, "A loss.")).formula
    assert loaded.signature == formula.signature
    assert loaded.nodes == formula.nodes


def test_names_do_not_collide_with_anything_emitted():
    @sl.loss(wrt=("exp", "λ"))
    def value(
        exp: sl.Real, λ: sl.Real, where: sl.Real, exp_: sl.Real, v_exp: sl.Real, *, abs: sl.Real = 1
    ):
        return sp.exp(exp - λ) * sp.Abs(where - exp_ * λ) + sp.Max(abs, v_exp * exp) / 3

    formula = formula_of(value)
    assert load(module_source(formula, "A loss.")).formula.nodes == formula.nodes


@pytest.mark.parametrize(
    "doc",
    ['""" + str(1 / 0) + """', "ends in a backslash \\", 'a "quote"', "\\N{x} \0 \r \u2028 é"],
)
def test_a_docstring_stays_text(doc):
    assert load(module_source(formula_of(catalog.mse), doc)).__doc__ == doc


def test_intermediates_have_the_users_own_names():
    @sl.likelihood
    def cloglog(score: sl.Real, exposure: sl.Positive, event: sl.Binary):
        hazard = exposure * sp.exp(score)
        unused = [hazard]
        return (1 - sp.exp(-hazard)) ** event * sp.exp(-unused[0]) ** (1 - event)

    references = References(derive(cloglog.definition))
    formula = references.stable
    source = module_source(formula, "A loss.", variable_names(formula, references))
    assert re.search(r"^    hazard = .*exposure", source, re.MULTILINE)
    assert load(source).formula.nodes == formula.nodes


def test_a_module_imports_one_module_of_symloss():
    source = module_source(formula_of(catalog.softmax_focal), "A loss.")
    assert re.findall(r"^(?:from|import) (\S+)", source, re.MULTILINE) == ["symloss.stored"]
