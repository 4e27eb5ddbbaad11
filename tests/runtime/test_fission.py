"""Cutting a formula into stages changes no bit of any result."""

import numpy as np
import pytest

from symloss.backends.cpu import fission
from symloss.functions import exp, log1p, sigmoid, softplus
from symloss.interpret.floats import evaluate
from symloss.ir import signature as s
from symloss.ir.graph import Type, Varies, variable
from symloss.ir.ops import row_sum, where
from symloss.ir.signature import Array
from symloss.passes.precision import lower


def tangled(x):
    """Long chains, with numbers and truth values that are needed long after they are made."""
    early = softplus(x)
    middle = log1p(exp(-early))
    return where(early > 1, sigmoid(middle) * early, softplus(middle - x)) + middle


def test_a_long_chain_is_cut_and_its_slots_are_used_again():
    outputs = lower([tangled(variable("x", Varies.BY_SAMPLE))], Type.FLOAT64).outputs
    nodes = fission._deepest_first(outputs, Varies.BY_SAMPLE, ())
    saves, slots = fission._saves(fission._cut(nodes, 40), outputs)
    assert len(saves) > 5
    assert len(set(slots.values())) < len(slots) / 2


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("columns", [None, 19, 1100])
def test_staged_code_gives_the_interpreters_bits(make_kernel, rng, dtype, columns):
    value = (lambda x: row_sum(tangled(x))) if columns else tangled
    functions = [value, lambda x: [tangled(x)], *[lambda *inputs: [0]] * 2]
    kernel = make_kernel("tangled", [Array("x", s.REAL, bool(columns))], (), functions)
    x = 3 * rng.normal(size=(37, columns or 41)).astype(dtype)
    outputs = lower([tangled(variable("x", Varies.BY_SAMPLE))], Type(x.dtype.name)).outputs
    expected = evaluate(outputs, {"x": x.reshape(-1, 1)})[0].reshape(x.shape)
    total, gradient = kernel.value_and_grad(x, reduction="sum")
    np.testing.assert_array_equal(gradient, expected)
    np.testing.assert_allclose(total, expected.sum(dtype=float), rtol=4 * np.finfo(dtype).eps)
    np.testing.assert_array_equal(kernel.grad(x, reduction="sum"), expected)
