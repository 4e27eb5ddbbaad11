"""`vmap` of a kernel: the members of a batch become samples of one call."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from symloss.integrations.torch import means
from symloss.integrations.torch.handover import Call, sample_shape, working_dtype
from symloss.ir.signature import LABEL

# Runs a method of a call on its arguments, which for `hvp` the parts of the vector follow.
type Evaluate = Callable[[Call, str, Sequence[Tensor]], Sequence[Tensor]]


def batched(
    evaluate: Evaluate,
    call: Call,
    method: str,
    tensors: Sequence[Tensor],
    axes: Sequence[int | None],
    size: int,
) -> list[Tensor]:
    """The results of all members, along a new first axis."""
    pairs = list(zip(tensors, axes, strict=True))
    member = [_member(x, axis) for x, axis in pairs]
    if not _is_one_call(call, member, axes):
        if not size:
            blanks = evaluate(call, method, member)
            return [tensors[call.wrt[0]].new_empty(0, *x.shape, dtype=x.dtype) for x in blanks]
        members = [
            evaluate(call, method, [x if axis is None else x.select(axis, i) for x, axis in pairs])
            for i in range(size)
        ]
        return [torch.stack(parts) for parts in zip(*members, strict=True)]
    arguments, vector = call.split(_as_samples(call, pairs, member, size))
    reduction, call = call.reduction, call._replace(reduction="none")
    if reduction == "none" or method == "denominators":
        return list(evaluate(call, method, [*arguments, *vector]))
    shape = sample_shape(call, arguments)
    if reduction == "mean":
        (shares,) = evaluate(call, "denominators", [x.detach() for x in arguments])
        total = _sums(shares)
        call, arguments = means.divided(call, arguments, _spread(total, shape))
    results = list(evaluate(call, method, [*arguments, *vector]))
    values = [] if method == "hvp" else [_sums(results.pop(0))]
    if reduction == "mean":
        sign = total.sign().to(working_dtype(call, arguments))
        values = [x / sign for x in values]
        results = [x * _spread(sign, x.shape) for x in results]
    return [*values, *results]


def _member(x: Tensor, axis: int | None) -> Tensor:
    """A tensor without data, with the shape and dtype of one member."""
    shape = [length for index, length in enumerate(x.shape) if index != axis]
    return torch.empty(shape, dtype=x.dtype, device="meta")


def _is_one_call(call: Call, member: Sequence[Tensor], axes: Sequence[int | None]) -> bool:
    """A call has one value for each parameter. And a batch of scalars would pass for a row."""
    parameters = zip(call.keywords, axes[call.array_count :], strict=False)
    if any(axis is not None and name != means.WEIGHT for name, axis in parameters):
        return False
    rows = [i for i, x in enumerate(call.kernel.signature.arrays) if x.vector]
    shaped = [i for i in rows if member[i].ndim]
    return bool(shaped) == bool(rows) and all(i in shaped for i in rows if i in call.wrt)


def _as_samples(
    call: Call, pairs: Sequence[tuple[Tensor, int | None]], member: Sequence[Tensor], size: int
) -> list[Tensor]:
    """Views that all have the batch's axis first, except what all samples share."""
    declared, dtype = call.kernel.signature.arrays, working_dtype(call, member)
    samples = sample_shape(call, member)
    rows = (x.shape for array, x in zip(declared, member, strict=False) if array.vector and x.ndim)
    row_shape, names, tensors = next(rows, samples), call.names, []
    for index, (x, axis) in enumerate(pairs):
        array = declared[index] if index < len(declared) else None
        is_parameter = array is None and index < len(names) and names[index] != means.WEIGHT
        is_scalar = not member[index].ndim
        if is_scalar and array and array.domain != LABEL and x.is_floating_point():
            # With an axis, it would have a say in the working dtype.
            x = x if axis is None and index not in call.wrt else x.to(dtype)
        if axis is not None:
            x = x.movedim(axis, 0)
            shape = row_shape if array and array.vector else samples
            x = _spread(x, (size, *shape)) if is_scalar else x
        elif not is_parameter and (not is_scalar or index in call.wrt or index >= len(names)):
            x = x.expand(size, *x.shape)
        tensors.append(x)
    return tensors


def _spread(numbers: Tensor, shape: Sequence[int]) -> Tensor:
    """Each member's number for all of its elements."""
    return numbers[(..., *[None] * (len(shape) - 1))].expand(shape)


def _sums(values: Tensor) -> Tensor:
    axes = tuple(range(1, values.ndim))
    return values.sum(axes, dtype=torch.float64).to(values.dtype) if axes else values
