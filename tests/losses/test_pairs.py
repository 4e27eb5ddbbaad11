"""Losses with a second index agree with PyTorch's float64 autograd, ties included."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch

REFERENCES = runpy.run_path(str(Path(__file__).with_name("pairs.py")))["REFERENCES"]
QUICK = ("top_k_errors",)
# Its running maximum of running sums takes three indices, and is refused.
del REFERENCES["ulcer_index"]
# Between them: scans, pairs, a softmax below a scan, a maximum, and a function of two sums.
SECOND_ORDER = ("rankboost", "ranked_probability", "hardest_negative", "smooth_ap")


def rows(loss, columns):
    """The data have ties in every row, and the predictions in the last."""
    rng, arrays = np.random.default_rng(columns), []
    for array in loss.signature.arrays:
        shape, domain = (4, columns)[: 1 + array.vector], array.domain
        if array.name in loss.signature.wrt:
            values = rng.normal(size=shape)
            values[-1, -1] = values[-1, 0]
        else:
            values = rng.integers(0, 4, shape) / (1 if domain.whole else 3)
            values = np.minimum(values, domain.high)
        arrays.append(values)
    return arrays


def by_row(reference, arrays):
    for prediction, *data in zip(*map(torch.tensor, arrays), strict=True):
        yield prediction, lambda x, data=data: reference(x, *data)


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.slow] * (x not in QUICK)) for x in REFERENCES]
)
def test_value_and_gradient(name):
    loss, reference = REFERENCES[name]
    for columns in (1, 7, 50):
        arrays = rows(loss, columns)
        values, gradients = loss.value_and_grad(*arrays, reduction="none")
        for value, gradient, (x, f) in zip(
            values, gradients, by_row(reference, arrays), strict=True
        ):
            np.testing.assert_allclose(value, f(x), rtol=1e-7, atol=1e-12)
            np.testing.assert_allclose(gradient, torch.func.grad(f)(x), rtol=1e-7, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("name", SECOND_ORDER)
def test_second_derivatives(name):
    loss, reference = REFERENCES[name]
    arrays = [x[:-1] for x in rows(loss, 9)]
    vector = np.random.default_rng(0).normal(size=arrays[0].shape)
    hessians = np.array(
        [torch.autograd.functional.hessian(f, x) for x, f in by_row(reference, arrays)]
    )
    diagonal = loss.grad_hess(*arrays, reduction="sum")[1]
    product = loss.hvp(*arrays, vector=vector, reduction="sum")
    np.testing.assert_allclose(diagonal, np.einsum("nii->ni", hessians), rtol=1e-7, atol=1e-12)
    np.testing.assert_allclose(product, np.einsum("nij,nj->ni", hessians, vector), 1e-7, 1e-12)
