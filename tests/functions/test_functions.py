"""The elementary functions against Arb, in all three precisions."""

import inspect
import math
from collections import Counter
from fractions import Fraction

import flint
import numpy as np
import pytest
from flint import arb

from symloss import functions
from symloss.functions import FUNCTIONS, exponential, hyperbolic, logarithmic, logistic
from symloss.interpret.floats import evaluate
from symloss.ir.float_types import FORMATS, LN2, PI
from symloss.ir.graph import Type, Varies, constant, variable, walk
from symloss.ir.ops import convert
from symloss.passes.precision import lower
from symloss.passes.precision.double_double import expand
from symloss.passes.precision.values import slopes_at

MODULES = {module.__name__ for module in (exponential, logarithmic, logistic, hyperbolic)}
NAMES = [name for name, function in FUNCTIONS.items() if function.body.__module__ in MODULES]
TYPES = [Type.FLOAT32, Type.FLOAT64, Type.DOUBLE_DOUBLE]
INF, NAN = math.inf, math.nan

# The limits at -inf and +inf.
LIMITS = {
    "exp": (0, INF),
    "expm1": (-1, INF),
    "expm1mx": (INF, INF),
    "invexpm1": (-1, 0),
    "log": (NAN, INF),
    "log1p": (NAN, INF),
    "log1pmx": (NAN, -INF),
    "log1pmx_slope": (-1, -1),
    "log1mexp": (NAN, 0),
    "sigmoid": (0, 1),
    "softplus": (0, INF),
    "log_softplus": (-INF, INF),
    "softplus_ratio": (1, 0),
    "softplus_deficit": (0, 1),
    "sinh": (-INF, INF),
    "cosh": (INF, INF),
    "tanh": (-1, 1),
    "sech": (0, 0),
    "logcosh": (INF, INF),
    "hypot1": (INF, INF),
    "hypot1_slope": (-1, 1),
    "asinh": (-INF, INF),
    "acosh": (NAN, INF),
    "atanh": (NAN, NAN),
}
POLES = {"invexpm1": 0, "log1pmx_slope": -1}


@pytest.fixture(autouse=True)
def precision():
    with flint.ctx.workprec(192):
        yield


def storage(type):
    return Type.FLOAT64 if type is Type.DOUBLE_DOUBLE else type


def arity(name):
    return len(inspect.signature(FUNCTIONS[name].body).parameters)


def run(body, type, *arrays):
    """The result's parts, as float64 arrays."""
    inputs = [variable(str(i), Varies.BY_SAMPLE, storage(type)) for i in range(len(arrays))]
    (parts,) = expand([body(*(convert(x, type) for x in inputs))])
    results = evaluate(parts, {str(i): array for i, array in enumerate(arrays)})
    return [part.astype(float) for part in np.broadcast_arrays(*results)]


def points(type, count, seed=0):
    rng, info = np.random.default_rng(seed), np.finfo(storage(type).value)
    lowest, saturated = info.minexp - info.nmant, math.log(info.max)
    sizes = [
        [0, 0.5, 1, 2, 4, info.smallest_subnormal, info.smallest_normal, info.max],
        2.0 ** rng.uniform(lowest, info.maxexp - 1e-3, count),
        2.0 ** rng.uniform(-info.nmant, 10, count),
        rng.uniform(0, 1.5, count),
        rng.uniform(0, 6, count),
        rng.uniform(0.4, 1.3, count) * saturated,
        saturated + rng.uniform(-2, 8, count // 2),
        1 + rng.choice([-1, 1], count // 2) * 2.0 ** rng.uniform(-info.nmant, -1, count // 2),
    ]
    x = np.concatenate(sizes).astype(info.dtype)
    return np.concatenate([x, -x])


def worst_error(name, type, count, body=None):
    """The largest error in the units of `Function.error`, and its arguments."""
    function, limits = FUNCTIONS[name], FORMATS[type]
    info = np.finfo(storage(type).value)
    arrays = [points(type, count)]
    if arity(name) == 2:
        y = np.random.default_rng(1).normal(0, 1, arrays[0].shape) ** 3
        arrays.append(y.astype(info.dtype))
    high, *low = run(body or function, type, *arrays)
    spread = np.zeros_like(high)
    if function.conditioned:
        for i, x in enumerate(arrays):
            slope = run(lambda *x, i=i: slopes_at(function, x)[i], Type.FLOAT64, *arrays)[0]
            with np.errstate(all="ignore"):
                spread += np.nan_to_num(abs(x * slope), posinf=0)
    floor = arb(float(info.smallest_subnormal)) * (4 if low else 1)
    worst = (0, ())
    for i, args in enumerate(zip(*(array.tolist() for array in arrays), strict=True)):
        exact = function.exact(*map(arb, args))
        if math.isnan(exact.mid()) and args[0] == POLES.get(name):
            assert math.isinf(high[i])
        elif math.isnan(exact.mid()):
            assert math.isnan(high[i]) or (math.isinf(high[i]) and abs(args[0]) > 1e9), args
        elif not abs(exact) < float(info.max):
            assert abs(high[i]) >= float(info.max) * (1 - 4 * float(info.eps)), args
            assert not exact * high[i] < 0, args
        else:
            found = arb(high[i]) + (low[0][i] if low else 0)
            unit = limits.eps * (abs(exact) + spread[i]) + floor
            error = float((abs(found - exact) / unit).abs_upper())
            worst = max(worst, (INF if math.isnan(error) else error, args))
    return worst


@pytest.mark.parametrize("type", TYPES)
@pytest.mark.parametrize("name", NAMES)
def test_error_is_as_declared(name, type):
    error, args = worst_error(name, type, 120)
    assert error <= FUNCTIONS[name].error, args


def test_a_cancelling_body_is_caught():
    error, _ = worst_error("expm1", Type.FLOAT64, 10, body=lambda x: functions.exp(x) - 1)
    assert error > 1e6


@pytest.mark.parametrize("type", TYPES)
@pytest.mark.parametrize("name", sorted(set(NAMES) - {"power", "signed_power"}))
def test_infinities_give_limits_and_nan_stays(name, type):
    result = run(FUNCTIONS[name], type, np.array([-INF, INF, NAN]))[0]
    np.testing.assert_array_equal(result, [*LIMITS[name], NAN])


@pytest.mark.parametrize("type", TYPES)
def test_a_negative_base_needs_a_whole_exponent(type):
    x, y = np.meshgrid([-INF, -2, -0.5, 0, 2], [-3, -2, 0, 1, 2, 3])
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(run(functions.signed_power, type, x, y)[0], x**y)
    assert np.isnan(run(functions.signed_power, type, np.array([-2.0]), np.array([0.5]))[0])


@pytest.mark.parametrize("type", TYPES)
def test_power_at_the_edges(type):
    x, y = np.meshgrid([0, 0.5, 1, 2, INF, NAN], [-INF, -2, 0, 1, 2, INF, NAN])
    with np.errstate(all="ignore"):
        expected = np.where((x == 1) & ~np.isfinite(y), NAN, x**y)
    np.testing.assert_array_equal(run(functions.power, type, x, y)[0], expected)


@pytest.mark.parametrize("type", [Type.FLOAT32, Type.FLOAT64])
def test_power_keeps_a_constant_exponent_exact(type):
    x = points(type, 20)
    x = x[x > 0]
    (result,) = run(lambda x: functions.power(x, Fraction(1, 3)), type, x)
    exact = [float(arb(value).root(3)) for value in x.tolist()]
    np.testing.assert_allclose(result, exact, rtol=2 * FORMATS[type].eps)


@pytest.mark.parametrize("name", NAMES)
def test_slopes_are_the_derivatives(name):
    function, step = FUNCTIONS[name], arb(2) ** -60
    checked = 0
    for x in (-20, -0.75, 0.25, 1.5, 20):
        args = [x, 2.5][: arity(name)]
        for i in range(len(args)):
            balls = [[arb(a) + s * (i == j) for j, a in enumerate(args)] for s in (step, -step)]
            expected = float((function.exact(*balls[0]) - function.exact(*balls[1])) / (2 * step))
            if math.isfinite(expected):
                (slope,) = run(lambda *x, i=i: slopes_at(function, x)[i], Type.FLOAT64, *args)
                assert slope == pytest.approx(expected, rel=1e-13, abs=0)
                checked += 1
    assert checked >= 2


@pytest.mark.parametrize("name", LIMITS)
def test_exact_values_resolve_at_extreme_arguments(name):
    for sign, limit in zip((-1, 1), LIMITS[name], strict=True):
        with flint.ctx.workprec(128):
            huge, tiny = (FUNCTIONS[name].exact(sign * arb(2) ** k) for k in (1200, -1200))
        if math.isfinite(limit) or huge.is_finite():
            assert huge.rel_accuracy_bits() > 100 or abs(huge) < arb(2) ** -2000
        assert tiny.rel_accuracy_bits() > 100 or math.isnan(tiny.mid())


def test_constants_have_all_their_digits():
    for value, exact in ((PI, arb.pi()), (LN2, arb.const_log2())):
        assert abs(arb(value.numerator) / value.denominator - exact) < 1e-55


@pytest.mark.parametrize(
    "family", [(functions.sigmoid, functions.softplus), (functions.sech, functions.logcosh)]
)
def test_a_family_shares_one_exponential_and_one_division(family):
    z = variable("z", Varies.BY_SAMPLE)
    outputs = lower([f(x) for f in family for x in (z, -z)], Type.FLOAT32).outputs
    counts = Counter(node.op.name for node in walk(outputs))
    assert counts["rint"] == counts["divide"] == 1


def test_a_call_on_constants_is_computed_once():
    (node,) = lower([functions.log(constant(2))], Type.FLOAT64).outputs
    assert node.varies is Varies.NEVER
    assert evaluate([node], {})[0] == math.log(2)
