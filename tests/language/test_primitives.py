import numpy as np
import pytest
import sympy as sp

import symloss as sl
from symloss.report import render


def power(n, **options):
    @sl.primitive(body=lambda u: u**n, slopes=lambda u: [n * u ** (n - 1)], **options)
    def monomial(u):
        return u**n

    return monomial


def mixture(first, second, **options):
    @sl.loss(**options)
    def mixed(x: sl.Real):
        return first(x) + 3 * second(x)

    return mixed


def fingerprint(*primitives, **options):
    return mixture(*primitives, **options).definition.fingerprint


def test_primitives_of_one_factory_have_their_own_fingerprints():
    square, quartic = power(2), power(4)
    pairs = [(a, b) for a in (square, quartic) for b in (square, quartic)]
    assert len({fingerprint(*pair) for pair in pairs}) == 4
    assert fingerprint(square, quartic) == fingerprint(power(2), power(4))

    def three(a, b, c):
        return fingerprint(a, lambda x: b(2 * x) + c(3 * x))

    assert three(square, quartic, square) != three(square, quartic, quartic)


def test_a_primitive_in_a_closed_form_is_in_the_fingerprint():
    def closed(primitive):
        return fingerprint(sp.sin, sp.cos, closed_value=lambda x: primitive(x))

    assert closed(power(2)) != closed(power(4))


def test_a_primitive_is_not_sympys_function_of_its_name():
    @sl.primitive(body=lambda u: u**2, slopes=lambda u: [2 * u])
    def cosh(u):
        return u**2

    assert fingerprint(cosh, sp.cosh) != fingerprint(sp.cosh, cosh)
    assert cosh(3).evalf() == 9.0


def test_a_definition_keeps_what_its_primitives_meant():
    n = 2

    @sl.primitive(body=lambda u: u**n, slopes=lambda u: [n * u ** (n - 1)])
    def monomial(u):
        return u**n

    before = mixture(monomial, monomial)
    n = 4
    assert before.definition.fingerprint == fingerprint(*[power(2)] * 2)


def test_a_slope_may_mention_its_own_primitive():
    @sl.primitive(body=sp.exp, slopes=lambda u: [growth(u)])
    def growth(u):
        return sp.exp(u)

    expression = mixture(growth, growth).definition.expression
    assert expression.diff(*expression.free_symbols) == expression


def test_two_of_one_name_stay_apart_in_the_kernel_and_the_report():
    loss = mixture(power(2, latex="m"), power(4, latex="m"))
    np.testing.assert_array_equal(loss.grad_hess([2.0]), [[4 + 3 * 32], [2 + 3 * 48]])
    assert "monomial(x) + 3*monomial_2(x)" in loss.kernel.__doc__
    assert "{m}_{2}" in render([loss.built], "md")
    assert render([loss.built] * 2, "md").count("For `mixed`:") == 2


def test_mistakes_in_a_primitive_are_named():
    @sl.primitive(body=lambda u: 1 if u == 0 else u, slopes=lambda u: [1])
    def branching(u):
        return u

    @sl.primitive(body=lambda u, v: u * v, slopes=lambda u, v: [v])
    def product(u, v):
        return u * v

    with pytest.raises(sl.DefinitionError, match=r"test_primitives\.py.*sp\.Eq"):
        mixture(branching, sp.sin)
    with pytest.raises(sl.DefinitionError, match=r"2 argument\(s\), but 1 slope"):
        mixture(lambda x: product(x, x), sp.sin)
