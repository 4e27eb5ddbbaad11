"""Cross-entropies of two classes."""

from torch import Tensor

from symloss.errors import InputError
from symloss.integrations.torch import kernels
from symloss.integrations.torch.dtypes import rounded, working_type
from symloss.integrations.torch.function import needs_grad
from symloss.integrations.torch.functional.conventions import (
    broadcast,
    chosen_reduction,
    factor_of,
    or_unchecked,
    reduced,
    unequal,
)
from symloss.integrations.torch.layouts import require_dense


def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Binary cross-entropy of probabilities, with each logarithm clamped at -100."""
    require_dense(input, target, weight)
    reduction = chosen_reduction(size_average, reduce, reduction)
    if target.shape != input.shape:
        raise unequal("target", target, input)
    function = kernels.torch_bce_both if needs_grad(target) else kernels.torch_bce
    factor = factor_of("weight", weight, input, target)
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
    require_dense(input, target, weight, pos_weight)
    reduction = chosen_reduction(size_average, reduce, reduction)
    if target.shape != input.shape:
        raise unequal("target", target, input)
    both = needs_grad(target)
    if weight is None and pos_weight is None and not both:
        loss = kernels.bce_with_logits.unrounded(input, target, reduction=reduction)
    else:
        function = kernels.torch_bce_with_logits_both if both else kernels.torch_bce_with_logits
        factors = (
            factor_of("weight", weight, input, target),
            factor_of("pos_weight", pos_weight, input, target),
        )
        loss = function.unrounded(input, target, *factors, reduction=reduction)
    return rounded(loss, target if target.is_floating_point() else input)


def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Binary cross-entropy of logits, averaged over the classes along the last axis."""
    require_dense(input, target, weight)
    reduction = chosen_reduction(size_average, reduce, reduction)
    if not input.ndim:
        raise InputError("`input` takes classes, along its last axis, but is a scalar")
    dtype = working_type(input, target, weight)
    logits, labels, *_ = broadcast(input.to(dtype), target, *([] if weight is None else [weight]))
    labels = labels.to(dtype)

    def checked() -> Tensor:
        return binary_cross_entropy_with_logits(logits, labels, weight, reduction=reduction)

    def unchecked() -> Tensor:
        of_0, of_1 = (kernels.bce_with_logits(logits, y, reduction="none") for y in (0, 1))
        losses = (1 - labels) * of_0 + labels * of_1
        return reduced(losses if weight is None else losses * weight, reduction)

    loss = or_unchecked(checked, unchecked, labels, lambda y: (y < 0) | (y > 1))
    if reduction != "mean":
        loss = (loss.sum(-1) if reduction == "none" else loss) / input.shape[-1]
    return rounded(loss, input, target, weight)
