"""One GPU, through the driver's own calls: numba-cuda's dispatch takes many times as long."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import operator
import struct
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from cuda.bindings import driver as cu

from symloss.runtime.cuda.compile import machine_code
from symloss.runtime.cuda.geometry import Limits
from symloss.runtime.cuda.mistakes import MAILBOX_WORDS
from symloss.runtime.cuda.source import Code
from symloss.runtime.graph import Type

# launch(stream, the values of the kernel's parameters by their keys)
Launch: TypeAlias = Callable[[int, dict[str, Any]], None]

_FORMATS = {None: "q", Type.FLOAT32: "f4x", Type.FLOAT64: "d"}
_MOST_PARAMETERS = 512
_PORTABLE_CLUSTER = 8


def _checked(result: tuple[Any, ...]) -> Any:
    if result[0]:
        raise RuntimeError(f"the CUDA driver reported {result[0].name}")
    return result[-1]


class _Arguments(threading.local):
    """Room for a launch's arguments, and the table of their addresses that the driver takes."""

    def __init__(self) -> None:
        self.words = (ctypes.c_int64 * _MOST_PARAMETERS)()
        start = ctypes.addressof(self.words)
        self.table = (ctypes.c_int64 * _MOST_PARAMETERS)(
            *range(start, start + 8 * len(self.words), 8)
        )
        self.address = ctypes.addressof(self.table)


_ARGUMENTS = _Arguments()


def ordinal_of(address: int) -> int:
    """The device whose memory this is."""
    _checked(cu.cuInit(0))
    attribute = cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    return int(_checked(cu.cuPointerGetAttribute(attribute, address)))


class Device:
    """Use it inside `with device:`, which makes current the context that all libraries share."""

    def __init__(self, ordinal: int) -> None:
        _checked(cu.cuInit(0))
        handle, attributes = _checked(cu.cuDeviceGet(ordinal)), cu.CUdevice_attribute
        major, minor, has_clusters = (
            _checked(cu.cuDeviceGetAttribute(attribute, handle))
            for attribute in (
                attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                attributes.CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH,
            )
        )
        self.capability = major, minor
        self.limits = Limits(cluster=_PORTABLE_CLUSTER if has_clusters else 1)
        self._context = _checked(cu.cuDevicePrimaryCtxRetain(handle))
        self._function = functools.cache(self._load)
        with self:
            address = _checked(cu.cuMemHostAlloc(8 * MAILBOX_WORDS, cu.CU_MEMHOSTALLOC_DEVICEMAP))
            self.mailbox_address = int(_checked(cu.cuMemHostGetDevicePointer(address, 0)))
        ctypes.memset(address, 0, 8 * MAILBOX_WORDS)
        self.mailbox = (ctypes.c_int64 * MAILBOX_WORDS).from_address(address)

    def __enter__(self) -> None:
        _checked(cu.cuCtxPushCurrent(self._context))

    def __exit__(self, *exception: Any) -> None:
        cu.cuCtxPopCurrent()

    def launcher(self, code: Code, blocks: int) -> Launch:
        function, (threads, _, cluster, _) = self._function(code), code.block
        pack = struct.Struct("".join(_FORMATS[x] for x in code.parameters.values())).pack_into
        select = operator.itemgetter(*code.parameters)

        @functools.lru_cache(maxsize=64)
        def configuration(stream: int) -> Any:
            config = cu.CUlaunchConfig()
            config.gridDimX, config.gridDimY, config.gridDimZ = blocks, 1, 1
            config.blockDimX, config.blockDimY, config.blockDimZ = threads, 1, 1
            config.sharedMemBytes, config.hStream = (code.shared_bytes, cu.CUstream(stream))
            if cluster > 1:
                attribute = cu.CUlaunchAttribute()
                attribute.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
                size = attribute.value.clusterDim
                size.x, size.y, size.z = cluster, 1, 1
                config.attrs, config.numAttrs = [attribute], 1
            return config

        def launch(stream: int, values: dict[str, Any]) -> None:
            pack(_ARGUMENTS.words, 0, *select(values))
            _checked(cu.cuLaunchKernelEx(configuration(stream), function, _ARGUMENTS.address, 0))

        return launch

    def _load(self, code: Code) -> Any:
        module = _checked(cu.cuModuleLoadData(machine_code(code, self.capability)))
        (function,) = _checked(cu.cuModuleEnumerateFunctions(1, module))
        _checked(cu.cuFuncLoad(function))
        shared = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        _checked(cu.cuFuncSetAttribute(function, shared, code.shared_bytes))
        return function

    def upload(self, stream: int, address: int, data: bytes) -> None:
        _checked(cu.cuMemcpyHtoDAsync(address, data, len(data), stream))

    def download(self, stream: int, address: int, size: int) -> bytes:
        """It waits for the stream."""
        data = bytearray(size)
        _checked(cu.cuMemcpyDtoHAsync(data, address, size, stream))
        _checked(cu.cuStreamSynchronize(stream))
        return bytes(data)

    def clear(self, stream: int, address: int, size: int) -> None:
        _checked(cu.cuMemsetD8Async(address, 0, size, stream))

    def is_capturing(self, stream: int) -> bool:
        return bool(_checked(cu.cuStreamIsCapturing(stream)))

    def synchronize(self) -> None:
        _checked(cu.cuCtxSynchronize())

    @contextlib.contextmanager
    def joined(self, stream: int, others: set[int]) -> Iterator[None]:
        """Work on `stream` inside follows the others' earlier work, and precedes their later."""
        for other in others:
            _order(other, stream)
        yield
        for other in others:
            _order(stream, other)


def _order(earlier: int, later: int) -> None:
    event = _checked(cu.cuEventCreate(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING))
    _checked(cu.cuEventRecord(event, earlier))
    _checked(cu.cuStreamWaitEvent(later, event, 0))
    _checked(cu.cuEventDestroy(event))
