"""Any kernel as a differentiable function of tensors, and as a module."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from symloss.calls.conversion import as_array
from symloss.calls.reshaping import is_far_from_one
from symloss.errors import InputError, InputTypeError
from symloss.integrations._optional import as_kernel
from symloss.integrations.torch import blocks, means, operator, registry, reshaping
from symloss.integrations.torch.axes import require_lazy_shapes, rows_last
from symloss.integrations.torch.dtypes import TENSORS, WORKING, rounded, widened, working_type
from symloss.integrations.torch.eager import fused
from symloss.integrations.torch.gpu import HALVES
from symloss.integrations.torch.layouts import require_dense
from symloss.integrations.torch.lazy import LazyLogits, default_block_rows, formed
from symloss.ir.signature import LABEL, REDUCTIONS
from symloss.passes.validation import WEIGHT

_NUMBERS = (int, float, torch.SymInt, torch.SymFloat)
_READY = (*TENSORS, *_NUMBERS)


def needs_grad(x: Any) -> bool:
    """Whether autograd may ask for this gradient. Under `vmap`, `requires_grad` does not tell."""
    if not isinstance(x, TENSORS):
        return False
    if operator.in_forward_mode():
        return x.is_floating_point()
    return torch.is_grad_enabled() and (
        x.requires_grad or (torch._C._are_functorch_transforms_active() and x.is_floating_point())
    )


def _is_transformed() -> bool:
    return torch._C._are_functorch_transforms_active() or operator.in_forward_mode()


def _as_tensor(name: str, data: Any) -> Tensor:
    """Other data is copied, since autograd would not see an edit of it."""
    if isinstance(data, Tensor):
        return data
    if torch.compiler.is_compiling():
        return torch.as_tensor(data)
    array = as_array(name, data)
    return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))


def _ready(name: str, data: Any) -> Any:
    return data if isinstance(data, _READY) else _as_tensor(name, data)


class KernelFunction:
    """A kernel that takes tensors and is differentiated by autograd. See `as_function`."""

    def __init__(self, kernel: Any, dim: int | None = None) -> None:
        self.kernel = as_kernel(kernel)
        signature = self.kernel.signature
        self.__name__, self.__doc__ = signature.name, self.kernel.__doc__
        self._arrays = tuple(array.name for array in signature.arrays)
        self._rows = tuple(array.vector for array in signature.arrays)
        self._labels = tuple(array.domain == LABEL for array in signature.arrays)
        self._wrt = tuple(map(self._arrays.index, signature.wrt))
        self._reduction, self._dim = signature.reduction, dim
        self._key = registry.register(self.kernel, self._wrt)
        # With their defaults. A vector's is None, as for PyTorch's `weight`.
        self.keywords: dict[str, Any] = {"reduction": signature.reduction, "sample_weight": None}
        self.keywords |= {x.name: None if x.vector else x.default for x in signature.parameters}
        self._learned = {x.name: x.default for x in signature.arrays if x.learned}
        self.keywords |= self._learned
        self._has_rows, self._takes_groups = signature.has_rows, signature.takes_groups
        self._declared = signature.arrays
        # A loss may have an argument of its own by this name.
        self._takes_dim = self._has_rows and "dim" not in (*self._arrays, *self.keywords)
        if self._takes_dim:
            self.keywords["dim"] = dim
        elif dim is not None:
            cause = "an argument of that name" if self._has_rows else "no rows"
            raise InputTypeError(f"`dim` is the axis of the rows, but {self.__name__} has {cause}")

    def __reduce__(self) -> tuple[Any, ...]:
        return KernelFunction, (self.kernel, self._dim)

    def __repr__(self) -> str:
        return f"<differentiable {self.__name__}({', '.join(self._arrays)})>"

    def __call__(self, /, *arrays: Any, reduction: str | None = None, **options: Any) -> Tensor:
        if options or len(arrays) != len(self._arrays):
            arrays, options = self._bind(arrays, options)
        data = [_ready(name, x) for name, x in zip(self._arrays, arrays, strict=False)]
        require_dense(*data, *options.values())
        reduction = self._reduction if reduction is None else reduction
        dim = options.pop("dim", self._dim) if self._takes_dim else None
        learned: list[Any] = []
        if self._learned:
            data, learned = data[: -len(self._learned)], data[-len(self._learned) :]
        counted = data
        if self._has_rows:
            data = rows_last(self._arrays, self._rows, data, dim, self._takes_dim)
            counted = [x for x, is_label in zip(data, self._labels, strict=False) if not is_label]
        if self._takes_groups and "groups" in options:
            # The ids decide the shapes. As a decorator, `disable` would import the compiler.
            is_traced = torch.compiler.is_compiling()
            run = torch.compiler.disable(self._in_groups) if is_traced else self._in_groups
            return rounded(run(data, learned, reduction, options), *counted)
        if learned:
            data = reshaping.with_learned(self._declared, data, learned)
        return rounded(self.unrounded(*data, reduction=reduction, **options), *counted)

    def _in_groups(
        self, data: list[Any], learned: list[Any], reduction: str, options: dict[str, Any]
    ) -> Tensor:
        """One call for the groups of each length."""
        if any(isinstance(x, LazyLogits) for x in data):
            raise InputTypeError("`groups` takes flat vectors, and LazyLogits are rows")
        groups, weight = reshaping.groups_of(options.pop("groups")), options.get(WEIGHT.name, 1)
        weight = _ready(WEIGHT.name, weight)
        given = *zip(self._declared, data, strict=False), (WEIGHT, weight)
        buckets = zip(*(reshaping.in_buckets(*x, groups) for x in given), strict=True)
        each, values, total = "sum" if reduction == "mean" else reduction, [], 0.0
        for *rows, options[WEIGHT.name] in buckets:
            rows = reshaping.with_learned(self._declared, rows, learned) if learned else rows
            values.append(self.unrounded(*rows, reduction=each, **options))
            if reduction == "mean":
                arguments, _ = self._prepare([*rows, *options.values()], tuple(options))
                call = registry.call_of(self._key, tuple(options), each)
                with torch.no_grad():
                    total += means.denominators(call, arguments).sum().item()
        if reduction == "none":
            return reshaping.by_sorted_id(values, groups)
        if is_far_from_one(total):
            shares = (weight.double() if isinstance(weight, Tensor) else weight) / total
            scaled = options | {"groups": groups, WEIGHT.name: shares}
            return self._in_groups(data, learned, "sum", scaled)
        summed = torch.stack(values).sum()
        if reduction == "sum":
            return summed
        # A mean of nothing is NaN, and its gradient is 0.
        return summed / total if total else summed * 0 + math.nan

    def unrounded(self, /, *arrays: Any, reduction: str, **options: Any) -> Tensor:
        """The loss in the kernel's working dtype, with rows along the last axis."""
        if reduction not in REDUCTIONS:
            raise unknown_reduction(reduction)
        keywords, arguments = tuple(options), [*arrays, *options.values()]
        if lazy := [x for x in arrays if isinstance(x, LazyLogits)]:
            require_lazy_shapes(self._arrays, self._rows, arrays, options.get("sample_weight"))
            sizes = [x.block_rows for x in lazy if x.block_rows]
            rows = min(sizes) if sizes else None
            if _needs_blocks(lazy[0], rows):
                return self._in_blocks(arguments, keywords, reduction, rows)
            arguments = [formed(x.factors) if isinstance(x, LazyLogits) else x for x in arguments]
        arguments, method = self._prepare(arguments, keywords)
        if torch.compiler.is_compiling():
            from symloss.integrations.torch import traced

            return traced.loss(self._key, keywords, reduction, method, *arguments)
        call = registry.call_of(self._key, keywords, reduction)
        if _is_transformed() or torch._C._len_torch_dispatch_stack():
            return operator.evaluate(call, method, arguments)[0]
        return fused(call, method, *arguments)

    def _in_blocks(
        self, arguments: list[Any], keywords: tuple[str, ...], reduction: str, rows: int | None
    ) -> Tensor:
        arguments, _ = self._prepare(arguments, keywords)
        groups = [x.factors if isinstance(x, LazyLogits) else [x] for x in arguments]
        counts, parts = tuple(len(x) for x in groups), [x for group in groups for x in group]
        if torch.compiler.is_compiling():
            from symloss.integrations.torch import traced

            return traced.lazy_loss(self._key, keywords, reduction, rows, counts, *parts)
        return blocks.loss(registry.call_of(self._key, keywords, reduction), rows, counts, *parts)

    def require_keywords(self, names: Sequence[str]) -> None:
        for name in names:
            if name not in self.keywords:
                known = ", ".join(self.keywords)
                raise InputTypeError(f"{self.__name__} has no keyword `{name}`; it has {known}")

    def _bind(self, arrays: tuple[Any, ...], options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """All the arrays in their order, and the other keywords that have a value."""
        for name, default in self._learned.items():
            if (value := options.pop(name, None)) is not None or default is not None:
                options[name] = default if value is None else value
        named = [options.pop(name) for name in self._arrays[len(arrays) :] if name in options]
        if len(arrays) + len(named) != len(self._arrays):
            raise InputTypeError(f"{self.__name__} takes the arrays {', '.join(self._arrays)}")
        self.require_keywords([x for x in options if not (x == "groups" and self._takes_groups)])
        kept = {x: y for x, y in options.items() if y is not None and x not in self._learned}
        return (*arrays, *named), kept

    def _prepare(self, arguments: list[Any], keywords: tuple[str, ...]) -> tuple[list[Any], str]:
        """The arguments as the kernel reads them, and the method that autograd will need."""
        method = "value"
        for index, x in enumerate(arguments):
            if not isinstance(x, Tensor):
                if isinstance(x, _NUMBERS) and index not in self._wrt:
                    continue
                if isinstance(x, LazyLogits) and index < len(self._arrays):
                    continue
                x = _as_tensor((*self._arrays, *keywords)[index], x)
            if x.dtype not in WORKING and not (x.is_cuda and x.dtype in HALVES):
                x = widened(x)
            if index in self._wrt:
                x = self._differentiable(x, index, arguments)
                method = "value_and_grad" if needs_grad(x) else method
            elif needs_grad(x):
                message = operator.no_gradient(self.kernel, keywords, index)
                if x.requires_grad and torch.is_grad_enabled():
                    raise InputError(message)
                x = operator.Refusal.apply(x, message)
            arguments[index] = x
        if not (first := arguments[self._wrt[0]]).ndim:
            # Where all the arrays are scalars, a Python float would count as float64.
            for index, x in enumerate(arguments[: len(self._arrays)]):
                if not isinstance(x, Tensor):
                    arguments[index] = first.new_full((), x, dtype=working_type(first))
        # A tangent of the gradient, which few calls need, would cost a product with the Hessian.
        return arguments, "value" if operator.in_forward_mode() else method

    def _differentiable(self, x: Tensor, index: int, arguments: list[Any]) -> Tensor:
        """A floating tensor with the shape of its gradient, which autograd sums for a scalar."""
        if not x.is_floating_point() and not x.is_complex():
            x = x.to(working_type(*arguments[: len(self._arrays)]))
        if x.ndim or self._rows[index]:
            return x
        for other, is_row in zip(arguments, self._rows, strict=False):
            if shape := other.shape if isinstance(other, TENSORS) else np.shape(other):
                return x.expand(shape[:-1] if is_row else shape)
        return x


def _needs_blocks(logits: LazyLogits, rows: int | None) -> bool:
    """Not under `torch.func`, and not for a single block, unless the shape may be symbolic."""
    if _is_transformed():
        return False
    if torch.compiler.is_compiling():
        return True
    return math.prod(logits.shape[:-1]) > (rows or default_block_rows(logits.shape))


def unknown_reduction(reduction: Any) -> InputError:
    return InputError(f"`reduction` takes 'mean', 'sum' or 'none', not {reduction!r}")


def as_function(kernel: Any, *, dim: int | None = None) -> KernelFunction:
    """A generated kernel or a decorated definition as a differentiable function.

    It takes the kernel's arrays as tensors, and its parameters, `reduction` and `sample_weight`.
    `dim`, here or in a call, is the axis of the rows. Above two axes it is required, unless the
    shape of a label fits only one axis.
    """
    if dim is None and isinstance(kernel, KernelFunction):
        return kernel
    return _function_of(as_kernel(kernel), dim)


_function_of = functools.lru_cache(maxsize=256)(KernelFunction)


class KernelModule(torch.nn.Module):
    """A kernel whose keywords are attributes. Tensors among them are buffers."""

    keywords: tuple[str, ...] = ()

    def __init__(self, kernel: Any, /, **options: Any) -> None:
        super().__init__()
        self.function = as_function(kernel)
        self.function.require_keywords(tuple(options))
        self._add_keywords()
        for name, value in options.items():
            if name not in self.keywords:
                raise _taken(name)
            setattr(self, name, value)

    def _add_keywords(self) -> None:
        """Give their defaults to all that are missing, except those with a name that is taken."""
        taken = {*dir(type(self)), *vars(torch.nn.Module()), "function"}
        self.keywords = tuple(x for x in self.function.keywords if x not in taken)
        for name in self.keywords:
            setattr(self, name, getattr(self, name, self.function.keywords[name]))

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A stored module may hold only the keywords that it was made with.
        super().__setstate__(state)
        self._add_keywords()

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.keywords:
            is_plain = name == "reduction" or value is None or isinstance(value, _NUMBERS)
            value = value if is_plain else _as_tensor(name, value)
            if hasattr(self, name):
                delattr(self, name)
            if not is_plain and not isinstance(value, torch.nn.Parameter):
                self.register_buffer(name, value)
                return
        elif self.keywords and name in self.function.keywords and hasattr(type(self), name):
            raise _taken(name)
        super().__setattr__(name, value)

    def forward(self, *arrays: Any, **options: Any) -> Tensor:
        stored = {name: getattr(self, name) for name in self.keywords}
        return self.function(*arrays, **{**stored, **options})

    def extra_repr(self) -> str:
        values = {name: getattr(self, name) for name in self.keywords}
        given = (f"{name}={x!r}" for name, x in values.items() if x is not None)
        return ", ".join([self.function.__name__, *given])


def _taken(name: str) -> InputError:
    return InputError(f"`{name}` is an attribute of every module; pass it with each call")


def as_module(kernel: Any, /, **options: Any) -> KernelModule:
    """A kernel as an `nn.Module`. `options` are first values for the keywords of `as_function`."""
    return KernelModule(kernel, **options)
