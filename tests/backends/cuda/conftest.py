"""Two devices for the same tests: Numba's simulator, and a GPU where there is one.

The simulated device runs the very source that a GPU compiles. It has NumPy bodies for the
primitives, refuses any access outside an array or out of alignment, and has warps of four lanes,
so that rows of a few hundred elements reach every schedule.
"""

import contextlib
import ctypes
import dataclasses
import functools
import sys
import threading
import weakref

import numpy as np
import pytest

pytest.importorskip("numba_cuda")

from numba import cuda
from numba.cuda.simulator.kernel import FakeCUDAKernel

from symloss import interpret
from symloss.backends.cuda import channel, device_arrays, dispatch, driver, launches
from symloss.backends.cuda.device_arguments import extent
from symloss.backends.cuda.elements import ELEMENTS
from symloss.backends.cuda.geometry import Limits
from symloss.backends.cuda.mailbox import MAILBOX_WORDS
from symloss.backends.cuda.reduction_order import by_halves
from symloss.backends.decoding import BAD_LABEL
from symloss.errors import InputError
from symloss.functions import exp
from symloss.ir import signature as s
from symloss.ir.formula import Formula
from symloss.ir.ops import uncancelled
from symloss.runtime.kernel import Kernel
from symloss.system import cache

SMALL = Limits(
    cluster=2,
    warp=4,
    threads=8,
    most_threads=16,
    most_blocks=2,
    row_words=8,
    many_samples=8,
)
# The memory that simulated kernels may touch, by its address.
ALLOCATIONS = weakref.WeakValueDictionary()


def allocate(size):
    # A GPU's allocator hands out used memory, so what is never written must not look right.
    padded = np.full(size + 16, 0x7B, np.uint8)
    memory = padded[-padded.ctypes.data % 16 :][:size]
    ALLOCATIONS[memory.ctypes.data] = memory
    return memory


def bytes_at(address, size, alignment=1):
    assert address % alignment == 0, "a misaligned access"
    # A snapshot, as the simulator's threads would disturb one another's iteration.
    for reference in ALLOCATIONS.valuerefs():
        start, memory = reference.key, reference()
        if memory is not None and start <= address and address + size <= start + memory.size:
            return memory[address - start :][:size]
    raise AssertionError("an access out of bounds")


@dataclasses.dataclass
class DeviceArray:
    """Any strided view of a device's memory, as a library that symloss does not know has it."""

    owner: object
    address: int
    shape: tuple
    strides: tuple
    type_name: str
    read_only: bool = False
    stream: int | None = None

    @property
    def dtype(self):
        return pytest.importorskip("ml_dtypes").bfloat16(0).dtype

    @property
    def __cuda_array_interface__(self):
        return {
            "version": 3,
            "data": (self.address, self.read_only),
            "typestr": "<V2" if self.type_name == "bfloat16" else np.dtype(self.type_name).str,
            "shape": self.shape,
            "strides": self.strides,
            "stream": self.stream,
        }


class Launch:
    """The primitives of one launch. A cluster is one simulated block, with a row per real one."""

    def __init__(self, code):
        self.shared = [allocate(code.shared_bytes) for _ in range(code.block.cluster)]
        self.barriers, self.shown, self.lock = {}, {}, threading.Lock()

    def implement(self, primitive):
        method = getattr(self, type(primitive).__name__.lower())
        return lambda arguments: method(primitive, *arguments)

    def compute(self, primitive, *inputs):
        graph, count, merge = primitive.graph, primitive.count, primitive.merge
        outputs = self.evaluate(graph, inputs)
        if count is None:
            return [x[()] for x in outputs]
        outputs = [np.broadcast_to(x, count) for x in outputs]
        kept, state = outputs[: primitive.unmerged], outputs[primitive.unmerged :]
        if state:
            state = by_halves(lambda a, b: self.evaluate(merge, [*a, *b]), state)
        return [*kept, *(x[()] for x in state)]

    def evaluate(self, graph, inputs):
        named = {node.data: x for node, x in zip(graph.inputs, inputs, strict=True)}
        return interpret.evaluate(graph.outputs, named)

    def slots(self, access, address, step=0, left=0):
        width, slots, sure, span = access.lanes or (1, 1, 1, 0)
        size = width * access.element.size
        assert width == 1 or step == access.element.size
        for slot in range(slots):
            inside = slot < sure or slot * span < left
            yield (
                bytes_at(address + slot * span * step, size, min(size, 16))
                if inside
                else np.zeros(size, np.uint8)
            )

    def load(self, access, *place):
        values = access.element.decode(np.concatenate(list(self.slots(access, *place))).tobytes())
        with np.errstate(all="ignore"):
            converted = values.astype(access.type.value if access.type else np.int64)
        if access.type is None:
            converted = np.where(converted == values, converted, BAD_LABEL)
        return converted if access.lanes else converted[0] if access.type else int(converted[0])

    def store(self, access, values, *place):
        slots = list(self.slots(access, *place))
        data = np.frombuffer(access.element.encode(values), np.uint8)
        for slot, part in zip(slots, np.split(data, len(slots)), strict=True):
            slot[:] = part

    def inside(self, primitive, left):
        width, slots, sure, span = primitive.lanes
        return np.repeat([slot < sure or slot * span < left for slot in range(slots)], width)

    def at(self, primitive, offset):
        return np.equal(primitive.lanes.offsets, offset)

    def shuffle(self, primitive, lane, source, *state):
        thread, together = threading.current_thread().thread_id, primitive.together
        assert source // together == lane // together, "a shuffle from a lane that takes no part"
        barrier = self.barriers.setdefault(
            (together, thread // together), threading.Barrier(together)
        )
        self.shown[thread] = state
        barrier.wait(30)
        state = self.shown[thread - lane + source]
        barrier.wait(30)
        return state

    def sharedmemory(self, primitive, rank=None):
        own = threading.current_thread().threadIdx.y
        return self.shared[own if rank is None else rank].ctypes.data

    def clusterbarrier(self, primitive):
        threading.current_thread().syncthreads()

    def atomicincrement(self, primitive, address):
        with self.lock:
            counter = bytes_at(address, 8, 8).view(np.int64)
            counter += 1
            return int(counter[0]) - 1


class SimulatedDevice(contextlib.nullcontext):
    limits, capability = SMALL, (0, 0)

    def __init__(self, ordinal):
        super().__init__()
        self.functions = {}
        self._memory = allocate(8 * MAILBOX_WORDS)
        self._memory[:] = 0
        self.mailbox_address = self._memory.ctypes.data
        self.mailbox = (ctypes.c_int64 * MAILBOX_WORDS).from_address(self.mailbox_address)

    def compile(self, code):
        return b""

    def load(self, cubin, shared_bytes):
        return cubin

    def launcher(self, code, blocks):
        assert code in self.functions
        threads, _, cluster, _ = code.block
        index = f"(cuda.blockIdx.x * {cluster} + cuda.threadIdx.y)"
        code = dataclasses.replace(code, text=code.text.replace("cuda.blockIdx.x", index))

        def launch(stream, values):
            kernel = FakeCUDAKernel(code.function(cuda, Launch(code).implement), device=False)
            types = {None: int} | {x: np.dtype(x.value).type for x in code.parameters.values() if x}
            arguments = [types[type](values[key]) for key, type in code.parameters.items()]
            kernel[blocks // cluster, (threads, cluster)](*arguments)

        return launch

    def upload(self, stream, address, data):
        bytes_at(address, len(data))[:] = np.frombuffer(data, np.uint8)

    def download(self, stream, address, size):
        return bytes_at(address, size).tobytes()

    def clear(self, stream, address, size):
        bytes_at(address, size)[:] = 0

    def is_capturing(self, stream):
        return False

    def synchronize(self):
        pass

    def joined(self, stream, others):
        return self


class Target:
    """Moves arrays, with their strides and their offsets from 16 bytes, to a device and back."""

    def __init__(self, limits, allocate):
        self.limits, self.allocate = limits, allocate

    @property
    def device(self):
        return dispatch._device(0)

    def put(self, array, type_name=None):
        if not isinstance(array, np.ndarray):
            return tuple(map(self.put, array)) if isinstance(array, tuple) else array
        if type_name:
            element = ELEMENTS[type_name]
            bits = np.frombuffer(element.encode(array), element.bits.name).reshape(array.shape)
            return dataclasses.replace(self.put(bits), type_name=type_name)
        low, high = np.lib.array_utils.byte_bounds(array)
        offset = 0 if array.base is None else (low - array.base.ctypes.data) % 16
        owner, start = self.allocate(offset + (high - low if array.size else 0))
        if array.size:
            with self.device:
                self.device.upload(0, start + offset, ctypes.string_at(low, high - low))
        address = start + offset + array.ctypes.data - low
        return DeviceArray(owner, address, array.shape, array.strides, array.dtype.name)

    def get(self, result):
        if isinstance(result, tuple):
            return tuple(map(self.get, result))
        address, layout = device_arrays.describe(result)
        element, (low, high) = layout.element(""), extent(layout)
        if not all(layout.shape):
            return np.empty(layout.shape, element.name)
        with self.device:
            data = self.device.download(0, address + low, high - low)
        bits = np.ndarray(layout.shape, element.bits.name, data, -low, layout.strides)
        return element.decode(bits.tobytes()).reshape(layout.shape)

    def run(self, method, *given, **options):
        """The method's results on the device, for arguments and results on the host."""
        options = {name: self.put(x) for name, x in options.items()}
        results = self.get(method(*map(self.put, given), **options))
        dispatch.synchronize()
        return results


def simulated_memory(size):
    memory = allocate(size)
    return memory, memory.ctypes.data


def simulated_empty(like, shape, strides, dtype):
    memory, address = simulated_memory(int(np.prod(shape)) * dtype.itemsize)
    steps = tuple(x * dtype.itemsize for x in strides)
    return DeviceArray(memory, address, shape, steps, dtype.name), address


def gpu_memory(size):
    array = cuda.device_array(max(size, 1), np.uint8)
    return array, array.__cuda_array_interface__["data"][0]


@functools.cache
def has_gpu():
    return cuda.is_available()


@pytest.fixture
def gpu():
    if not has_gpu():
        pytest.skip("there is no GPU")
    yield Target(dispatch._device(0).limits, gpu_memory)
    with contextlib.suppress(InputError):
        dispatch.synchronize()


@pytest.fixture
def simulator(monkeypatch):
    monkeypatch.setattr(driver, "Device", SimulatedDevice)
    monkeypatch.setattr(driver, "ordinal_of", lambda address: 0)
    monkeypatch.setattr(
        device_arrays, "_INTERFACE", device_arrays._INTERFACE._replace(empty=simulated_empty)
    )
    monkeypatch.setattr(dispatch, "_DEVICES", {})
    monkeypatch.setattr(dispatch, "_PLANS", {})
    # The self-check would make every test several times slower, so all code counts as cached.
    monkeypatch.setattr(channel, "stored", lambda key: b"")
    # The simulator's scheduler spins, and would otherwise keep the interpreter for 5 ms a time.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield Target(SMALL, simulated_memory)
    sys.setswitchinterval(interval)


@pytest.fixture
def unchecked(request, monkeypatch, tmp_path):
    """An empty cache, whose folder it returns. All code is new, in the simulator too."""
    device = request.getfixturevalue("target" if "target" in request.fixturenames else "gpu").device
    monkeypatch.setenv("SYMLOSS_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(channel, "stored", cache.stored)
    monkeypatch.setattr(device, "functions", {})
    monkeypatch.setattr(dispatch, "_PLANS", {})
    return tmp_path / "machine-code"


@pytest.fixture
def sweeps(monkeypatch):
    """Every sweep that is planned from here on."""
    planned, write = [], launches.sweep_code
    monkeypatch.setattr(launches, "sweep_code", lambda sweep: planned.append(sweep) or write(sweep))
    monkeypatch.setattr(dispatch, "_PLANS", {})
    return planned


@pytest.fixture(scope="session")
def cancelling():
    """e^x - 1 - x as typed: the working dtype serves large x, twice that small x, Arb tiny x."""
    signature = s.Signature("cancelling", (s.Array("x", s.REAL),), (), ("x",))
    functions = (
        lambda x: uncancelled(exp(x) - 1 - x, exp(x) / 4),
        lambda x: [uncancelled(exp(x) - 1, exp(x) / 4)],
        lambda x: [exp(x)],
        lambda x, v: [exp(x) * v],
    )
    return Kernel(Formula.trace(signature, *functions))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=["simulator", "gpu"])
def target(request):
    return request.getfixturevalue(request.param)
