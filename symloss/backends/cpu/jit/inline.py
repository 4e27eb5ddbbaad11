"""An elementwise fast path as scalar LLVM IR, to be linked into users' code.

`sample(site, sink, *arrays, *numbers)` returns a struct of results. Where a run-time check fails,
it calls `rest`, which hands the sample to the runner. LLVM vectorises a loop around such a call
only if it is given masked vector variants of it.
"""

import contextlib
import ctypes
import functools
import math
from collections.abc import Iterator, Sequence

from llvmlite import ir

from symloss.backends.cpu.code import VOID, WORD
from symloss.backends.cpu.compile import Addresses, load
from symloss.backends.cpu.jit.runner import Step, spilled, write_call
from symloss.backends.cpu.simd import SIZES
from symloss.backends.llvm_printer import SCALARS, LlvmPrinter
from symloss.ir import ops
from symloss.ir.graph import Type
from symloss.ir.serialise import flatten
from symloss.passes.program import Program
from symloss.passes.runtime_checks import RuntimeCheck, Test
from symloss.passes.validation import WEIGHT

_WIDTHS = (2, 4, 8, 16)


class Inline:
    """A fast path that has passed its self-check, in a scalar and in a vectorised loop."""

    def __init__(self, program: Program) -> None:
        self.program, self.scalar = program, SCALARS[program.type]
        self.arrays = [x.name for x in program.arrays if x != WEIGHT]
        self.results = program.outputs[:-2]
        returned = ir.LiteralStructType([self.scalar] * len(self.results))
        inputs = [self.scalar] * (len(self.arrays) + len(program.numbers))
        self.signature = ir.FunctionType(returned, [WORD, WORD, *inputs])

        @functools.cache
        def check() -> InlineCheck:
            return InlineCheck(program)

        def write(module: ir.Module, prefix: str, avx512: bool) -> None:
            self._is_exercised = check().is_exercised
            self._write_loop(module, prefix)

        def run(addresses: Addresses) -> None:
            check().run(addresses("loop"))

        from symloss.backends.cpu.selfcheck.one_sample import InlineCheck

        graph, tests = flatten(program.outputs + program.checked), [x[1:] for x in program.checks]
        description = "inline", graph, tests, self.arrays, program.numbers, program.term is None
        addresses = load(repr((description, program.type)), write, run)
        # The check's verdict is cached with the machine code.
        self._is_exercised = bool(ctypes.CFUNCTYPE(ctypes.c_int64)(addresses("is_exercised"))())

    def write(self, module: ir.Module, prefix: str) -> ir.Function:
        """Add `sample`, with all that it calls."""
        program, rest = self.program, self._write_rest(module, prefix)
        builder = _new_function(module, self.signature, prefix + "sample", "alwaysinline")
        function, printer = builder.function, LlvmPrinter(builder)
        inputs = dict(zip((*self.arrays, *program.numbers), function.args[2:], strict=True))
        inputs[WEIGHT.name] = printer.constant(1, program.type)
        checks = list(program.checks)
        if program.general and program.term is not None:
            checks.append(RuntimeCheck(program.term, Test.FINITE))
        known: dict = {}
        *results, valid, flag = printer.evaluate(
            [*program.outputs, *(x.node for x in checks)],
            known,
            lambda node: inputs[node.data] if node.op is ops.INPUT else None,
        )[: len(program.outputs)]
        if program.term is not None:
            # Adding 0 turns -0 into 0.
            results[0] = builder.fadd(results[0], printer.constant(0, program.type))
        tests = [printer.constant(self._is_exercised, Type.BOOL), valid, builder.not_(flag)]
        tests += (_passes(printer, x, known[x.node]) for x in checks)

        start = builder.block
        with builder.if_then(builder.not_(functools.reduce(builder.and_, tests)), likely=False):
            returned = builder.call(rest, function.args[: len(rest.args)])
            others = [builder.extract_value(returned, i) for i in range(len(results))]
            branch = builder.block
        merged = [builder.phi(self.scalar) for _ in results]
        for phi, result, other in zip(merged, results, others, strict=True):
            phi.add_incoming(result, start)
            phi.add_incoming(other, branch)
        builder.ret(_struct(builder, merged))
        return function

    def _write_rest(self, module: ir.Module, prefix: str) -> ir.Function:
        """`rest(site, sink, *arrays)`. Its results are NaN if it has left an error in the sink."""
        arguments = self.signature.args[: 2 + len(self.arrays)]
        signature = ir.FunctionType(self.signature.return_type, arguments)
        builder = _new_function(module, signature, prefix + "rest", "noinline")
        function, (site, sink, *arrays) = builder.function, builder.function.args
        nan = self.scalar(math.nan)
        operands = [spilled(builder, x) for x in (*arrays, self.scalar(1))]
        outputs = [spilled(builder, nan) for _ in self.results]
        failed = write_call(builder, site, Step.GENERAL, operands + outputs, WORD(1), sink)
        builder.ret(
            _struct(builder, [builder.select(failed, nan, builder.load(x)) for x in outputs])
        )

        variants = [_write_variant(function, width) for width in _WIDTHS]
        kinds = "uu" + "v" * len(arrays)
        listed = ",".join(
            f"_ZGV_LLVM_M{width}{kinds}_{function.name}({variant.name})"
            for width, variant in zip(_WIDTHS, variants, strict=True)
        )
        # Of the caller's memory it touches only the sink, which is read atomically. llvmlite's own
        # `add` does not know these attributes.
        promises = "memory(inaccessiblemem: readwrite)", "willreturn"
        set.update(function.attributes, [*promises, f'"vector-function-abi-variant"="{listed}"'])
        keep(module, variants)
        return function

    def _write_loop(self, module: ir.Module, prefix: str) -> None:
        """For the self-check: `loop(site, sink, table, numbers, count)`, as a user would write it.

        The table has `count` numbers of each array, and then room for as many of each result.
        """
        verdict = _new_function(module, ir.FunctionType(WORD, []), prefix + "is_exercised")
        verdict.ret(WORD(int(self._is_exercised)))
        sample, pointer = self.write(module, prefix), self.scalar.as_pointer()
        signature = ir.FunctionType(VOID, [WORD, WORD, pointer, pointer, WORD])
        builder = _new_function(module, signature, prefix + "loop")
        site, sink, table, numbers, count = builder.function.args
        numbers = [
            builder.load(builder.gep(numbers, [WORD(i)])) for i in range(len(self.program.numbers))
        ]
        with _counting(builder, count) as index:
            places = [
                builder.gep(table, [builder.add(builder.mul(WORD(i), count), index)], inbounds=True)
                for i in range(len(self.arrays) + len(self.results))
            ]
            arrays = map(builder.load, places[: len(self.arrays)])
            returned = builder.call(sample, [site, sink, *arrays, *numbers])
            for position, place in enumerate(places[len(self.arrays) :]):
                builder.store(builder.extract_value(returned, position), place)
        builder.ret_void()


def keep(module: ir.Module, values: Sequence[ir.Value]) -> None:
    """Stop LLVM from dropping these globals while nothing uses them. Call it once for a module."""
    pointers = ir.Constant(ir.ArrayType(ir.PointerType(), len(values)), list(values))
    used = ir.GlobalVariable(module, pointers.type, "llvm.compiler.used")
    used.linkage, used.section, used.initializer = "appending", "llvm.metadata", pointers


def _new_function(
    module: ir.Module, signature: ir.FunctionType, name: str, *attributes: str
) -> ir.IRBuilder:
    function = ir.Function(module, signature, name)
    for attribute in ("nounwind", *attributes):
        function.attributes.add(attribute)
    return ir.IRBuilder(function.append_basic_block())


@contextlib.contextmanager
def _counting(builder: ir.IRBuilder, count: ir.Value) -> Iterator[ir.Value]:
    """A loop of at least one turn. Unlike those of `Code`, LLVM may vectorise it."""
    start, body, end = builder.block, builder.append_basic_block(), builder.append_basic_block()
    builder.branch(body)
    builder.position_at_end(body)
    index = builder.phi(WORD)
    yield index
    following = builder.add(index, WORD(1))
    index.add_incoming(WORD(0), start)
    index.add_incoming(following, builder.block)
    builder.cbranch(builder.icmp_signed("<", following, count), body, end)
    builder.position_at_end(end)


def _struct(builder: ir.IRBuilder, values: Sequence[ir.Value]) -> ir.Value:
    struct = ir.LiteralStructType([x.type for x in values])(None)
    for index, value in enumerate(values):
        struct = builder.insert_value(struct, value, index)
    return struct


def _passes(printer: LlvmPrinter, check: RuntimeCheck, value: ir.Value) -> ir.Value:
    """A run-time check of one value. `check_writer` makes the same tests of a whole chunk."""
    builder, type = printer.builder, check.node.type
    match check.test:
        case Test.HOLDS:
            return value
        case Test.NUMBER:
            return builder.fcmp_ordered("ord", value, value)
        case Test.FINITE:
            size = printer.intrinsic("fabs", value)
            return builder.fcmp_ordered("<", size, printer.constant(math.inf, type))
    integer = ir.IntType(8 * SIZES[type])
    bits, limit = (
        builder.bitcast(x, integer) for x in (value, printer.constant(check.limit, type))
    )
    if check.test is Test.ZERO_OR_AT_LEAST:
        return builder.icmp_unsigned(">=", *(builder.sub(x, integer(1)) for x in (bits, limit)))
    if check.test is Test.AT_LEAST:
        return builder.icmp_signed(">=", bits, limit)
    return builder.icmp_unsigned("<=", bits, limit)


def _write_variant(rest: ir.Function, width: int) -> ir.Function:
    """`rest` for the lanes of a mask. It is called for every vector, mostly with none."""
    scalars = rest.function_type.return_type.elements
    vector, mask_type = ir.VectorType(scalars[0], width), ir.VectorType(ir.IntType(1), width)
    returned = ir.LiteralStructType([vector] * len(scalars))
    signature = ir.FunctionType(returned, [WORD, WORD, *[vector] * len(rest.args[2:]), mask_type])
    builder = _new_function(rest.module, signature, f"{rest.name}_{width}", "alwaysinline")
    site, sink, *arrays, mask = builder.function.args
    slots = [spilled(builder, vector(None)) for _ in scalars]
    bits = builder.bitcast(mask, ir.IntType(width))
    with (
        builder.if_then(builder.icmp_unsigned("!=", bits, bits.type(0)), likely=False),
        _counting(builder, WORD(width)) as lane,
        builder.if_then(builder.extract_element(mask, lane)),
    ):
        results = builder.call(
            rest, [site, sink, *(builder.extract_element(x, lane) for x in arrays)]
        )
        for index, slot in enumerate(slots):
            result = builder.extract_value(results, index)
            builder.store(builder.insert_element(builder.load(slot), result, lane), slot)
    builder.ret(_struct(builder, [builder.load(x) for x in slots]))
    return builder.function
