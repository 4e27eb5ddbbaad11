"""Losses of a predicted distribution."""

import math
from typing import Any

from torch import Tensor

from symloss.integrations.torch import kernels
from symloss.integrations.torch.dtypes import rounded, widened, working_type
from symloss.integrations.torch.function import needs_grad
from symloss.integrations.torch.functional.conventions import (
    broadcast,
    chosen_reduction,
    unequal,
)
from symloss.integrations.torch.layouts import require_dense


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
    require_dense(input, target)
    reduction = chosen_reduction(size_average, reduce, reduction)
    if log_target:
        function = kernels.torch_log_kl_div_both if needs_grad(target) else kernels.torch_log_kl_div
    else:
        function = kernels.torch_kl_div_both if needs_grad(target) else kernels.torch_kl_div
    batch = input.shape[0] if input.ndim else 1
    arrays = broadcast(input, target)
    if reduction != "batchmean":
        loss = function.unrounded(*arrays, reduction=reduction)
    elif batch == 0:
        loss = function.unrounded(*arrays, reduction="sum") * math.nan
    else:
        # Dividing afterwards would cost the backward pass a sweep over the gradient.
        loss = function.unrounded(*arrays, reduction="sum", sample_weight=1 / batch)
    return rounded(loss, input, target)


def gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Tensor | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """Normal noise of variance `var`. Below `eps` it counts as `eps`, and keeps its gradient."""
    require_dense(input, target, var)
    variance = _variance(var, input)
    arrays: tuple[Any, ...]
    if needs_grad(target):
        residual, variances = broadcast(widened(input) - widened(target), variance)
        arrays = residual, 0.0, variances
    else:
        arrays = broadcast(input, target, variance)
    function = kernels.torch_gaussian_nll.unrounded
    loss = function(*arrays, arrays[2].detach(), eps=eps, is_full=int(full), reduction=reduction)
    return rounded(loss, input, target, variance if isinstance(var, Tensor) else None)


def _variance(var: Tensor | float, input: Tensor) -> Tensor:
    """PyTorch shares a variance along one axis: the last, or one of length 1."""
    if not isinstance(var, Tensor):
        return input.new_ones((), dtype=working_type(input)) * var
    if var.shape == input.shape:
        return var
    if var.shape == input.shape[:-1]:
        return var.unsqueeze(-1)
    lengths = zip(var.shape, input.shape, strict=False)
    if var.ndim != input.ndim or [own for own, full in lengths if own != full] != [1]:
        raise unequal("var", var, input)
    return var


def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The Poisson loss of a mean or its logarithm. `full` adds Stirling's log(target!)."""
    require_dense(input, target)
    options: dict[str, Any] = {"reduction": chosen_reduction(size_average, reduce, reduction)}
    if not log_input:
        function = kernels.torch_poisson_nll_both
        options |= {"eps": eps, "is_full": int(full)}
    elif full or needs_grad(target):
        function = kernels.torch_log_poisson_nll_both
        options["is_full"] = int(full)
    else:
        function = kernels.poisson
    return rounded(function.unrounded(*broadcast(input, target), **options), input, target)
