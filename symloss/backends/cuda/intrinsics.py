"""The primitives as Numba intrinsics, which write NVVM's dialect of LLVM IR."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba.cuda import cgutils, types
from numba.cuda.extending import intrinsic

from symloss.backends.cuda import device_primitives
from symloss.backends.cuda.memory import INT, WORD, Memory
from symloss.backends.cuda.nvvm_printer import NvvmPrinter
from symloss.backends.llvm_printer import SCALARS
from symloss.ir.graph import Node, Type, walk

_NUMBA_TYPES = {
    SCALARS[Type.BOOL]: types.boolean,
    SCALARS[Type.FLOAT32]: types.float32,
    SCALARS[Type.FLOAT64]: types.float64,
    WORD: types.int64,
}
_SHARED_SPACE = 3
_FARTHEST = 1 << 30


def as_intrinsic(primitive: device_primitives.DevicePrimitive) -> Callable[..., Any]:
    def define(typing_context: Any, arguments: Any) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
            given = [
                context.cast(builder, value, type, types.int64)
                if isinstance(type, types.Integer)
                else _unpacked(builder, value, type)
                for value, type in zip(
                    cgutils.unpack_tuple(builder, values[0], len(arguments)), arguments, strict=True
                )
            ]
            result = _write(primitive, NvvmPrinter(builder), *given)
            return _packed(context, builder, result, signature.return_type)

        return _result_type(primitive, arguments)(arguments), generate

    return intrinsic(define)


def _unpacked(builder: ir.IRBuilder, value: ir.Value, type: Any) -> Any:
    return cgutils.unpack_tuple(builder, value) if isinstance(type, types.BaseTuple) else value


def _packed(context: Any, builder: ir.IRBuilder, result: Any, type: Any) -> ir.Value:
    if not isinstance(type, types.BaseTuple):
        return context.get_dummy_value() if result is None else result
    parts = [_packed(context, builder, *pair) for pair in zip(result, type, strict=True)]
    return context.make_tuple(builder, type, parts)


def _result_type(primitive: device_primitives.DevicePrimitive, arguments: Sequence[Any]) -> Any:
    def of(type: Type | None, count: int | None) -> Any:
        scalar = _NUMBA_TYPES[WORD if type is None else SCALARS[type]]
        return scalar if count is None else types.UniTuple(scalar, count)

    match primitive:
        case device_primitives.Compute(graph, count):
            counts = [count] * primitive.unmerged + [None] * len(graph.outputs)
            return types.Tuple([of(x.type, n) for x, n in zip(graph.outputs, counts, strict=False)])
        case device_primitives.Load(_, type, lanes):
            return of(type, len(lanes.offsets) if lanes else None)
        case device_primitives.Inside(lanes) | device_primitives.At(lanes):
            return of(Type.BOOL, len(lanes.offsets))
        case device_primitives.Shuffle():
            return types.Tuple(list(arguments)[2:])
        case device_primitives.SharedMemory() | device_primitives.AtomicIncrement():
            return types.int64
    return types.none


@functools.singledispatch
def _write(primitive: Any, printer: NvvmPrinter, *arguments: Any) -> Any:
    raise NotImplementedError(f"{primitive!r} has no device code")


@_write.register
def _compute(primitive: device_primitives.Compute, printer: NvvmPrinter, *inputs: Any) -> Any:
    graph, count, merge = (
        primitive.graph,
        primitive.count,
        primitive.merge or device_primitives.Graph((), ()),
    )
    given = dict(zip(graph.inputs, inputs, strict=True))
    if count is None:
        return printer.evaluate(graph.outputs, given)
    tuples = {node: values for node, values in given.items() if isinstance(values, list)}
    common = {node: value for node, value in given.items() if node not in tuples}
    varying: set[Node] = set(tuples)
    for node in walk(graph.outputs):
        if node in varying or varying.intersection(node.args):
            varying.add(node)
        else:
            printer.evaluate([node], common)

    elements: list[list[ir.Value]] = []

    # States merge as soon as they can, so that few are live at a time.
    def merged(start: int, stop: int) -> list[ir.Value]:
        if stop - start == 1:
            own = {node: values[start] for node, values in tuples.items()}
            outputs = printer.evaluate(graph.outputs, common | own)
            elements.append(outputs[: primitive.unmerged])
            return outputs[primitive.unmerged :]
        middle = (start + stop) // 2
        halves = merged(start, middle) + merged(middle, stop)
        return printer.evaluate(merge.outputs, dict(zip(merge.inputs, halves, strict=True)))

    state = merged(0, count)
    return [*zip(*elements, strict=True), *state]


@_write.register
def _load(primitive: device_primitives.Load, printer: NvvmPrinter, *place: ir.Value) -> Any:
    return Memory(printer, primitive).load(*place)


@_write.register
def _store(primitive: device_primitives.Store, printer: NvvmPrinter, *arguments: Any) -> None:
    Memory(printer, primitive).store(*arguments)


@_write.register
def _inside(primitive: device_primitives.Inside, printer: NvvmPrinter, left: ir.Value) -> Any:
    width, slots, sure, span = primitive.lanes
    tests = [printer.constant(True, Type.BOOL)] * sure
    tests += [printer.builder.icmp_signed("<", WORD(i * span), left) for i in range(sure, slots)]
    return [test for test in tests for _ in range(width)]


@_write.register
def _at(primitive: device_primitives.At, printer: NvvmPrinter, offset: ir.Value) -> Any:
    # The offset is cut to 32 bits, since a 64-bit comparison takes two instructions.
    builder = printer.builder
    is_near = builder.icmp_unsigned("<", offset, WORD(_FARTHEST))
    short = builder.select(is_near, builder.trunc(offset, INT), INT(-1))
    return [builder.icmp_signed("==", short, INT(x)) for x in primitive.lanes.offsets]


@_write.register
def _shuffle(
    primitive: device_primitives.Shuffle,
    printer: NvvmPrinter,
    lane: ir.Value,
    source: ir.Value,
    *state: ir.Value,
) -> Any:
    builder, together = printer.builder, primitive.together
    first = builder.trunc(builder.and_(lane, WORD(31 & -together)), INT)
    mask = builder.shl(INT((1 << together) - 1), first)
    options = builder.trunc(source, INT), INT(31)

    def moved(value: ir.Value) -> ir.Value:
        if value.type == SCALARS[Type.BOOL]:
            return builder.icmp_unsigned("!=", moved(builder.zext(value, INT)), INT(0))
        if value.type == SCALARS[Type.FLOAT64]:
            pair = builder.bitcast(value, ir.VectorType(INT, 2))
            halves = [moved(builder.extract_element(pair, INT(i))) for i in range(2)]
            return builder.bitcast(printer.vector(halves), value.type)
        result = ir.LiteralStructType([INT, SCALARS[Type.BOOL]])
        bits = builder.bitcast(value, INT)
        received = printer.call("llvm.nvvm.shfl.sync.i32", result, mask, INT(0), bits, *options)
        return builder.bitcast(builder.extract_value(received, 0), value.type)

    return [moved(value) for value in state]


@_write.register
def _shared(
    primitive: device_primitives.SharedMemory, printer: NvvmPrinter, *rank: ir.Value
) -> Any:
    builder, byte = printer.builder, ir.IntType(8)
    memory = builder.module.globals.get("shared_memory")
    if memory is None:
        array = ir.ArrayType(byte, 0)
        memory = ir.GlobalVariable(builder.module, array, "shared_memory", _SHARED_SPACE)
        memory.align = 16
    address = builder.ptrtoint(builder.addrspacecast(memory, byte.as_pointer()), WORD)
    if not rank:
        return address
    return printer.ptx("mapa.u64 $0, $1, $2;", "=l,l,r", WORD, address, builder.trunc(*rank, INT))


@_write.register
def _cluster_barrier(primitive: device_primitives.ClusterBarrier, printer: NvvmPrinter) -> None:
    printer.ptx("barrier.cluster.arrive; barrier.cluster.wait;", "~{memory}", ir.VoidType())


@_write.register
def _increment(
    primitive: device_primitives.AtomicIncrement, printer: NvvmPrinter, address: ir.Value
) -> Any:
    pointer = printer.builder.inttoptr(address, WORD.as_pointer())
    return printer.builder.atomic_rmw("add", pointer, WORD(1), "monotonic")
