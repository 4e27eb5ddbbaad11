"""The arrays of PyTorch, of CuPy, and of whatever else has `__cuda_array_interface__`."""

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from symloss.backends.cuda import driver
from symloss.backends.cuda.elements import ELEMENTS, ElementType
from symloss.backends.strides import packed_strides
from symloss.errors import InputTypeError

_LEGACY_STREAM, _PER_THREAD_STREAM = 1, 2


class Library(NamedTuple):
    # An array's address and layout, or None if it is on the host.
    describe: Callable[[Any], tuple[int, ArrayLayout] | None]
    # The stream that work on an array belongs on.
    stream: Callable[[Any], int]
    # empty(an array to be like, shape, strides in elements, dtype) is a new array and its address.
    empty: Callable[[Any, tuple[int, ...], tuple[int, ...], np.dtype], tuple[Any, int]]
    # Whether each array has a stream of its own, rather than the library a current one.
    has_streams: bool = False


@dataclass(frozen=True, eq=False)
class ArrayLayout:
    """All that describes an array but its address. Layouts are cached, and compare by identity."""

    library: Library
    # None for an empty array, whose address belongs to no device.
    device: int | None
    type_name: str
    shape: tuple[int, ...]
    # Strides are in bytes, and the misalignment is the remainder of the address by 16.
    strides: tuple[int, ...]
    misalignment: int
    is_writable: bool = True

    def element(self, name: str) -> ElementType:
        element = ELEMENTS.get(self.type_name)
        if element is None:
            raise InputTypeError(
                f"`{name}` takes real numbers, not values of dtype {self.type_name}"
            )
        if any(x % element.size for x in (self.misalignment, *self.strides)):
            raise InputTypeError(f"`{name}` is not aligned to its elements, so no GPU can read it")
        return element


def describe(x: Any) -> tuple[int, ArrayLayout] | None:
    kind: Any = type(x)
    return _library_of(kind).describe(x)


@functools.cache
def _library_of(kind: type) -> Library:
    for module, name, library in (("torch", "Tensor", _TORCH), ("cupy", "ndarray", _CUPY)):
        if issubclass(kind, getattr(sys.modules.get(module), name, ())):
            return library
    return _INTERFACE


# PyTorch. Its `__cuda_array_interface__` is slow, names no stream and cannot describe bfloat16.


def _describe_tensor(x: Any) -> tuple[int, ArrayLayout] | None:
    if not x.is_cuda:
        return None
    if x.requires_grad and sys.modules["torch"].is_grad_enabled():
        raise InputTypeError(
            "a kernel is not part of autograd, but a tensor requires grad: detach it, or use "
            "symloss.integrations.torch"
        )
    if x.is_neg():
        raise InputTypeError("a tensor is a negated view: call resolve_neg() on it")
    address = x.data_ptr() if x.layout is sys.modules["torch"].strided else 0
    if not address and x.numel():
        raise InputTypeError(f"kernels take dense tensors that hold their data, not {x.type()}")
    return address, _tensor_layout(x.get_device(), x.dtype, x.shape, x.stride(), address % 16)


@functools.lru_cache(maxsize=1024)
def _tensor_layout(
    device: int, dtype: Any, shape: Any, steps: Any, misalignment: int
) -> ArrayLayout:
    name, strides = (str(dtype).removeprefix("torch."), tuple(x * dtype.itemsize for x in steps))
    return ArrayLayout(_TORCH, device, name, tuple(shape), strides, misalignment)


def _tensor_stream(x: Any) -> int:
    # What `torch.cuda.current_stream` returns costs as much to make as a launch.
    return sys.modules["torch"]._C._cuda_getCurrentRawStream(x.get_device())


def _empty_tensor(like: Any, shape: Any, strides: Any, dtype: np.dtype) -> tuple[Any, int]:
    torch = sys.modules["torch"]
    type = torch.float32 if dtype.itemsize == 4 else torch.float64
    tensor = like.new_empty_strided(shape, strides, dtype=type)
    return tensor, tensor.data_ptr()


# CuPy.


def _describe_cupy(x: Any) -> tuple[int, ArrayLayout]:
    address = x.data.ptr
    return address, _layout(_CUPY, x.data.device_id, x.dtype, x.shape, x.strides, address % 16)


def _cupy_stream(x: Any) -> int:
    return sys.modules["cupy"].cuda.get_current_stream(x.data.device_id).ptr


def _empty_cupy(like: Any, shape: Any, strides: Any, dtype: np.dtype) -> tuple[Any, int]:
    cupy = sys.modules["cupy"]
    with like.device:
        memory = cupy.empty(shape, dtype).data
    return cupy.ndarray(shape, dtype, memory, [x * dtype.itemsize for x in strides]), memory.ptr


# Any other library, through `__cuda_array_interface__`. Results are Numba's device arrays.


def _describe_interface(x: Any) -> tuple[int, ArrayLayout] | None:
    interface = getattr(x, "__cuda_array_interface__", None)
    if interface is None:
        return None
    if interface.get("mask") is not None:
        raise InputTypeError("a CUDA array has a mask, which would be lost")
    (address, read_only), shape = interface["data"], tuple(interface["shape"])
    # The interface has no name for bfloat16, but arrays that can hold it have a dtype.
    dtype = x.dtype if interface["typestr"][1] == "V" else np.dtype(interface["typestr"])
    strides = tuple(interface.get("strides") or packed_strides(shape, dtype.itemsize, "C"))
    device = driver.ordinal_of(address) if address and all(shape) else None
    return address, _layout(_INTERFACE, device, dtype, shape, strides, address % 16, not read_only)


def _interface_stream(x: Any) -> int:
    stream = x.__cuda_array_interface__.get("stream")
    return 0 if stream in (None, _LEGACY_STREAM) else stream


def _empty_numba(like: Any, shape: Any, strides: Any, dtype: np.dtype) -> tuple[Any, int]:
    from numba import cuda

    described = _describe_interface(like)
    assert described is not None
    with cuda.gpus[described[1].device or 0]:
        steps = tuple(x * dtype.itemsize for x in strides)
        array = cuda.device_array(shape, dtype, steps, stream=_numba_stream(like))
    return array, array.__cuda_array_interface__["data"][0]


def _numba_stream(like: Any) -> Any:
    """The stream for a result's interface to name, which must live as long as the result.

    Numba's own default would name none, and so tell readers that they need not wait.
    """
    from numba import cuda

    handle, own = _interface_stream(like), getattr(like, "stream", None)
    if handle and isinstance(own, cuda.cudadrv.driver.Stream):
        return own
    stream = cuda.external_stream(handle or _LEGACY_STREAM)
    if handle > _PER_THREAD_STREAM:
        # Another library promises its stream only for the life of the array that names it.
        stream.owner = like
    return stream


@functools.lru_cache(maxsize=1024)
def _layout(library: Library, device: int | None, dtype: np.dtype, *rest: Any) -> ArrayLayout:
    return ArrayLayout(library, device, dtype.name if dtype.isnative else dtype.str, *rest)


_TORCH = Library(_describe_tensor, _tensor_stream, _empty_tensor)
_CUPY = Library(_describe_cupy, _cupy_stream, _empty_cupy)
_INTERFACE = Library(_describe_interface, _interface_stream, _empty_numba, has_streams=True)
