"""Losses that ask for a margin between scores or embeddings."""

from typing import Any

import torch
from torch import Tensor

from symloss.errors import InputError, InputTypeError
from symloss.integrations.torch import kernels
from symloss.integrations.torch.dtypes import rounded, widened, working_type
from symloss.integrations.torch.functional.conventions import (
    broadcast,
    chosen_reduction,
    class_labels,
    or_unchecked,
    reduced,
    unequal,
)
from symloss.integrations.torch.layouts import require_dense


def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The input where the target is +1, and max(0, margin - input) where it is -1."""
    require_dense(input, target)
    reduction = chosen_reduction(size_average, reduce, reduction)
    input, target = broadcast(input, target)
    function, labels = kernels.hinge_embedding.unrounded, _signs(target, input)

    def checked() -> Tensor:
        return function(input, labels, margin=margin, reduction=reduction)

    def unchecked() -> Tensor:
        near, far = (function(input, sign, margin=margin, reduction="none") for sign in (1, -1))
        return reduced(near.where(labels != -1, 0) + far.where(labels != 1, 0), reduction)

    return rounded(or_unchecked(checked, unchecked, labels, _is_no_sign), input)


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
    require_dense(input1, input2, target)
    reduction = chosen_reduction(size_average, reduce, reduction)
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


def soft_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """log(1 + exp(-target * input)), for targets of -1 and +1."""
    require_dense(input, target)
    reduction = chosen_reduction(size_average, reduce, reduction)
    scores, target = broadcast(input, target)
    if scores.shape != input.shape:
        raise unequal("target", target, input)
    function = kernels.torch_soft_margin.unrounded
    loss = or_unchecked(
        lambda: function(input, _signs(target, input), reduction=reduction),
        lambda: function(widened(input) * target, 1, reduction=reduction),
        target,
        _is_no_sign,
    )
    return rounded(loss, input)


def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """max(0, margin - target * (input1 - input2)). A target may be any number, as 0 for a tie."""
    require_dense(input1, input2, target)
    reduction = chosen_reduction(size_average, reduce, reduction)
    _require_one_rank("input1, input2 and target", input1, input2, target)
    dtype = working_type(input1, input2, target)
    leads = (input1.to(dtype) - input2.to(dtype)) * target
    loss = kernels.hinge.unrounded(leads, 1, margin=margin, reduction=reduction)
    return rounded(loss, input1, input2, target)


def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The mean over all other classes of max(0, margin - input[target] + input) ** p."""
    require_dense(input, target, weight)
    options: dict[str, Any] = {"reduction": chosen_reduction(size_average, reduce, reduction)}
    if p not in (1, 2):
        raise InputError(f"`p` takes 1 or 2, not {p!r}")
    if input.ndim > 2:
        raise InputError(f"`input` takes the shape (N, C) or (C), not {tuple(input.shape)}")
    if weight is not None:
        options["class_weight"] = weight
    scores = input if input.ndim else input.unsqueeze(0)
    labels = target.unsqueeze(0) if scores.shape[:-1] == (1,) and not target.ndim else target
    function = kernels.torch_multi_margin.unrounded
    loss = function(scores, class_labels(labels, scores), margin=margin, squared=p - 1, **options)
    return rounded(loss.reshape(target.shape) if options["reduction"] == "none" else loss, input)


def multilabel_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The hinge between each class that a row of `target` lists before a -1, and each other one."""
    require_dense(input, target)
    reduction = chosen_reduction(size_average, reduce, reduction)
    if input.ndim > 2:
        raise InputError(f"`input` takes the shape (N, C) or (C), not {tuple(input.shape)}")
    scores, lists = torch.atleast_1d(input, target)
    if lists.shape != scores.shape:
        raise unequal("target", target, input)
    if target.is_floating_point():
        raise InputTypeError(f"`target` takes class indices, but has dtype {target.dtype}")
    is_listed = (lists != -1).cumprod(-1)
    counts = torch.zeros_like(is_listed).scatter_add(-1, lists * is_listed, is_listed)
    loss = kernels.torch_multilabel_margin.unrounded(scores, counts, reduction=reduction)
    return rounded(loss, input)


def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """max(0, margin + d(anchor, positive) - d(anchor, negative)), with PyTorch's distance."""
    require_dense(anchor, positive, negative)
    options: dict[str, Any] = {"reduction": chosen_reduction(size_average, reduce, reduction)}
    if not margin > 0:
        raise InputError(f"`margin` takes numbers above 0, but it is {margin}")
    _require_one_rank("anchor, positive and negative", anchor, positive, negative)
    a, b, c = widened(anchor), widened(positive), widened(negative)
    are_real_rows = all(x.ndim and x.shape[-1] and not x.is_complex() for x in (a, b, c))
    if p == 2 and not swap and are_real_rows and b.shape[-1] == c.shape[-1]:
        near, far = broadcast(a - b, a - c)
        # PyTorch adds eps to each difference, which gives its distance from -eps.
        origin = (near.new_ones((), dtype=working_type(near, far)) * -eps).expand(near.shape)
        loss = kernels.triplet_margin.unrounded(origin, near, far, margin=margin, **options)
    else:
        near, far = (torch.pairwise_distance(a, x, p, eps) for x in (b, c))
        if swap:
            far = far.minimum(torch.pairwise_distance(b, c, p, eps))
        loss = kernels.hinge.unrounded(far - near, 1, margin=margin, **options)
    return rounded(loss, anchor, positive, negative)


def _require_one_rank(names: str, first: Tensor, *others: Tensor) -> None:
    if any(x.ndim != first.ndim for x in others):
        shapes = ", ".join(str(tuple(x.shape)) for x in (first, *others))
        raise InputError(f"{names} take one number of axes, but have the shapes {shapes}")


def _signs(target: Tensor, input: Tensor) -> Tensor:
    """Labels have no gradient, and no say in the working dtype."""
    if not target.is_floating_point():
        return target
    labels = target.detach()
    return labels.float() if labels.itemsize == 8 and input.itemsize < 8 else labels


def _is_no_sign(labels: Tensor) -> Tensor:
    return labels.abs() != 1
