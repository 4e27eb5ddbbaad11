"""Guards catch the samples that need more precision, and spare typical ones."""

import functools

import numpy as np
import pytest
import sympy as sp

import symloss as sl
from symloss import catalog
from symloss.accuracy.draws import Draws
from symloss.accuracy.points import is_flagged, screening_points, typical_points
from symloss.check.references import References
from symloss.derive.derivation import derive
from symloss.guards.failures import suspects, values
from symloss.guards.mutation import mutations, rescaled
from symloss.guards.placement import Placement
from symloss.ir import ops
from symloss.ir.formula import OUTPUTS
from symloss.ir.graph import Type, walk


@sl.loss
def brier(z: sl.Vector[sl.Real], y: sl.Vector[sl.Probability]):
    return sl.sum((sp.exp(z) / sl.sum(sp.exp(z)) - y) ** 2)


@functools.cache
def formulas(loss):
    plain = References(derive(loss.definition)).stable
    return plain, Placement(plain, seeds=[1]).guarded(OUTPUTS)


@pytest.mark.slow
def test_fresh_failures_are_caught_although_typical_rows_are_spared():
    plain, guarded = formulas(brier)
    for name in ("gradient", "hessian_product"):
        for pool in screening_points(plain, seed=9):
            failing = suspects(plain, name, pool, margin=1)
            assert is_flagged(guarded.outputs[name], failing).all()
        assert len(failing)
        for columns, most in ((2, 0.15), (40, 0.02)):
            points = typical_points(plain.signature, Type.FLOAT32, columns)
            assert is_flagged(guarded.outputs[name], points).mean() < most


def test_saturated_logits_are_spared():
    _, guarded = formulas(catalog.focal)
    points = typical_points(guarded.signature, Type.FLOAT32)
    points.inputs["logit"] *= 30
    assert not is_flagged(
        [*guarded.outputs["hessian_diagonal"], *guarded.outputs["hessian_product"]], points
    ).any()


def test_mutations_stay_in_the_domain_and_fail_far_more_often_than_draws():
    plain, _ = formulas(brier)
    pool = screening_points(plain, seed=9)[0]
    parents = suspects(plain, "gradient", pool)
    mutants = mutations(plain.signature, parents, 1000, Draws(np.float32, 0))
    assert ((mutants.inputs["y"] >= 0) & (mutants.inputs["y"] <= 1)).all()
    assert len(suspects(plain, "gradient", mutants)) / 1000 > 20 * len(parents) / len(pool)


def test_rescaled_points_keep_the_digits_of_a_homogeneous_formula():
    plain = References(derive(catalog.triplet_margin.definition)).stable
    parent = typical_points(plain.signature, Type.FLOAT32, 3)[:1]
    for array in parent.inputs.values():
        array *= 2.0**15
    mutants = rescaled(plain.signature, parent, 60, Draws(np.float32, 0))
    (before,), (after,) = (values([plain.value], points) for points in (parent, mutants))
    assert ((np.frexp(after)[0] == np.frexp(before)[0]) & (after < before / 100)).sum() > 10


def test_points_are_drawn_where_an_exponential_turns_subnormal():
    plain = References(derive(catalog.weibull_aft.definition)).stable
    outer = [x for x in walk([plain.value]) if x.data == "exp" and x.args[0].op is not ops.INPUT]
    (size,) = values(outer, screening_points(plain, seed=9)[0])
    assert ((size > 0) & (size < np.finfo(np.float32).tiny)).sum() > 600


def test_a_cancellation_that_float32s_range_test_hides_is_caught_in_float64():
    @sl.likelihood
    def pareto(s: sl.Real, shape: sl.Positive, y: sl.NonNegative):
        return (1 + shape * y / sp.exp(s)) ** (-1 / shape - 1) / sp.exp(s)

    _, guarded = formulas(pareto)
    point = typical_points(guarded.signature, Type.FLOAT64, count=1)
    for name, value in {"s": -101.5, "shape": 77.6, "y": 0.007}.items():
        point.inputs[name][:] = value
    assert is_flagged([guarded.value], point).all()
