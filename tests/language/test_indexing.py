"""Indices, shorthands and definitions inside definitions: what they mean, and what is refused."""

import inspect

import numpy as np
import pytest
import sympy as sp
from scipy.special import log_softmax, logsumexp

import symloss as sl
import symloss_kernels
from symloss import catalog

Row = sl.Vector[sl.Real]


def formula_of(body):
    def candidate(x: Row, y: Row):
        return body(x, y, sl.Index(), sl.Index())

    return sl.loss(candidate).definition.expression


@pytest.mark.parametrize(
    ("body", "same"),
    [
        (
            lambda x, y, j, k: sl.sum(sl.sum(x[j] * y[k], over=k, where=y[k] < y[j]), over=j),
            lambda x, y, j, k: sl.sum(sl.sum(x * y[j], over=j, where=y[j] < y)),
        ),
        (
            lambda x, y, j, k: sl.sum(sl.sum(x[j] * y, where=y < y[j]), over=j),
            lambda x, y, j, k: sl.sum(sl.sum(x * y[j], over=j, where=y[j] < y)),
        ),
        (lambda x, y, j, k: sl.sum(x[j] * y[j], over=j), lambda x, y, j, k: sl.sum(x * y)),
        (
            lambda x, y, j, k: sl.sum(sl.pick(sp.exp(x - y[j]) * sl.sum(y), 0), over=j),
            lambda x, y, j, k: sl.sum(sp.exp(x[0] - y) * sl.sum(y)),
        ),
        (
            lambda x, y, j, k: sl.sum(catalog.mse(prediction=x, target=y)),
            lambda x, y, j, k: sl.sum((x - y) ** 2),
        ),
        (lambda x, y, j, k: sl.mean(x), lambda x, y, j, k: sl.sum(x) / sl.size(x)),
        (lambda x, y, j, k: sl.mean(x, where=y**2 >= 0), lambda x, y, j, k: sl.mean(x)),
        (lambda x, y, j, k: sl.logsumexp(x), lambda x, y, j, k: sp.log(sl.sum(sp.exp(x)))),
        (lambda x, y, j, k: sl.sum(catalog.mse(x, y)), lambda x, y, j, k: sl.sum((x - y) ** 2)),
    ],
)
def test_two_spellings_are_one_formula(body, same):
    assert formula_of(body) == formula_of(same)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (lambda x, y, j, k: sl.sum((y > 0) * x), r"a condition is no number.*Piecewise"),
        (lambda x, y, j, k: sl.sum(x * (y > 0)), r"a condition is no number.*Piecewise"),
        (lambda x, y, j, k: sl.sum(x, where=y), "`where` takes a condition"),
        (lambda x, y, j, k: sl.sum(y > 0), r"sl.sum\(1, where=condition\)"),
        (lambda x, y, j, k: sl.sum(x, over=0), r"`over` takes an sl.Index\(\)"),
        (lambda x, y, j, k: sl.sum(x * x[j] * x[k], over=j), "three indices at once"),
        (lambda x, y, j, k: sp.exp(x)[j], r"write sl.pick\(vector, j\)"),
        (lambda x, y, j, k: x[1:], "For a part of a vector"),
        (lambda x, y, j, k: x[0.5], "or one whole number"),
        (lambda x, y, j, k: sum(x), "a Vector is a symbol here"),
        (lambda x, y, j, k: catalog.mse(x, y, reduction="sum"), "takes its own arguments alone"),
        (lambda x, y, j, k: catalog.cross_entropy(x, y), "`label` of cross_entropy takes one"),
        (lambda x, y, j, k: catalog.mse(x, np.ones(3)), "takes a formula"),
        (lambda x, y, j, k: catalog.distillation(x - x[j], y), "no element at an sl.Index"),
        (lambda x, y, j, k: catalog.huber(x, y, delta=-1), "`delta` of huber takes .* not -1"),
        (lambda x, y, j, k: catalog.cross_entropy(x, -1), "from 0 to K - 1, not -1"),
        (lambda x, y, j, k: symloss_kernels.mse(x, y), "symloss.catalog"),
    ],
)
def test_a_mistake_is_named_at_its_line(body, cause):
    line = inspect.getsourcelines(body)[1]
    with pytest.raises(sl.DefinitionError, match=f"test_indexing.py:{line}: .*{cause}"):
        formula_of(body)


def test_an_index_must_be_summed_over():
    with pytest.raises(sl.DefinitionError, match="Index is left over"):
        formula_of(lambda x, y, j, k: sl.sum(x) + x[j])


def test_cross_entropy_plus_a_term_with_a_learned_weight():
    @sl.loss(wrt=("logits", "z"))
    def with_z_loss(logits: Row, label: sl.Label, *, z: sl.NonNegative = 0.25):
        return catalog.cross_entropy(logits, label) + z * sl.logsumexp(logits) ** 2

    logits, label = np.array([[1.0, 2, 3], [0, -1, 5]]), np.array([0, 2])
    plain, squares = -log_softmax(logits, 1)[[0, 1], label], logsumexp(logits, 1) ** 2
    np.testing.assert_allclose(with_z_loss(logits, label), np.mean(plain + squares / 4))
    value, (_, slope) = with_z_loss.value_and_grad(logits, label, z=2, reduction="sum")
    np.testing.assert_allclose([value, slope], [np.sum(plain + 2 * squares), squares.sum()])


def test_an_inner_likelihood_keeps_the_constants_that_the_outer_one_differentiates():
    def counts(log_rate: sl.Real, y: sl.NonNegative):
        return catalog.poisson(log_rate, y)

    assert "loggamma" not in str(sl.loss(counts).definition.expression)
    assert "loggamma" in str(sl.loss(counts, wrt="y").definition.expression)


@pytest.mark.parametrize(
    ("inner", "domain", "fits"),
    [
        (catalog.hinge, sl.Binary, False),
        (catalog.bce_with_logits, sl.Sign, False),
        (catalog.focal, sl.Probability, False),
        (catalog.poisson, sl.LogProbability, False),
        (catalog.bce_with_logits, sl.Binary, True),
        (catalog.gamma, sl.NonNegative, True),
        (catalog.hinge, sl.Real, True),
    ],
)
def test_an_argument_that_is_declared_as_something_else_is_refused(inner, domain, fits):
    def outer(z: sl.Real, y: domain):
        return inner(z, y) + z**2

    if fits:
        assert sl.loss(outer).signature.wrt == ("z",)
    else:
        with pytest.raises(sl.DefinitionError, match=r"takes .* but `y` is declared as"):
            sl.loss(outer)


def test_a_first_call_is_checked_where_a_fixed_index_rules_out_short_rows():
    @sl.loss(closed_value=lambda x: x[6])
    def running(x: Row):
        return x[6] + sl.sum(sl.cumsum(x))

    with pytest.raises(sl.AccuracyError, match="closed form"):
        running(np.ones(7))


@pytest.mark.parametrize(
    "options", [{"mean_weight": lambda w: w[3]}, {"requires": lambda w: w[3] < 1}]
)
def test_a_fixed_index_in_an_option_requires_its_row_length_too(options):
    @sl.loss(**options)
    def weighted(x: Row, w: sl.Vector[sl.Positive]):
        return sl.sum(w * x)

    assert "K >= 4" in map(str, weighted.definition.requires)


def test_fixed_indices_maxima_and_constants():
    @sl.loss
    def ends(x: Row):
        return x[1] * x[-1] + sl.max(x) * sl.constant(x[0])

    value, gradient = ends.value_and_grad([2.0, 5, 5, 3])
    assert value == 25
    np.testing.assert_array_equal(gradient, [0, 3 + 1, 1, 5])
    with pytest.raises(sl.InputError, match=r"K >= 2, but K is 1"):
        ends([2.0])
