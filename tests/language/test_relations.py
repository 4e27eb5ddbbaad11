import pickle

import numpy as np
import pytest
import sympy as sp

import symloss as sl
from symloss.accuracy.draws import Draws
from symloss.accuracy.points import sample_points
from symloss.check.references import References
from symloss.derive.facts import Facts
from symloss.emit.module import load, module_source
from symloss.guards.mutation import mutations
from symloss.guards.typical_inputs import typical_batches
from symloss.ir.graph import Type
from symloss.report import render


@sl.loss(requires=lambda low, y, high: (low < y) & (y < high))
def barrier(y: sl.Real, low: sl.Real, high: sl.Real):
    return -sp.log((y - low) * (high - y))


def scalars(requires):
    @sl.loss(requires=requires)
    def f(x: sl.Real, y: sl.Real, n: sl.Count, k: sl.Count, *, a: sl.Positive, b: sl.Real = 2):
        return (x - y) ** 2

    return f


def rows(requires):
    @sl.loss(requires=requires)
    def f(
        x: sl.Vector[sl.Real],
        p: sl.Vector[sl.Probability],
        label: sl.Label,
        *,
        cap: sl.Vector[sl.Real] = 9,
        ignore_index: sl.IgnoredLabel = -100,
    ):
        return sl.sum(x * p) + sl.pick(x, label)

    return f


def formula(loss):
    return References(loss.derivation).stable


def unchecked(loss):
    return load(module_source(formula(loss), ""))


@pytest.mark.slow
def test_a_checked_kernel_validates_its_relation():
    assert barrier.checks.grade == "full"
    np.testing.assert_allclose(barrier([1.0, 2.0], 0, [3, 5]), -np.log(2 * 6) / 2)
    y = np.ones((300, 2), np.float32)
    y[200, 1], y[250, 0] = 3, 7
    message = r"must satisfy y < high, but at index \[200, 1\] y is 3.0 and high is 3.0$"
    for kernel in (barrier, pickle.loads(pickle.dumps(barrier))):
        for method in (kernel.value, kernel.grad_hess):
            with pytest.raises(sl.InputError, match=message):
                method(y, 0, 3)


def test_nan_in_a_prediction_stays_nan():
    np.testing.assert_array_equal(barrier([np.nan, 1], 0, 2, reduction="none"), [np.nan, 0])


def test_the_relation_is_stated_wherever_the_domains_are():
    assert "requires low < y" in barrier.kernel.__doc__
    for format in ("md", "tex"):
        assert "The loss requires" in render([barrier.built], format)
    assert "`barrier` requires" in render([barrier.built] * 2, "md")
    losses = map(scalars, (None, lambda x, y: x < y, lambda x, y: x <= y))
    assert len({x.definition.fingerprint for x in losses}) == 3


def test_parameters_are_related_to_each_other_and_to_arrays():
    kernel = unchecked(scalars(lambda a, b, y: (a < b, (y > b) | sp.Eq(y, 0))))
    assert kernel([1.0, 4], [0, 3], 0, 0, a=1) == 1
    with pytest.raises(sl.InputError, match=r"a < b, but a is 3.0 and b is 2.0"):
        kernel([1.0, 4], [0, 3], 0, 0, a=3)
    with pytest.raises(sl.InputError, match=r"index \[1\]"):
        kernel([1.0, 4], [0, 3], 0, 0, a=1, b=3)


@pytest.mark.parametrize("columns", [3, 3000])
def test_elements_and_row_sums_are_validated_but_for_ignored_rows(columns):
    kernel = unchecked(rows(lambda x, p, cap: (x <= cap, sp.Eq(sl.sum(p), 1))))
    p = np.random.default_rng(0).dirichlet(np.ones(columns), 40).astype(np.float32)
    x, label = np.ones_like(p), np.zeros(40, int)
    assert kernel(x, p, label) == pytest.approx(2)
    with pytest.raises(sl.InputError, match=r"index \[0, 1\] x is 1.0 and cap is 0.5"):
        kernel(x, p, label, cap=np.r_[1, 0.5, np.ones(columns - 2)])
    p[7], p[7, 0], x[9, 2] = 0, 0.5, 10
    with pytest.raises(sl.InputError, match=r"index \[9, 2\] x is 10.0 and cap is 9.0"):
        kernel(x, p, label)
    label[9] = -100
    with pytest.raises(
        sl.InputError, match=r"Eq\(sum\(p\), 1\), but at index \[7\] sum\(p\) is 0.5"
    ):
        kernel(x, p, label)
    label[7] = -100
    assert kernel(x, p, label) == pytest.approx(2)


def test_whole_numbers_get_no_tolerance():
    kernel = unchecked(scalars(lambda n, k: 2 * k <= n))
    x, n = np.float32([0, 0]), np.float32([2e6, 2e6 - 1])
    with pytest.raises(sl.InputError, match=r"index \[1\]"):
        kernel(x, x, n, 1e6, a=1)


def test_the_signs_that_follow_are_known():
    loss = scalars(lambda x, y, b, n: (x < y, y < b, x >= n))
    x, y, _, _, a, b = loss.definition.symbols.values()
    sign = Facts(loss.definition).sign
    assert {sign(z) for z in (y - x, 3 * (y - x) + 1, a * y - a * x, b - x, x, b, y / b)} == {1}
    assert {sign(z) for z in (x - y, (x - b) * a)} == {-1}
    assert {sign(z) for z in (y - x - 1, y - 2 * x, x - a)} == {0}
    either = scalars(lambda x, y: (x < y) | (x < 0)).definition
    assert Facts(either).sign(y - x) == 0


def near(a, b):
    return np.isclose(a, b, rtol=1e-4)


SAMPLED = [
    (scalars, lambda x, y, b: (b < x, x < y), lambda x, y, b, **_: (b < x) & (x < y)),
    (scalars, lambda k, n, a, b: (k <= n, a < b), lambda k, n, a, b, **_: (k <= n) & (a < b)),
    (scalars, lambda x, y: (y > 100, x > 2 * y), lambda x, y, **_: (y > 100) & (x > 2 * y)),
    (rows, lambda x, p, cap: (p < x, x < cap + 2), lambda x, p, cap, **_: (p < x) & (x < cap + 2)),
    (rows, lambda p: sp.Eq(sl.sum(p), 1), lambda p, **_: near(p.sum(axis=1), 1)),
    (rows, lambda p: sl.sum(p) < 1, lambda p, **_: p.sum(axis=1) < 1),
]


@pytest.mark.parametrize(("define", "requires", "holds"), SAMPLED)
def test_most_drawn_points_are_kept_and_all_satisfy(define, requires, holds):
    related = formula(define(requires))
    drawn, again, plain = (
        sample_points(x, Type.FLOAT32, 0, long_rows=True)
        for x in (related, related, formula(define(None)))
    )
    assert sum(map(len, drawn)) > 0.8 * sum(map(len, plain))
    for points, same in zip(drawn, again, strict=True):
        np.testing.assert_equal(points.inputs, same.inputs)
        for name in (x.name for x in related.signature.inputs[len(related.signature.arrays) :]):
            settings = np.c_[points.group, points.inputs[name]]
            assert len(np.unique(settings, axis=0)) == len(np.unique(points.group))
    children = mutations(related.signature, drawn[0], 100, Draws(np.float32, 0))
    for points in (*drawn, children, *(x.points for x in typical_batches(related))):
        assert holds(**points.inputs).all()


@pytest.mark.parametrize(
    ("requires", "cause"),
    [
        (lambda x, y: x - y, r"must return conditions such as `x2 > x1`, not `x - y`"),
        (lambda x: x, "must return conditions"),
        (lambda x: None, "must return conditions"),
        (lambda x, y, b: x < y < b, r"with & and \|"),
        (lambda x, y: (x < y) | (x < 0) and y < 1, r"with & and \|"),
        (lambda x, y: x == y, r"sp\.Eq"),
        (lambda x, z: x < z, "`z` is not one of its arguments"),
        (lambda a: a < 0, "no sample"),
        (lambda b: b > 3, "the defaults do not satisfy b > 3"),
        (lambda x, y, b: (x < y, y < b, b < x), "found no sample"),
    ],
)
def test_a_mistaken_relation_is_refused_at_its_line(requires, cause):
    line = requires.__code__.co_firstlineno
    with pytest.raises(sl.DefinitionError, match=rf"test_relations\.py:{line}: f: .*{cause}"):
        scalars(requires).kernel  # noqa: B018
