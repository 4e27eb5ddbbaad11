"""Mistakes are the CPU's, and those in the data surface after the call."""

import dataclasses
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import symloss_kernels as kernels
from symloss.errors import InputError, InputTypeError
from symloss.ir.graph import Type
from symloss.ir.methods import METHODS
from symloss.passes.program import method_program
from symloss.runtime import cuda

pytestmark = pytest.mark.cuda
LOGITS = np.arange(12, dtype=np.float32).reshape(3, 4)
LABELS = np.array([0, 3, 1])
ONES = np.ones((2, 3), np.float32)


def with_entries(array, entries):
    array = array.copy(order="K")
    for index, value in entries.items():
        array[index] = value
    return array


@pytest.mark.parametrize(
    ("name", "arrays", "options"),
    [
        ("cross_entropy", (LOGITS, np.array([0, 4, -1])), {}),
        ("cross_entropy", (LOGITS, np.array([-100, 2**62, 0])), {"ignore_index": -100}),
        ("nll", (LOGITS, np.array([0, 1, 1.5])), {"reduction": "none"}),
        ("nll", (LOGITS, LABELS), {"class_weight": np.array([1, 1, -2.0, 1])}),
        ("kl_div", (-LOGITS, with_entries(0 * LOGITS, {(1, 2): 3})), {}),
        ("hinge", (ONES.T, with_entries(ONES.T, {(2, 0): 0, (1, 1): 0})), {}),
        ("mse", (ONES, ONES), {"sample_weight": with_entries(ONES, {(1, 0): -1})}),
        ("mse", (ONES[0], ONES[0]), {"sample_weight": np.array([1, -1e-60, 1])}),
        ("hinge", (ONES, 0), {}),
        ("huber", (ONES, ONES), {"delta": np.array(-1.0)}),
    ],
)
def test_a_bad_value_makes_the_results_nan_and_is_raised_later(target, name, arrays, options):
    method = getattr(kernels, name).value_and_grad
    with pytest.raises(InputError) as on_cpu:
        method(*arrays, **options)
    results = method(*target.put(arrays), **{key: target.put(x) for key, x in options.items()})
    assert all(np.isnan(result).all() for result in target.get(results))
    with pytest.raises(InputError, match=f"^{re.escape(str(on_cpu.value))} .*call of {name} "):
        cuda.synchronize()
    cuda.synchronize()


def test_the_simulator_would_notice_a_read_out_of_bounds(simulator):
    too_long = dataclasses.replace(simulator.put(ONES[0]), shape=(4,))
    with pytest.raises(AssertionError, match="out of bounds"):
        kernels.mse(too_long, 0.0)


def test_the_next_call_raises_the_first_mistake(target):
    arrays = target.put((ONES, ONES))
    target.get(kernels.hinge(*target.put((ONES, 3 * ONES))))
    with pytest.raises(InputError, match=r"label\[0, 0\] is 3"):
        kernels.mse(*arrays)
    assert target.get(kernels.mse(*arrays)) == 0


def test_a_kernel_that_waits_raises_at_once(target):
    with pytest.raises(InputError, match=r"label\[1\] is 3"):
        kernels.cosine_embedding(*target.put((LOGITS, LOGITS, np.array([1, 3, 1]))))


def test_the_kernels_that_the_docs_list_never_wait():
    page = (Path(__file__).parents[3] / "docs/cuda.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (any method|`value`.*?) \| (.*) \|$", page, re.MULTILINE)
    assert len(rows) == 3
    for methods, names in rows:
        for method in re.findall(r"`(\w+)`", methods) or METHODS:
            for name in re.findall(r"`(\w+)`", names):
                program = method_program(
                    getattr(kernels, name).formula, METHODS[method], Type.FLOAT32
                )
                assert not program.may_flag, f"{name}.{method} waits"


def test_parameters_may_be_on_either_side(target):
    options = {
        "class_weight": np.array([1, 2, 3, 4]),
        "label_smoothing": np.array(0.25),
    }
    expected = pytest.approx(kernels.cross_entropy(LOGITS, LABELS, **options))
    assert target.run(kernels.cross_entropy, LOGITS, LABELS, **options) == expected
    assert target.get(kernels.cross_entropy(*target.put((LOGITS, LABELS)), **options)) == expected
    with pytest.raises(InputError, match=r"class_weight\[1\] is -2"):
        kernels.cross_entropy(*target.put((LOGITS, LABELS)), class_weight=[1, -2, 3, 4])


def test_arrays_on_the_host_or_another_device_are_refused(target, monkeypatch):
    here, there = target.put((ONES, ONES))
    with pytest.raises(
        InputTypeError, match="`target` is on the host, but `prediction` is on cuda"
    ):
        kernels.mse(here, ONES)
    with pytest.raises(InputTypeError, match="`out` is on the host"):
        kernels.mse.grad(here, here, out=ONES.copy())
    monkeypatch.setattr(
        "symloss.backends.cuda.driver.ordinal_of", lambda address: int(address == there.address)
    )
    with pytest.raises(InputError, match="`target` is on cuda:1, but `prediction` is on cuda:0"):
        kernels.mse(here, there)


def test_shapes_and_dtypes_are_checked(target):
    x = target.put(ONES)
    with pytest.raises(InputError, match=r"\(3, 2\).*\(2, 3\)"):
        kernels.mse(x, target.put(ONES.T))
    with pytest.raises(InputTypeError, match=r"`target` takes real numbers.*complex64"):
        kernels.mse(x, target.put(ONES.astype(np.complex64)))
    with pytest.raises(InputTypeError, match="`target` is not aligned"):
        kernels.mse(x, dataclasses.replace(x, address=x.address + 1))
    with pytest.raises(InputTypeError, match="`out` has dtype float64"):
        kernels.mse.grad(x, x, out=target.put(ONES.astype(float)))


def test_out_must_be_writable_and_apart_from_the_inputs(target):
    whole = target.put(np.arange(8, dtype=np.float32))
    even = dataclasses.replace(whole, shape=(4,), strides=(8,))
    odd = dataclasses.replace(even, address=even.address + 4)
    kernels.mse.grad(even, 0, reduction="sum", out=odd)
    np.testing.assert_array_equal(target.get(whole), [0, 0, 2, 4, 4, 8, 6, 12])
    with pytest.raises(InputError, match="read-only"):
        kernels.mse.grad(even, 0, out=dataclasses.replace(odd, read_only=True))
    # The plan that has run on separate arrays must look again.
    kernels.mse.grad(
        even,
        0,
        out=dataclasses.replace(target.put(np.ones(8, "f")), shape=(4,), strides=(8,)),
    )
    with pytest.raises(InputError, match="`out` overlaps `prediction`"):
        kernels.mse.grad(even, 0, out=even)


def test_nothing_of_cuda_is_imported_for_arrays_on_the_host():
    script = (
        "import sys, symloss_kernels; symloss_kernels.mse([1.0], [2.0]);"
        "print([x for x in sys.modules if x.startswith(('cuda', 'symloss.backends.cuda'))])"
    )
    done = subprocess.run(
        [sys.executable, "-W", "error", "-c", script], capture_output=True, text=True
    )
    assert (done.stdout.strip(), done.stderr) == ("[]", "")
