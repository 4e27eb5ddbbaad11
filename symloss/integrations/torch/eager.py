"""The short way through eager autograd: one fused pass forward, and as a rule none backward."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from symloss.integrations.torch import operator
from symloss.integrations.torch.handover import Call, is_known_one, run


class _Fused(torch.autograd.Function):
    """It has no `setup_context`, which would cost more than a small batch's whole loss."""

    @staticmethod
    def forward(ctx: Any, call: Call, method: str, *arguments: Any) -> Tensor:
        value, *ctx.gradients = run(call, method, arguments)
        if True in ctx.needs_input_grad:
            ctx.call, ctx.numbers = call, [None if isinstance(x, Tensor) else x for x in arguments]
            ctx.save_for_backward(*[x if isinstance(x, Tensor) else None for x in arguments])
        return value

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        # The caller may write to the gradients, so they are given away once, and then made anew.
        call, gradients, ctx.gradients = ctx.call, ctx.gradients, None
        is_batched = not torch._C._has_storage(upstream)
        if not gradients or is_batched or torch.is_grad_enabled():
            saved = zip(ctx.saved_tensors, ctx.numbers, strict=True)
            arguments = [number if tensor is None else tensor for tensor, number in saved]
            _, *gradients = operator.evaluate(call, "value_and_grad", arguments)
            gradients = [x * operator.aligned(upstream, x) for x in gradients]
        elif upstream.ndim or not is_known_one(upstream):
            for gradient in gradients:
                gradient.mul_(operator.aligned(upstream, gradient))
        results: list[Tensor | None] = [None] * (2 + len(ctx.numbers))
        for index, gradient in zip(call.wrt, gradients, strict=True):
            results[2 + index] = gradient
        return tuple(results)


# `Function.apply` only adds the handling of `torch.func`, whose calls never come this way.
fused = super(torch.autograd.Function, _Fused).apply
