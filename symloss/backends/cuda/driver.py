"""One GPU, through the driver's own calls: numba-cuda's dispatch takes many times as long."""

import contextlib
import ctypes
import functools
import operator
import struct
import threading
from collections.abc import Callable, Iterator
from typing import Any

from cuda.bindings import driver as cu

from symloss.backends.cuda.compile import assemble, empty_kernel, ptx_of, toolkit_version
from symloss.backends.cuda.geometry import Limits
from symloss.backends.cuda.mailbox import MAILBOX_WORDS
from symloss.backends.cuda.source import KernelCode
from symloss.errors import DeviceError
from symloss.ir.graph import Type

# launch(stream, the values of the kernel's parameters by their keys)
type Launch = Callable[[int, dict[str, Any]], None]

_FORMATS = {None: "q", Type.FLOAT32: "f4x", Type.FLOAT64: "d"}
_MOST_PARAMETERS = 512
_PORTABLE_CLUSTER = 8
# The first version that has cuModuleEnumerateFunctions and cuFuncLoad.
_OLDEST_DRIVER = 12, 4
# The first compute capability that converts to bfloat16.
_OLDEST_CAPABILITY = 8, 0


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


@functools.cache
def _initialise() -> None:
    major, minor = divmod(_checked(cu.cuDriverGetVersion()) // 10, 100)
    found, toolkit = f"the NVIDIA driver supports CUDA {major}.{minor}", toolkit_version()[0]
    if (major, minor) < _OLDEST_DRIVER:
        needed = "{}.{}".format(*_OLDEST_DRIVER)
        raise DeviceError(f"{found}, but symloss needs {needed} or later: update the driver")
    if major < toolkit:
        raise DeviceError(
            f"{found}, and cannot load code from the installed CUDA {toolkit} compiler: update the "
            f'driver, or in a new environment run: pip install ".[cuda{major}]"'
        )
    _checked(cu.cuInit(0))


def ordinal_of(address: int) -> int:
    """The device whose memory this is."""
    _initialise()
    attribute = cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    return int(_checked(cu.cuPointerGetAttribute(attribute, address)))


class Device:
    """Use it inside `with device:`, which makes current the context that all libraries share."""

    def __init__(self, ordinal: int) -> None:
        _initialise()
        self._handle = _checked(cu.cuDeviceGet(ordinal))
        major, minor = (self._attribute(f"COMPUTE_CAPABILITY_{x}") for x in ("MAJOR", "MINOR"))
        self.capability = major, minor
        if self.capability < _OLDEST_CAPABILITY:
            needed = "{}.{}".format(*_OLDEST_CAPABILITY)
            raise DeviceError(
                f"cuda:{ordinal} has compute capability {major}.{minor}, but symloss needs "
                f"{needed} or more: move the arrays to a newer GPU, or to the host"
            )
        self._context = _checked(cu.cuDevicePrimaryCtxRetain(self._handle))
        # The kernels that `Channel.load` has loaded.
        self.functions: dict[KernelCode, Any] = {}
        with self:
            self.limits = Limits(cluster=self._largest_cluster())
            address = _checked(cu.cuMemHostAlloc(8 * MAILBOX_WORDS, cu.CU_MEMHOSTALLOC_DEVICEMAP))
            self.mailbox_address = int(_checked(cu.cuMemHostGetDevicePointer(address, 0)))
        ctypes.memset(address, 0, 8 * MAILBOX_WORDS)
        self.mailbox = (ctypes.c_int64 * MAILBOX_WORDS).from_address(address)

    def _attribute(self, name: str) -> int:
        attribute = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return _checked(cu.cuDeviceGetAttribute(attribute, self._handle))

    def _largest_cluster(self) -> int:
        """The most blocks in a cluster, a power of two. A MIG slice may have room for under 8."""
        if not self._attribute("CLUSTER_LAUNCH"):
            return 1
        # Our largest blocks fill a multiprocessor's registers. To ask about blocks that also have
        # one to themselves, an empty kernel takes all of its shared memory.
        shared = self._attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        function = self.load(empty_kernel(self.capability), shared)
        config = _configuration(_PORTABLE_CLUSTER, Limits().most_threads, shared)
        most = _checked(cu.cuOccupancyMaxPotentialClusterSize(function, config))
        return min(1 << max(most.bit_length() - 1, 0), _PORTABLE_CLUSTER)

    def __enter__(self) -> None:
        _checked(cu.cuCtxPushCurrent(self._context))

    def __exit__(self, *exception: Any) -> None:
        cu.cuCtxPopCurrent()

    def compile(self, code: KernelCode) -> bytes:
        return assemble(ptx_of(code, self.capability), self.capability)

    def load(self, cubin: bytes, shared_bytes: int) -> Any:
        module = _checked(cu.cuModuleLoadData(cubin))
        (function,) = _checked(cu.cuModuleEnumerateFunctions(1, module))
        _checked(cu.cuFuncLoad(function))
        shared = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        _checked(cu.cuFuncSetAttribute(function, shared, shared_bytes))
        return function

    def launcher(self, code: KernelCode, blocks: int) -> Launch:
        function, (threads, _, cluster, _) = self.functions[code], code.block
        pack = struct.Struct("".join(_FORMATS[x] for x in code.parameters.values())).pack_into
        select = operator.itemgetter(*code.parameters)

        @functools.lru_cache(maxsize=64)
        def configuration(stream: int) -> Any:
            config = _configuration(blocks, threads, code.shared_bytes)
            config.hStream = cu.CUstream(stream)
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

    def upload(self, stream: int, address: int, data: bytes) -> None:
        _checked(cu.cuMemcpyHtoDAsync(address, data, len(data), stream))

    def download(self, stream: int, address: int, size: int) -> bytes:
        """Bytes from the device, after waiting for the stream."""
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
        """The enclosed work on `stream` follows others' earlier work and precedes their later."""
        for other in others:
            _order(other, stream)
        yield
        for other in others:
            _order(stream, other)


def _configuration(blocks: int, threads: int, shared_bytes: int) -> Any:
    config = cu.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = blocks, 1, 1
    config.blockDimX, config.blockDimY, config.blockDimZ = threads, 1, 1
    config.sharedMemBytes = shared_bytes
    return config


def _order(earlier: int, later: int) -> None:
    event = _checked(cu.cuEventCreate(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING))
    _checked(cu.cuEventRecord(event, earlier))
    _checked(cu.cuStreamWaitEvent(later, event, 0))
    _checked(cu.cuEventDestroy(event))
