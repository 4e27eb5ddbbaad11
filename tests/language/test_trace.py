import math
from typing import Annotated

import numpy as np
import pytest
import sympy as sp

import symloss as sl
from symloss.ir.signature import POSITIVE, REAL, Array, Parameter


def define(formula):
    def loss(x: sl.Real, y: sl.Real):
        return formula(x, y)

    return sl.loss(loss)


def refusal(function, **options):
    with pytest.raises(sl.DefinitionError) as caught:
        sl.loss(function, **options)
    return str(caught.value)


def test_the_signature_comes_from_the_annotations():
    @sl.loss(wrt=("b", "a"), reduction="sum")
    def f(a: sl.Vector[sl.Real], b: sl.Positive, *, k: Annotated[sl.Real, sl.Interval(1, 2)] = 2):
        return sl.sum(a * b) * k

    assert f.signature.arrays == (Array("a", REAL, vector=True), Array("b", POSITIVE))
    assert f.signature.parameters == (Parameter("k", sl.Interval(1, 2), 2.0),)
    assert (f.signature.wrt, f.signature.reduction) == (("b", "a"), "sum")


def test_a_postponed_annotation_may_use_local_names():
    share = Annotated[sl.Real, sl.Interval(0, 3)]

    @sl.loss
    def f(x: share):
        return x**2

    assert f.signature.arrays[0].domain == sl.Interval(0, 3)


def test_a_float_literal_means_the_decimal_that_was_typed():
    assert define(lambda x, y: 0.1 * x).definition.expression.args[0] == sp.Rational(1, 10)


def test_the_fingerprint_follows_the_formula_and_not_the_source():
    first, same, other = (define(lambda x, y, n=n: (x - y) ** n) for n in (2, 2, 4))
    assert first.definition.fingerprint == same.definition.fingerprint
    assert first.definition.fingerprint != other.definition.fingerprint


@pytest.mark.parametrize(
    ("formula", "advice"),
    [
        (lambda x, y: x if x > y else y, "sp.Piecewise"),
        (lambda x, y: max(0, x - y), "sp.Max"),
        (lambda x, y: x if y else -x, "sp.Piecewise"),
        (lambda x, y: x if y - 1 else -x, "sp.Piecewise"),
        (lambda x, y: x * (sp.exp(y) or 1), "sp.Piecewise"),
        (lambda x, y: x if (x > 0) & (y > 0) else -x, "sp.Piecewise"),
        (lambda x, y: x if y == 1 else -x, "sp.Eq"),
        (lambda x, y: sp.Piecewise((x, x * y != 0), (-x, True)), "sp.Eq"),
        (lambda x, y: math.exp(x), "sp.exp"),
        (lambda x, y: np.exp(x), "sp.exp"),
        (lambda x, y: x[0], "sl.pick"),
        (lambda x, y: sl.sum(x - y), "cannot reduce over samples"),
        (lambda x, y: x * sp.Symbol("w"), "`w` is a symbol but not an argument"),
        (lambda x, y: y**2, "does not depend on `x`"),
        (lambda x, y: None, "must return a SymPy expression"),
        (lambda x, y: x * sp.I, "`I` is not supported"),
        (lambda x, y: x + 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_mistake_says_what_to_write(formula, advice):
    with pytest.raises(sl.DefinitionError, match=r"test_trace\.py") as caught:
        define(formula)
    assert advice in str(caught.value)


@pytest.mark.parametrize("reduce", [np.sum, np.mean, np.size, np.linalg.norm, sp.Max, sum])
def test_a_vector_is_not_taken_for_one_number(reduce):
    def loss(x: sl.Vector[sl.Real]):
        return sl.sum(x**2) / reduce(x)

    assert "sl.sum" in refusal(loss) or "cannot reduce a vector" in refusal(loss)


def test_an_unsupported_function_is_named_with_its_line():
    def bessel(x: sl.Real):
        square = x**2
        return sp.besselj(0, square)

    line = bessel.__code__.co_firstlineno + 2
    assert f"test_trace.py:{line}: bessel: `besselj` is not supported" in refusal(bessel)


@pytest.mark.parametrize(("function", "order"), [(sp.besseli, 2), (sp.polygamma, 4)])
def test_an_order_that_kernels_lack_is_named(function, order):
    def loss(x: sl.Positive):
        return function(order, x)

    def of_parameter(x: sl.Positive, *, n: sl.Positive = 1.0):
        return function(n, x)

    assert f"takes a whole order from 0 to {order - 1}, not {order}" in refusal(loss)
    assert "not n" in refusal(of_parameter)


def test_mistakes_in_the_arguments():
    def bare(x): ...
    def starred(*x: sl.Real): ...
    def clashing(x: sl.Real, out: sl.Real): ...
    def positional(x: sl.Real, beta: sl.Real = 1.0): ...
    def outside(x: sl.Real, *, beta: sl.Positive = 0.0): ...
    def label_first(y: sl.Binary, x: sl.Real): ...
    def no_rows(x: sl.Real, y: sl.Label): ...
    def unreduced(x: sl.Vector[sl.Real]):
        return x**2

    assert "needs a domain" in refusal(bare)
    assert "name each one" in refusal(starred)
    assert "`out` is an option" in refusal(clashing)
    assert "put it after a `*`" in refusal(positional)
    assert "but its default is 0" in refusal(outside)
    assert "has no derivative" in refusal(label_first)
    assert "no positional argument is a Vector" in refusal(no_rows)
    assert "reduce it with sl.sum" in refusal(unreduced)
    assert "not one of x" in refusal(unreduced, wrt="z")


def nested(x, times):
    for _ in range(times):
        x = sp.sin(x) + 1
    return x


def doubling(x, times):
    for _ in range(times):
        x = sp.sin(x) * sp.cos(x)
    return x


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        (lambda x, y: nested(x, 40), "nested"),
        (lambda x, y: nested(x, 5000), "nested|calls"),
        (lambda x, y: doubling(x, 12), "operations|calls"),
        (lambda x, y: doubling(x, 200), "nested|calls"),
        (lambda x, y: sp.Add(*((x - k) ** 2 for k in range(600))), "operations"),
        (lambda x, y: x * 10**5000, "bits"),
    ],
)
def test_an_enormous_formula_is_refused(formula, cause):
    with pytest.raises(sl.DefinitionError, match=cause):
        define(formula)


def test_a_formula_with_enormous_derivatives_is_refused():
    loss = define(lambda x, y: sp.Mul(*(sp.sin(k * x + y) for k in range(1, 100))))
    with pytest.raises(sl.DefinitionError, match="limit"):
        loss.value(1.0, 2.0)


def test_a_domain_may_have_a_name_from_a_type_statement():
    type Share = Annotated[sl.Real, sl.Interval(0, 0.5)]

    @sl.loss
    def weighted(x: sl.Vector[Share], y: Share):
        return sl.sum(x) * y

    assert [(a.domain.high, a.vector) for a in weighted.signature.arrays] == [
        (0.5, True),
        (0.5, False),
    ]
