"""Small jobs on a device that need no formula: scratch memory, scattered copies and rescaling."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from symloss.runtime.cache import BUILDING
from symloss.runtime.cuda.arrays import Layout, Library
from symloss.runtime.cuda.driver import Device
from symloss.runtime.cuda.elements import INT64, Element
from symloss.runtime.cuda.primitives import Lanes, Load, Store
from symloss.runtime.cuda.source import Block, Code, Source
from symloss.runtime.graph import Type, Varies, variable

_WORDS = np.dtype(np.float64)
# Few enough that a launch with nothing to do is over at once.
_RESCALING_BLOCKS = 1024


class Channel:
    """One call's way to a device. It holds what it takes from the caller's allocator."""

    __slots__ = ("_arrays", "_library", "_like", "device", "stream")

    def __init__(self, device: Device, stream: int, library: Library, like: Any) -> None:
        self.device, self.stream, self._library, self._like = (device, stream, library, like)
        self._arrays: list[Any] = []

    def allocate(self, size: int) -> int:
        array, address = self._library.empty(self._like, (-(-size // 8),), (1,), _WORDS)
        self._arrays.append(array)
        return address

    def gather(self, addresses: np.ndarray, element: Element) -> np.ndarray:
        """The elements at these addresses, in an array of their shape."""
        size = addresses.size * element.size
        buffer = self.allocate(size)
        self._move(addresses, range(buffer, buffer + size, element.size), element)
        data = self.device.download(self.stream, buffer, size)
        self._arrays.pop()
        return element.decode(data).reshape(addresses.shape)

    def scatter(self, addresses: np.ndarray, element: Element, values: np.ndarray) -> None:
        data = element.encode(values)
        buffer = self.allocate(len(data))
        self.device.upload(self.stream, buffer, data)
        self._move(range(buffer, buffer + len(data), element.size), addresses, element)
        self._arrays.pop()

    def _move(self, sources: Any, targets: Any, element: Element) -> None:
        pairs, limits = (
            np.column_stack([np.ravel(sources), np.ravel(targets)]),
            self.device.limits,
        )
        table, block = self.allocate(pairs.nbytes), Block(limits.threads, limits.warp)
        self.device.upload(self.stream, table, INT64.encode(pairs))
        with BUILDING:
            launch = self.device.launcher(_move_code(block, element.bits), 1)
        launch(self.stream, {"table": table, "count": len(pairs)})
        self._arrays.pop()


@functools.cache
def _move_code(block: Block, element: Element) -> Code:
    source = Source(block)
    with source.loop("thread", source.parameter("count"), block.threads) as index:
        pair = f"{source.parameter('table')} + 16 * {index}"
        origin, target = (source.call(Load(INT64, None), f"{pair} + {x}") for x in (0, 8))
        source.do(Store(element, None), source.call(Load(element, None), origin), target)
    return source.code()


@functools.lru_cache(maxsize=256)
def rescaler(device: Device, array: Layout, factor: Layout) -> Callable[[int, int, int], None]:
    """A function of the stream and the two addresses."""
    count, element, limits = (math.prod(array.shape), array.element("array"), device.limits)
    block = Block(limits.threads, limits.warp)
    width = math.gcd(16 // element.size, count, array.misalignment // element.size)
    lanes = Lanes(width, slots=4, sure=1, span=block.threads * width)
    blocks = min(count // (lanes.slots * lanes.span) + 1, _RESCALING_BLOCKS)
    with BUILDING, device:
        code = _rescale_code(block, lanes, element, factor.element("factor"))
        launch = device.launcher(code, blocks)

    def run(stream: int, address: int, factor: int) -> None:
        with device:
            launch(stream, {"array": address, "factor": factor, "count": count, "blocks": blocks})

    return run


@functools.cache
def _rescale_code(block: Block, lanes: Lanes, element: Element, of_factor: Element) -> Code:
    source, type, tile = (Source(block), Type(element.dtype.name), lanes.slots * lanes.span)
    array, count, blocks = map(source.parameter, ("array", "count", "blocks"))
    x, factor = (variable(name, Varies.BY_SAMPLE, type) for name in ("x", "factor"))
    source.known[factor] = source.let(
        source.call(Load(of_factor, type), source.parameter("factor"))
    )
    first = f"block * {tile} + thread * {lanes.width}"
    with (
        source.when(f"{source.known[factor]} != 1"),
        source.loop(first, count, f"{blocks} * {tile}") as start,
    ):
        place = (f"{array} + {start} * {element.size}", element.size, f"{count} - {start}")
        source.known[x] = source.let(source.call(Load(element, type, lanes), *place))
        (product,), _ = source.evaluate_lanes(lanes, [x * factor], [], lambda node: None)
        source.do(Store(element, type, lanes), product, *place)
    return source.code()
