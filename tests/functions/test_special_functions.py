"""The normal, gamma and trigonometric functions against Arb, in all three precisions."""

import math
import subprocess
import sys
from collections import Counter

import flint
import numpy as np
import pytest
from flint import arb

from symloss import functions
from symloss.functions import FUNCTIONS, gamma, normal, trigonometric
from symloss.functions.stirling import HALF_LOG_TWO_PI
from symloss.ir.float_types import FORMATS
from symloss.ir.graph import Type, Varies, variable, walk
from symloss.passes.precision import lower
from symloss.passes.precision.values import slopes_at
from tests.functions.test_functions import TYPES, arity, points, run, storage, worst_error

INF, NAN = math.inf, math.nan
MODULES = {module.__name__ for module in (normal, gamma, trigonometric)}
NAMES = [name for name, function in FUNCTIONS.items() if function.body.__module__ in MODULES]
UNARY = [name for name in NAMES if arity(name) == 1]
DIFFERENCES = [name for name in NAMES if arity(name) == 2]
# With their exact slopes, which a float cannot give for a huge angle.
PERIODIC = {"sin": arb.cos, "cos": arb.sin, "tan": lambda x: x.sec() ** 2}

# The limits at -inf and +inf.
LIMITS = {
    "ndtr": (0, 1),
    "log_ndtr": (-INF, 0),
    "mills": (INF, 0),
    "mills_gap": (0, INF),
    "mills_gap_slope": (0, 1),
    "erf": (-1, 1),
    "loggamma": (NAN, INF),
    "digamma": (NAN, INF),
    "trigamma": (NAN, 0),
    "tetragamma": (NAN, 0),
    "sin": (NAN, NAN),
    "cos": (NAN, NAN),
    "tan": (NAN, NAN),
    "atan": (-math.pi / 2, math.pi / 2),
    "asin": (NAN, NAN),
    "acos": (NAN, NAN),
}


@pytest.fixture(autouse=True)
def precision():
    with flint.ctx.workprec(192):
        yield


def relative_errors(function, type, *arrays, body=None, spread=lambda *balls: 0):
    """In units of eps. Where the exact value overflows, so must the result."""
    limits, largest = FORMATS[type], float(np.finfo(storage(type).value).max)
    parts = run(body or function, type, *arrays)
    errors = []
    for i, args in enumerate(zip(*(array.tolist() for array in arrays), strict=True)):
        balls = [arb(x) for x in args]
        exact = function.exact(*balls)
        if not abs(exact) < largest:
            assert parts[0][i] == math.copysign(INF, exact.mid()), args
            continue
        unit = limits.eps * (abs(exact) + spread(*balls)) + limits.smallest_normal
        errors.append(float((abs(sum(arb(part[i]) for part in parts) - exact) / unit).abs_upper()))
    return np.array(errors)


def steps(type, count):
    """Pairs (a, d) of every relative size, and d down to -a / 2."""
    rng, x = np.random.default_rng(0), points(type, count)
    x = x[x > 0]
    edges = np.meshgrid(x[:7], x[:7])
    shrunk = (x * -(2.0 ** rng.uniform(-40, -1.5, len(x)))).astype(x.dtype)
    a = np.concatenate([edges[0].ravel(), x, x, x])
    d = np.concatenate([edges[1].ravel(), rng.permutation(x), rng.permutation(x), shrunk])
    return a[d >= -a / 2], d[d >= -a / 2]


@pytest.mark.parametrize("type", TYPES)
@pytest.mark.parametrize("name", [name for name in UNARY if name not in PERIODIC])
def test_error_is_as_declared(name, type):
    error, args = worst_error(name, type, 60)
    assert error <= FUNCTIONS[name].error, args


@pytest.mark.parametrize("type", TYPES)
@pytest.mark.parametrize("name", PERIODIC)
def test_error_of_a_periodic_function_is_as_declared(name, type):
    function, slope = FUNCTIONS[name], PERIODIC[name]
    errors = relative_errors(function, type, points(type, 60), spread=lambda x: abs(x * slope(x)))
    assert errors.max() <= function.error


@pytest.mark.parametrize("type", TYPES)
@pytest.mark.parametrize("name", DIFFERENCES)
def test_error_of_a_difference_is_as_declared(name, type):
    function = FUNCTIONS[name]

    def spread(a, d):
        if not function.conditioned:
            return 0
        return abs(a * functions.digamma_diff.exact(a, d)) + abs(d * functions.digamma.exact(a + d))

    assert relative_errors(function, type, *steps(type, 40), spread=spread).max() <= function.error


def test_a_short_step_has_an_accurate_slope():
    """A rough one would not cancel with the other terms' slopes, and would excuse their errors."""
    a, d = np.array([70000.0]), np.array([1.0])
    (slope,) = run(lambda *x: slopes_at(functions.trigamma_diff, x)[0], Type.FLOAT64, a, d)
    np.testing.assert_allclose(slope, 2 / a**3, rtol=1e-14)


def test_a_cancelling_difference_is_caught():
    def naive(a, d):
        return functions.digamma(a + d) - functions.digamma(a)

    a, d = np.array([1e9]), np.array([1.0])
    assert relative_errors(functions.digamma_diff, Type.FLOAT64, a, d, body=naive)[0] > 1e6


@pytest.mark.parametrize("type", TYPES)
def test_loggamma_diff_is_relatively_accurate_away_from_its_zeros(type):
    a, d = steps(type, 20)
    assert relative_errors(functions.loggamma_diff, type, a[a > 5], d[a > 5]).max() <= 4


@pytest.mark.parametrize("type", TYPES)
@pytest.mark.parametrize("name", UNARY)
def test_infinities_give_limits_and_nan_stays(name, type):
    result = run(FUNCTIONS[name], type, np.array([-INF, INF, NAN]))[0]
    np.testing.assert_array_equal(result, np.array([*LIMITS[name], NAN], storage(type).value))


@pytest.mark.parametrize("type", TYPES)
def test_the_normal_median_is_exact(type):
    assert run(functions.ndtr, type, np.zeros(1))[0] == 0.5


@pytest.mark.parametrize("type", TYPES)
def test_the_gamma_family_at_either_zero(type):
    poles = {"loggamma": INF, "digamma": -INF, "trigamma": INF, "tetragamma": -INF}
    for name, limit in poles.items():
        assert run(FUNCTIONS[name], type, np.array([0.0, -0.0]))[0].tolist() == [limit, limit]


@pytest.mark.parametrize("type", TYPES)
def test_differences_at_the_edges(type):
    # (a, d), and then the differences of loggamma, digamma, trigamma and tetragamma.
    a, d, *expected = np.array(
        [
            *([a, 0, 0, 0, 0, 0] for a in (0, 1e-40, 1, 1e30, INF)),
            [0, 2, -INF, INF, -INF, INF],
            [-0.0, 2, -INF, INF, -INF, INF],
            [INF, 2, INF, 0, 0, 0],
            [INF, -2, -INF, 0, 0, 0],
            [1, INF, INF, INF, -(math.pi**2) / 6, 2 * float(arb(3).zeta())],
            *([a, d, *[NAN] * 4] for a, d in ((NAN, 0), (NAN, 1), (1, NAN), (-1, 3), (1, -2))),
        ]
    ).T
    for name, values in zip(DIFFERENCES, expected, strict=True):
        np.testing.assert_allclose(run(FUNCTIONS[name], type, a, d)[0], values, rtol=1e-6)


@pytest.mark.parametrize("type", TYPES)
@pytest.mark.parametrize("name", PERIODIC)
def test_moderate_angles_are_relatively_accurate_even_at_multiples_of_a_right_angle(name, type):
    rng = np.random.default_rng(0)
    x = np.concatenate([rng.uniform(-1e5, 1e5, 100), np.arange(1, 100) * math.pi / 2])
    assert relative_errors(FUNCTIONS[name], type, x.astype(storage(type).value)).max() <= 3


@pytest.mark.parametrize("type", TYPES)
def test_huge_angles_stay_on_the_unit_circle(type):
    x = points(type, 200)
    sine, cosine = (run(f, type, x)[0] for f in (functions.sin, functions.cos))
    assert max(abs(sine).max(), abs(cosine).max()) <= 1
    np.testing.assert_allclose(sine**2 + cosine**2, 1, rtol=1e-6)


@pytest.mark.parametrize("name", NAMES)
def test_slopes_are_the_derivatives(name):
    function, step = FUNCTIONS[name], arb(2) ** -50
    x = np.array([-6, -0.75, 0.25, 0.875, 2.5, 6])
    arrays = [x, np.full_like(x, 1.25)][: arity(name)]
    for i in range(len(arrays)):
        expected = []
        for args in zip(*arrays, strict=True):
            above, below = (
                function.exact(*(arb(a) + s * (i == j) for j, a in enumerate(args)))
                for s in (step, -step)
            )
            expected.append(float((above - below) / (2 * step)))
        (slope,) = run(lambda *x, i=i: slopes_at(function, x)[i], Type.FLOAT64, *arrays)
        ratios = (slope / expected)[np.isfinite(expected)]
        assert len(ratios) >= 3
        if name == "tetragamma_diff":
            assert 1 <= ratios.min() <= ratios.max() <= 1.5
        else:
            np.testing.assert_allclose(ratios, 1, rtol=1e-12)


@pytest.mark.parametrize("name", sorted(set(NAMES) - {*PERIODIC, "asin", "acos"}))
def test_exact_values_resolve_at_extreme_arguments(name):
    with flint.ctx.workprec(128):
        sizes = [arb(power).exp() for power in (-(10**6), -30, 3.4, 3.5, 100, 10**6)]
        cases = [(x, d) for x in sizes for d in sizes] if arity(name) == 2 else zip(sizes)
        if "gamma" not in name:
            cases = [*cases, *((-x,) for x in sizes)]
        for args in cases:
            value = FUNCTIONS[name].exact(*args)
            assert value.rel_accuracy_bits() > 90 or abs(value) < arb(2) ** -(10**7), args


def test_the_shortcuts_of_exact_values_enclose_the_definitions():
    x, a, d = arb(-50), arb(3), arb(2) ** -49
    shortcuts = [FUNCTIONS[name].exact(x) for name in ("mills", "mills_gap", "mills_gap_slope")]
    shortcuts += [functions.log_ndtr.exact(x), functions.loggamma_diff.exact(a, d)]
    with flint.ctx.workprec(1000):
        mass = (-x / arb(2).sqrt()).erfc() / 2
        ratio = (-x * x / 2).exp() / (2 * arb.pi()).sqrt() / mass
        definitions = [ratio, x + ratio, 1 - ratio * (x + ratio)]
        definitions += [mass.log(), (a + d).lgamma() - a.lgamma()]
    for shortcut, definition in zip(shortcuts, definitions, strict=True):
        assert shortcut.contains(definition)
        assert shortcut.rel_accuracy_bits() > 140


def test_the_constant_has_all_its_digits():
    value = arb(HALF_LOG_TWO_PI.numerator) / HALF_LOG_TWO_PI.denominator
    assert abs(value - (2 * arb.pi()).log() / 2) < 1e-55


def operation_counts(outputs):
    return Counter(node.op.name for node in walk(lower(outputs, Type.FLOAT32).outputs))


def test_the_normal_family_shares_one_exponential_between_both_signs():
    z = variable("z", Varies.BY_SAMPLE)
    family = (functions.ndtr, functions.log_ndtr, functions.mills, functions.mills_gap)
    counts = operation_counts([f(x) for f in family for x in (z, -z)])
    assert (counts["rint"], counts["divide"]) == (1, 4)


def test_the_differences_share_three_logarithms():
    a, d = variable("a", Varies.BY_SAMPLE), variable("d", Varies.BY_SAMPLE)
    in_formulas = (functions.loggamma_diff, functions.digamma_diff, functions.trigamma_diff)
    counts = operation_counts([function(a, d) for function in in_formulas])
    assert (counts["exponent"], counts["divide"]) == (3, 6)


def test_deriving_coefficients_needs_no_other_library():
    script = """
import sys
from symloss import functions as f
from symloss.ir.graph import Type, Varies, variable
x = variable("x", Varies.BY_SAMPLE, Type.FLOAT64)
f.log_ndtr(x), f.loggamma(x), f.digamma_diff(x, x), f.sin(x)
assert not {"flint", "mpmath", "scipy"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
