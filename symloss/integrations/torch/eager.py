"""The short way through eager autograd: one fused pass forward, and as a rule none backward."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from symloss.integrations.torch import gpu, operator
from symloss.integrations.torch.handover import Call, run

keeps_graph = torch._C._autograd._get_current_graph_task_keep_graph


def is_plain(upstream: Tensor) -> bool:
    """Whether this backward pass is neither batched nor differentiated."""
    is_differentiated = torch.is_grad_enabled() or operator.in_forward_mode()
    return torch._C._has_storage(upstream) and not is_differentiated


class _Fused(torch.autograd.Function):
    """It has no `setup_context`, which would cost more than a small batch's whole loss."""

    @staticmethod
    def forward(ctx: Any, call: Call, method: str, *arguments: Any) -> Tensor:
        if method != "value" and arguments[call.wrt[0]].is_cuda:
            value, *gradients = gpu.forward(call, arguments)
        else:
            value, *gradients = run(call, method, arguments)
        if True in ctx.needs_input_grad:
            ctx.call, ctx.numbers = call, [None if isinstance(x, Tensor) else x for x in arguments]
            # Checkpointing and offloading see only what is saved this way.
            tensors = [x if isinstance(x, Tensor) else None for x in arguments]
            ctx.save_for_backward(*tensors, *gradients)
        return value

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        call, numbers, saved = ctx.call, ctx.numbers, ctx.saved_tensors
        gradients = saved[len(numbers) :]
        if gradients and is_plain(upstream):
            if keeps_graph():
                # The caller may write to what it gets, and a later pass needs the saved ones.
                gradients = [x.clone() for x in gradients]
            _scale(gradients, upstream)
        else:
            arguments = [n if x is None else x for x, n in zip(saved, numbers, strict=False)]
            if is_plain(upstream) and upstream.is_cuda and not upstream.ndim:
                gradients = gpu.scaled_gradients(call, arguments, upstream)
            else:
                _, *gradients = operator.evaluate(call, "value_and_grad", arguments)
                gradients = [x * operator.aligned(upstream, x) for x in gradients]
        results: list[Tensor | None] = [None] * (2 + len(numbers))
        for index, gradient in zip(call.wrt, gradients, strict=True):
            results[2 + index] = gradient
        return tuple(results)


def _scale(gradients: Sequence[Tensor], upstream: Tensor) -> None:
    if upstream.is_cuda and not upstream.ndim:
        gpu.scale(gradients, upstream)
    elif upstream.ndim or upstream.item() != 1:
        for gradient in gradients:
            gradient.mul_(operator.aligned(upstream, gradient))


# `Function.apply` only adds the handling of `torch.func`, whose calls never come this way.
fused = super(torch.autograd.Function, _Fused).apply
