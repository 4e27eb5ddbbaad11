"""Kernels as one PyTorch operator, for second derivatives, `torch.func` and `torch.compile`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from symloss.errors import InputError
from symloss.integrations.torch import batching, means
from symloss.integrations.torch.handover import (
    Call,
    empty_derivatives,
    run,
    sample_shape,
    working_dtype,
)
from symloss.integrations.torch.registry import parse, text_of
from symloss.runtime.kernel import Kernel


def in_forward_mode() -> bool:
    """Whether a tensor may have a tangent. `torch.func.jvp` opens a dual level too."""
    return forward_ad._current_level >= 0


def aligned(upstream: Tensor, gradient: Tensor) -> Tensor:
    """A factor for each sample, shaped to scale a row of the gradient."""
    return upstream.unsqueeze(-1) if 0 < upstream.ndim < gradient.ndim else upstream


def evaluate(call: Call, method: str, arguments: Sequence[Any]) -> Sequence[Tensor]:
    """The results of a method, with derivatives of their own unless they are `denominators`."""
    tensors = list(map(as_operand, arguments))
    if method == "denominators":
        return _bare(call, method, tensors)
    return _Differentiable.apply(text_of(call), method, *tensors)


def _bare(call: Call, method: str, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    return operator(text_of(call), method, list(tensors))


def as_operand(x: Any) -> Tensor:
    if isinstance(x, Tensor):
        return x
    dtype = torch.int64 if isinstance(x, int | torch.SymInt) else torch.float64
    # The compiler makes an input of a float in arithmetic, but a constant of one given to `full`.
    return torch.ones((), dtype=dtype, device="cpu") * x


@torch.library.custom_op("symloss::evaluate", mutates_args=())
def operator(text: str, method: str, tensors: list[Tensor]) -> list[Tensor]:
    call = parse(text)
    if method == "denominators":
        return [means.denominators(call, tensors).contiguous()]
    refuse_forward_mode()
    results = run(call, method, *call.split(tensors))
    return results if method == "hvp" else [results[0].contiguous(), *results[1:]]


def refuse_forward_mode() -> None:
    """An operator cannot have a rule for it, and PyTorch would take its tangents to be 0."""
    if in_forward_mode() and torch._C._is_fwd_grad_enabled():
        raise NotImplementedError("an exported or traced graph of a kernel has no forward mode")


@operator.register_fake
def _empty_results(text: str, method: str, tensors: list[Tensor]) -> list[Tensor]:
    call = parse(text)
    first, samples = tensors[call.wrt[0]], sample_shape(call, tensors)
    if method == "denominators":
        return [first.new_empty(samples, dtype=torch.float64)]
    derivatives = [] if method == "value" else empty_derivatives(call, tensors)
    if method == "hvp":
        return derivatives
    shape = samples if call.reduction == "none" else ()
    return [first.new_empty(shape, dtype=working_dtype(call, tensors)), *derivatives]


@operator.register_vmap
def _batched(
    info: Any, in_dims: Any, text: str, method: str, tensors: list[Tensor]
) -> tuple[list[Tensor], list[int]]:
    results = batching.batched(_bare, parse(text), method, tensors, in_dims[2], info.batch_size)
    return results, [0] * len(results)


class _Differentiable(torch.autograd.Function):
    """The operator with the rules that `torch.func` needs, forward mode among them."""

    @staticmethod
    def forward(text: str, method: str, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(operator(text, method, list(tensors)))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Sequence[Tensor]) -> None:
        ctx.text, ctx.method, *tensors = inputs
        ctx.set_materialize_grads(False)
        saved = *tensors, *(() if ctx.method == "hvp" else output[1:])
        ctx.save_for_backward(*saved)
        ctx.save_for_forward(*saved)

    @staticmethod
    def vmap(info: Any, in_dims: Any, text: str, method: str, *tensors: Tensor) -> tuple[Any, Any]:
        call, axes = parse(text), in_dims[2:]
        results = batching.batched(evaluate, call, method, tensors, axes, info.batch_size)
        return tuple(results), (0,) * len(results)

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        call = parse(ctx.text)
        of_arguments, of_vector = call.split(tangents[2:])
        for index, tangent in enumerate(of_arguments):
            if tangent is not None and index not in call.wrt:
                raise NotImplementedError(no_gradient(call.kernel, call.keywords, index))
        # PyTorch turns forward mode off here, so an enclosing `jvp` would silently get zeros.
        with forward_ad._set_fwd_grad_enabled(True):
            primals = [forward_ad.unpack_dual(x).primal for x in ctx.saved_tensors]
            arguments, gradients = call.split(primals)
            if ctx.method == "hvp":
                return tuple(_product(ctx.text, arguments, of_vector))
            vector = [of_arguments[index] for index in call.wrt]
            if ctx.method == "value":
                _, *gradients = _Differentiable.apply(ctx.text, "value_and_grad", *arguments)
                return (_slope(call, gradients, vector),)
            return _slope(call, gradients, vector), *_product(ctx.text, arguments, vector)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        call = parse(ctx.text)
        arguments, gradients = call.split(ctx.saved_tensors)
        results: list[Tensor | None] = [None] * len(arguments)
        if ctx.method == "hvp":
            # The Hessian is symmetric, so the product is its own derivative in the vector.
            return None, None, *results, *_product(ctx.text, arguments, upstream)
        if ctx.method == "value":
            _, *gradients = _Differentiable.apply(ctx.text, "value_and_grad", *arguments)
            upstream += (None,) * len(gradients)
        of_value, *of_gradients = upstream
        products = _product(ctx.text, arguments, of_gradients)
        for index, gradient, total in zip(call.wrt, gradients, products, strict=True):
            if of_value is not None:
                term = gradient * aligned(of_value, gradient)
                total = term if total is None else total + term
            results[index] = total
        return None, None, *results


def _setup_exported(ctx: Any, inputs: tuple[str, str, list[Tensor]], output: list[Tensor]) -> None:
    text, method, tensors = inputs
    call = parse(text)
    for index, tensor in enumerate(call.split(tensors)[0]):
        if tensor.requires_grad and index not in call.wrt:
            raise InputError(no_gradient(call.kernel, call.keywords, index))
    _Differentiable.setup_context(ctx, (text, method, *tensors), output)


def _backward_exported(ctx: Any, upstream: list[Tensor | None]) -> tuple[Any, ...]:
    return None, None, list(_Differentiable.backward(ctx, *upstream)[2:])


# A graph from `torch.export` holds the bare operator.
operator.register_autograd(_backward_exported, setup_context=_setup_exported)


def no_gradient(kernel: Kernel, keywords: tuple[str, ...], index: int) -> str:
    signature = kernel.signature
    name = (*(array.name for array in signature.arrays), *keywords)[index]
    return (
        f"`{name}` requires grad, but {signature.name} has no gradient for it: detach it, or "
        "name it in the definition's `wrt`"
    )


def _slope(call: Call, gradients: Sequence[Tensor], vector: Sequence[Tensor | None]) -> Tensor:
    """The value's derivative along the vector."""
    declared, terms = call.kernel.signature.arrays, []
    for index, gradient, part in zip(call.wrt, gradients, vector, strict=True):
        if part is not None:
            term = gradient * part
            if call.reduction != "none":
                term = term.sum()
            elif declared[index].vector:
                term = term.sum(-1)
            terms.append(term)
    return sum(terms[1:], terms[0])


def _product(
    text: str, arguments: Sequence[Tensor], vector: Sequence[Tensor | None]
) -> Sequence[Tensor | None]:
    if all(part is None for part in vector):
        return vector
    call, guarded, parts = parse(text), list(arguments), []
    message = f"{call.kernel.signature.name} has two derivatives, and a third was asked for"
    for index, part in zip(call.wrt, vector, strict=True):
        guarded[index] = Refusal.apply(arguments[index], message)
        parts.append(torch.zeros_like(arguments[index]) if part is None else part)
    return _Differentiable.apply(text, "hvp", *guarded, *parts)


class Refusal(torch.autograd.Function):
    """The identity, which raises if autograd ever needs a derivative through it."""

    generate_vmap_rule = True

    @staticmethod
    def forward(tensor: Tensor, message: str) -> Tensor:
        return tensor.view_as(tensor)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, str], output: Tensor) -> None:
        ctx.message = inputs[1]

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> None:
        raise NotImplementedError(ctx.message)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> None:
        raise NotImplementedError(ctx.message)
