"""The NumPy interpreter gives each machine operation its exact IEEE meaning."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

from symloss.interpret.floats import evaluate
from symloss.ir.float_types import rounded
from symloss.ir.folds import Fold
from symloss.ir.graph import Type, Varies, constant, variable
from symloss.ir.ops import exponent, fma, ldexp, maximum, minimum

pytestmark = [
    pytest.mark.parametrize("type", [Type.FLOAT32, Type.FLOAT64]),
    pytest.mark.filterwarnings("error"),
]


def run(operation, type, *arrays):
    inputs = [variable(str(i), Varies.BY_ELEMENT, type) for i in range(len(arrays))]
    return evaluate([operation(*inputs)], {str(i): x for i, x in enumerate(arrays)})[0]


def exact_fma(a, b, c, type):
    if not (math.isfinite(a) and math.isfinite(b)):
        return a * b + c
    return rounded(Fraction(a) * Fraction(b) + Fraction(c), type) if math.isfinite(c) else c


def assert_fused(type, a, b, c):
    expected = [
        exact_fma(*args, type) for args in zip(a.tolist(), b.tolist(), c.tolist(), strict=True)
    ]
    np.testing.assert_array_equal(run(fma, type, a, b, c), expected)


def test_fma_rounds_once_over_the_whole_range(type):
    rng, info, count = np.random.default_rng(0), np.finfo(type.value), 1500

    def draw(powers):
        # Mantissas with few set bits make ties.
        sparse = 1 + 2.0 ** -rng.integers(1, info.nmant + 1, count)
        mantissas = np.where(rng.random(count) < 0.6, sparse, rng.uniform(1, 2, count))
        return np.ldexp(mantissas * rng.choice([-1, 1], count), powers).astype(info.dtype)

    lowest = info.minexp - info.nmant
    product = rng.choice([lowest, info.minexp, 0, info.maxexp], count) + rng.integers(-9, 9, count)
    first = product // 2 + rng.integers(-info.maxexp // 2, info.maxexp // 2, count)
    with np.errstate(all="ignore"):
        a, b = draw(first), draw(product - first)
        addends = [-a * b, draw(product + rng.integers(-2 * info.nmant, 2 * info.nmant, count))]
        addends += [draw(product), draw(rng.integers(lowest, info.maxexp, count))]
    for c in addends:
        assert_fused(type, a, b, c)


def test_fma_of_special_values(type):
    info = np.finfo(type.value)
    sizes = [0, info.smallest_subnormal, 0.5, 1.5, info.max, np.inf]
    specials = [np.nan, *sizes, *(-x for x in sizes)]
    assert_fused(type, *np.array(list(itertools.product(specials, repeat=3)), info.dtype).T)


def test_scaling_reaches_subnormals_and_infinity(type):
    info = np.finfo(type.value)
    lowest = info.minexp - info.nmant
    scaled = run(ldexp, type, [1, 1, 1, np.nan], [lowest, lowest - 2, info.maxexp, np.nan])
    np.testing.assert_array_equal(scaled, [info.smallest_subnormal, 0, np.inf, np.nan])
    powers = run(exponent, type, [info.smallest_subnormal, -0.75, 1, info.max])
    np.testing.assert_array_equal(powers, [lowest, -1, 0, info.maxexp - 1])


def test_only_a_second_nan_survives_minimum_and_maximum(type):
    for operation in (minimum, maximum):
        np.testing.assert_array_equal(run(operation, type, [np.nan, 1], [1, np.nan]), [1, np.nan])


def test_a_constant_is_rounded_once(type):
    eps = Fraction(float(np.finfo(type.value).eps))
    above_tie, huge = constant(1 + eps / 2 + eps**4, type), constant(-(10**400), type)
    assert [float(x) for x in evaluate([above_tie, huge], {})] == [1 + eps, -math.inf]


@pytest.mark.parametrize("columns", [1, 2, 5, 7, 16])
def test_a_fold_merges_every_column_once(type, columns):
    fold = Fold("sum_and_count", (0, 0), lambda a, b: [a[0] + b[0], a[1] + b[1]])
    rows = 2.0 ** np.arange(columns) * [[1], [-1]]
    total, count = (run(lambda x, i=i: fold(x, constant(1, type))[i], type, rows) for i in (0, 1))
    np.testing.assert_array_equal(total, rows.sum(axis=1, keepdims=True))
    np.testing.assert_array_equal(count, [[columns]] * 2)
