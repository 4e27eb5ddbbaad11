"""The one place where tensors become a kernel's arrays, and its results become tensors."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from symloss.errors import InputTypeError
from symloss.ir.signature import LABEL
from symloss.runtime.kernel import Kernel
from symloss.system.cores import Team, team_of

# PyTorch's own loops stay on one thread below this many elements.
_THREADED_ELEMENTS = 1 << 15
_NUMPY_RESULTS = (np.ndarray, np.generic)


class Call(NamedTuple):
    """A call of a kernel, less its arguments: the arrays, then one for each of `keywords`."""

    kernel: Kernel
    # The places of the differentiated arrays among the arguments.
    wrt: tuple[int, ...]
    keywords: tuple[str, ...]
    reduction: str

    @property
    def array_count(self) -> int:
        return len(self.kernel.signature.arrays)

    @property
    def names(self) -> tuple[str, ...]:
        return *(array.name for array in self.kernel.signature.arrays), *self.keywords

    def split(self, tensors: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any]]:
        """The arguments, and what follows them, such as the parts of the vector of `hvp`."""
        count = self.array_count + len(self.keywords)
        return tensors[:count], tensors[count:]


def run(
    call: Call,
    method: str,
    arguments: Sequence[Any],
    vector: Sequence[Tensor] = (),
    out: Any = None,
) -> list[Tensor]:
    """The value if the method has one, then derivatives with the strides of `torch.empty_like`."""
    kernel, wrt, keywords, reduction = call
    arrays = list(map(_array, arguments))
    count = len(arrays) - len(keywords)
    options = dict(zip(keywords, arrays[count:], strict=True)) if keywords else {}
    if vector:
        options["vector"] = _one_or_all(list(map(_array, vector)))
    for index in wrt:
        if out is None and method != "value" and not arguments[index].is_contiguous():
            # Autograd would copy a gradient that is laid out unlike its tensor.
            out = as_out(empty_derivatives(call, arguments))
    first = arguments[wrt[0]]
    threads = _threads() if first.numel() >= _THREADED_ELEMENTS and first.is_cpu else 1
    results = getattr(kernel, method)(
        *arrays[:count], reduction=reduction, n_threads=threads, out=out, **options
    )
    if type(results) is not tuple:
        results = (results,)
    elif type(results[-1]) is tuple:
        results = (results[0], *results[1])
    return list(map(_tensor, results))


def as_out(tensors: Sequence[Tensor]) -> Any:
    return _one_or_all([x.numpy() if x.is_cpu else x for x in tensors])


def _threads() -> Team | int:
    """PyTorch's own where they can be had, as they hold the cores and the last layer's output."""
    count = torch.get_num_threads()
    return (count > 1 and team_of(torch._C.__file__, count)) or count


def _one_or_all(arrays: Sequence[Any]) -> Any:
    return tuple(arrays) if len(arrays) > 1 else arrays[0]


def working_dtype(call: Call, arguments: Sequence[Any]) -> torch.dtype:
    """The dtype of the kernel's results. Differentiated arrays hold floats."""
    declared = zip(call.kernel.signature.arrays, arguments, strict=False)
    arrays = [x for array, x in declared if isinstance(x, Tensor) and array.domain != LABEL]
    counted = [x for x in arrays if x.ndim] or arrays
    sizes = [x.itemsize for x in counted if x.is_floating_point()]
    return torch.float32 if max(sizes) <= 4 else torch.float64


def sample_shape(call: Call, arguments: Sequence[Any]) -> torch.Size:
    first = arguments[call.wrt[0]]
    return first.shape[: first.ndim - call.kernel.signature.arrays[call.wrt[0]].vector]


def empty_derivatives(call: Call, arguments: Sequence[Any]) -> list[Tensor]:
    dtype = working_dtype(call, arguments)
    return [torch.empty_like(arguments[index], dtype=dtype) for index in call.wrt]


class _Capsule(NamedTuple):
    """A DLPack capsule as NumPy takes it. `Tensor.__dlpack__` is several times slower."""

    capsule: Any

    def __dlpack__(self, **options: Any) -> Any:
        return self.capsule


def _array(tensor: Any) -> Any:
    if not isinstance(tensor, Tensor):
        return tensor
    if tensor.is_cpu:
        is_wrapper = tensor._python_dispatch  # type: ignore[attr-defined]
        if is_wrapper or (not tensor.data_ptr() and tensor.numel()):
            raise InputTypeError(
                f"kernels take tensors that hold their data, but this {type(tensor)} does not"
            )
        # After `.numpy()`, the tensor's storage could never be resized or freed again.
        return np.from_dlpack(_Capsule(to_dlpack(tensor.resolve_neg())))
    if tensor.is_cuda:
        return (tensor.detach() if torch.is_grad_enabled() else tensor).resolve_neg()
    raise InputTypeError(
        f"kernels take CPU and CUDA tensors, but one is on the device {tensor.device}"
    )


def _tensor(result: Any) -> Tensor:
    is_numpy = isinstance(result, _NUMPY_RESULTS)
    return torch.from_numpy(np.asarray(result)) if is_numpy else result
