"""The Bessel functions and the higher polygamma functions against Arb, in all three precisions."""

import math

import flint
import numpy as np
import pytest
from flint import arb

from symloss.functions import FUNCTIONS
from symloss.ir.graph import Type
from symloss.passes.precision.values import slopes_at
from tests.functions.test_functions import TYPES, points, run, storage
from tests.functions.test_special_functions import relative_errors

INF, NAN = math.inf, math.nan
# The values at 0 and at infinity.
ENDS = {
    "log_i0": (0, INF),
    "bessel_ratio": (0, 1),
    "bessel_slope": (0.5, 0),
    "bessel_curvature": (0, 0),
    "log_i0e": (0, -INF),
    "bessel_gap": (1, 0),
    **{f"polygamma({order})": (INF if order % 2 else -INF, 0) for order in (3, 4, 5)},
}
OF_ANY_SIGN = list(ENDS)[:4]


@pytest.fixture(autouse=True)
def precision():
    with flint.ctx.workprec(256):
        yield


@pytest.mark.parametrize("type", TYPES)
@pytest.mark.parametrize("name", ENDS)
def test_error_is_as_declared(name, type):
    moderate = np.exp(np.random.default_rng(0).uniform(-2, 5, 200)).astype(storage(type).value)
    x = np.concatenate([points(type, 15), moderate])
    x = x[abs(x) < np.finfo(x.dtype).max]
    x = x if name in OF_ANY_SIGN else x[x > 0]
    assert relative_errors(FUNCTIONS[name], type, x).max() <= FUNCTIONS[name].error


@pytest.mark.parametrize("type", TYPES)
@pytest.mark.parametrize("name", ENDS)
def test_the_ends_give_limits_and_nan_stays(name, type):
    result = run(FUNCTIONS[name], type, np.array([0, INF, NAN]))[0]
    np.testing.assert_allclose(result, [*ENDS[name], NAN], rtol=1e-6)


@pytest.mark.parametrize("name", ENDS)
def test_slopes_are_the_derivatives(name):
    function, step, x = FUNCTIONS[name], arb(2) ** -50, np.array([0.25, 2.5, 20, 60, 1e6])
    expected = [
        (function.exact(a + step) - function.exact(a - step)) / (2 * step) for a in x.tolist()
    ]
    (slope,) = run(lambda x: slopes_at(function, [x])[0], Type.FLOAT64, x)
    np.testing.assert_allclose(slope, list(map(float, expected)), rtol=1e-10)


@pytest.mark.parametrize("name", ENDS)
def test_exact_values_resolve_at_extreme_arguments(name):
    with flint.ctx.workprec(128):
        for power in (-(10**6), -30, 0, 5.5, 5.6, 100, 10**6):
            assert FUNCTIONS[name].exact(arb(power).exp()).rel_accuracy_bits() > 70, power


def test_the_asymptotic_series_encloses_the_definition():
    x = arb(300)
    with flint.ctx.workprec(128):
        found = [FUNCTIONS[name].exact(x) for name in ("log_i0e", "bessel_gap", "bessel_slope")]
    ratio = x.bessel_i(1) / x.bessel_i(0)
    definitions = x.bessel_i(0).log() - x, 1 - ratio, 1 - ratio / x - ratio**2
    assert all(map(arb.contains, found, definitions))
