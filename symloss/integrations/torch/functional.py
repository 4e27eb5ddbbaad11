"""Drop-ins for the losses of `torch.nn.functional`.

Each passes `rounded` the arguments from which PyTorch's own function takes its result's dtype.
"""

import math
import warnings
from typing import Any

import torch
from torch import Tensor
from torch.nn._reduction import legacy_get_string

from symloss.errors import InputError
from symloss.integrations.torch import kernels
from symloss.integrations.torch.dtypes import rounded, widened, working_type
from symloss.integrations.torch.function import KernelFunction, needs_grad, unknown_reduction
from symloss.ir.signature import REDUCTIONS


def _reduction(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """PyTorch's deprecated arguments override `reduction`, with its warning."""
    if size_average is None and reduce is None:
        return reduction
    return legacy_get_string(size_average, reduce)


def _reduced(losses: Tensor, reduction: str) -> Tensor:
    if reduction not in REDUCTIONS:
        raise unknown_reduction(reduction)
    return losses if reduction == "none" else getattr(losses, reduction)()


def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The squared error. A weighted mean divides by the sum of the weights."""
    reduction = _reduction(size_average, reduce, reduction)
    input, target = _paired(input, target, weight)
    loss = _of_residual(kernels.mse, input, target, reduction, weight)
    return rounded(loss, input, target, weight)


def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The absolute error, real or complex. A weighted mean divides by the sum of the weights."""
    reduction = _reduction(size_average, reduce, reduction)
    input, target = _paired(input, target, weight)
    if input.is_complex() or target.is_complex():
        input = (input - target).abs()
        target = input.new_zeros(())
    loss = _of_residual(kernels.l1, input, target, reduction, weight)
    return rounded(loss, input, target, weight)


def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """The absolute error with its corner rounded off within `beta`."""
    reduction = _reduction(size_average, reduce, reduction)
    input, target = _paired(input, target, None)
    loss = _of_residual(kernels.smooth_l1, input, target, reduction, None, beta=beta)
    return rounded(loss, input, target)


def huber_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: Tensor | None = None,
) -> Tensor:
    """Quadratic within `delta`, linear outside. A weighted mean divides by the element count."""
    input, target = _paired(input, target, weight)
    loss = _of_residual(kernels.huber, input, target, reduction, weight, by_count=True, delta=delta)
    return rounded(loss, input, weight)


def _paired(input: Tensor, target: Tensor, weight: Tensor | None) -> tuple[Tensor, Tensor]:
    if weight is not None and weight.shape != input.shape:
        raise _unequal("weight", weight, input)
    if target.shape == input.shape:
        return input, target
    message = f"a target of shape {target.shape} is broadcast with an input of {input.shape}"
    warnings.warn(f"{message}, which is rarely meant", stacklevel=3)
    return torch.broadcast_tensors(input, target)


def _of_residual(
    function: KernelFunction,
    input: Tensor,
    target: Tensor,
    reduction: str,
    weight: Tensor | None,
    by_count: bool = False,
    **parameters: float,
) -> Tensor:
    arrays: tuple[Any, Any] = input if weight is None else widened(input), target
    if needs_grad(target):
        arrays = widened(input) - widened(target), 0.0
    if weight is None:
        return function.unrounded(*arrays, reduction=reduction, **parameters)
    # Unlike a `sample_weight`, this weight may be negative or require grad.
    losses = function.unrounded(*arrays, reduction="none", **parameters) * weight
    if reduction == "mean" and not by_count:
        return losses.sum() / widened(weight).sum()
    return _reduced(losses, reduction)


def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The input where the target is +1, and max(0, margin - input) where it is -1."""
    reduction = _reduction(size_average, reduce, reduction)
    if target.shape != input.shape:
        input, target = torch.broadcast_tensors(input, target)
    function, labels = kernels.hinge_embedding.unrounded, _signs(target, input)
    try:
        return rounded(function(input, labels, margin=margin, reduction=reduction), input)
    except InputError as error:
        # On a GPU, the error is that of an earlier call.
        if not labels.is_cpu or not _are_fractions(labels):
            raise
        near, far = (function(input, sign, margin=margin, reduction="none") for sign in (1, -1))
        loss = _reduced(near.where(labels != -1, 0) + far.where(labels != 1, 0), reduction)
        warnings.warn(f"{error}. As in PyTorch, it counts as both", stacklevel=2)
        return rounded(loss, input)


def _are_fractions(labels: Tensor) -> bool:
    """Whether all but -1 and +1 are. Other whole numbers are classes in a wrong coding."""
    if not labels.is_floating_point() or torch._C._are_functorch_transforms_active():
        return False
    others = labels[labels.abs() != 1]
    return bool(others.numel() and (others.frac().abs() > 0).all())


def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """1 - cos where the target is +1, and max(0, cos - margin) where it is -1."""
    reduction = _reduction(size_average, reduce, reduction)
    if target.ndim > 1 or not input1.ndim == input2.ndim == target.ndim + 1:
        raise InputError(
            "the inputs and the target take shapes (N, D), (N, D), (N) or (D), (D), (), "
            f"not {tuple(input1.shape)}, {tuple(input2.shape)}, {tuple(target.shape)}"
        )
    if input1.shape != input2.shape or target.shape != input1.shape[:-1]:
        input1, input2, columns = torch.broadcast_tensors(input1, input2, target.unsqueeze(-1))
        target = columns[..., 0]
    arrays = input1, input2, _signs(target, input1)
    loss = kernels.cosine_embedding.unrounded(*arrays, margin=margin, reduction=reduction)
    return rounded(loss, input1, input2)


def _signs(target: Tensor, input: Tensor) -> Tensor:
    """Labels have no gradient, and no say in the working dtype."""
    if not target.is_floating_point():
        return target
    labels = target.detach()
    return labels.float() if labels.itemsize == 8 and input.itemsize < 8 else labels


def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Binary cross-entropy of probabilities, with each logarithm clamped at -100."""
    reduction = _reduction(size_average, reduce, reduction)
    if target.shape != input.shape:
        raise _unequal("target", target, input)
    function = kernels.torch_bce_both if needs_grad(target) else kernels.torch_bce
    factor = _factor("weight", weight, input, target)
    loss = function.unrounded(input, input.detach(), target, factor, reduction=reduction)
    return rounded(loss, input, target)


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """Binary cross-entropy of logits. Both weights are broadcast to the input's shape."""
    reduction = _reduction(size_average, reduce, reduction)
    if target.shape != input.shape:
        raise _unequal("target", target, input)
    both = needs_grad(target)
    if weight is None and pos_weight is None and not both:
        loss = kernels.bce_with_logits.unrounded(input, target, reduction=reduction)
    else:
        function = kernels.torch_bce_with_logits_both if both else kernels.torch_bce_with_logits
        factors = (
            _factor("weight", weight, input, target),
            _factor("pos_weight", pos_weight, input, target),
        )
        loss = function.unrounded(input, target, *factors, reduction=reduction)
    return rounded(loss, target if target.is_floating_point() else input)


def _factor(name: str, weight: Tensor | None, input: Tensor, target: Tensor) -> Tensor | float:
    """A weight for each element, in the working dtype, in which it has no say."""
    if weight is None:
        return 1.0
    lengths = zip(reversed(weight.shape), reversed(input.shape), strict=False)
    if weight.ndim > input.ndim or any(own != 1 and own != full for own, full in lengths):
        raise _unequal(name, weight, input)
    return weight.to(working_type(input, target)).expand(input.shape)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """Cross-entropy of logits along axis 1, against class indices or class probabilities."""
    options: dict[str, Any] = {"reduction": _reduction(size_average, reduce, reduction)}
    if weight is not None:
        options["class_weight"] = weight
    if label_smoothing != 0:
        options["label_smoothing"] = label_smoothing
    if target.shape == input.shape and target.is_floating_point():
        if ignore_index >= 0:
            raise InputError(
                "`ignore_index` is for class indices, but the target holds probabilities"
            )
        return _soft_cross_entropy(input, target, weight, options)
    if weight is None:
        function = kernels.cross_entropy
    elif label_smoothing != 0:
        function = kernels.torch_smoothed_cross_entropy
    else:
        function = kernels.torch_cross_entropy
    arrays = _classes_last(input), _labels(target, input)
    return rounded(function.unrounded(*arrays, ignore_index=ignore_index, **options), input)


def _soft_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None, options: dict[str, Any]
) -> Tensor:
    if needs_grad(target):
        function = kernels.torch_soft_cross_entropy_both
    else:
        function = (
            kernels.soft_cross_entropy if weight is None else kernels.torch_soft_cross_entropy
        )
    if weight is not None and working_type(input, weight) is torch.float64:
        input = input.double()
    loss = function.unrounded(_classes_last(input), _classes_last(target), **options)
    return rounded(loss, input, target, weight)


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Minus the log-probability, along axis 1, of each class index."""
    reduction = _reduction(size_average, reduce, reduction)
    arrays = _classes_last(input), _labels(target, input)
    function, options = (
        (kernels.nll, {}) if weight is None else (kernels.torch_nll, {"class_weight": weight})
    )
    loss = function.unrounded(*arrays, ignore_index=ignore_index, reduction=reduction, **options)
    return rounded(loss, input)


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
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """The Kullback-Leibler divergence of log-probabilities `input` from `target`.

    As in PyTorch, "mean" divides by the element count, and "batchmean" by the batch size.
    """
    reduction = _reduction(size_average, reduce, reduction)
    if log_target:
        function = kernels.torch_log_kl_div_both if needs_grad(target) else kernels.torch_log_kl_div
    else:
        function = kernels.torch_kl_div_both if needs_grad(target) else kernels.torch_kl_div
    batch = input.shape[0] if input.ndim else 1
    arrays = (
        (input, target) if target.shape == input.shape else torch.broadcast_tensors(input, target)
    )
    if reduction != "batchmean":
        loss = function.unrounded(*arrays, reduction=reduction)
    elif batch == 0:
        loss = function.unrounded(*arrays, reduction="sum") * math.nan
    else:
        # Dividing afterwards would cost the backward pass a sweep over the gradient.
        loss = function.unrounded(*arrays, reduction="sum", sample_weight=1 / batch)
    return rounded(loss, input, target)


def _unequal(name: str, tensor: Tensor, input: Tensor) -> InputError:
    return InputError(
        f"`{name}` has shape {tuple(tensor.shape)}, "
        f"which does not fit the shape {tuple(input.shape)} of `input`"
    )
