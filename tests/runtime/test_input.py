"""Arrays as users hold them give the result of clean ones; mistakes give errors that name them."""

import math
import tracemalloc
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

from symloss.errors import InputError, InputTypeError


def unaligned(x):
    result = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    result[...] = x
    return result


def read_only(x):
    return np.broadcast_to(x, x.shape)


LAYOUTS = {
    "fortran": np.asfortranarray,
    "reversed": lambda x: np.flip(np.flip(x).copy()),
    "every other": lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
    "sliced": lambda x: np.concatenate([x, x], axis=-1)[..., : x.shape[-1]],
    "last axis in the middle": lambda x: x.swapaxes(-1, 1 % x.ndim).copy().swapaxes(-1, 1 % x.ndim),
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "unaligned": unaligned,
    "read-only": read_only,
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("shape", [(1001, 3), (70, 20), (5, 19, 6), (35, 403), (3, 17, 150)])
def test_any_layout(logistic, softmax, rng, layout, shape):
    z, y = rng.random((2, *shape), np.float32)
    labels = rng.integers(shape[-1], size=shape[:-1])
    for kernel, target in ((logistic, y), (softmax, labels)):
        expected = kernel.value_and_grad(z, target, reduction="none")
        for arrays in ((layout(z), layout(target)), (layout(z), target)):
            np.testing.assert_equal(kernel.value_and_grad(*arrays, reduction="none"), expected)
        if layout is not read_only and layout(z).dtype == z.dtype:
            out = tuple(layout(np.zeros_like(x)) for x in expected)
            kernel.value_and_grad(z, target, reduction="none", out=out)
            np.testing.assert_equal(out, expected)


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", ">i4", "i8", "u8", "f2", "f4", "g", "O"])
def test_any_dtype(square, softmax, rng, dtype):
    z, y = rng.normal(size=(37, 2)), rng.integers(2, size=37)
    for kernel, x in ((square, z[:, 0]), (softmax, z)):
        converted = kernel.value_and_grad(x, y.astype(dtype), sample_weight=y.astype(dtype))
        np.testing.assert_equal(converted, kernel.value_and_grad(x, y, sample_weight=y * 1.0))


def test_every_float16_is_read_exactly(square):
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(square.grad(x, 0, reduction="none"), 2 * x.astype(np.float32))


def test_integers_are_converted_before_arithmetic(square):
    assert square(np.uint8([0]), np.uint8([200])) == 40_000
    assert square([Fraction(1, 2), Decimal(2), 10**30], [0, 0, 1e30], reduction="sum") == 4.25


def test_the_working_dtype(square, softmax):
    single, double = np.float32([1, 0]), np.float64([1, 0])
    for narrow in (single, np.float16([1, 0]), [1, 0], [True, False], 0.5):
        assert square.grad(single, narrow, sample_weight=double).dtype == np.float32
    for pair in ((single, double), ([1, 0], [0, 1]), (1.0, 2.0)):
        assert square(*pair).dtype == np.float64
    assert softmax(np.float32([single, single]), double, class_weight=double).dtype == np.float32


def test_pandas(square, softmax):
    z, y = np.float32([[1, 2], [3, 0], [0, 1]]), [1, 0, 0]
    for dtype in ("Int64", "boolean", "UInt8", "Float32", "category"):
        table, column = pd.DataFrame(z, dtype="Float32"), pd.Series(y, dtype=dtype)
        value, gradient = softmax.value_and_grad(table, column)
        assert gradient.dtype == np.float32
        np.testing.assert_equal((value, gradient), softmax.value_and_grad(z, y))
    missing = pd.Series([True, None], dtype="boolean")
    np.testing.assert_equal(square(missing, 0, reduction="none"), [1, math.nan])
    assert square(pd.DataFrame({"a": [1.0], "b": [True]}), 0) == 1
    with pytest.raises(InputError, match=r"label\[1\] is nan"):
        softmax(z[:2], pd.Series([1, None], dtype="Int64"))


def test_memory_maps(square, tmp_path):
    np.save(tmp_path / "x.npy", np.arange(5.0))
    out = np.memmap(tmp_path / "out", np.float64, "w+", shape=5)
    square.grad(np.load(tmp_path / "x.npy", mmap_mode="r"), 0, reduction="sum", out=out)
    assert out.tolist() == [0, 2, 4, 6, 8]


def test_indices_past_two_to_the_31(square, picked, tmp_path):
    assert square(np.broadcast_to(np.float32(1), 2**31 + 4096), 0, reduction="sum") == 2**31 + 4096
    sparse = np.memmap(tmp_path / "sparse", np.float32, "w+", shape=(2, 2**31 + 8))
    sparse[1, -1] = 7
    assert picked(sparse, [0, 2**31 + 7], reduction="none").tolist() == [0, -7]


def test_extra_memory_is_flat(logistic, softmax, rng):
    z = rng.random((400_000, 10), np.float32)
    out = np.empty_like(z)
    for kernel, arrays in (
        (logistic, (z, z)),
        (logistic, (np.asfortranarray(z), z > 0.5)),
        (softmax, (z[::-1], np.zeros(len(z), np.uint8))),
    ):
        options = {"out": out, "sample_weight": 2, "n_threads": 2}
        kernel.value_and_grad(*arrays, **options)
        tracemalloc.start()
        kernel.value_and_grad(*arrays, **options)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 300_000


def test_out_mirrors_the_results(square, dot):
    x = np.array([1.0, 2.0])
    first, second = np.empty(2), np.empty(2)
    assert square.value_and_grad(x, 0, out=first)[1] is first
    assert square(x, 0, reduction="none", out=second) is second
    assert (first.tolist(), second.tolist()) == ([1, 2], [1, 4])
    assert square.value_and_grad(x, 0, reduction="none", out=second)[1] is second
    table = np.empty((2, 2))
    square.grad_hess(x, 0, reduction="sum", out=(table[:, 0], table[:, 1]))
    assert table.tolist() == [[2, 2], [4, 2]]
    dot.grad(x, -x, 1, out=(first, second))
    assert (first.tolist(), second.tolist(), x.tolist()) == ([-1, -2], [1, 2], [1, 2])


def test_out_may_touch_an_input_but_not_share_an_element_with_it(square):
    memory = np.arange(6, dtype=np.float32)
    backwards = memory[:2:-1]
    square.grad(backwards, 0, reduction="sum", out=memory[:3])
    assert memory.tolist() == [10, 8, 6, 3, 4, 5]
    with pytest.raises(InputError, match="overlaps `prediction`"):
        square.grad(backwards, 0, reduction="sum", out=memory[1:4])


def test_python_numbers_count_by_value_at_every_call(square):
    x = np.zeros(2)
    for target, weight in [(1, 2), (3.0, 2), (1, 0.5)] * 2:
        assert square(x, target, sample_weight=weight, reduction="sum") == 2 * weight * target**2


def afresh(method, *arrays, **options):
    for route in method.__self__._routes.values():
        route.plans.clear()
    return method(*arrays, **options)


@pytest.mark.parametrize("lengths", [range(21), (5200, 5121, 6143, 6144), (300_000, 270_001)])
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_a_batch_gets_the_same_bits_whatever_lengths_came_before(
    logistic, softmax, rng, lengths, reduction
):
    z, w = rng.normal(size=(max(lengths), 2, 3)), rng.random((max(lengths), 2))
    labels, column = rng.integers(3, size=w.shape), z[:, 0, 0]
    for method, arrays, weights in (
        (logistic.value, (column, w[:, 1] < 0.5), w[:, 0]),
        (logistic.grad_hess, (w, labels.astype("i1") // 2), None),
        (softmax.value_and_grad, (z, labels), w),
        (softmax.value_and_grad, (np.asfortranarray(z[:, 0]), labels[:, 0]), None),
    ):
        batches = [
            ([x[:n] for x in arrays], None if weights is None else weights[:n]) for n in lengths
        ]
        in_turn = [method(*x, sample_weight=y, reduction=reduction) for x, y in batches]
        alone = [afresh(method, *x, sample_weight=y, reduction=reduction) for x, y in batches]
        np.testing.assert_equal(in_turn, alone)


def test_batches_of_many_lengths_share_plans_and_are_still_checked(logistic, rng):
    z, y = rng.random((2, 2000))
    afresh(logistic.grad, z, y)
    for length in range(1000, 2000):
        assert logistic.grad(z[:length], y[:length]).shape == (length,)
    assert len(logistic._routes["grad"].plans) < 20
    with pytest.raises(InputError, match="shape"):
        logistic.grad(z[:1501], y[:1502])
    z[1400], y[1502] = math.nan, 2
    assert np.flatnonzero(np.isnan(logistic.grad(z[:1502], y[:1502]))).tolist() == [1400]
    with pytest.raises(InputError, match=r"target\[1502\]"):
        logistic.grad(z[:1503], y[:1503])


def test_a_bad_out_is_refused_every_time(square):
    x, memory = np.ones(3), np.ones(4)
    square.grad(x, x, out=np.empty(3))
    for out, message in (
        (np.empty(4), r"shape \(4,\).*shape \(3,\)"),
        (np.empty(3, np.float32), "dtype float32.*dtype float64"),
        (read_only(np.empty(3)), "read-only"),
        (x, "overlaps `prediction`"),
        (memory[1:], "overlaps `target`"),
        ([0, 0, 0], "NumPy array"),
        ((np.empty(3), np.empty(3)), "takes 1 array"),
        (np.lib.stride_tricks.as_strided(np.empty(1), (3,), (0,)), "overlap one another"),
    ):
        with pytest.raises((InputError, InputTypeError), match=message):
            square.grad(x, memory[:3], out=out)
    with pytest.raises(InputError, match="overlap one another"):
        square.grad_hess(x, x, out=(memory[:3], memory[1:]))
    with pytest.raises(InputError, match="reduction='none'"):
        square(x, x, out=np.empty(3))
    assert x.tolist() + memory.tolist() == [1] * 7


ROWS = np.zeros((3, 4))


@pytest.mark.parametrize(
    ("name", "arrays", "options", "message"),
    [
        ("square", (np.ones((3, 1)), np.ones(3)), {}, r"`target` has shape \(3,\).*\(3, 1\)"),
        ("square", (np.ones(3), np.ones(1)), {}, r"\(1,\).*\(3,\).*only a scalar broadcasts"),
        ("square", ([1j], 0), {}, "`prediction` takes real numbers, not complex"),
        ("square", (0, ["1"]), {}, "`target` takes real numbers, not text"),
        ("square", (0, pd.Series(["1"])), {}, r"target\[0\] is '1' \(text\)"),
        ("square", ([1, None], 0), {}, r"prediction\[1\] is None"),
        ("square", ([[1], [1, 2]], 0), {}, "`prediction` cannot be read"),
        ("square", (np.ma.array([1.0]), 0), {}, "`prediction` is a masked array"),
        ("square", (0, 0), {"reduction": "avg"}, "`reduction`.*'avg'"),
        ("square", (0, 0), {"n_threads": 0}, "`n_threads`"),
        ("square", (0, 0), {"beta": 1}, "square.value.*'beta'"),
        (
            "square",
            ([1, 2], 0),
            {"sample_weight": [1, -2]},
            r"0 or more, but sample_weight\[1\] is -2",
        ),
        ("square", ([1, 2], 0), {"sample_weight": math.inf}, "finite.* it is inf"),
        ("square", (np.float32([1]), 0), {"sample_weight": [-1e-60]}, r"weight\[0\] is -1e-60"),
        ("logistic", (np.float32([1]), 0), {"pos_weight": 1e60}, "which is inf in float32"),
        ("logistic", ([0, 0], [0.5, 1.5]), {}, r"`target` takes probabilities.*target\[1\] is 1.5"),
        ("logistic", (0, math.nan), {}, "`target` takes probabilities.*nan"),
        ("logistic", (0, 0), {"pos_weight": 0}, "`pos_weight` takes numbers above 0"),
        ("logistic", (0, 0), {"pos_weight": [1, 2]}, "`pos_weight` takes one number"),
        ("logistic", (0, 0), {"pos_weight": None}, "`pos_weight` takes real numbers"),
        ("softmax", (ROWS, [0, 4, 5]), {}, r"K = 4, but label\[1\] is 4"),
        ("softmax", (ROWS, [0, 0, -1]), {}, r"label\[2\] is -1"),
        ("softmax", (ROWS, [-1, 0.5, 0]), {"ignore_index": -1}, r"label\[1\] is 0.5"),
        ("softmax", (ROWS, [0, 2**32, 0]), {}, r"label\[1\] is 4294967296"),
        ("picked", (ROWS, [0, 2**62, 0]), {"class_weight": [1] * 4}, r"label\[1\]"),
        ("picked", (ROWS, [0, 1e300, 0]), {"sample_weight": 0}, r"label\[1\]"),
        ("softmax", (ROWS, np.zeros((3, 1))), {}, r"\(3, 1\).*\(3, 4\)"),
        ("softmax", (ROWS, 0), {"class_weight": [1, 1]}, r"`class_weight` has shape \(2,\)"),
        ("softmax", (ROWS, 0), {"class_weight": [1, 1, -1, 1]}, r"class_weight\[2\] is -1"),
        ("softmax", (ROWS, 0), {"ignore_index": 0.5}, "`ignore_index` takes a whole number"),
        ("softmax", (ROWS, 0), {"sample_weight": ROWS}, "`sample_weight` has shape"),
        ("softmax", (1.0, 0), {}, "`logits` takes rows"),
        ("softmax", (ROWS[:, :0], 0), {}, "at least one element"),
        ("dot", (ROWS, ROWS, [1, 0, 1]), {}, r"-1 or \+1, but sign\[1\] is 0"),
        ("dot", (ROWS, np.eye(3, 4, 2), 1), {}, r"log-probabilities.*b\[0, 2\] is 1.0"),
    ],
)
def test_mistakes_are_named(request, name, arrays, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        request.getfixturevalue(name)(*arrays, **options)


def test_values_are_checked_again_when_the_layout_is_known(logistic, softmax):
    y, weights = np.zeros(200_000), np.ones(4)
    logistic.grad(y, y)
    y[[150_001, 199_999]] = 2
    with pytest.raises(InputError, match=r"target\[150001\]"):
        logistic.grad(y, y)
    labels = np.zeros(3, int)
    softmax(ROWS, labels, class_weight=weights)
    weights[1] = math.nan
    with pytest.raises(InputError, match=r"class_weight\[1\]"):
        softmax(ROWS, labels, class_weight=weights)


def test_vector_must_match(square, dot):
    with pytest.raises(InputError, match=r"`vector\[prediction\]` has shape \(3,\)"):
        square.hvp([1, 2], 0, vector=[1, 2, 3])
    with pytest.raises(InputError, match="one array for each of a, b"):
        dot.hvp(ROWS, ROWS, 1, vector=ROWS)
