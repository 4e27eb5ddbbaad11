"""Losses of the difference between input and target."""

import warnings
from typing import Any

import torch
from torch import Tensor

from symloss.integrations.torch import kernels
from symloss.integrations.torch.dtypes import rounded, widened
from symloss.integrations.torch.function import KernelFunction, needs_grad
from symloss.integrations.torch.functional.conventions import (
    chosen_reduction,
    reduced,
    unequal,
)
from symloss.integrations.torch.layouts import require_dense


def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The squared error. A weighted mean divides by the sum of the weights."""
    reduction = chosen_reduction(size_average, reduce, reduction)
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
    reduction = chosen_reduction(size_average, reduce, reduction)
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
    reduction = chosen_reduction(size_average, reduce, reduction)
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
    require_dense(input, target, weight)
    if weight is not None and weight.shape != input.shape:
        raise unequal("weight", weight, input)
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
    return reduced(losses, reduction)
