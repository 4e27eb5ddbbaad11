import pickle
from pathlib import Path

import pytest
import sympy as sp

import symloss as sl
from symloss import catalog
from symloss.check.guards import track
from symloss.check.references import References
from symloss.derive.derivation import derive
from symloss.emit.module import load, module_source
from symloss.runtime.portable import outputs_of


def formula_of(loss):
    return References(derive(loss.definition)).stable


@pytest.mark.parametrize("name", catalog.__all__)
def test_the_source_traces_back_to_the_same_graph(name):
    formula = track(formula_of(getattr(catalog, name)), "gradient")
    loaded = load(module_source(formula, "A loss.")).formula
    assert loaded.signature == formula.signature
    assert outputs_of(loaded) == outputs_of(formula)


def test_names_do_not_collide_with_anything_emitted():
    @sl.loss(wrt=("exp", "λ"))
    def value(
        exp: sl.Real, λ: sl.Real, where: sl.Real, exp_: sl.Real, v_exp: sl.Real, *, abs: sl.Real = 1
    ):
        return sp.exp(exp - λ) * sp.Abs(where - exp_ * λ) + sp.Max(abs, v_exp * exp) / 3

    formula = formula_of(value)
    assert outputs_of(load(module_source(formula, "A loss.")).formula) == outputs_of(formula)


@pytest.mark.parametrize(
    "doc",
    ['""" + str(1 / 0) + """', "ends in a backslash \\", 'a "quote"', "\\N{x} \0 \r \u2028 é"],
)
def test_a_docstring_stays_text(doc):
    assert load(module_source(formula_of(catalog.mse), doc)).__doc__ == doc


def test_a_pickle_from_before_relations_still_loads():
    kernel = pickle.loads((Path(__file__).parent / "huber_format_1.pickle").read_bytes())
    assert kernel.signature == catalog.huber.signature
    assert kernel([0.5, 3.0], [0, 0], reduction="none").tolist() == [0.125, 2.5]
