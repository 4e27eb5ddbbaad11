"""Vectors of a fixed logical width, which LLVM splits where registers are narrower."""

import functools
from collections.abc import Callable, Sequence
from fractions import Fraction

from llvmlite import ir

from symloss.backends.cpu.code import INT, POINTER, VOID, WORD, Code, Word, WordLike, raw
from symloss.backends.cpu.records import CACHE_LINE
from symloss.backends.llvm_printer import SCALARS, LlvmPrinter, float_type, mangled
from symloss.ir.graph import Number, Type

# Sums depend on the width, so it is the same on every machine.
WIDTHS = {Type.FLOAT32: 16, Type.FLOAT64: 8}
SIZES = {Type.FLOAT32: 4, Type.FLOAT64: 8}
# How many bytes ahead a stream is prefetched. The hardware prefetcher alone gets half the speed.
LOOKAHEAD = 2048
# A sum adds this many vectors in sequence (a run), and then merges the runs pairwise.
RUN = 16
_CURRENT_ROUNDING = 4

type State = Sequence[ir.Value]


class Simd(LlvmPrinter):
    """Prints operations as LLVM vector IR, with shuffles, masks, gathers and prefetches."""

    def __init__(self, code: Code, width: int, avx512: bool, masks_loads: bool = False) -> None:
        super().__init__(code.builder, width)
        self.code, self.avx512 = code, avx512
        # On Zen 5, loads that miss the cache are a fifth faster if masked, even by all ones.
        self.loaded_lanes = Word(
            code, code.opaque(WORD(-1)) if masks_loads and avx512 else WORD(-1)
        )

    def ldexp(self, x: ir.Value, power: ir.Value) -> ir.Value:
        return (
            self._by_register("mask.scalef", x, power) if self.avx512 else super().ldexp(x, power)
        )

    def scale_down(self, x: ir.Value, power: ir.Value) -> ir.Value:
        return self.ldexp(x, power) if self.avx512 else super().scale_down(x, power)

    def exponent(self, x: ir.Value) -> ir.Value:
        return self._by_register("mask.getexp", x) if self.avx512 else super().exponent(x)

    def extreme(self, comparison: str, a: ir.Value, b: ir.Value) -> ir.Value:
        # LLVM often fails to turn a compare and select back into vmin or vmax.
        if not self.avx512:
            return super().extreme(comparison, a, b)
        return self._by_register("min" if comparison == "<" else "max", a, b)

    def _by_register(self, instruction: str, *operands: ir.Value) -> ir.Value:
        type = float_type(operands[0])
        lanes = WIDTHS[type]
        name = f"llvm.x86.avx512.{instruction}.{'ps' if type is Type.FLOAT32 else 'pd'}.512"
        parts = []
        for args in zip(*(self.registers(x, type) for x in operands), strict=True):
            mask = [args[0], ir.IntType(lanes)(-1)] if "mask" in instruction else []
            parts.append(self.call(name, args[0].type, *args, *mask, INT(_CURRENT_ROUNDING)))
        while len(parts) > 1:
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [self.shuffle(a, b, range(2 * a.type.count)) for a, b in pairs]
        return parts[0]

    def registers(self, vector: ir.Value, type: Type) -> list[ir.Value]:
        """Split a vector into parts of one 512-bit register each."""
        starts = range(0, vector.type.count, WIDTHS[type])
        return [self.shuffle(vector, vector, range(i, i + WIDTHS[type])) for i in starts]

    def shuffle(self, a: ir.Value, b: ir.Value, lanes: Sequence[int]) -> ir.Value:
        return self.builder.shuffle_vector(a, b, integers(INT, lanes))

    def unzip(self, a: ir.Value, b: ir.Value, parity: int) -> ir.Value:
        """The even or the odd lanes of `a`, then those of `b`."""
        return self.shuffle(a, b, range(parity, 2 * self.width, 2))

    def splat(self, scalar: ir.Value | Word) -> ir.Value:
        scalar = raw(scalar)
        vector = self.builder.insert_element(self.shaped(scalar.type)(None), scalar, INT(0))
        return self.shuffle(vector, vector, [0] * self.width)

    def bits(self, mask: ir.Value) -> Word:
        """A mask as an integer, with one bit for each lane."""
        packed = self.builder.bitcast(mask, ir.IntType(self.width))
        return Word(self.code, self.builder.zext(packed, WORD))

    def mask(self, bits: Word) -> ir.Value:
        packed = self.builder.trunc(bits.value, ir.IntType(self.width))
        return self.builder.bitcast(packed, self.shaped(SCALARS[Type.BOOL]))

    def gather(self, addresses: ir.Value, mask: ir.Value, type: Type) -> ir.Value:
        vector = self.shaped(SCALARS[type])
        pointers = self.builder.inttoptr(addresses, self.shaped(POINTER))
        name = f"llvm.masked.gather.{mangled(vector)}.v{self.width}p0"
        return self.call(name, vector, pointers, INT(1), mask, vector(None))

    def prefetch(self, address: Word, itemsize: int, level: int = 2) -> None:
        """Prefetch one vector into this level of the cache. An invalid address does no harm."""
        for offset in range(0, self.width * itemsize, CACHE_LINE):
            pointer = (address + offset).pointer
            self.call("llvm.prefetch.p0", VOID, pointer, INT(0), INT(4 - level), INT(1))

    def look_ahead(self, address: Word, itemsize: int) -> None:
        """Prefetch `LOOKAHEAD` bytes beyond the address that a sequential loop has reached."""
        self.prefetch(address + LOOKAHEAD, itemsize, level=1)

    def accumulate(
        self,
        count: Word,
        step: WordLike,
        identity: State,
        merge: Callable[[State, State], State],
        run: Callable[[Word, Word, State], State],
    ) -> State:
        """Reduce a range, with the error of a pairwise sum.

        `run(start, stop, identity)` reduces `RUN` steps. A stack holds one partial result for each
        power of two of runs, and equal sizes merge like the carries of a binary counter.
        """
        code, builder = self.code, self.builder
        state = [code.variable(x) for x in identity]
        stacks = [code.allocate(x.type, 48) for x in identity]
        runs = code.variable(0)

        def assign(values: State) -> None:
            for variable, value in zip(state, values, strict=True):
                variable.value = value

        with code.loop(0, count, step * RUN) as start:
            stop = (start + step * RUN).at_most(count)
            assign(run(start, stop, identity))
            pending, level = code.variable(runs.value), code.variable(0)
            # After the last run, everything that is left on the stack is merged.
            relevant = (stop == count).choose(-1, 1)
            with code.repeat(lambda: (pending.value & relevant) != 0):
                with code.when((pending.value & 1) != 0):
                    earlier = [builder.load(self.slot(x, level.value)) for x in stacks]
                    assign(merge(earlier, [x.value for x in state]))
                pending.value >>= 1
                level.value += 1
            for stack, variable in zip(stacks, state, strict=True):
                builder.store(variable.value, self.slot(stack, level.value))
            runs.value += 1
        return [x.value for x in state]

    def slot(self, array: ir.Value, index: WordLike) -> ir.Value:
        return self.builder.gep(array, [raw(index)])


class HoldingSimd(Simd):
    """Keeps coefficients in registers. In nested loops, LLVM would load each again at every use."""

    def constant(self, value: Number, type: Type) -> ir.Value:
        vector = super().constant(value, type)
        # Integers and halves stay visible to LLVM, which can often fold them away.
        is_coefficient = isinstance(value, Fraction) and value.denominator > 2
        fills_register = self.avx512 and WIDTHS.get(type) == self.width
        return self.code.opaque(vector) if is_coefficient and fills_register else vector


class Lanes:
    """Loads and stores that are masked to the first `count` lanes, and touch no memory beyond."""

    def __init__(self, simd: Simd, count: WordLike) -> None:
        self.simd, self.count = simd, simd.code.word(count).at_most(simd.width)
        self.mask = simd.mask((simd.code.word(1) << self.count) - 1)

    def load(self, address: Word, scalar: ir.Type) -> ir.Value:
        vector = self.simd.shaped(scalar)
        name = f"llvm.masked.load.{mangled(vector)}.p0"
        masked = functools.partial(self.simd.call, name, vector)
        if self.simd.avx512:
            mask = self.simd.builder.and_(self.mask, self.simd.mask(self.simd.loaded_lanes))
            return masked(address.pointer, INT(1), mask, vector(None))
        loaded = self.simd.code.variable(vector(None))
        with self._whole_or_part() as (whole, part):
            with whole:
                loaded.value = address.load(vector)
            with part:
                loaded.value = masked(address.pointer, INT(1), self.mask, vector(None))
        return loaded.value

    def store(self, address: Word, value: ir.Value) -> None:
        name = f"llvm.masked.store.{mangled(value.type)}.p0"
        masked = functools.partial(self.simd.call, name, VOID, value)
        if self.simd.avx512:
            masked(address.pointer, INT(1), self.mask)
            return
        with self._whole_or_part() as (whole, part):
            with whole:
                address.store(value)
            with part:
                masked(address.pointer, INT(1), self.mask)

    def _whole_or_part(self) -> ir.Value:
        # Masks are free only with AVX-512.
        return self.simd.code.either(self.count == self.simd.width, likely=True)


def integers(scalar: ir.Type, values: Sequence[int]) -> ir.Value:
    return ir.VectorType(scalar, len(values))([scalar(value) for value in values])
