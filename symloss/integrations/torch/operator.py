"""Kernels as one PyTorch operator, for second derivatives, `torch.func` and `torch.compile`.

An operator takes only tensors and plain values, so a `Call` travels as a line of text.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from symloss.errors import InputError
from symloss.integrations.torch.handover import Call, empty_derivatives, run, working_dtype
from symloss.runtime.kernel import Kernel

_KERNELS: dict[str, tuple[Kernel, tuple[int, ...]]] = {}
_KEYS: dict[Kernel, str] = {}


def register(kernel: Kernel, wrt: tuple[int, ...]) -> str:
    """The kernel's key. It follows from the formula, as PyTorch keeps compiled graphs on disk."""
    key = f"{kernel.signature.name}-{kernel.fingerprint[:16]}"
    _KEYS[_KERNELS.setdefault(key, (kernel, wrt))[0]] = key
    return key


def call_of(key: str, keywords: tuple[str, ...], reduction: str) -> Call:
    return Call(*_KERNELS[key], keywords, reduction)


def _parse(text: str) -> Call:
    key, reduction, *keywords = text.split()
    if key not in _KERNELS:
        raise InputError(
            f"this graph calls the kernel {key}, which this process has not met: first pass that "
            "kernel to `as_function`, or call the drop-in that uses it"
        )
    return call_of(key, tuple(keywords), reduction)


def _split(call: Call, tensors: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any]]:
    """The arguments, and the parts of the vector that follow them in a call of `hvp`."""
    count = len(call.kernel.signature.arrays) + len(call.keywords)
    return tensors[:count], tensors[count:]


def aligned(upstream: Tensor, gradient: Tensor) -> Tensor:
    """A factor for each sample, shaped to scale a row of the gradient."""
    return upstream.unsqueeze(-1) if 0 < upstream.ndim < gradient.ndim else upstream


def evaluate(call: Call, method: str, arguments: Sequence[Any]) -> tuple[Tensor, ...]:
    """The results of `value` or `value_and_grad`, with derivatives of their own."""
    tensors = [x if isinstance(x, Tensor) else _scalar(x) for x in arguments]
    text = " ".join((_KEYS[call.kernel], call.reduction, *call.keywords))
    return _Differentiable.apply(text, method, *tensors)


def _scalar(number: float) -> Tensor:
    dtype = torch.int64 if isinstance(number, int | torch.SymInt) else torch.float64
    return torch.full((), number, dtype=dtype, device="cpu")


@torch.library.custom_op("symloss::evaluate", mutates_args=())
def operator(text: str, method: str, tensors: list[Tensor]) -> list[Tensor]:
    call = _parse(text)
    results = run(call, method, *_split(call, tensors))
    return results if method == "hvp" else [results[0].contiguous(), *results[1:]]


@operator.register_fake
def _empty_results(text: str, method: str, tensors: list[Tensor]) -> list[Tensor]:
    call = _parse(text)
    derivatives = [] if method == "value" else empty_derivatives(call, tensors)
    if method == "hvp":
        return derivatives
    first = tensors[call.wrt[0]]
    is_row = call.kernel.signature.arrays[call.wrt[0]].vector
    shape = first.shape[: first.ndim - is_row] if call.reduction == "none" else ()
    return [first.new_empty(shape, dtype=working_dtype(call, tensors)), *derivatives]


@operator.register_vmap
def _batched(
    info: Any, in_dims: Any, text: str, method: str, tensors: list[Tensor]
) -> tuple[list[Tensor], list[int]]:
    """Each member of the batch has a reduction and parameters of its own, and so its own call."""
    pairs = list(zip(tensors, in_dims[2], strict=True))
    if not info.batch_size:
        member = [x if axis is None else x.sum(axis) for x, axis in pairs]
        results = [x.new_empty(0, *x.shape) for x in _empty_results(text, method, member)]
        return results, [0] * len(results)
    members = [
        operator(text, method, [x if axis is None else x.select(axis, i) for x, axis in pairs])
        for i in range(info.batch_size)
    ]
    results = [torch.stack(parts) for parts in zip(*members, strict=True)]
    return results, [0] * len(results)


class _Differentiable(torch.autograd.Function):
    """`torch.func.jvp` of the bare operator would give zeros. Of this class, it raises."""

    generate_vmap_rule = True

    @staticmethod
    def forward(text: str, method: str, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(operator(text, method, list(tensors)))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Sequence[Tensor]) -> None:
        ctx.text, ctx.method, *tensors = inputs
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors, *(() if ctx.method == "hvp" else output[1:]))

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        call = _parse(ctx.text)
        arguments, gradients = _split(call, ctx.saved_tensors)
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
    call = _parse(text)
    for index, tensor in enumerate(_split(call, tensors)[0]):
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
        "define the loss with it as an array named in `wrt`"
    )


def _product(
    text: str, arguments: Sequence[Tensor], vector: Sequence[Tensor | None]
) -> Sequence[Tensor | None]:
    if all(part is None for part in vector):
        return vector
    call, guarded, parts = _parse(text), list(arguments), []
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
    def backward(ctx: Any, *upstream: Tensor) -> None:
        raise NotImplementedError(ctx.message)
