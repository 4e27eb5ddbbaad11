"""Cross-entropies of K classes."""

from typing import Any

import torch
from torch import Tensor

from symloss.errors import InputError
from symloss.integrations.torch import kernels
from symloss.integrations.torch.dtypes import rounded, working_type
from symloss.integrations.torch.function import needs_grad
from symloss.integrations.torch.functional.conventions import (
    chosen_reduction,
    class_labels,
)
from symloss.integrations.torch.layouts import require_dense
from symloss.integrations.torch.lazy import LazyLogits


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
    require_dense(input, target, weight)
    options: dict[str, Any] = {"reduction": chosen_reduction(size_average, reduce, reduction)}
    if weight is not None:
        options["class_weight"] = weight
    if label_smoothing != 0:
        options["label_smoothing"] = label_smoothing
    if target.shape == input.shape and target.is_floating_point():
        if ignore_index >= 0:
            raise _ignoring_probabilities()
        return _soft_cross_entropy(input, target, weight, options)
    if weight is None:
        function = kernels.cross_entropy
    elif label_smoothing != 0:
        function = kernels.torch_smoothed_cross_entropy
    else:
        function = kernels.torch_cross_entropy
    arrays = _classes_last(input), class_labels(target, input)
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
    if (
        weight is not None
        and working_type(input, weight) is torch.float64
        and isinstance(input, Tensor)
    ):
        input = input.double()
    loss = function.unrounded(_classes_last(input), _classes_last(target), **options)
    return rounded(loss, input, target, weight)


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: torch.nn.LinearCrossEntropyOptions | None = None,
) -> Tensor:
    """Cross-entropy of a linear layer's output, as `LazyLogits`.

    Of `options`, only `batch_chunk_size` counts. As in PyTorch, a `linear_weight` of more than two
    axes has its logits formed whole.
    """
    require_dense(input, linear_weight, target, linear_bias)
    outputs = linear_weight.shape[:-1]
    if input.ndim != 2 and (input.ndim != 1 or len(outputs) > 1):
        raise InputError(
            f"`input` takes the shape (N, D), or (D) beside a `linear_weight` of (C, D), but they "
            f"have the shapes {tuple(input.shape)} and {tuple(linear_weight.shape)}"
        )
    if linear_bias is not None and linear_bias.shape != outputs:
        raise InputError(
            f"`linear_bias` takes the shape {tuple(outputs)}, not {tuple(linear_bias.shape)}"
        )
    logits: Any
    if len(outputs) > 1:
        bias = None if linear_bias is None else linear_bias.flatten()
        logits = torch.nn.functional.linear(input, linear_weight.flatten(0, -2), bias)
        logits = logits.unflatten(-1, outputs)
    else:
        rows = None if options is None else options.batch_chunk_size
        logits = LazyLogits(input, linear_weight, linear_bias, block_rows=rows)
    if ignore_index is not None and target.shape == logits.shape:
        raise _ignoring_probabilities()
    return cross_entropy(
        logits,
        target,
        weight,
        ignore_index=-100 if ignore_index is None else ignore_index,
        reduction=reduction,
        label_smoothing=label_smoothing,
    )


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
    require_dense(input, target, weight)
    reduction = chosen_reduction(size_average, reduce, reduction)
    arrays = _classes_last(input), class_labels(target, input)
    function, options = (
        (kernels.nll, {}) if weight is None else (kernels.torch_nll, {"class_weight": weight})
    )
    loss = function.unrounded(*arrays, ignore_index=ignore_index, reduction=reduction, **options)
    return rounded(loss, input)


def _classes_last(tensor: Tensor) -> Tensor:
    if tensor.ndim <= 2:
        return tensor
    if isinstance(tensor, LazyLogits):
        raise InputError(
            "PyTorch's losses have their classes along axis 1, and LazyLogits along the last: "
            "flatten `hidden` to (N, D) and the target to (N)"
        )
    return tensor.movedim(1, -1)


def _ignoring_probabilities() -> InputError:
    return InputError("`ignore_index` is for class indices, but the target holds probabilities")
