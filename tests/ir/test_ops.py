"""Each operation's meanings agree, and a new operation needs nothing but its entry."""

import numpy as np
import pytest

from symloss import interpret
from symloss.emit.module import load, module_source
from symloss.interpret import exact
from symloss.ir import guarding, ops
from symloss.ir.formula import Formula
from symloss.ir.graph import OPS, Op, Type, Varies, constant, variable
from symloss.ir.signature import REAL, Array, Signature
from symloss.passes.precision import lower, lower_wide

ARITHMETIC = [op for op in OPS.values() if op.floats and op.tangent and op is not ops.where]
INPUTS = {"a": np.array([[0.3], [1.7], [40.1]]), "b": np.array([[-2.2], [2.9], [0.1]])}


def operands(op, type=Type.REAL):
    return [variable(name, Varies.BY_SAMPLE, type) for name in INPUTS][: op.arity]


@pytest.mark.parametrize("op", ARITHMETIC, ids=repr)
def test_floats_pairs_and_balls_agree(op):
    node = op(*operands(op))
    (expected,) = exact.evaluate([node], INPUTS)
    for lowered in (lower([node], Type.FLOAT64), lower_wide([node], Type.FLOAT64)):
        found, flag = interpret.evaluate([*lowered.outputs, lowered.flag], INPUTS)
        np.testing.assert_allclose(found, expected, rtol=2.0**-52)
        assert not flag.any()


@pytest.mark.parametrize("op", ARITHMETIC, ids=repr)
def test_the_tangent_is_the_derivative(op):
    args, steps = operands(op, Type.FLOAT64), (1e-7, -2e-7)[: op.arity]
    tangent = op.tangent(op(*args), args, [constant(x, Type.FLOAT64) for x in steps])
    moved = op(*(x + step for x, step in zip(args, steps, strict=True)))
    found, expected = interpret.evaluate([tangent, moved - op(*args)], INPUTS)
    np.testing.assert_allclose(*np.broadcast_arrays(found, expected), rtol=1e-5)


@pytest.fixture
def square():
    yield Op(
        "square",
        1,
        rounds=True,
        floats=np.square,
        balls=lambda x: x * x,
        llvm=lambda printer, x: printer.multiply(x, x),
        pairs=lambda pairs, x: pairs.multiply(x, x),
        tangent=lambda result, x, dx: 2 * x[0] * dx[0],
        error=lambda bounds, node, x: 3 * bounds.size(node.args[0]) * x + bounds.rounding(node),
    )
    del OPS["square"]


def test_a_new_operation_is_emitted_compiled_and_bounded(square):
    formula = Formula.trace(
        Signature("cancelling", (Array("x", REAL),), (), ("x",)),
        lambda x: guarding.tracked(square(1 + x) - 1, [x]),
        lambda x: [2 + 2 * x],
        lambda x: [2],
        lambda x, v: [2 * v],
    )
    kernel = load(module_source(formula, "A loss."))
    # The working dtype serves the first, twice the precision the second, and Arb the third.
    x = np.array([3, 1e-9, 1e-40])
    np.testing.assert_allclose(kernel(x, reduction="none"), x * (2 + x), rtol=1e-15)


def test_a_missing_meaning_is_named():
    with pytest.raises(NotImplementedError, match="rint has no `balls`"):
        exact.evaluate([ops.rint(*operands(ops.rint))], INPUTS)


def test_a_wrong_number_of_operands_is_refused():
    with pytest.raises(TypeError, match="sqrt takes 1 operands, not 2"):
        ops.sqrt(*operands(ops.add))
