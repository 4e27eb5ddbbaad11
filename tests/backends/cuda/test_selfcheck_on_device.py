"""New GPU code is compared with the interpreter, and a planted fault keeps it out of use."""

import dataclasses

import numpy as np
import pytest

import symloss_kernels as kernels
from symloss.backends.cuda import device_primitives, dispatch, launches, selfcheck, utilities
from symloss.errors import InputError, SelfCheckError
from symloss.ir.graph import rebuild, transform
from symloss.runtime import cuda

pytestmark = pytest.mark.cuda
X = np.float32([[0.5, 2, -1, 3, 0, 1, 1, 2, 4, -2, 0.25, 1]] * 2)
LABELS = np.array([1, 3])


@pytest.fixture(autouse=True)
def few_samples(request, target, monkeypatch):
    """The simulator takes a hundredth of a second for each."""
    if request.node.callspec.params["target"] == "simulator":
        monkeypatch.setattr(selfcheck, "_MOST_SAMPLES", 12)


def replaced(old, new):
    def plant(code):
        assert old in code.text
        return dataclasses.replace(code, text=code.text.replace(old, new))

    return plant


def with_operation(old, new, dtype="float32"):
    """The code as a compiler would leave it that made one operation of another."""

    def visit(node, args):
        return (
            new(*args) if (node.op.name, node.type.value) == (old, dtype) else rebuild(node, args)
        )

    def wrong(primitive):
        if not isinstance(primitive, device_primitives.Compute):
            return primitive
        outputs = tuple(transform(primitive.graph.outputs, visit))
        return dataclasses.replace(primitive, graph=primitive.graph._replace(outputs=outputs))

    return lambda code: dataclasses.replace(
        code, primitives={name: wrong(x) for name, x in code.primitives.items()}
    )


def elementwise(target):
    return target.run(kernels.mse.value_and_grad, X, 2 * X)


def rows(target):
    return target.run(kernels.cross_entropy.value, X, LABELS, reduction="none")


def weighted(target):
    return target.run(kernels.mse.grad, X, 2 * X, sample_weight=abs(X))


def float64_weights(target):
    return target.run(kernels.mse.grad, X, 2 * X, sample_weight=np.ones(X.shape))


def rescaled(target):
    cuda.rescale(target.put(X), target.put(np.array(2, np.float32)))


LAST_BIT = with_operation("multiply", lambda a, b: a * b * (1 + 2**-23))
FAULTS = {
    "a product is off in its last bit": (elementwise, launches, "sweep_code", LAST_BIT),
    "two threads take the same samples": (
        *(elementwise, launches, "sweep_code"),
        replaced("thread * 4", "thread // 2 * 8"),
    ),
    "a reduction skips lanes": (
        rows,
        launches,
        "sweep_code",
        replaced("lane ^ (1 <<", "lane ^ (0 <<"),
    ),
    "a label outside the row passes": (
        rows,
        launches,
        "sweep_code",
        replaced(">= 0) &", ">= 0) |"),
    ),
    "the value is multiplied by its divisor": (
        *(elementwise, launches, "finish_code"),
        with_operation("divide", lambda a, b: a * b, "float64"),
    ),
    "an error is not reported": (rows, launches, "finish_code", replaced(") == 0:", ") == 1:")),
    "the scale of a mean is doubled": (
        *(weighted, launches, "mean_code"),
        with_operation("divide", lambda a, b: 2 * a / b, "float64"),
    ),
    "tiny weights go unnoticed": (
        *(float64_weights, utilities, "_range_code"),
        with_operation("less", lambda a, b: a < b * 1e-30, "bool"),
    ),
    "rescaling is off in its last bit": (rescaled, utilities, "_rescale_code", LAST_BIT),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught_and_not_kept(target, unchecked, monkeypatch, fault):
    call, module, name, plant = FAULTS[fault]
    write = getattr(module, name)
    monkeypatch.setattr(module, name, lambda *arguments: plant(write(*arguments)))
    with pytest.raises(SelfCheckError, match="neither used nor cached"):
        call(target)
    assert not (unchecked.exists() or target.device.functions or dispatch._PLANS)


def test_a_fault_in_twice_the_precision_is_caught(target, unchecked, monkeypatch, cancelling):
    target.run(cancelling.grad, np.float32([3, 3]))
    kept, write = set(unchecked.iterdir()), launches.sweep_code
    plant = with_operation("subtract", lambda a, b: a - b * 1.001, "float64")
    monkeypatch.setattr(launches, "sweep_code", lambda sweep: plant(write(sweep)))
    with pytest.raises(SelfCheckError):
        target.run(cancelling.grad, np.float32([3, 1e-2]))
    assert set(unchecked.iterdir()) == kept


def test_right_code_passes_and_is_not_checked_again(target, unchecked, monkeypatch, cancelling):
    logits = np.repeat(X, 8, axis=1)[:, 1::2]
    options = {"class_weight": np.arange(48), "ignore_index": 3}

    def results():
        x = np.float32([3, 1e-2, 1e-15])
        gradient = target.run(kernels.cross_entropy.grad, logits, LABELS, **options)
        return gradient, target.run(cancelling.grad, x, reduction="none")

    first = results()
    right = kernels.cross_entropy.grad(logits, LABELS, **options)
    np.testing.assert_allclose(first[0], right, rtol=1e-5)
    target.device.functions.clear()
    dispatch._PLANS.clear()
    monkeypatch.delattr(selfcheck, "check_stages")
    np.testing.assert_equal(results(), first)


def test_new_code_is_refused_during_a_capture(target, unchecked, monkeypatch):
    monkeypatch.setattr(target.device, "is_capturing", lambda stream: True)
    with pytest.raises(InputError, match="make the same call once before capturing"):
        elementwise(target)
