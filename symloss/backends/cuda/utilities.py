"""Kernels that need no formula: gather and scatter, rescaling, and the test for float32's range.

Each is compared with NumPy when it is compiled.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from symloss.backends.cuda.channel import Channel
from symloss.backends.cuda.device_arrays import ArrayLayout
from symloss.backends.cuda.device_primitives import Load, Store, ThreadElements
from symloss.backends.cuda.elements import FLOAT64, INT64, ElementType
from symloss.backends.cuda.operands import Axes, Placed, Sample
from symloss.backends.cuda.source import KernelCode, KernelSource, ThreadBlock
from symloss.backends.selfcheck.expected import require_same
from symloss.backends.strides import axis_order, merged_axes
from symloss.calls.float32_range import overflows, underflows
from symloss.ir.graph import Type, Varies, variable

# run(stream, the address of an array, the address of one number)
type Utility = Callable[[int, int, int], None]

# Few enough that a launch with nothing to do is over at once.
_MOST_BLOCKS = 1024


def gather(channel: Channel, addresses: np.ndarray, element: ElementType) -> np.ndarray:
    """The elements at these addresses, in an array of their shape."""
    channel, count = channel.temporary(), addresses.size
    buffer = channel.allocate(count * element.size)
    _copy(channel, addresses, buffer + element.size * np.arange(count), element.bits)
    return channel.get(element, buffer, count).reshape(addresses.shape)


def scatter(
    channel: Channel, addresses: np.ndarray, element: ElementType, values: np.ndarray
) -> None:
    channel = channel.temporary()
    buffer = channel.put(element, values)
    _copy(channel, buffer + element.size * np.arange(addresses.size), addresses, element.bits)


def _copy(channel: Channel, sources: Any, targets: Any, bits: ElementType) -> None:
    code = _copy_code(_block(channel), bits)

    def run(sources: Any, targets: Any) -> None:
        pairs = np.column_stack([np.ravel(sources), np.ravel(targets)])
        values = {"table": channel.put(INT64, pairs), "count": len(pairs)}
        channel.device.launcher(code, 1)(channel.stream, values)

    def check() -> None:
        values = np.arange(-3, code.block.threads).astype(bits.name)
        first, second = channel.put(bits, values), channel.put(bits, 0 * values)
        offsets = bits.size * np.arange(len(values))
        run(first + offsets[::-1], second + offsets)
        require_same("the copy on the GPU", channel.get(bits, second, len(values)), values[::-1])

    channel.load([code], check)
    run(sources, targets)


@functools.cache
def _copy_code(block: ThreadBlock, bits: ElementType) -> KernelCode:
    source = KernelSource(block)
    with source.loop("thread", source.parameter("count"), block.threads) as index:
        pair = f"{source.parameter('table')} + 16 * {index}"
        origin, target = (source.call(Load(INT64, None), f"{pair} + {x}") for x in (0, 8))
        source.do(Store(bits, None), source.call(Load(bits, None), origin), target)
    return source.code()


def rescaler(channel: Channel, array: ArrayLayout, factor: ArrayLayout) -> Utility:
    """A function that multiplies a dense array by the number, in place."""
    count, element, of_factor = math.prod(array.shape), array.element("array"), factor.element("")
    device, block = channel.device, _block(channel)
    width = math.gcd(16 // element.size, count, array.misalignment // element.size)
    lanes = ThreadElements(width, slots=4, sure=1, span=block.threads * width)
    code, tile = _rescale_code(block, lanes, element, of_factor), lanes.slots * lanes.span

    def utility(count: int) -> Utility:
        blocks = min(count // tile + 1, _MOST_BLOCKS)
        launch, fixed = device.launcher(code, blocks), {"count": count, "blocks": blocks}
        return lambda stream, array, by: launch(stream, {"array": array, "factor": by, **fixed})

    def check() -> None:
        values = element.rounded(np.linspace(-5, 9, tile + width))
        address = channel.put(element, values)
        utility(len(values))(channel.stream, address, channel.put(of_factor, 3))
        found, by = channel.get(element, address, len(values)), of_factor.rounded(np.array(3))
        right = element.rounded(values.astype(element.dtype) * by.astype(element.dtype))
        require_same("the rescaling on the GPU", found, right)

    channel.load([code], check)
    return utility(count)


@functools.cache
def _rescale_code(
    block: ThreadBlock, lanes: ThreadElements, element: ElementType, of_factor: ElementType
) -> KernelCode:
    source, type, tile = KernelSource(block), Type(element.dtype.name), lanes.slots * lanes.span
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


def range_tester(channel: Channel, array: ArrayLayout, with_overflow: bool) -> Utility:
    """A function that sets an int64 to 1 if float32 would lose an element of a float64 array."""
    placed, block = Placed("array", FLOAT64, array.strides), _block(channel)
    lengths = merged_axes(array.shape, [array.strides], axis_order(len(array.shape), "C"))
    code = _range_code(block, len(lengths), with_overflow)

    def utility(axes: Axes, count: int) -> Utility:
        blocks = min(count // block.threads + 1, channel.device.limits.most_blocks, _MOST_BLOCKS)
        launch = channel.device.launcher(code, blocks)
        fixed = {"count": count, "blocks": blocks, **axes.values}
        return lambda stream, array, flag: launch(stream, {"array": array, "flag": flag, **fixed})

    def check() -> None:
        count = 3 if lengths else 1
        run = utility(Axes.linear(len(lengths), [Placed("array", FLOAT64, (8,))]), count)
        cases = dict.fromkeys([0, -1e-37, 3e38, math.inf, math.nan], False)
        for value, is_lost in (cases | {-1e-60: True, 1e-40: True, 1e60: with_overflow}).items():
            flag = channel.put(INT64, 0)
            run(channel.stream, channel.put(FLOAT64, [1, 1, value][-count:]), flag)
            require_same("the range test on the GPU", channel.get(INT64, flag, 1), [is_lost])

    channel.load([code], check)
    return utility(Axes.of(lengths, [placed]), math.prod(array.shape))


@functools.cache
def _range_code(block: ThreadBlock, rank: int, with_overflow: bool) -> KernelCode:
    source, x = KernelSource(block), variable("array", Varies.BY_SAMPLE, Type.FLOAT64)
    operands = {"array": Placed("array", FLOAT64, ()).operand}
    is_lost = underflows(x) | overflows(x) if with_overflow else underflows(x)
    first, stride = f"block * {block.threads} + thread", source.parameter("blocks")
    with (
        source.loop(first, source.parameter("count"), f"{stride} * {block.threads}") as number,
        source.when(*source.evaluate([is_lost], Sample(source, operands, rank, number).fetch)),
    ):
        source.do(Store(INT64, None), 1, source.parameter("flag"))
    return source.code()


def _block(channel: Channel) -> ThreadBlock:
    return ThreadBlock(channel.device.limits.threads, channel.device.limits.warp)
