"""Row operations and guards, from formulas down to numbers."""

import math

import numpy as np
import pytest

from symloss.interpret.floats import evaluate
from symloss.ir import ops
from symloss.ir.graph import Type, Varies, constant, variable, walk
from symloss.passes.precision import lower, lower_blunt, lower_each, lower_wide

INF, NAN = math.inf, math.nan
row = variable("row", Varies.BY_ELEMENT)
x, y, label = (variable(name, Varies.BY_SAMPLE) for name in ("x", "y", "label"))


@pytest.fixture(params=[lower, lower_wide])
def lowering(request):
    return request.param


@pytest.fixture(params=[Type.FLOAT32, Type.FLOAT64])
def value(request, lowering):
    return lambda node, **inputs: evaluate(lowering([node], request.param).outputs, inputs)[0]


def is_flagged(node, **inputs):
    flag = lower([node], Type.FLOAT32).flag
    assert Varies.BY_COLUMN not in flag.varies
    return evaluate([flag], inputs)[0].ravel().astype(int).tolist()


def test_others_survive_a_dominant_element(value):
    result = value(ops.others(row), row=[[1, -(2.0**120), 2]])
    np.testing.assert_array_equal(result, [[-(2.0**120), 3, -(2.0**120)]])


def test_row_rest_leaves_out_one_largest_element_and_keeps_nan(value):
    rows = [[2.0**120, 1, 2], [4, 4, 1], [1, INF, 2], [NAN, 1, 2], [1, NAN, 2], [1, 2, NAN]]
    np.testing.assert_array_equal(value(ops.row_rest(row), row=rows).T, [[3, 5, 3, NAN, NAN, NAN]])


def test_below_max_is_zero_at_an_infinite_maximum(value):
    result = value(ops.below_max(row), row=[[1, 3], [-INF, 2], [INF, 2], [-INF, -INF]])
    np.testing.assert_array_equal(result, [[-2, 0], [-INF, 0], [0, -INF], [0, 0]])


def test_a_number_in_a_row_operation_is_k_copies(value):
    results = [value(op(x), x=2, row=[[0] * 5]) for op in (ops.row_sum, ops.others, ops.below_max)]
    assert results == [10, 8, 0]


def test_labels_select_columns(value):
    inputs = {"row": [[1, 2, 3], [4, 5, 6]], "label": np.array([[2], [0]])}
    np.testing.assert_array_equal(value(ops.pick(row * row, label), **inputs), [[9], [16]])
    masked = value(ops.where(ops.at_label(label), row, 0), **inputs)
    np.testing.assert_array_equal(masked, [[0, 0, 3], [4, 0, 0]])


def test_a_zero_weight_cancels_anything(value):
    result = value(ops.times(x, y), x=[0, 0, 2, NAN], y=[INF, NAN, 3, 1])
    np.testing.assert_array_equal(result, [0, 0, 6, NAN])


def test_one_fold_serves_the_sum_the_rest_and_the_others():
    lowered = lower([ops.row_sum(row), ops.others(row), ops.row_rest(row)], Type.FLOAT32)
    assert len({node.data[0] for node in walk(lowered.outputs) if node.op.name == "fold"}) == 1
    assert lowered.flag is constant(False, Type.BOOL)


@pytest.mark.parametrize(
    ("guard", "expected"),
    [
        (ops.finite, [0, 0, 0, 0, 1, 1]),
        (ops.not_huge, [0, 0, 0, 1, 1, 1]),
        (ops.not_tiny, [0, 1, 0, 0, 0, 0]),
        (ops.not_zero, [1, 1, 0, 0, 0, 0]),
    ],
)
def test_range_guards(guard, expected):
    assert is_flagged(guard(x), x=[0, -1e-10, 1e-9, -1e10, -INF, NAN]) == expected


def test_cancellation_guards():
    assert is_flagged(ops.uncancelled(x - y, y / 4), x=[1, 1.1, 2, 0], y=[1, 1, 1, 0]) == [
        1,
        1,
        0,
        0,
    ]
    total = ops.balanced(ops.row_sum(row), row, 0.75)
    for node in (total, total + ops.others(row)):
        assert is_flagged(node, row=[[1, 1, 1], [1, 9, 1], [1, -1, 0]]) == [0, 1, 1]


def test_a_guard_counts_only_where_its_value_is_used():
    assert is_flagged(ops.where(y > 0, ops.finite(x), 0), x=INF, y=[1, -1]) == [1, 0]
    assert is_flagged(ops.times(y, ops.finite(x)), x=INF, y=[1, 0]) == [1, 0]
    inputs = {"row": [[1, INF]], "label": np.array([[0], [1]])}
    assert is_flagged(ops.pick(ops.finite(row), label), **inputs) == [0, 1]


def test_a_guard_behind_a_row_operation_counts_in_every_column():
    mixed, inputs = ops.others(ops.finite(row)), {"row": [[1, INF]], "label": np.array([[0]])}
    assert is_flagged(ops.pick(mixed, label), **inputs) == [1]
    assert is_flagged(ops.where(row < 2, mixed, 0), **inputs) == [1]


def test_each_output_can_have_its_own_flag():
    first, second = lower_each([ops.finite(x), ops.finite(y) > 0], Type.FLOAT64)
    assert evaluate([first.flag, second.flag], {"x": 1, "y": INF}) == [False, True]


def test_the_blunt_bound_settles_a_mild_cancellation_and_flags_a_deep_one():
    node, inputs = (x + y) - x, {"x": 3, "y": np.float32([[1e-5], [1e-12], [1e-30]])}
    blunt, sharp = lower_blunt([node]), lower_wide([node], Type.FLOAT32)
    flag, found, expected = evaluate([blunt.flag, *blunt.outputs, *sharp.outputs], inputs)
    assert flag.ravel().tolist() == [False, True, True]
    assert found[0] == expected[0] == inputs["y"][0]


def test_the_blunt_bound_flags_a_comparison_that_rounding_could_turn():
    blunt = lower_blunt([ops.where(x / 3 * 3 < y, x, -x)])
    (flag,) = evaluate([blunt.flag], {"x": np.float32(0.7), "y": np.float32([[0.7], [0.8]])})
    assert flag.ravel().tolist() == [True, False]
