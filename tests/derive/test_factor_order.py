"""What a product of 0 and an infinity is."""

import numpy as np
import pytest
import sympy as sp

import symloss as sl
from symloss.check.references import References
from symloss.derive.derivation import derive
from symloss.interpret.floats import evaluate
from symloss.ir.graph import Type
from symloss.passes.precision import lower


def poisson_deviance(x: sl.Real, y: sl.Count):
    return sp.exp(x) - y * x + y * sp.log(y) - y


def binomial_deviance(x: sl.Real, y: sl.Probability):
    return sp.log(1 + sp.exp(x)) - y * x + y * sp.log(y) + (1 - y) * sp.log(1 - y)


@pytest.mark.parametrize(
    ("definition", "expected"),
    [(poisson_deviance, [1, 0]), (binomial_deviance, [np.log(2)] * 2)],
)
def test_y_log_y_of_data_alone_is_zero_at_zero(definition, expected):
    formula = References(derive(sl.loss(definition).definition)).stable
    (values,) = evaluate(lower([formula.value], Type.FLOAT64).outputs, {"x": 0, "y": [[0], [1]]})
    assert values[:, 0] == pytest.approx(expected)
