"""Groups and learned parameters give through autograd what they give from the kernel."""

import numpy as np
import pytest
import torch

import symloss as sl
from symloss import catalog
from symloss.integrations.torch import as_function, as_module
from symloss_kernels import cross_entropy

IDS = np.array([7, 3, 7, 5, 3, 7, 9, 9])
LOGITS = np.random.default_rng(0).normal(size=8)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_groups(reduction):
    options = {"reduction": reduction, "sample_weight": [1, 2, 3, 4], "ignore_index": -1}
    logits, label = torch.tensor(LOGITS, requires_grad=True), [1, 0, 2, -1]
    loss = as_function(cross_entropy)(logits, label, groups=torch.tensor(IDS), **options)
    loss.sum().backward()
    value, gradient = cross_entropy.value_and_grad(LOGITS, label, groups=IDS, **options)
    np.testing.assert_allclose(loss.detach(), value)
    np.testing.assert_allclose(logits.grad, gradient)


@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_a_float32_mean_does_not_depend_on_the_scale_of_its_weights(scale):
    logits, results = torch.tensor(LOGITS, dtype=torch.float32, requires_grad=True), []
    for weights in np.outer([1, scale], [1, 2, 3, 4]):
        loss = as_function(cross_entropy)(logits, [1, 0, 2, 0], groups=IDS, sample_weight=weights)
        results.append((loss, *torch.autograd.grad(loss, logits)))
    torch.testing.assert_close(*results)


def test_a_mean_whose_class_weights_add_up_to_zero_is_nan_and_flat():
    options = {"groups": [0, 0, 1, 1], "class_weight": [0, 1], "label_smoothing": 0.2}
    logits = torch.tensor(LOGITS[:4], requires_grad=True)
    loss = as_function(cross_entropy)(logits, [0, 0], **options)
    assert loss.isnan()
    assert not torch.autograd.grad(loss, logits)[0].any()


def test_ids_of_the_wrong_length_are_refused():
    with pytest.raises(sl.InputError, match="each element, and `groups` has 2"):
        as_function(cross_entropy)(torch.zeros(3), [0, 0], groups=[1, 2])


def test_a_parameter_of_one_element_is_learned():
    @sl.loss(wrt=("x", "scale"))
    def scaled(x: sl.Real, y: sl.Real, *, scale: sl.Positive = 2.0):
        return catalog.mse(x, y) * scale

    x, y = torch.tensor([1.0, 4], requires_grad=True), torch.tensor([0.0, 1])
    assert as_function(scaled)(x, y).item() == 10
    criterion = as_module(
        scaled, scale=torch.nn.Parameter(torch.tensor([3.0], dtype=torch.float64))
    )
    loss = criterion(x, y)
    loss.backward()
    assert (loss.dtype, loss.item(), x.grad.tolist()) == (torch.float32, 15, [3, 9])
    assert [p.grad.tolist() for p in criterion.parameters()] == [[5]]


def test_groups_under_the_compiler():
    def loss(logits):
        return as_function(cross_entropy)(2 * logits, [1, 0, 2, 0], groups=IDS)

    logits = torch.tensor(LOGITS)
    assert torch.compile(loss, backend="eager")(logits) == loss(logits)
