"""Functions that copy a chunk between an array, as the user holds it, and a block's buffer."""

import enum
import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from llvmlite import ir

from symloss.backends.cpu.code import WORD, Code, Word, WordLike
from symloss.backends.cpu.compile import Addresses, load
from symloss.backends.cpu.records import CACHE_LINE
from symloss.backends.cpu.simd import Lanes, Simd
from symloss.backends.decoding import converted
from symloss.backends.llvm_printer import LlvmPrinter, mangled
from symloss.ir.float_types import FORMATS
from symloss.ir.graph import Type


class Pattern(enum.Enum):
    # Source and target are contiguous along the inner axis.
    COPY = enum.auto()
    # The source has one value along the inner axis, and the target is contiguous.
    REPEAT = enum.auto()
    # The source is contiguous along columns, and the target along samples; and the reverse.
    SPLIT = enum.auto()
    JOIN = enum.auto()
    SCATTERED = enum.auto()


@dataclass(frozen=True)
class Converter:
    """Takes the source's view, the target's view, and the numbers of samples and columns.

    It returns 0 unless it has narrowed a number beyond the range of float32.
    """

    source: np.dtype
    target: np.dtype
    pattern: Pattern
    samples_are_inner: bool = True
    # For a transposition of adjacent rows so short that a tile fits the registers: their length.
    packed_columns: int = 0
    # Whether a transposition asks for the next chunk's rows.
    prefetches: bool = False


@functools.cache
def compiled(converter: Converter) -> int:
    def write(module: ir.Module, prefix: str, avx512: bool) -> None:
        code = Code(module, prefix + "move", 8, WORD)
        _ConverterWriter(converter, Simd(code, 64 // converter.target.itemsize, avx512)).write()

    def check(addresses: Addresses) -> None:
        from symloss.backends.cpu.selfcheck.converters import check_converter

        check_converter(converter, addresses("move"))

    return load(repr(converter), write, check)("move")


class _End(NamedTuple):
    address: Word
    sample_step: Word
    column_step: Word


class _Range:
    """The smallest and the largest size among float64s, leaving out 0, infinities and NaN."""

    def __init__(self, simd: Simd, dtype: np.dtype) -> None:
        self._simd, self._dtype, limits = simd, dtype, FORMATS[Type.FLOAT32]
        # Added to the bits, these make 0 the largest unsigned number and infinities negative.
        shifts = {"umin": (-1, limits.smallest_normal), "smax": (1 << 52, limits.largest)}
        self._ends = []
        for extreme, (shift, limit) in shifts.items():
            start = simd.literal(WORD, int(np.float64(limit).view(np.int64)) + shift)
            self._ends.append((extreme, shift, start, simd.code.variable(start)))

    def note(self, printer: LlvmPrinter, bits: ir.Value) -> None:
        simd, builder = self._simd, self._simd.builder
        values = converted(printer, bits, self._dtype, np.dtype(np.float64))
        bits = builder.bitcast(values if printer is simd else simd.splat(values), simd.shaped(WORD))
        size = builder.and_(bits, simd.literal(WORD, 2**63 - 1))
        for extreme, shift, _, running in self._ends:
            shifted, name = builder.add(size, simd.literal(WORD, shift)), mangled(size.type)
            running.value = simd.call(f"llvm.{extreme}.{name}", size.type, running.value, shifted)

    def exceeds_float32(self) -> Word:
        low, high = (
            self._simd.bits(self._simd.builder.icmp_unsigned("!=", running.value, start))
            for *_, start, running in self._ends
        )
        return low | high


class _ConverterWriter:
    def __init__(self, converter: Converter, simd: Simd) -> None:
        self.converter, self.simd, self.code = converter, simd, simd.code
        arguments = self.code.arguments
        self.source, self.target = _End(*arguments[:3]), _End(*arguments[3:6])
        self.samples, self.columns = arguments[6:]
        self.dtypes = converter.source, converter.target
        narrows = (
            converter.source.kind == "f" and converter.source.itemsize > converter.target.itemsize
        )
        self.range = _Range(simd, converter.source) if narrows else None
        self.stored = ir.IntType(8 * converter.source.itemsize)

    def write(self) -> None:
        if self.converter.pattern in (Pattern.SPLIT, Pattern.JOIN):
            whole = self.samples & -self.simd.width
            with self.code.loop(0, whole, self.simd.width) as sample:
                self._transpose_rows(sample)
            with self.code.loop(whole, self.samples) as sample:
                self._line(Pattern.SCATTERED, sample, samples_are_inner=False)
        else:
            inner = self.converter.samples_are_inner
            with self.code.loop(0, self.columns if inner else self.samples) as outer:
                self._line(self.converter.pattern, outer, inner)
        self.code.leave(self.range.exceeds_float32() if self.range else 0)

    def _line(self, pattern: Pattern, outer: Word, samples_are_inner: bool) -> None:
        length = self.samples if samples_are_inner else self.columns
        step = 1 if pattern is Pattern.SCATTERED else self.simd.width
        with self.code.loop(0, length, step) as inner:
            place = (inner, outer) if samples_are_inner else (outer, inner)
            source, target = _at(self.source, *place), _at(self.target, *place)
            if pattern is Pattern.COPY:
                lanes = Lanes(self.simd, length - inner)
                self.simd.look_ahead(source, self.converter.source.itemsize)
                lanes.store(target, self._read(lanes, source))
                return
            value = self._converted(LlvmPrinter(self.code.builder), source.load(self.stored))
            if pattern is Pattern.REPEAT:
                Lanes(self.simd, length - inner).store(target, self.simd.splat(value))
            else:
                target.store(value)

    def _read(self, lanes: Lanes, address: Word) -> ir.Value:
        return self._converted(self.simd, lanes.load(address, self.stored))

    def _converted(self, printer: LlvmPrinter, bits: ir.Value) -> ir.Value:
        if self.range:
            self.range.note(printer, bits)
        return converted(printer, bits, *self.dtypes)

    def _transpose_rows(self, sample: Word) -> None:
        width, packed = self.simd.width, self.converter.packed_columns
        splits = self.converter.pattern is Pattern.SPLIT
        transpose, rows = (self._split, self.source) if splits else (self._join, self.target)
        if self.converter.prefetches:
            upcoming = _at(rows, sample + self.samples, self.code.word(0))
            with self.code.loop(0, rows.sample_step * width, CACHE_LINE) as offset:
                self.simd.prefetch(upcoming + offset, CACHE_LINE // width)
        if packed:
            transpose(sample, self.code.word(0), packed)
        else:
            with self.code.loop(0, self.columns, width) as column:
                transpose(sample, column, self.columns - column)

    def _split(self, sample: Word, column: Word, length: WordLike) -> None:
        lanes, addresses = self._rows(self.source, sample, column, length)
        rows = [self._read(lanes, address) for address in addresses]
        for i, vector in enumerate(_transposed(self.simd, rows, to_columns=True)):
            with self.code.when(self.code.word(i) < length):
                _at(self.target, sample, column + i).store(vector)

    def _join(self, sample: Word, column: Word, length: WordLike) -> None:
        lanes, addresses = self._rows(self.target, sample, column, length)
        whole, last = Lanes(self.simd, self.simd.width), self.code.word(length) - 1
        columns = [
            self._read(whole, _at(self.source, sample, column + last.at_most(i)))
            for i in range(len(addresses))
        ]
        rows = _transposed(self.simd, columns, to_columns=False)
        for address, vector in zip(addresses, rows, strict=True):
            lanes.store(address, vector)

    def _rows(
        self, end: _End, sample: Word, column: Word, length: WordLike
    ) -> tuple[Lanes, list[Word]]:
        """The vectors that a tile's rows lie in: packed end to end, or else each in its own."""
        width, packed = self.simd.width, self.converter.packed_columns
        dtype = self.converter.source if end is self.source else self.converter.target
        step = width * dtype.itemsize if packed else end.sample_step
        first = _at(end, sample, column)
        addresses = [first + step * i for i in range(packed or width)]
        return Lanes(self.simd, width if packed else length), addresses


def _transposed(simd: Simd, vectors: list[ir.Value], to_columns: bool) -> list[ir.Value]:
    """A tile with as many rows as a vector has lanes, from row order to column order or back.

    That multiplies each element's place by the number of rows, modulo the last place. Doubling the
    places, or halving them, fills each vector from just two.
    """
    width, last = simd.width, simd.width * len(vectors) - 1
    # Dividing by the number of columns comes to the same, and may be quicker.
    divides = width % len(vectors) == 0
    factor = 2 if to_columns == divides else pow(2, -1, last)
    origins = [place * factor % last for place in range(last)] + [last]
    for _ in range((len(vectors) if divides else width).bit_length() - 1):
        moved = []
        for start in range(0, last, width):
            wanted = [divmod(origin, width) for origin in origins[start : start + width]]
            low, high = min(wanted)[0], max(wanted)[0]
            lanes = [lane + width * (vector != low) for vector, lane in wanted]
            moved.append(simd.shuffle(vectors[low], vectors[high], lanes))
        vectors = moved
    return vectors


def _at(view: _End, sample: Word, column: Word) -> Word:
    return view.address + sample * view.sample_step + column * view.column_step
