"""What symloss asks of the driver and tells other libraries, with a mock in the driver's place."""

import contextlib
import ctypes
import functools
import types
import weakref

import numpy as np
import pytest
from cuda.bindings import driver as cu
from numba import cuda
from numba.cuda.cudadrv.devicearray import DeviceNDArray
from numba.cuda.cudadrv.driver import Stream

from symloss.backends.cuda import device_arrays, driver
from symloss.backends.cuda.mailbox import MAILBOX_WORDS
from symloss.errors import DeviceError

pytestmark = pytest.mark.cuda
SHARED_BYTES = 227 * 1024


@pytest.fixture
def device(monkeypatch):
    """Opens a GPU that has these properties."""
    mailbox = (ctypes.c_int64 * MAILBOX_WORDS)()

    def open_device(version=13000, toolkit=13, capability=(9, 0), cluster=8):
        attributes = {
            "COMPUTE_CAPABILITY_MAJOR": capability[0],
            "COMPUTE_CAPABILITY_MINOR": capability[1],
            "CLUSTER_LAUNCH": capability >= (9, 0),
            "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": SHARED_BYTES,
        }

        def largest_cluster(cubin, config):
            assert cubin.startswith(b"\x7fELF") and b".text.empty" in cubin
            assert (config.blockDimX, config.sharedMemBytes) == (512, SHARED_BYTES)
            return cluster

        def nothing(*arguments):
            return None

        answers = {
            "cuDriverGetVersion": lambda: version,
            "cuDeviceGetAttribute": lambda x, _: attributes[x.name.split("ATTRIBUTE_")[1]],
            "cuOccupancyMaxPotentialClusterSize": largest_cluster,
            "cuModuleLoadData": lambda cubin: cubin,
            "cuModuleEnumerateFunctions": lambda count, module: [module],
            "cuMemHostAlloc": lambda size, flags: ctypes.addressof(mailbox),
            "cuMemHostGetDevicePointer": lambda address, flags: address,
        }
        answers |= dict.fromkeys(["cuInit", "cuDeviceGet", "cuDevicePrimaryCtxRetain"], nothing)
        answers |= dict.fromkeys(["cuCtxPushCurrent", "cuCtxPopCurrent"], nothing)
        answers |= dict.fromkeys(["cuFuncLoad", "cuFuncSetAttribute"], nothing)
        for name, answer in answers.items():
            monkeypatch.setattr(cu, name, lambda *x, answer=answer: (0, answer(*x)))
        monkeypatch.setattr(driver, "toolkit_version", lambda: (toolkit, 0))
        monkeypatch.setattr(driver, "_initialise", driver._initialise.__wrapped__)
        return driver.Device(0)

    return open_device


@pytest.mark.parametrize(
    ("properties", "message"),
    [
        ({"version": 12020, "toolkit": 12}, r"supports CUDA 12\.2, but symloss needs 12\.4"),
        ({"version": 12080}, r"supports CUDA 12\.8.*CUDA 13 compiler.*\[cuda12\]"),
        ({"capability": (7, 5)}, r"cuda:0 has compute capability 7\.5, but symloss needs 8\.0"),
    ],
)
def test_what_is_too_old_is_named(device, properties, message):
    with pytest.raises(DeviceError, match=message):
        device(**properties)


def test_the_oldest_that_the_docs_allow_is_taken(device):
    assert device(version=12040, toolkit=12, capability=(8, 0)).limits.cluster == 1


@pytest.mark.parametrize(("allowed", "used"), [(0, 1), (1, 1), (3, 2), (7, 4), (8, 8), (16, 8)])
def test_clusters_are_as_large_as_the_driver_allows(device, allowed, used):
    assert device(cluster=allowed).limits.cluster == used


@pytest.fixture
def numba_array(monkeypatch):
    """Makes Numba's own arrays, of memory that is never touched."""
    memory = types.SimpleNamespace(device_ctypes_pointer=ctypes.c_void_p(256))

    def device_array(shape, dtype, strides, stream=0):
        return DeviceNDArray(shape, strides, dtype, stream, gpu_data=memory)

    monkeypatch.setattr(cuda, "device_array", device_array)
    monkeypatch.setattr(cuda, "external_stream", lambda x: Stream(cu.CUstream(x), external=True))
    monkeypatch.setattr(cuda, "gpus", [contextlib.nullcontext()])
    monkeypatch.setattr(driver, "ordinal_of", lambda address: 0)
    return functools.partial(device_array, (3,), np.dtype("f"), (4,))


class Foreign:
    def __init__(self, interface):
        self.__cuda_array_interface__ = interface


def result_like(array):
    return device_arrays.describe(array)[1].library.empty(array, (3,), (1,), np.dtype("f"))[0]


@pytest.mark.parametrize(("named", "expected"), [(None, 1), (1, 1), (2, 2), (4096, 4096)])
def test_a_result_names_a_stream_that_lives_as_long_as_it_does(numba_array, named, expected):
    given = Foreign(numba_array().__cuda_array_interface__ | {"stream": named})
    owner, result = weakref.ref(given), result_like(given)
    del given
    assert result.__cuda_array_interface__["stream"] == expected
    assert (owner() is not None) == (named == 4096)


@pytest.mark.filterwarnings("ignore:__int__ returned non-int")
@pytest.mark.parametrize(("handle", "expected"), [(None, 1), (0, 1), (4096, 4096)])
def test_a_result_does_not_keep_a_numba_array_alive(numba_array, handle, expected):
    given = numba_array(0 if handle is None else Stream(cu.CUstream(handle)))
    owner, result = weakref.ref(given), result_like(given)
    assert (result.stream is given.stream) == bool(handle)
    del given
    assert result.__cuda_array_interface__["stream"] == expected and owner() is None
