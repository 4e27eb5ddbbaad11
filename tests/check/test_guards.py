"""Guards catch the samples that need more precision, and spare everyday ones."""

import functools

import numpy as np
import sympy as sp

import symloss as sl
from symloss import catalog
from symloss.check.breeding import offspring, rescaled
from symloss.check.draws import Draws
from symloss.check.failures import suspects, values
from symloss.check.guards import place_guards
from symloss.check.menu import doubted
from symloss.check.points import screening_points, typical_points
from symloss.check.references import References
from symloss.derive.derivation import derive
from symloss.runtime.graph import Type, walk


@sl.loss
def brier(z: sl.Vector[sl.Real], y: sl.Vector[sl.Probability]):
    return sl.sum((sp.exp(z) / sl.sum(sp.exp(z)) - y) ** 2)


@functools.cache
def formulas(loss):
    plain = References(derive(loss.definition)).stable
    return plain, place_guards(plain, seeds=[1])


def test_fresh_failures_are_caught_although_everyday_rows_are_spared():
    plain, guarded = formulas(brier)
    for name in ("gradient", "hessian_product"):
        for pool in screening_points(plain, seed=9):
            failing = suspects(plain, name, pool, margin=1)
            assert doubted(guarded.outputs(name), failing).all()
        assert len(failing)
        for columns, most in ((2, 0.15), (40, 0.02)):
            points = typical_points(plain.signature, Type.FLOAT32, columns)
            assert doubted(guarded.outputs(name), points).mean() < most


def test_saturated_logits_are_spared():
    _, guarded = formulas(catalog.focal)
    points = typical_points(guarded.signature, Type.FLOAT32)
    points.inputs["logit"] *= 30
    assert not doubted([*guarded.hessian_diagonal, *guarded.hessian_product], points).any()


def test_offspring_stay_in_the_domain_and_fail_far_more_often_than_draws():
    plain, _ = formulas(brier)
    pool = screening_points(plain, seed=9)[0]
    parents = suspects(plain, "gradient", pool)
    children = offspring(plain.signature, parents, 1000, Draws(np.float32, 0))
    assert ((children.inputs["y"] >= 0) & (children.inputs["y"] <= 1)).all()
    assert len(suspects(plain, "gradient", children)) / 1000 > 20 * len(parents) / len(pool)


def test_rescaled_points_keep_the_digits_of_a_homogeneous_formula():
    plain = References(derive(catalog.triplet_margin.definition)).stable
    parent = typical_points(plain.signature, Type.FLOAT32, 3)[:1]
    for array in parent.inputs.values():
        array *= 2.0**15
    children = rescaled(plain.signature, parent, 60, Draws(np.float32, 0))
    (before,), (after,) = (values([plain.value], points) for points in (parent, children))
    assert ((np.frexp(after)[0] == np.frexp(before)[0]) & (after < before / 100)).sum() > 10


def test_points_are_drawn_where_an_exponential_turns_subnormal():
    plain = References(derive(catalog.weibull_aft.definition)).stable
    outer = [x for x in walk([plain.value]) if x.data == "exp" and x.args[0].op != "input"]
    (size,) = values(outer, screening_points(plain, seed=9)[0])
    assert ((size > 0) & (size < np.finfo(np.float32).tiny)).sum() > 600
