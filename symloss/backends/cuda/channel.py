"""What one call uses of a device: a stream, scratch memory, and kernels that have been checked."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symloss.backends.cuda.compile import cache_key
from symloss.backends.cuda.device_arrays import Library
from symloss.backends.cuda.driver import Device
from symloss.backends.cuda.elements import ElementType
from symloss.backends.cuda.source import KernelCode
from symloss.errors import InputError
from symloss.system.cache import BUILDING, store, stored

_WORDS = np.dtype(np.float64)


class Channel:
    """Memory comes from the allocator of the array `like`, and lives as long as the channel."""

    __slots__ = ("_arrays", "_library", "_like", "device", "stream")

    def __init__(self, device: Device, library: Library, like: Any) -> None:
        self.device, self._library, self._like = device, library, like
        self.stream = library.stream(like)
        self._arrays: list[Any] = []

    def temporary(self) -> Channel:
        """A channel on the same stream, for memory that can be freed sooner."""
        return Channel(self.device, self._library, self._like)

    def allocate(self, size: int) -> int:
        array, address = self._library.empty(self._like, (-(-size // 8),), (1,), _WORDS)
        self._arrays.append(array)
        return address

    def put(self, element: ElementType, values: Any) -> int:
        """The address of a copy of these values on the device, in C order."""
        data = element.encode(values)
        self.device.upload(self.stream, address := self.allocate(len(data)), data)
        return address

    def get(self, element: ElementType, address: int, count: int) -> np.ndarray:
        """So many elements from the device, after waiting for the stream."""
        return element.decode(self.device.download(self.stream, address, count * element.size))

    def load(self, codes: Sequence[KernelCode], check: Callable[[], None]) -> None:
        """Make these kernels ready to launch. Newly compiled ones are kept if `check` passes."""
        device, compiled = self.device, {}
        with BUILDING:
            missing = [x for x in codes if x not in device.functions]
            try:
                for code in missing:
                    key = cache_key(code, device.capability)
                    if (cubin := stored(key)) is None:
                        self._refuse_capture()
                        cubin = compiled[key] = device.compile(code)
                    device.functions[code] = device.load(cubin, code.shared_bytes)
                if compiled:
                    check()
            except BaseException:
                for code in missing:
                    device.functions.pop(code, None)
                raise
        for key, cubin in compiled.items():
            store(key, cubin)

    def _refuse_capture(self) -> None:
        if self.device.is_capturing(self.stream):
            raise InputError(
                "this call needs new GPU code, which cannot be checked while a CUDA graph is being "
                "captured: make the same call once before capturing"
            )
