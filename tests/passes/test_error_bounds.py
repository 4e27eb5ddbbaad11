"""Running error bounds never pass a wrong result, and seldom flag a right one."""

import math
import operator
from types import SimpleNamespace

import flint
import numpy as np
import pytest
from flint import arb

from symloss import functions
from symloss.functions import FUNCTIONS, exp, log, log1p, sigmoid, softplus
from symloss.interpret.floats import evaluate
from symloss.ir import guarding, ops
from symloss.ir.float_types import FORMATS
from symloss.ir.graph import Type, Varies, variable
from symloss.passes.precision import lower, lower_wide

pytestmark = pytest.mark.parametrize("type", [Type.FLOAT32, Type.FLOAT64])

x, y, label = (variable(name, Varies.BY_SAMPLE) for name in ("x", "y", "label"))
row = variable("row", Varies.BY_ELEMENT)

# A formula takes one of these first, so that one source gives the graph and its reference.
TRACED = SimpleNamespace(**FUNCTIONS, sqrt=ops.sqrt, where=ops.where, maximum=ops.maximum)
EXACT = SimpleNamespace(
    **{name: function.exact for name, function in FUNCTIONS.items()},
    sqrt=arb.sqrt,
    where=lambda condition, a, b: a if condition else b,
    maximum=arb.max,
)

UNSTABLE = {
    "sigmoid minus one": lambda m, x, y: m.sigmoid(x) - 1,
    "exp minus its tangent": lambda m, x, y: m.exp(x) - 1 - x,
    "overflowing ratio": lambda m, x, y: m.exp(x) / (m.exp(x) + m.exp(y)),
    "underflowing product": lambda m, x, y: x * x * y * y / x / y,
    "overflowing norm": lambda m, x, y: x / m.sqrt(x * x + y * y),
    "naive softplus": lambda m, x, y: m.log(1 + m.exp(x)) - x * y,
    "square of a lost number": lambda m, x, y: ((1 + x) - 1) ** 2,
    "flat point": lambda m, x, y: m.logcosh((y + x) - y),
    "lost comparison": lambda m, x, y: m.where(1 + x * x > 1, y, 2 * y),
    "lost hinge": lambda m, x, y: m.maximum(m.tanh(x) - 1 + m.exp(-y * y), 0 * x),
    "lost exponent": lambda m, x, y: m.exp((x + y) - x - 2 * y),
    "power of a difference": lambda m, x, y: m.power(1 - m.sigmoid(x), m.sigmoid(y)),
}


def random_formula(seed):
    rng = np.random.default_rng(seed)
    unary = ["exp", "log1p", "softplus", "sigmoid", "tanh", "expm1mx", "logcosh", "asinh", "sqrt"]
    binary = [operator.add, operator.sub, operator.sub, operator.mul, operator.truediv]

    def grow(depth):
        if depth == 0:
            index = rng.integers(3)
            return lambda m, *inputs: inputs[index] if index < 2 else 1 - inputs[0]
        a, b = grow(depth - 1), grow(rng.integers(depth))
        if rng.random() < 0.4:
            name = unary[rng.integers(len(unary))]
            return lambda m, *inputs: getattr(m, name)(a(m, *inputs))
        combine = binary[rng.integers(len(binary))]
        return lambda m, *inputs: combine(a(m, *inputs), b(m, *inputs))

    return grow(4)


def draw(rng, type, shape):
    limits = FORMATS[type]
    reach = rng.choice([2, 8, limits.bits, limits.max_power], shape)
    return (rng.choice([-1, 1], shape) * 2 ** (reach * rng.uniform(-1, 1, shape))).astype(
        type.value
    )


def run(lowered, **inputs):
    return np.broadcast_arrays(*evaluate([*lowered.outputs, lowered.flag], inputs))


def within(found, exact, spread, factor, type):
    limits = FORMATS[type]
    if not abs(exact) < float(np.finfo(type.value).max):
        return math.isinf(found) or not exact.is_finite()
    bound = factor * (limits.eps * (abs(exact) + spread) + limits.smallest_normal)
    return math.isfinite(found) and not abs(arb(float(found)) - exact) > bound


def check(formula, type, seed, count):
    """Assert that unflagged results meet their bounds; count the wrong ones that were flagged."""
    xs, ys = draw(np.random.default_rng(seed), type, (2, count))
    node, caught = formula(TRACED, x, y), 0
    plain, plain_flag = run(lower([guarding.tracked(node, [x, y])], type), x=xs, y=ys)
    wide, wide_flag = run(lower_wide([node], type), x=xs, y=ys)
    with flint.ctx.workprec(2400 if type is Type.FLOAT64 else 600):
        step = arb(2) ** -100
        for i, (a, b) in enumerate(zip(map(arb, xs.tolist()), map(arb, ys.tolist()), strict=True)):
            exact = formula(EXACT, a, b)
            assert wide_flag[i] or within(wide[i], exact, 0, 5, type), (xs[i], ys[i])
            if not within(plain[i], exact, 0, 16, type):
                moved = formula(EXACT, a + a * step, b), formula(EXACT, a, b + b * step)
                if not within(plain[i], exact, sum(abs(f - exact) for f in moved) / step, 16, type):
                    assert plain_flag[i], (xs[i], ys[i])
                    caught += 1
    return caught


@pytest.mark.parametrize("name", UNSTABLE)
def test_unstable_formulas_are_caught(name, type):
    assert check(UNSTABLE[name], type, seed=0, count=200) > 0


def test_random_formulas_never_pass_a_wrong_result(type):
    assert sum(check(random_formula(seed), type, seed, count=60) for seed in range(30)) > 0


def test_ordinary_formulas_are_seldom_flagged(type):
    inputs = dict(zip("xy", np.random.default_rng(0).normal(0, 2, (2, 1000)), strict=True))
    scaled = (x - y) * exp(-y / 3)
    student = y / 3 + 2.5 * log1p(scaled * scaled / 4)
    focal = functions.power(sigmoid(-x), 1 + softplus(y)) * softplus(-x) / (1 + y * y)
    mixture = -log(sigmoid(y) * exp(-x * x / 2) / 3 + sigmoid(-y) * exp(-abs(x - 1)) / 2)
    for node in (student, focal, mixture):
        assert run(lower([guarding.tracked(node, [x, y])], type), **inputs)[1].mean() < 0.02
        assert not run(lower_wide([node], type), **inputs)[1].any()


def test_a_target_of_one_does_not_excuse_cancellation(type):
    lowered = lower([guarding.tracked(sigmoid(x) - y, [x], [y])], type)
    assert run(lowered, x=6, y=[1, 1 - 2.0**-20, 0])[1].tolist() == [True, False, False]


def test_a_sensitivity_that_is_only_noise_excuses_nothing(type):
    r = x - y
    lowered = lower([guarding.tracked(exp(r) / r - FUNCTIONS["expm1"](r) / r / r, [x, y])], type)
    assert run(lowered, x=100 * (1 + FORMATS[type].eps * np.arange(1, 17)), y=100)[1].all()


def test_an_estimate_flags_cancellation_that_no_input_excuses(type):
    lowered = lower([guarding.estimated(sigmoid(x) - y, 16, [x], [y])], type)
    flag = run(lowered, x=[6, 6, 6, -80], y=[1, 1 - 2.0**-20, 0, 0])[1]
    assert flag.tolist() == [True, False, False, False]


def test_an_estimate_lets_a_shared_error_cancel(type):
    shared = (x + 1000) - 1000
    for node, expected in ((shared * y + 1, True), (shared * y - shared + 1, False)):
        assert run(lower([guarding.estimated(node, 16, [x])], type), x=0.3, y=1)[1] == expected


def test_an_estimate_follows_the_case_that_is_chosen(type):
    lost = exp(x) - 1
    for node in (ops.where(y > 0, lost, x), ops.maximum(abs(lost), ops.sqrt(1 - y) / 3)):
        flag = run(lower([guarding.estimated(node, 16, [x])], type), x=1e-3, y=[1 - 2.0**-20, -1])[
            1
        ]
        assert flag.tolist() == [True, False]


def test_an_allowance_does_not_overflow(type):
    lowered = lower([guarding.tracked(ops.where(1 + x > 1, y, 2 * y), [y])], type)
    assert run(lowered, x=1e-30, y=np.finfo(type.value).max / 2.5)[1]


def test_wide_results_have_the_digits_that_cancelled(type):
    result, flag = run(lower_wide([exp(x) - 1 - x], type), x=[2.0**-10, 2.0**-100])
    assert flag.tolist() == [False, True]
    expected = float(FUNCTIONS["expm1mx"].exact(arb(2.0**-10)))
    assert result[0] == pytest.approx(expected, rel=4 * FORMATS[type].eps, abs=0)


def test_exact_ties_zeros_and_infinities_are_not_flagged(type):
    nodes = [
        ops.where(1 - x * y >= 0, -y, 0),
        ops.sqrt((x - y) * exp(y)),
        ops.times(x - y, log(x - 1)),
        ops.row_sum(exp(ops.below_max(row / 3 * exp(x)))),
    ]
    *results, flag = run(lower_wide(nodes, type), x=1, y=1, row=[[3, -math.inf, 3]])
    assert [result.item() for result in results] == [-1, 0, 0, 2]
    assert not flag


def test_overflow_is_flagged_unless_the_wider_type_holds_it(type):
    result, flag = run(lower_wide([exp(x) - exp(x - 1)], type), x=[90, 1000])
    assert flag.tolist() == [False, True]
    assert math.isinf(result[0]) == (type is Type.FLOAT32)


def exact_row_results(elements, index):
    """For each column, the results of `row_formulas`."""
    scaled = [arb(element) / 3 for element in elements]
    top = scaled[int(np.argmax(elements))]
    terms = [(element - top).exp() for element in scaled]
    loss = sum(terms).log() + top - scaled[index]
    mean = sum(scaled) / len(scaled)
    return [
        [loss, (sum(terms) - t) / sum(terms), s - mean] for t, s in zip(terms, scaled, strict=True)
    ]


def row_formulas():
    shifted = ops.below_max(row / 3)
    terms = exp(shifted)
    return [
        log1p(ops.row_rest(terms)) - ops.pick(shifted, label),
        ops.others(terms) / ops.row_sum(terms),
        row / 3 - ops.row_sum(row / 3) / ops.row_length(),
    ]


@pytest.mark.parametrize("columns", [1, 2, 7])
def test_rows(type, columns):
    rng = np.random.default_rng(columns)
    rows = rng.normal(0, 1, (60, columns)) * rng.choice([1e-3, 1, 60], (60, 1))
    rows = (rows + rng.choice([0, 0, 1e3], (60, 1))).astype(type.value)
    inputs = {"row": rows, "label": rng.integers(columns, size=(60, 1))}
    with flint.ctx.workprec(600):
        exact = np.array(list(map(exact_row_results, rows.tolist(), inputs["label"][:, 0])))
    for k, node in enumerate(row_formulas()):
        for lowered, factor in (
            (lower([guarding.tracked(node)], type), 16),
            (lower_wide([node], type), 5),
        ):
            found, flag = (np.broadcast_to(a, rows.shape) for a in run(lowered, **inputs))
            assert all(
                within(result, expected, 0, factor, type)
                for result, expected in zip(found[~flag], exact[..., k][~flag], strict=True)
            )
            assert columns == 1 or flag.mean() < (0.02 if factor == 5 else 0.9)
