"""Drop-ins for the losses of `torch.nn.functional`, without its deprecated arguments.

Whatever follows a deprecated argument in PyTorch is keyword-only here, so none is misread.
"""

from __future__ import annotations

import math
import warnings
from typing import Any

import torch
from torch import Tensor

from symloss.errors import InputError
from symloss.integrations.torch import kernels
from symloss.integrations.torch.function import KernelFunction, narrowed, needs_grad, widened
from symloss.runtime.signature import REDUCTIONS


def mse_loss(
    input: Tensor, target: Tensor, *, reduction: str = "mean", weight: Tensor | None = None
) -> Tensor:
    """The squared error. A weighted mean divides by the sum of the weights."""
    return _of_residual(kernels.mse, input, target, reduction, weight)


def l1_loss(
    input: Tensor, target: Tensor, *, reduction: str = "mean", weight: Tensor | None = None
) -> Tensor:
    """The absolute error. A weighted mean divides by the sum of the weights."""
    return _of_residual(kernels.l1, input, target, reduction, weight)


def smooth_l1_loss(
    input: Tensor, target: Tensor, *, reduction: str = "mean", beta: float = 1.0
) -> Tensor:
    """The absolute error with its corner rounded off within `beta`."""
    return _of_residual(kernels.smooth_l1, input, target, reduction, None, beta=beta)


def huber_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: Tensor | None = None,
) -> Tensor:
    """Quadratic within `delta`, linear outside. A weighted mean divides by the element count."""
    return _of_residual(kernels.huber, input, target, reduction, weight, by_count=True, delta=delta)


def _of_residual(
    function: KernelFunction,
    input: Tensor,
    target: Tensor,
    reduction: str,
    weight: Tensor | None,
    by_count: bool = False,
    **parameters: float,
) -> Tensor:
    if weight is not None and weight.shape != input.shape:
        raise _unequal("weight", weight, input)
    if target.shape != input.shape:
        message = f"a target of shape {target.shape} is broadcast with an input of {input.shape}"
        warnings.warn(f"{message}, which is rarely meant", stacklevel=3)
        input, target = torch.broadcast_tensors(input, target)
    if weight is None and not needs_grad(target):
        return function(input, target, reduction=reduction, **parameters)
    arrays: tuple[Any, Any] = widened(input), target
    if needs_grad(target):
        arrays = widened(input) - widened(target), 0.0
    if weight is None:
        return narrowed(function(*arrays, reduction=reduction, **parameters), (input, target))
    if reduction not in REDUCTIONS:
        raise InputError(f"`reduction` takes 'mean', 'sum' or 'none', not {reduction!r}")
    # Unlike a `sample_weight`, this weight may be negative or require grad.
    loss = function(*arrays, reduction="none", **parameters) * weight
    if reduction == "mean":
        loss = loss.mean() if by_count else loss.sum() / widened(weight).sum()
    return narrowed(loss.sum() if reduction == "sum" else loss, (input, target, weight))


def hinge_embedding_loss(
    input: Tensor, target: Tensor, margin: float = 1.0, *, reduction: str = "mean"
) -> Tensor:
    """The input where the target is +1, and max(0, margin - input) where it is -1."""
    if target.shape != input.shape:
        input, target = torch.broadcast_tensors(input, target)
    labels = _signs(target, input)
    return kernels.hinge_embedding(input, labels, margin=margin, reduction=reduction)


def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0, *, reduction: str = "mean"
) -> Tensor:
    """1 - cos where the target is +1, and max(0, cos - margin) where it is -1."""
    if target.ndim > 1 or not input1.ndim == input2.ndim == target.ndim + 1:
        raise InputError(
            "the inputs and the target take shapes (N, D), (N, D), (N) or (D), (D), (), "
            f"not {tuple(input1.shape)}, {tuple(input2.shape)}, {tuple(target.shape)}"
        )
    if input1.shape != input2.shape or target.shape != input1.shape[:-1]:
        input1, input2, columns = torch.broadcast_tensors(input1, input2, target.unsqueeze(-1))
        target = columns[..., 0]
    labels = _signs(target, input1)
    return kernels.cosine_embedding(input1, input2, labels, margin=margin, reduction=reduction)


def _signs(target: Tensor, input: Tensor) -> Tensor:
    """Labels have no gradient, and no say in the loss's dtype."""
    if not (target.is_floating_point() and input.is_floating_point()):
        return target
    return target.detach().to(input.dtype)


def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = "mean"
) -> Tensor:
    """Binary cross-entropy of probabilities, with each logarithm clamped at -100."""
    if target.shape != input.shape:
        raise _unequal("target", target, input)
    function = kernels.torch_bce_both if needs_grad(target) else kernels.torch_bce
    factor = _factor("weight", weight, input)
    return function(input, input.detach(), target, factor, reduction=reduction)


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """Binary cross-entropy of logits. Both weights are broadcast to the input's shape."""
    if target.shape != input.shape:
        raise _unequal("target", target, input)
    if needs_grad(target):
        function = kernels.torch_bce_with_logits_both
    elif weight is None and pos_weight is None:
        return kernels.bce_with_logits(input, target, reduction=reduction)
    else:
        function = kernels.torch_bce_with_logits
    factors = _factor("weight", weight, input), _factor("pos_weight", pos_weight, input)
    return function(input, target, *factors, reduction=reduction)


def _factor(name: str, weight: Tensor | None, input: Tensor) -> Tensor | float:
    """A weight for each element, which like PyTorch's has no say in the loss's dtype."""
    if weight is None:
        return 1.0
    lengths = zip(reversed(weight.shape), reversed(input.shape), strict=False)
    if weight.ndim > input.ndim or any(own != 1 and own != full for own, full in lengths):
        raise _unequal(name, weight, input)
    return (weight.to(input.dtype) if input.is_floating_point() else weight).expand(input.shape)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """Cross-entropy of logits along axis 1, against class indices or class probabilities."""
    options: dict[str, Any] = {"class_weight": weight, "label_smoothing": label_smoothing}
    if target.shape != input.shape or not target.is_floating_point():
        arrays = _classes_last(input), _labels(target, input)
        return kernels.cross_entropy(
            *arrays, ignore_index=ignore_index, reduction=reduction, **options
        )
    if ignore_index >= 0:
        raise InputError("`ignore_index` is for class indices, but the target holds probabilities")
    both = needs_grad(target)
    function = kernels.torch_soft_cross_entropy_both if both else kernels.soft_cross_entropy
    return function(_classes_last(input), _classes_last(target), reduction=reduction, **options)


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    """Minus the log-probability, along axis 1, of each class index."""
    arrays = _classes_last(input), _labels(target, input)
    return kernels.nll(*arrays, class_weight=weight, ignore_index=ignore_index, reduction=reduction)


def _classes_last(tensor: Tensor) -> Tensor:
    return tensor.movedim(1, -1) if tensor.ndim > 2 else tensor


def _labels(target: Tensor, input: Tensor) -> Tensor:
    shape = input.shape
    if len(shape) == 1 and target.shape == (1,):
        return target[0]
    expected = (shape[0], *shape[2:]) if len(shape) > 1 else ()
    if target.shape != expected:
        raise InputError(
            f"`input` has shape {tuple(shape)}, so class indices must have shape {expected}, "
            f"but `target` has shape {tuple(target.shape)} and dtype {target.dtype}"
        )
    return target


def kl_div(
    input: Tensor, target: Tensor, *, reduction: str = "mean", log_target: bool = False
) -> Tensor:
    """The Kullback-Leibler divergence of log-probabilities `input` from `target`.

    As in PyTorch, "mean" divides by the element count, and "batchmean" by the batch size.
    """
    if log_target:
        function = kernels.torch_log_kl_div_both if needs_grad(target) else kernels.torch_log_kl_div
    else:
        function = kernels.torch_kl_div_both if needs_grad(target) else kernels.torch_kl_div
    batch = input.shape[0] if input.ndim else 1
    if target.shape != input.shape:
        input, target = torch.broadcast_tensors(input, target)
    if reduction != "batchmean":
        return function(input, target, reduction=reduction)
    if batch == 0:
        return function(input, target, reduction="sum") * math.nan
    # Dividing afterwards would cost the backward pass a sweep over the gradient.
    return function(input, target, reduction="sum", sample_weight=1 / batch)


def _unequal(name: str, tensor: Tensor, input: Tensor) -> InputError:
    return InputError(
        f"`{name}` has shape {tuple(tensor.shape)}, "
        f"which does not fit the shape {tuple(input.shape)} of `input`"
    )
