"""What the drop-ins share: PyTorch's reductions, and its rules for shapes and labels."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn._reduction import legacy_get_string

from symloss.errors import InputError
from symloss.integrations.torch.dtypes import working_type
from symloss.integrations.torch.function import unknown_reduction
from symloss.ir.signature import REDUCTIONS


def chosen_reduction(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """PyTorch's deprecated arguments override `reduction`, with its warning."""
    if size_average is None and reduce is None:
        return reduction
    return legacy_get_string(size_average, reduce)


def reduced(losses: Tensor, reduction: str) -> Tensor:
    if reduction not in REDUCTIONS:
        raise unknown_reduction(reduction)
    return losses if reduction == "none" else getattr(losses, reduction)()


def broadcast(first: Tensor, *others: Tensor) -> tuple[Tensor, ...]:
    if all(x.shape == first.shape for x in others):
        return first, *others
    return torch.broadcast_tensors(first, *others)


def factor_of(name: str, weight: Tensor | None, input: Tensor, target: Tensor) -> Tensor | float:
    """A weight for each element, in the working dtype, in which it has no say."""
    if weight is None:
        return 1.0
    lengths = zip(reversed(weight.shape), reversed(input.shape), strict=False)
    if weight.ndim > input.ndim or any(own != 1 and own != full for own, full in lengths):
        raise unequal(name, weight, input)
    return weight.to(working_type(input, target)).expand(input.shape)


def class_labels(target: Tensor, input: Tensor) -> Tensor:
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


def or_unchecked(
    checked: Callable[[], Tensor],
    unchecked: Callable[[], Tensor],
    labels: Tensor,
    is_wrong: Callable[[Tensor], Tensor],
) -> Tensor:
    """The checked loss, or PyTorch's result with a warning if all wrong labels are fractions.

    Wrong whole numbers are classes in another coding, and raise.
    """
    try:
        return checked()
    except InputError as error:
        # On a GPU, the error is that of an earlier call.
        is_readable = labels.is_cpu and not torch._C._are_functorch_transforms_active()
        if not is_readable or not labels.is_floating_point():
            raise
        wrong = labels[is_wrong(labels)]
        if not wrong.numel() or not (wrong.frac().abs() > 0).all():
            raise
        loss = unchecked()
        warnings.warn(f"{error}. As in PyTorch, it goes into the formula as it is", stacklevel=3)
        return loss


def unequal(name: str, tensor: Tensor, input: Tensor) -> InputError:
    return InputError(
        f"`{name}` has shape {tuple(tensor.shape)}, "
        f"which does not fit the shape {tuple(input.shape)} of `input`"
    )
