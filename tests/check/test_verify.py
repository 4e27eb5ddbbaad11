"""The checker passes a right kernel, and catches wrong ones."""

from dataclasses import replace

import numpy as np
import pytest
import sympy as sp

import symloss as sl
from symloss import catalog
from symloss.check.references import References
from symloss.check.verify import verify
from symloss.derive.derivation import derive
from symloss.functions import sigmoid
from symloss.guards.placement import Placement
from symloss.ir.formula import OUTPUTS, input_node
from symloss.ir.graph import walk
from symloss.runtime.kernel import Kernel


@sl.likelihood
def logistic(z: sl.Real, y: sl.Probability):
    p = 1 / (1 + sp.exp(-z))
    return p**y * (1 - p) ** (1 - y)


REFERENCES = References(derive(logistic.definition))
RIGHT = REFERENCES.stable
Z, Y = map(input_node, RIGHT.signature.arrays)


def check(**changes):
    checks = verify(Kernel(replace(RIGHT, outputs=RIGHT.outputs | changes)), REFERENCES, seed=7)
    return checks, {(x.against, x.dtype, x.output) for x in checks.results if x.grade != "full"}


def everywhere(output, references=("definition", "finite differences")):
    return {(against, dtype, output) for against in references for dtype in ("float32", "float64")}


def test_a_right_kernel_passes():
    checks, faults = check()
    assert (checks.grade, faults, checks.whole_range) == ("full", set(), True)
    assert all(result.compared >= 300 for result in checks.results)


def test_a_flipped_sign_fails():
    checks, faults = check(gradient=(-RIGHT.gradient[0],))
    assert (checks.grade, faults) == ("fails", everywhere("gradient"))
    assert not any(result.escaped for result in checks.results)


@pytest.mark.parametrize("output", ["hessian_diagonal", "hessian_product"])
def test_a_missing_factor_fails(output):
    checks, faults = check(**{output: (RIGHT.outputs[output][0] / 2,)})
    assert (checks.grade, faults) == ("fails", everywhere(output))


def test_sigmoid_minus_target_is_only_absolutely_accurate():
    checks, faults = check(gradient=(sigmoid(Z) - Y,))
    assert checks.grade == "absolute"
    assert any(result.escaped for result in checks.results)
    assert faults >= everywhere("gradient", ["definition"])
    for part in ("y=1.0", "the definition gives", "`sigmoid(z) - y`", "narrow the domain"):
        assert part in checks.message


def test_a_nan_in_the_tails_fails():
    from symloss.functions import exp

    checks, _ = check(hessian_diagonal=(exp(Z) / (1 + exp(Z)) / (1 + exp(Z)),))
    assert checks.grade == "fails"
    assert "is nan" in checks.message


def test_a_wrong_closed_form_stops_the_build():
    @sl.loss(closed_grad=lambda x, y: x - y)
    def square(x: sl.Real, y: sl.Real):
        return (x - y) ** 2

    with pytest.raises(sl.AccuracyError, match=r"test_verify.py:\d+: square .* stated closed form"):
        square([1.0], [2.0])


def test_a_domain_that_is_too_wide_stops_the_build():
    @sl.loss
    def surprise(p: sl.Real):
        return -sp.log(p)

    with pytest.raises(sl.AccuracyError, match=r"p=-.*`log\(p\)` is undefined.*domain of `p`"):
        surprise([0.5])


def test_guards_are_placed_only_where_needed():
    def guards(loss):
        formula = Placement(References(derive(loss.definition)).stable, [1]).guarded(OUTPUTS)
        return {x.op.name for x in walk([formula.value, *formula.gradient]) if x.op.is_guard}

    assert not guards(logistic)
    assert guards(catalog.gamma)


@pytest.mark.slow
def test_a_cancellation_that_no_rule_knows_is_computed_with_more_precision():
    @sl.loss
    def remainder(x: sl.Real):
        return x - sp.sin(x)

    x = np.array([1e-2, 1e-9, 1e-60])
    assert remainder.checks.grade == "full"
    series = x**3 / 6 - x**5 / 120 + x**7 / 5040
    np.testing.assert_allclose(remainder(x, reduction="none"), series, rtol=1e-15)


def test_a_removable_singularity_gives_its_limit():
    @sl.loss
    def entropy(p: sl.Probability):
        return -p * sp.log(p) - (1 - p) * sp.log(1 - p)

    @sl.loss
    def ratio(x: sl.Real, y: sl.Real):
        return (sp.exp(x - y) - 1) / (x - y)

    value, gradient = entropy.value_and_grad([0, 1], reduction="none")
    assert (value.tolist(), gradient.tolist()) == ([0, 0], [np.inf, -np.inf])
    assert (ratio([3], [3]), *ratio.grad_hess([3], [3])) == (1, [1 / 2], [1 / 3])


def test_a_missing_case_stops_the_build():
    @sl.loss
    def one_sided(x: sl.Real, y: sl.Real):
        return sp.Piecewise(((x - y) ** 2, x > y))

    with pytest.raises(sl.AccuracyError, match="condition is True"):
        one_sided([1], [0])


def test_a_negative_base_takes_a_whole_exponent_at_run_time():
    @sl.loss
    def moment(x: sl.Real, y: sl.Real, *, self: sl.NonNegative = 2):
        return (x - y) ** self

    assert moment([-2], [0], self=3) == -8
    assert moment.grad_hess([-2], [0], self=3) == ([12], [-12])
