"""Any kernel as a differentiable function of tensors, and as a module."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from symloss.errors import InputError, InputTypeError
from symloss.integrations._optional import as_kernel
from symloss.integrations.torch import operator
from symloss.integrations.torch.eager import fused
from symloss.integrations.torch.gpu import HALVES
from symloss.runtime.conversion import as_array
from symloss.runtime.signature import REDUCTIONS

_WORKING = (torch.float32, torch.float64)
_NUMBERS = (int, float, torch.SymInt, torch.SymFloat)


def needs_grad(x: Any) -> bool:
    """Whether autograd may ask for this gradient. Under `vmap`, `requires_grad` does not tell."""
    if not isinstance(x, Tensor) or not torch.is_grad_enabled():
        return False
    return x.requires_grad or (
        torch._C._are_functorch_transforms_active() and x.is_floating_point()
    )


def widened(tensor: Tensor) -> Tensor:
    """Floats narrower than float32 are computed in float32."""
    is_narrow = tensor.dtype not in _WORKING and tensor.is_floating_point()
    return tensor.float() if is_narrow else tensor


def narrowed(loss: Tensor, inputs: Sequence[Any]) -> Tensor:
    """The loss of narrow inputs in their own dtype, except under autocast, as in PyTorch."""
    dtypes = [x.dtype for x in inputs if isinstance(x, Tensor) and x.is_floating_point()]
    if not dtypes or dtypes[0] in _WORKING or torch.is_autocast_enabled(loss.device.type):
        return loss
    return loss.to(dtypes[0]) if all(x == dtypes[0] for x in dtypes) else loss


def _as_tensor(name: str, data: Any) -> Tensor:
    if torch.compiler.is_compiling():
        return torch.as_tensor(data)
    array = as_array(name, data)
    return torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), ["C", "W"]))


class KernelFunction:
    """A kernel that takes tensors and is differentiated by autograd. See `as_function`."""

    def __init__(self, kernel: Any) -> None:
        self.kernel = as_kernel(kernel)
        signature = self.kernel.signature
        self.__name__, self.__doc__ = signature.name, self.kernel.__doc__
        self._arrays = tuple(array.name for array in signature.arrays)
        self._rows = tuple(array.vector for array in signature.arrays)
        self._keywords = ("sample_weight", *(x.name for x in signature.parameters))
        self._wrt = tuple(map(self._arrays.index, signature.wrt))
        self._reduction = signature.reduction
        self._key = operator.register(self.kernel, self._wrt)

    def __reduce__(self) -> tuple[Any, ...]:
        return KernelFunction, (self.kernel,)

    def __repr__(self) -> str:
        return f"<differentiable {self.__name__}({', '.join(self._arrays)})>"

    def __call__(self, /, *arrays: Any, reduction: str | None = None, **options: Any) -> Tensor:
        reduction = self._reduction if reduction is None else reduction
        if options or len(arrays) != len(self._arrays):
            arrays, options = self._bind(arrays, options)
        if reduction not in REDUCTIONS:
            raise InputError(f"`reduction` takes 'mean', 'sum' or 'none', not {reduction!r}")
        keywords = tuple(options)
        arguments, method = self._prepare([*arrays, *options.values()], keywords)
        if torch.compiler.is_compiling():
            from symloss.integrations.torch import traced

            loss = traced.loss(self._key, keywords, reduction, method, *arguments)
        else:
            call = operator.call_of(self._key, keywords, reduction)
            if torch._C._are_functorch_transforms_active() or torch._C._len_torch_dispatch_stack():
                loss = operator.evaluate(call, method, arguments)[0]
            else:
                loss = fused(call, method, *arguments)
        return narrowed(loss, arrays) if loss.is_cuda or arguments[0] is not arrays[0] else loss

    def require_keywords(self, names: Sequence[str]) -> None:
        for name in names:
            if name not in self._keywords:
                known = ", ".join(("reduction", *self._keywords))
                raise InputTypeError(f"{self.__name__} has no keyword `{name}`; it has {known}")

    def _bind(self, arrays: tuple[Any, ...], options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """All the arrays in their order, and the other keywords that have a value."""
        named = [options.pop(name) for name in self._arrays[len(arrays) :] if name in options]
        if len(arrays) + len(named) != len(self._arrays):
            raise InputTypeError(f"{self.__name__} takes the arrays {', '.join(self._arrays)}")
        self.require_keywords(tuple(options))
        return (*arrays, *named), {name: x for name, x in options.items() if x is not None}

    def _prepare(self, arguments: list[Any], keywords: tuple[str, ...]) -> tuple[list[Any], str]:
        """The arguments as the kernel reads them, and the method that autograd will need."""
        method = "value"
        for index, x in enumerate(arguments):
            if not isinstance(x, Tensor):
                if isinstance(x, _NUMBERS) and index not in self._wrt:
                    continue
                x = _as_tensor((*self._arrays, *keywords)[index], x)
            if x.dtype not in _WORKING and not (x.is_cuda and x.dtype in HALVES):
                x = widened(x)
            if index in self._wrt:
                x = self._differentiable(x, index, arguments)
                method = "value_and_grad" if needs_grad(x) else method
            elif needs_grad(x):
                message = operator.no_gradient(self.kernel, keywords, index)
                if x.requires_grad:
                    raise InputError(message)
                x = operator.Refusal.apply(x, message)
            arguments[index] = x
        if not (first := arguments[self._wrt[0]]).ndim:
            # Where all the arrays are scalars, a Python float would count as float64.
            for index, x in enumerate(arguments[: len(self._arrays)]):
                arguments[index] = x if isinstance(x, Tensor) else first.new_full((), x)
        return arguments, method

    def _differentiable(self, x: Tensor, index: int, arguments: list[Any]) -> Tensor:
        """A floating tensor with the shape of its gradient, which autograd sums for a scalar."""
        if not x.is_floating_point() and not x.is_complex():
            x = x.to(torch.get_default_dtype())
        if x.ndim or self._rows[index]:
            return x
        for other, is_row in zip(arguments, self._rows, strict=False):
            if shape := other.shape if isinstance(other, Tensor) else np.shape(other):
                return x.expand(shape[:-1] if is_row else shape)
        return x


def as_function(kernel: Any) -> KernelFunction:
    """A generated kernel or a decorated definition as a differentiable function.

    It takes the kernel's arrays as tensors, and its parameters, `reduction` and `sample_weight`.
    """
    return _function_of(as_kernel(kernel))


_function_of = functools.lru_cache(maxsize=256)(KernelFunction)


class KernelModule(torch.nn.Module):
    """A kernel with its keywords. Tensors among them are buffers, and so follow `.to()`."""

    def __init__(self, kernel: Any, /, *, reduction: str | None = None, **options: Any) -> None:
        super().__init__()
        self.function = as_function(kernel)
        self.function.require_keywords(tuple(options))
        self.reduction, self.keywords = reduction, tuple(options)
        for name, value in options.items():
            if hasattr(self, name):
                raise InputError(f"`{name}` is an attribute of the module; pass it with each call")
            if value is None or isinstance(value, (*_NUMBERS, torch.nn.Parameter)):
                setattr(self, name, value)
            else:
                self.register_buffer(
                    name, value if torch.is_tensor(value) else _as_tensor(name, value)
                )

    def forward(self, *arrays: Any, **options: Any) -> Tensor:
        stored = {name: getattr(self, name) for name in self.keywords}
        return self.function(*arrays, **{"reduction": self.reduction, **stored, **options})

    def extra_repr(self) -> str:
        return ", ".join(
            [self.function.__name__, *(f"{x}={getattr(self, x)}" for x in self.keywords)]
        )


def as_module(kernel: Any, /, **options: Any) -> KernelModule:
    """A kernel as an `nn.Module` that keeps `options`: its parameters and `reduction`."""
    return KernelModule(kernel, **options)
