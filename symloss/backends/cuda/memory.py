"""Loads and stores of up to 16 bytes at a time, with the conversions on either side of them."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from llvmlite import ir

from symloss.backends.cuda.device_primitives import Access
from symloss.backends.cuda.nvvm_printer import NvvmPrinter
from symloss.backends.decoding import converted
from symloss.backends.llvm_printer import SCALARS
from symloss.ir.graph import Type

INT, WORD = ir.IntType(32), ir.IntType(64)
_FLOATS = {4: SCALARS[Type.FLOAT32], 8: SCALARS[Type.FLOAT64]}
_GENERIC_SPACE, _GLOBAL_SPACE = 0, 1


class Memory:
    def __init__(self, printer: NvvmPrinter, access: Access) -> None:
        self.printer, self.builder, self.element = (printer, printer.builder, access.element)
        self.lanes, self.dtype = access.lanes, np.dtype(access.type.value if access.type else "q")
        self.space = _GENERIC_SPACE if access.is_shared else _GLOBAL_SPACE
        self.width, self.bits = (access.lanes.width if access.lanes else 1, self.element.size * 8)
        self.alignment = min(self.width * self.element.size, 16)
        # Elements under 32 bits are loaded and stored as packed 32-bit words.
        total = self.width * self.bits
        word = ir.IntType(max(self.bits, min(total, 32)))
        self.packet = word if total == word.width else ir.VectorType(word, total // word.width)

    def load(self, address: ir.Value, *extent: ir.Value) -> Any:
        builder = self.builder
        if self.lanes is None:
            return self._decoded(builder.load(self._pointer(address), align=self.alignment))
        packets = []
        for slot in range(self.lanes.slots):
            before = builder.block
            with self._slot(slot, address, *extent) as pointer:
                packet, inside = (builder.load(pointer, align=self.alignment), builder.block)
            if inside is not before:
                loaded, packet = packet, builder.phi(self.packet)
                packet.add_incoming(loaded, inside)
                packet.add_incoming(self.packet(None), before)
            packets.append(packet)
        return [self._decoded(bits) for packet in packets for bits in self._split(packet)]

    def store(self, values: Any, address: ir.Value, *extent: ir.Value) -> None:
        builder = self.builder
        if self.lanes is None:
            builder.store(self._encoded(values), self._pointer(address), align=self.alignment)
            return
        for slot in range(self.lanes.slots):
            parts = [self._encoded(x) for x in values[slot * self.width :][: self.width]]
            packet = builder.bitcast(self.printer.vector(parts), self.packet)
            with self._slot(slot, address, *extent) as pointer:
                builder.store(packet, pointer, align=self.alignment)

    @contextlib.contextmanager
    def _slot(self, slot: int, address: ir.Value, step: ir.Value, left: ir.Value) -> Iterator[Any]:
        """A slot's pointer. The enclosed code runs only if the slot is inside the array."""
        assert self.lanes is not None
        builder, offset = self.builder, WORD(slot * self.lanes.span)
        pointer = self._pointer(builder.add(address, builder.mul(offset, step)))
        if slot < self.lanes.sure:
            yield pointer
        else:
            with builder.if_then(builder.icmp_signed("<", offset, left)):
                yield pointer

    def _pointer(self, address: ir.Value) -> ir.Value:
        return self.builder.inttoptr(address, self.packet.as_pointer(self.space))

    def _split(self, packet: ir.Value) -> list[ir.Value]:
        builder, words = self.builder, [packet]
        if isinstance(packet.type, ir.VectorType):
            words = [builder.extract_element(packet, INT(i)) for i in range(packet.type.count)]
        return [
            builder.trunc(builder.lshr(word, word.type(shift)), ir.IntType(self.bits))
            for word in words
            for shift in range(0, word.type.width, self.bits)
        ]

    def _decoded(self, bits: ir.Value) -> ir.Value:
        # 16-bit floats are first extended to float32, which a GPU does in one instruction.
        if self.element.name == "float16":
            single = self.printer.ptx("cvt.f32.f16 $0, $1;", "=f,h", _FLOATS[4], bits)
            bits = self.builder.bitcast(single, INT)
        elif self.element.name == "bfloat16":
            bits = self.builder.shl(self.builder.zext(bits, INT), INT(16))
        return converted(self.printer, bits, self.element.dtype, self.dtype)

    def _encoded(self, value: ir.Value) -> ir.Value:
        builder, bits = self.builder, ir.IntType(self.bits)
        if self.element.kind != "f":
            return (builder.trunc if value.type.width > self.bits else builder.zext)(value, bits)
        resize = builder.fpext if self.bits == 64 else builder.fptrunc
        value = resize(value, _FLOATS[self.element.dtype.itemsize])
        if self.bits > 16:
            return builder.bitcast(value, bits)
        target = "f16" if self.element.name == "float16" else "bf16"
        return self.printer.ptx(f"cvt.rn.{target}.f32 $0, $1;", "=h,f", bits, value)
