"""The series of f(x) / x, and Binet's remainder, in each type and in Arb."""

import mpmath
import numpy as np
import pytest

from symloss import interpret
from symloss.functions import FUNCTIONS, series
from symloss.functions.series import EXPANSIONS
from symloss.interpret import exact
from symloss.ir.float_types import FORMATS
from symloss.ir.graph import Type, Varies, variable
from symloss.ir.ops import convert
from symloss.passes.precision.double_double import expand

X = variable("x", Varies.BY_SAMPLE)


def assert_accurate(function, reference, points):
    with mpmath.workdps(90):
        expected = [reference(mpmath.mpf(float(x))) for x in points]
        (certified,) = exact.evaluate([function(X)], {"x": points[:, None]})
        np.testing.assert_allclose(certified[:, 0], list(map(float, expected)), rtol=3e-16)
        for type, limits in FORMATS.items():
            x = convert(variable("x", Varies.BY_SAMPLE, Type.FLOAT32), type)
            parts = interpret.evaluate(expand([function(x)])[0], {"x": points})
            for true, *found in zip(expected, *parts, strict=True):
                error = abs(sum(map(mpmath.mpf, map(float, found))) / true - 1)
                assert error <= function.error * limits.eps, (type, float(error / limits.eps))


@pytest.mark.parametrize("name", EXPANSIONS)
@pytest.mark.parametrize("order", range(3))
def test_a_series_is_the_derivative_of_the_quotient(name, order):
    def reference(x):
        return mpmath.diff(lambda u: getattr(mpmath, name)(u) / u, x, order)

    points = np.float32([*np.linspace(-1, 1, 24), 1e-6]) * np.float32(EXPANSIONS[name].reach)
    assert_accurate(series(FUNCTIONS[name], order), reference, points)


@pytest.mark.parametrize(
    ("order", "name"), list(enumerate(["binet", "binet_slope", "binet_curvature"]))
)
def test_binets_remainder(order, name):
    def remainder(a):
        return mpmath.loggamma(a) - (a - 0.5) * mpmath.log(a) + a - mpmath.log(2 * mpmath.pi) / 2

    points = np.float32([1024, 1500.5, 3e4, 7e6, 1e11])
    assert_accurate(FUNCTIONS[name], lambda a: mpmath.diff(remainder, a, order), points)
