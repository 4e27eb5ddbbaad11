"""Ties, supports, single points, and formulas too large to differentiate written out."""

import math

import numpy as np
import pytest
import sympy as sp

import symloss as sl
from symloss import interpret
from symloss.check.references import References
from symloss.derive.derivation import derive
from symloss.interpret import exact
from symloss.ir.graph import Type, walk
from symloss.passes.precision import lower


def formula_of(loss):
    return References(derive(loss.definition)).stable


def outputs_at(loss, **inputs):
    """In plain float64, so that no later precision takes a limit."""
    formula = formula_of(loss)
    nodes = lower(
        [formula.value, *formula.gradient, *formula.outputs["hessian_diagonal"]], Type.FLOAT64
    ).outputs
    return [x.item() for x in interpret.evaluate(nodes, inputs)]


def of_x_and_y(formula):
    @sl.loss
    def loss(x: sl.Real, y: sl.Real, *, a: sl.Real = 0.0):
        return formula(x, y, a)

    return loss


@pytest.mark.parametrize(
    ("formula", "gradient"),
    [
        (lambda x, y, a: 1 - sp.Min(x, y) / sp.Max(x, y), 0),
        (lambda x, y, a: sp.Max(x, y), 1 / 2),
        (lambda x, y, a: sp.Min(x, y, 5), 1 / 2),
        (lambda x, y, a: sp.Max(x, 2) + y, 1),
        (lambda x, y, a: sp.Max(x, a) + y, 1),
        (lambda x, y, a: sp.Max(x - y, 0), 1),
    ],
)
def test_a_tie_with_data_takes_the_mean_and_one_with_a_constant_the_active_side(formula, gradient):
    assert outputs_at(of_x_and_y(formula), x=2, y=2, a=2)[1] == gradient


def test_a_smooth_whole_has_its_own_derivatives_at_a_tie():
    loss = of_x_and_y(lambda x, y, a: sp.Max(x, y) ** 2 + sp.Min(x, y) ** 2)
    assert outputs_at(loss, x=3, y=3) == [18, 6, 2]


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        (lambda x, y, a: sp.log(1 + x * y) / x, [2, -2, 16 / 3]),
        (lambda x, y, a: (sp.exp(x * y) - 1) / x, [2, 2, 8 / 3]),
        (lambda x, y, a: (1 + x * y) ** (1 / x), [math.e**2, -2 * math.e**2, 28 / 3 * math.e**2]),
        (lambda x, y, a: x / sp.tanh(x * y), [1 / 2, 0, 4 / 3]),
        (lambda x, y, a: sp.sin(x + y - 2) / (2 - x - y), [-1, 0, 1 / 3]),
        (lambda x, y, a: (sp.exp(x * y) - 1 - x * y) / x**2, [2, 4 / 3, 4 / 3]),
        (lambda x, y, a: (sp.exp(a * (x + y)) - 1 - a * (x + y)) / a**2, [2, 2, 1]),
        (lambda x, y, a: sp.Piecewise((y, sp.Eq(x, 0)), (sp.sinh(x * y) / x, True)), [2, 0, 8 / 3]),
        (
            lambda x, y, a: sp.Piecewise(((sp.exp(x) - 1) / x, sp.Ne(x, 0)), (1, True)),
            [1, 1 / 2, 1 / 3],
        ),
    ],
)
def test_a_removable_singularity_needs_no_limit(formula, expected):
    assert outputs_at(of_x_and_y(formula), x=0, y=2, a=0) == pytest.approx(expected, rel=1e-14)


@pytest.mark.parametrize(
    ("case", "general", "expected"),
    [(7, lambda x: x + 1, [7, 0, 0]), (None, abs, [0, 1, 0])],
    ids=["a jump", "a kink"],
)
def test_a_case_that_is_no_smooth_limit_keeps_its_own_derivative(case, general, expected):
    loss = of_x_and_y(lambda x, y, a: sp.Piecewise((case or x, sp.Eq(x, 0)), (general(x), True)))
    assert outputs_at(loss, x=0) == expected


def test_outside_its_support_a_loss_has_no_derivatives_either():
    loss = of_x_and_y(lambda x, y, a: sp.log(1 + x * y))
    assert np.isnan(outputs_at(loss, x=1, y=-3)).all()
    assert np.isnan(loss.grad([1.0], [-3.0])).all()
    assert loss.grad([1.0], [3.0]) == [3 / 4]


def test_a_constant_that_is_undefined_is_not_dropped_in_silence():
    @sl.likelihood
    def shifted(x: sl.Real, y: sl.Real, start: sl.Real):
        return sp.sqrt(y - start) * sp.exp(-((x - y) ** 2))

    assert np.isnan(outputs_at(shifted, x=1, y=2, start=3)).all()
    assert outputs_at(shifted, x=1, y=2, start=1) == [1, -2, 2]


def iterated(steps):
    def formula(x, y, a):
        for _ in range(steps):
            x = x * sp.cos(x) + y
        return x

    return of_x_and_y(formula)


def test_derivatives_grow_with_the_formula_and_not_with_its_tree():
    sizes = [len(walk(formula_of(iterated(n)).outputs["hessian_diagonal"])) for n in (5, 10)]
    assert sizes[1] < 3 * sizes[0]
    x, slope, bend = 0.5, 1.0, 0.0
    for _ in range(10):
        first, second = math.cos(x) - x * math.sin(x), -2 * math.sin(x) - x * math.cos(x)
        x, slope, bend = x * math.cos(x) + 0.25, first * slope, second * slope**2 + first * bend
    formula = formula_of(iterated(10))
    found = exact.evaluate(
        [formula.value, *formula.gradient, *formula.outputs["hessian_diagonal"]],
        {"x": 0.5, "y": 0.25},
    )
    assert [x.item() for x in found] == pytest.approx([x, slope, bend], rel=1e-10)


def test_where_the_rewritten_form_has_no_value_the_written_one_is_used():
    # The body is right on paper, and is 0 / 0 at a negative argument in any precision.
    @sl.primitive(
        body=lambda u: abs(u) * sp.Max(u, 0) / sp.Max(2 * u, 0) * 2,
        slopes=lambda u: [sp.sign(u)],
    )
    def distance(u):
        return abs(u)

    loss = of_x_and_y(lambda x, y, a: distance(x - y))
    assert loss([1.0, 5.0], [3.0, 1.0], reduction="none").tolist() == pytest.approx([2, 4])


def test_the_logarithm_of_0_outweighs_any_finite_scale():
    @sl.loss
    def below(log_scale: sl.Real, bound: sl.NonNegative):
        return sp.erf(sp.log(bound) / sp.exp(log_scale))

    (limit,) = exact.evaluate([formula_of(below).value], {"log_scale": 77.0, "bound": 0.0})
    assert limit == -1
