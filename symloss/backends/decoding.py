"""LLVM IR that converts an element of any real dtype to a float or a label, on every backend."""

import numpy as np
from llvmlite import ir

from symloss.backends.llvm_printer import SCALARS, LlvmPrinter, mangled
from symloss.ir.graph import Type

# What a label becomes if it is no int64. No row is that long, and it cannot be ignored.
BAD_LABEL = -(2**63)
_INT, _WORD = ir.IntType(32), ir.IntType(64)


def converted(printer: LlvmPrinter, bits: ir.Value, source: np.dtype, target: np.dtype) -> ir.Value:
    """The source's values, given as their bits, in the target's dtype: a float, or a label."""
    builder = printer.builder
    if not source.isnative:
        bits = printer.call(f"llvm.bswap.{mangled(bits.type)}", bits.type, bits)
    if source.kind == "b":
        bits = builder.icmp_unsigned("!=", bits, bits.type(None))
    if target.kind == "b":
        return bits
    if target.kind == "i":
        return _label(printer, bits, source)
    floats = printer.shaped(SCALARS[Type(target.name)])
    if source.kind != "f":
        return (builder.sitofp if source.kind == "i" else builder.uitofp)(bits, floats)
    resize = builder.fpext if source.itemsize < target.itemsize else builder.fptrunc
    return resize(_float(printer, bits, source), floats)


def _float(printer: LlvmPrinter, bits: ir.Value, source: np.dtype) -> ir.Value:
    builder = printer.builder
    if source.itemsize > 2:
        return builder.bitcast(bits, printer.shaped(SCALARS[Type(source.name)]))
    # Not every CPU converts float16, so its fields are moved into a float32 and rescaled.
    extended = builder.sext(bits, printer.shaped(_INT))
    sign = builder.and_(extended, printer.literal(_INT, -(2**31)))
    size = builder.and_(extended, printer.literal(_INT, 0x7FFF))
    special = builder.icmp_signed(">=", size, printer.literal(_INT, 0x7C00))
    top = builder.select(special, printer.literal(_INT, 0x7F800000), printer.literal(_INT, 0))
    moved = builder.or_(builder.or_(sign, top), builder.shl(size, printer.literal(_INT, 13)))
    unscaled = builder.bitcast(moved, printer.shaped(ir.FloatType()))
    return builder.fmul(unscaled, printer.constant(2**112, Type.FLOAT32))


def _label(printer: LlvmPrinter, bits: ir.Value, source: np.dtype) -> ir.Value:
    builder, words = printer.builder, printer.shaped(_WORD)
    if source.kind == "i":
        return builder.sext(bits, words)
    if source.kind == "f":
        value = builder.fpext(_float(printer, bits, source), printer.shaped(SCALARS[Type.FLOAT64]))
        size = printer.call(f"llvm.fabs.{mangled(value.type)}", value.type, value)
        fits = builder.fcmp_ordered("<", size, printer.constant(2**63, Type.FLOAT64))
        label = builder.fptosi(builder.select(fits, value, value.type(None)), words)
        exact = builder.fcmp_ordered("==", builder.sitofp(label, value.type), value)
    else:
        label = builder.zext(bits, words)
        exact = builder.icmp_signed(">=", label, words(None))
    return builder.select(exact, label, printer.literal(_WORD, BAD_LABEL))
