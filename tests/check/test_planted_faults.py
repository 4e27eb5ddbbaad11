"""Faults between a definition and its program. Those in machine code are in test_selfcheck.py."""

import operator
from dataclasses import replace

import numpy as np
import pytest
import sympy as sp

import symloss as sl
import symloss_kernels
from symloss import catalog, functions
from symloss.check.reductions import verify_sums
from symloss.check.references import References
from symloss.check.verify import verify
from symloss.derive import calculus, kinks, likelihood, rules
from symloss.derive import primitives as p
from symloss.derive.lowering import expressions
from symloss.derive.rules import logarithms, translate
from symloss.ir import ops
from symloss.ir.formula import input_node
from symloss.runtime.kernel import Kernel


def angle(x: sl.Real, y: sl.Real):
    return sp.acot(x - y) ** 2


def logistic(z: sl.Real, y: sl.Real):
    return -sp.log(1 - 1 / (1 + sp.exp(y - z)))


def ramp(x: sl.Real, y: sl.Real):
    return sp.Piecewise((sp.Max(x, 1) * y, x < 2), (sp.tanh(x - y), True))


def choices(x: sl.Positive, y: sl.Positive):
    return sp.log(sp.beta(x, y))


def softmax(z: sl.Vector[sl.Real], label: sl.Label):
    return -sp.log(sl.pick(sp.exp(z) / sl.sum(sp.exp(z)), label))


def entry(table, key, value):
    return lambda patch: patch.setitem(table, key, value)


def rewritten(rule, change):
    def apply(node, facts):
        result = rule.apply(node, facts)
        return result if result is None else change(result)

    wrong = replace(rule, apply=apply)
    return lambda patch: patch.setattr(
        rules, "LIFT", [wrong if x is rule else x for x in rules.LIFT]
    )


def attribute(owner, name, change):
    return lambda patch: patch.setattr(owner, name, change(getattr(owner, name)))


def unshifted(right):
    def initialise(self, row):
        right(self, row)
        self.complement = 1 + self.probability

    return initialise


FAULTS = {
    "translation: acot as atan": (angle, entry(translate._SPELLINGS, sp.acot, p.atan)),
    "translation: a term of beta": (
        choices,
        entry(translate.LOG_GAMMAS, sp.beta, lambda a, b: p.loggamma(a) - p.loggamma(a + b)),
    ),
    "translation: tanh as erf": (ramp, entry(translate._SPELLINGS, sp.tanh, p.erf)),
    "rewrite: a sign in a logarithm": (
        logistic,
        entry(logarithms._LOGARITHMS, p.sigmoid, lambda u: -p.softplus(u)),
    ),
    "rewrite: a complement, off in the sixth digit": (
        logistic,
        rewritten(rules.cancellation.sigmoid_complement, lambda x: x * sp.Rational(100001, 100000)),
    ),
    "rewrite: noise, whose own slope would excuse it": (
        logistic,
        rewritten(
            logarithms.log_of_primitive, lambda x: x + sp.sin(10**30 * min(x.free_symbols, key=str))
        ),
    ),
    "derivative: the wrong side of a maximum": (
        ramp,
        lambda patch: patch.setattr(kinks.Maximum, "direction", -1),
    ),
    "derivative: a softmax without its complement": (
        softmax,
        lambda patch: patch.setattr(calculus, "expm1", sp.exp),
    ),
    "lowering: maximum as minimum": (
        ramp,
        entry(expressions._DIRECT, kinks.Maximum, lambda a, b, share: ops.minimum(a, b)),
    ),
    "lowering: a comparison turned round": (ramp, entry(expressions._DIRECT, sp.Lt, operator.gt)),
    "lowering: another function": (angle, entry(expressions._DIRECT, p.atan, functions.tanh)),
    "lowering: a softmax's complement": (
        softmax,
        attribute(expressions.Softmax, "__init__", unshifted),
    ),
}


@pytest.fixture
def isolated(monkeypatch, tmp_path):
    def forget():
        sp.core.cache.clear_cache()
        calculus._slope.cache_clear()
        calculus.partials.cache_clear()

    monkeypatch.setenv("SYMLOSS_CACHE_DIR", str(tmp_path))
    forget()
    yield monkeypatch
    forget()


def first_call(function):
    arrays = ([[0.5, 1.5]], [1]) if function is softmax else ([0.5], [1.5])
    return sl.loss(function).value_and_grad(*arrays)


@pytest.mark.parametrize("function", dict.fromkeys(x for x, _ in FAULTS.values()))
def test_without_a_fault_the_first_call_returns(function):
    assert np.isfinite(first_call(function)[0])


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_stops_the_first_call(isolated, fault):
    function, plant = FAULTS[fault]
    plant(isolated)
    with pytest.raises(sl.AccuracyError, match=r"in exact arithmetic.*a bug in symloss"):
        first_call(function)


def test_a_term_that_is_dropped_must_be_a_constant(isolated):
    isolated.setattr(likelihood, "require_equal", lambda *arguments: None)
    isolated.setattr(likelihood, "_split_constants", lambda loss, facts: (loss / 2, sp.S.One))

    @sl.likelihood
    def normal(x: sl.Real, y: sl.Real):
        return sp.exp(-((x - y) ** 2))

    with pytest.raises(sl.AccuracyError, match="in exact arithmetic"):
        normal([1.0], [2.0])


def test_a_fault_in_the_dropped_terms_stops_the_first_call(isolated):
    isolated.setitem(expressions._DIRECT, p.loggamma, functions.log)

    @sl.likelihood
    def counts(z: sl.Real, y: sl.Count):
        return sp.exp(y * z - sp.exp(z)) / sp.factorial(y)

    with pytest.raises(sl.AccuracyError, match="in the dropped terms"):
        counts([1.0], [2.0])


def test_a_fault_in_specialising_stops_the_first_call(isolated):
    isolated.setattr("symloss.passes.specialise._as_small_power", lambda name, args: args[0])

    @sl.loss
    def powered(x: sl.Positive, *, power: sl.Positive = 2.0):
        return x**power

    with pytest.raises(sl.AccuracyError):
        powered([3.0])


def altered(kernel, method, change):
    """The kernel, with `change(result, arrays, options)` applied to one method."""
    twin, right = Kernel(kernel.formula), getattr(kernel, method)
    setattr(
        twin, method, lambda *arrays, **options: change(right(*arrays, **options), arrays, options)
    )
    return twin


def failed(results):
    return {(x.against, x.output) for x in results if x.grade == "fails"}


def test_a_value_that_is_doubled_on_the_fast_path_alone():
    def doubled(value, arrays, options):
        return value if np.isnan(arrays[0]).any() else 2 * value

    kernel = altered(symloss_kernels.log_cosh, "value", doubled)
    checks = verify(kernel, References(catalog.log_cosh.derivation), seed=0)
    assert failed(checks.results) == {("definition", "value")}


SUM_FAULTS = {
    "none": lambda options: False,
    "weights": lambda options: options.get("sample_weight") is not None,
    "means": lambda options: options["reduction"] == "mean",
    "threads": lambda options: options.get("n_threads", 1) > 1,
}


@pytest.mark.parametrize("fault", SUM_FAULTS)
def test_sums_weights_and_threads_are_checked(fault):
    def skewed(gradient, arrays, options):
        return gradient * (1 + 1e-4 * SUM_FAULTS[fault](options))

    kernel = altered(symloss_kernels.cross_entropy, "grad", skewed)
    results = verify_sums(kernel, References(catalog.cross_entropy.derivation))
    assert failed(results) == (set() if fault == "none" else {("sums", "gradient")})


def test_a_mean_that_ignores_the_class_weights():
    formula = symloss_kernels.nll.formula
    label = input_node(formula.signature.arrays[1])
    kernel = Kernel(replace(formula, mean_weight=1 + ops.pick(formula.mean_weight, label)))
    assert ("sums", "value") in failed(verify_sums(kernel, References(catalog.nll.derivation)))
