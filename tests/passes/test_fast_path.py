"""Where its run-time checks pass, a fast path has the general one's bits. Mostly they do pass."""

from dataclasses import replace

import numpy as np
import pytest

import symloss_kernels
from symloss.accuracy.points import sample_points, typical_points
from symloss.functions import exp, log, log1p
from symloss.interpret.floats import evaluate
from symloss.ir import signature as s
from symloss.ir.formula import Formula
from symloss.ir.graph import Type, constant
from symloss.ir.methods import METHODS
from symloss.ir.ops import equal, has_second_index, not_huge, not_zero, times, where
from symloss.ir.signature import Array, Signature
from symloss.passes import runtime_checks
from symloss.passes.fast_path import fast_path
from symloss.passes.program import IGNORING, SCALES, in_range, is_ignored, method_program

FORMULAS = {
    name: getattr(symloss_kernels, name).formula
    for name in symloss_kernels.__all__
    if not name.startswith("torch_")
    # These have no fast path.
    and not has_second_index(getattr(symloss_kernels, name).formula.nodes)
}
PASSES = {
    runtime_checks.Test.FINITE: lambda x, limit: np.isfinite(x),
    runtime_checks.Test.NUMBER: lambda x, limit: ~np.isnan(x),
    runtime_checks.Test.AT_MOST: lambda x, limit: ~np.signbit(x) & (x <= limit),
    runtime_checks.Test.AT_LEAST: lambda x, limit: ~(x < limit),
    runtime_checks.Test.ZERO_OR_AT_LEAST: lambda x, limit: (x == 0) | ~(x < limit),
    runtime_checks.Test.HOLDS: lambda x, limit: x,
}


def inputs_of(formula, points, spoiled):
    """With weights, and a share of entries that are NaN or outside any domain."""
    rng = np.random.default_rng(0)
    inputs = points.inputs | {"sample_weight": rng.choice([0, 1, 2.5], (len(points), 1))}
    labels = [x.name for x in formula.signature.arrays if x.domain == s.LABEL]
    for name in inputs.keys() - {x.name for x in formula.signature.parameters} - set(labels):
        x = inputs[name]
        odd = rng.choice([np.nan, np.inf, -np.inf, -1.5, 1.5, 0.0, -0.0], x.shape)
        inputs[name] = np.where(rng.random(x.shape) < spoiled / x.shape[1], odd, x)
    for label in labels:
        inputs |= {in_range(label).data: True, is_ignored(label).data: False}
    return inputs | dict.fromkeys(SCALES, 1.0) | {IGNORING: 0.0}


def accepted(program, inputs):
    """For each sample, whether it passes all checks."""
    totalled = (
        []
        if program.term is None
        else [runtime_checks.RuntimeCheck(program.term, runtime_checks.Test.FINITE)]
    )
    tests = [*program.checks, *totalled]
    passing = np.full(len(inputs["sample_weight"]), True)
    for check, x in zip(tests, evaluate([x.node for x in tests], inputs), strict=True):
        passing &= np.atleast_2d(PASSES[check.test](x, check.limit)).all(axis=1)
    return passing


def differing(program, inputs):
    """The accepted samples at which the two programs disagree."""
    count = len(program.outputs)
    results = evaluate(program.outputs + program.general.outputs, inputs)
    differs = np.full(len(inputs["sample_weight"]), False)
    for a, b in zip(results[:count], results[count:], strict=True):
        differs |= np.atleast_2d((a != b) & ~(np.isnan(a) & np.isnan(b))).any(axis=1)
    return differs & accepted(program, inputs)


def programs(formula, type=Type.FLOAT32):
    for method in ("value_and_grad", "grad_hess", "hvp"):
        program = fast_path(method_program(formula, METHODS[method], type))
        if program.general:
            yield program


@pytest.mark.parametrize("name", FORMULAS)
def test_accepted_samples_get_the_general_results(name):
    formula = FORMULAS[name]
    for points in sample_points(formula, Type.FLOAT32, 5, long_rows=False)[:3]:
        inputs = inputs_of(formula, points, spoiled=0.08)
        for program in programs(formula):
            assert not differing(program, inputs).any()


@pytest.mark.parametrize("name", FORMULAS)
def test_typical_samples_are_accepted(name):
    formula = FORMULAS[name]
    points = typical_points(formula.signature, Type.FLOAT64)
    if name == "ordered_logit":
        # Its first and last class lack a cut point, and take the general path.
        points.inputs["cuts"].sort()
        points.inputs["level"][:] = points.inputs["level"].clip(1, points.columns - 1)
    for program in programs(formula, Type.FLOAT64):
        assert accepted(program, inputs_of(formula, points, spoiled=0)).all()


def test_range_guards_are_checks_beside_a_value_too():
    program = program_of(lambda x, y: not_zero(exp(x)) * not_huge(y), s.REAL)
    assert program.general.may_flag and not program.may_flag
    assert accepted(program, at([0, -200, 0], [1, 1, -1e80])).tolist() == [True, False, False]


@pytest.mark.parametrize("name", ["huber", "pseudo_huber", "log_cosh", "expectile"])
def test_close_and_perfect_fits_are_accepted(name):
    formula = FORMULAS[name]
    inputs = inputs_of(formula, typical_points(formula.signature, Type.FLOAT32), spoiled=0)
    prediction, target = (x.name for x in formula.signature.arrays)
    for gap in (0, 1e-5):
        inputs[prediction] = inputs[target] + np.float32(gap)
        assert all(accepted(program, inputs).all() for program in programs(formula))


def test_every_check_of_bce_is_needed():
    formula = FORMULAS["bce"]
    (points,) = sample_points(formula, Type.FLOAT32, 5, long_rows=False)
    inputs, program = inputs_of(formula, points, spoiled=0.2), next(programs(formula))
    assert program.size < 0.6 * program.general.size
    for name in ("target", "sample_weight"):
        fewer = tuple(x for x in program.checks if x.node.data != name)
        assert differing(replace(program, checks=fewer), inputs).any()


def program_of(value, domain):
    signature = Signature("f", (Array("x", domain), Array("y", s.REAL)), (), ("x",))
    formula = Formula.trace(signature, value, *[lambda *inputs: [0]] * 3)
    return fast_path(method_program(formula, METHODS["value"], Type.FLOAT64))


def at(x, y):
    column = {"x": np.c_[x], "y": np.c_[y], "sample_weight": np.ones((len(x), 1))}
    return column | dict.fromkeys(SCALES, 1.0)


def test_a_domain_on_both_sides_of_zero_is_checked_at_both_ends():
    program = program_of(lambda x, y: log1p(-x) + y, s.interval(-1, 1))
    inputs = at([-1, -0.5, 0, 0.5, 1, -1.5], [0] * 6)
    assert accepted(program, inputs).tolist() == [True] * 4 + [False] * 2


@pytest.mark.parametrize(
    "value",
    [
        lambda x, y: exp(1 / times(x, y)),
        lambda x, y: exp(-1 / (where(equal(y, np.inf), x, 0) - x)),
        lambda x, y: where(equal(x, 0), where(y > 0, constant(np.inf), 0), x * y),
        lambda x, y: where(-x < 0, np.inf, y),
    ],
)
def test_zeros_and_their_signs(value):
    program = program_of(value, s.NON_NEGATIVE)
    assert not differing(program, at([0.0, 0.0, 2.0, 2.0], [-1.0, 1.0, -1.0, 1.0])).any()


@pytest.mark.parametrize(
    "value", [lambda x, y: times(x, log(x) - y), lambda x, y: where(x > 0, x * log(x), y)]
)
def test_a_zero_that_the_formula_provides_for_is_accepted(value):
    program, inputs = program_of(value, s.NON_NEGATIVE), at([0.0, 0.5, -1.0], [1.0] * 3)
    assert accepted(program, inputs).tolist() == [True, True, False]
    assert not differing(program, inputs).any()
