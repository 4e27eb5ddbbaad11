"""Eager autograd on a GPU: gradients in their tensors' own dtypes, and no look at `upstream`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from symloss.integrations.torch.handover import Call, run, working_dtype

# Kernels on a GPU read and write these directly.
HALVES = (torch.float16, torch.bfloat16)


def forward(call: Call, arguments: Sequence[Any]) -> list[Tensor]:
    """The value, and the gradients unless they have to wait for the backward pass."""
    dtypes = [arguments[index].dtype for index in call.wrt]
    if torch.float16 in dtypes:
        # The gradient of a mean underflows in float16, unless a loss scale is applied first.
        return run(call, "value", arguments)
    out = _empty_gradients(call, arguments) if torch.bfloat16 in dtypes else None
    return run(call, "value_and_grad", arguments, out=out)


def scale(gradients: Sequence[Tensor], upstream: Tensor) -> None:
    from symloss.runtime.cuda import rescale

    for gradient in gradients:
        rescale(gradient, upstream.resolve_neg())


def scaled_gradients(call: Call, arguments: Sequence[Any], upstream: Tensor) -> list[Tensor]:
    from symloss.runtime.cuda import Scaled

    out = Scaled(_empty_gradients(call, arguments), upstream.resolve_neg())
    return run(call, "grad", arguments, out=out)


def _empty_gradients(call: Call, arguments: Sequence[Any]) -> tuple[Tensor, ...]:
    dtype = working_dtype(call, arguments)
    tensors = (arguments[index] for index in call.wrt)
    is_single = dtype is torch.float32
    return tuple(
        torch.empty_like(x, dtype=x.dtype if is_single and x.dtype in HALVES else dtype)
        for x in tensors
    )
