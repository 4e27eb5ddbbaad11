"""The program for the default parameters computes the same loss as the general one."""

import numpy as np
import pytest

from symloss.functions.exponential import exp
from symloss.functions.logarithmic import log1mexp, power
from symloss.functions.logistic import softplus
from symloss.ir import signature as s
from symloss.ir.graph import walk
from symloss.ir.ops import times
from symloss.ir.signature import Array, Parameter
from symloss.passes.specialise import specialise


@pytest.mark.parametrize(
    ("value", "base"),
    [
        (lambda x, p: power(x, p), lambda x: x),
        (lambda x, p: exp(-times(p, softplus(x))), lambda x: 1 / (1 + np.exp(x))),
        (lambda x, p: exp(times(p, log1mexp(x))), lambda x: -np.expm1(-x)),
    ],
)
def test_a_whole_power_becomes_products(make_kernel, value, base):
    functions = [value, *[lambda *inputs: [0]] * 3]
    kernel = make_kernel("f", [Array("x", s.POSITIVE)], [Parameter("p", s.REAL, 3)], functions)
    x = np.array([1e-30, 0.5, 3, 20])
    for p, simplified in ((3, True), (2.5, False), (-3, False)):
        calls = {node.data for node in walk([specialise(kernel.formula, {"p": p}).value])}
        assert calls.isdisjoint({"exp", "power"}) == simplified
        np.testing.assert_allclose(kernel(x, p=p, reduction="none"), base(x) ** p, rtol=1e-13)
