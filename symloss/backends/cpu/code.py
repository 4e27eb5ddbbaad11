"""A thin layer over llvmlite's builder, so that loops and address arithmetic read like Python."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from llvmlite import ir

WORD = ir.IntType(64)
INT = ir.IntType(32)
DOUBLE = ir.DoubleType()
VOID = ir.VoidType()
POINTER = ir.PointerType()

type WordLike = Word | int


def _operator(instruction: str, *predicate: str) -> Callable[[Word, Any], Any]:
    def apply(self: Word, other: WordLike) -> Word:
        method = getattr(self.code.builder, instruction)
        return Word(self.code, method(*predicate, self.value, raw(other, self.value.type)))

    return apply


class Word:
    """An integer, an address or a truth value of the function being written."""

    def __init__(self, code: Code, value: ir.Value) -> None:
        self.code, self.value = code, value

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("mul")
    __sub__ = _operator("sub")
    __floordiv__ = _operator("udiv")
    __mod__ = _operator("urem")
    __and__ = _operator("and_")
    __or__ = _operator("or_")
    __lshift__ = _operator("shl")
    __rshift__ = _operator("lshr")
    __lt__ = _operator("icmp_signed", "<")
    __le__ = _operator("icmp_signed", "<=")
    __gt__ = _operator("icmp_signed", ">")
    __ge__ = _operator("icmp_signed", ">=")
    is_index_into = _operator("icmp_unsigned", "<")
    __eq__ = _operator("icmp_signed", "==")
    __ne__ = _operator("icmp_signed", "!=")

    def __invert__(self) -> Word:
        return Word(self.code, self.code.builder.not_(self.value))

    def __bool__(self) -> bool:
        raise TypeError("this value is known only at run time; use Code.when")

    def choose(self, if_true: WordLike, if_false: WordLike) -> Word:
        return Word(self.code, self.code.builder.select(self.value, raw(if_true), raw(if_false)))

    def at_most(self, limit: WordLike) -> Word:
        return (self < limit).choose(self, limit)

    # The word as an address.

    @property
    def pointer(self) -> ir.Value:
        return self.code.builder.inttoptr(self.value, POINTER)

    def load(self, type: ir.Type) -> ir.Value:
        return self.code.builder.load(self.pointer, typ=type, align=1)

    def store(self, value: Any) -> None:
        self.code.builder.store(raw(value), self.pointer, align=1)

    def __getitem__(self, index: WordLike) -> Word:
        return Word(self.code, (self + index * 8).load(WORD))

    def __setitem__(self, index: WordLike, value: Any) -> None:
        (self + index * 8).store(value)

    def atomic(self, operation: str, operand: WordLike) -> Word:
        """Apply one of LLVM's `atomicrmw` operations at this address; return the old word."""
        old = self.code.builder.atomic_rmw(operation, self._typed, raw(operand), "seq_cst")
        return Word(self.code, old)

    def atomic_load(self) -> Word:
        return Word(self.code, self.code.builder.load_atomic(self._typed, "acquire", 8))

    def exchange(self, expected: WordLike, new: WordLike) -> Word:
        """Compare-and-swap the word at this address; return whether it held `expected`."""
        pair = self.code.builder.cmpxchg(self._typed, raw(expected), raw(new), "seq_cst")
        return Word(self.code, self.code.builder.extract_value(pair, 1))

    @property
    def _typed(self) -> ir.Value:
        return self.code.builder.inttoptr(self.value, WORD.as_pointer())


class Real:
    """A run-time float64, with just enough operators to share a formula with Python's floats."""

    def __init__(self, code: Code, value: ir.Value) -> None:
        self.code, self.value = code, value

    def __mul__(self, factor: float) -> Real:
        return Real(self.code, self.code.builder.fmul(self.value, DOUBLE(factor)))

    def __lt__(self, other: Real) -> Word:
        return Word(self.code, self.code.builder.fcmp_ordered("<", self.value, other.value))


def raw(x: Any, type: ir.Type = WORD) -> ir.Value:
    """The LLVM value of a word, a Python integer or an LLVM value."""
    return x.value if isinstance(x, Word) else type(x) if isinstance(x, int) else x


class Record:
    """A struct of 64-bit words in memory, with the fields of a NamedTuple."""

    def __init__(self, layout: Any, address: Word, index: WordLike = 0) -> None:
        vars(self).update(fields=layout._fields, base=address + index * (8 * len(layout._fields)))

    def place(self, field: str) -> Word:
        return vars(self)["base"] + 8 * vars(self)["fields"].index(field)

    def __getattr__(self, field: str) -> Word:
        return self.place(field)[0]

    def __setattr__(self, field: str, value: Any) -> None:
        self.place(field).store(value)


class Variable:
    """A local that may be assigned again. LLVM keeps it in a register."""

    def __init__(self, code: Code, initial: Any) -> None:
        self._code, self._is_word = code, isinstance(initial, Word | int)
        self._slot = code.allocate(raw(initial).type)
        self.value = initial

    @property
    def value(self) -> Any:
        loaded = self._code.builder.load(self._slot)
        return Word(self._code, loaded) if self._is_word else loaded

    @value.setter
    def value(self, new: Any) -> None:
        self._code.builder.store(raw(new), self._slot)


class Code:
    """One function being written. All its arguments are words."""

    def __init__(self, module: ir.Module, name: str, arguments: int, result: ir.Type) -> None:
        self.function = ir.Function(module, ir.FunctionType(result, [WORD] * arguments), name)
        self.function.attributes.add("nounwind")
        self.function.attributes.add("noinline")
        self.arguments = [Word(self, argument) for argument in self.function.args]
        self._entry = ir.IRBuilder(self.function.append_basic_block())
        self.builder = ir.IRBuilder(self.function.append_basic_block())
        self._entry.position_before(self._entry.branch(self.builder.block))

    def word(self, x: WordLike) -> Word:
        return Word(self, raw(x))

    def allocate(self, type: ir.Type, count: int | None = None) -> ir.Value:
        return self._entry.alloca(type, count)

    def opaque(self, value: ir.Value) -> ir.Value:
        """Hide a constant word or AVX-512 vector from LLVM's optimiser, by empty assembly."""
        unchanged = ir.FunctionType(value.type, [value.type])
        registers = "=r,0" if value.type == WORD else "=v,0"
        return self._entry.asm(unchanged, "", registers, [value], side_effect=False)

    def words(self, count: WordLike) -> Word:
        """Allocate words on the stack, until the function returns, and give their address."""
        fixed = isinstance(count, int)
        room = (self._entry if fixed else self.builder).alloca(WORD, raw(count))
        return self.address_of(room)

    def aligned(self, size: int, alignment: int) -> Word:
        """As `words`, in bytes. The address serves anywhere in the function."""
        room = self._entry.alloca(ir.IntType(8), size)
        room.align = alignment
        return Word(self, self._entry.ptrtoint(room, WORD))

    def address_of(self, pointer: ir.Value) -> Word:
        return Word(self, self.builder.ptrtoint(pointer, WORD))

    def variable(self, initial: Any) -> Variable:
        return Variable(self, initial)

    def call(self, target: str | Word | Code, *arguments: Any, result: ir.Type = WORD) -> Any:
        """Call a symbol of this process, an address or another function of the module."""
        values = [raw(x) for x in arguments]
        signature = ir.FunctionType(result, [x.type for x in values])
        if isinstance(target, str):
            module = self.function.module
            function = module.globals.get(target) or ir.Function(module, signature, target)
        elif isinstance(target, Word):
            function = self.builder.inttoptr(target.value, signature.as_pointer())
        else:
            function = target.function
        returned = self.builder.call(function, values)
        return Word(self, returned) if isinstance(returned.type, ir.IntType) else returned

    def leave(self, value: Any = None) -> None:
        if value is None:
            self.builder.ret_void()
        else:
            self.builder.ret(raw(value))

    def when(self, condition: Word, likely: bool | None = None) -> Any:
        return self.builder.if_then(condition.value, likely)

    def either(self, condition: Word, likely: bool | None = None) -> Any:
        """`with code.either(condition) as (then, otherwise)`, each a context of its own."""
        return self.builder.if_else(condition.value, likely)

    @contextlib.contextmanager
    def repeat(self, condition: Callable[[], Word]) -> Iterator[None]:
        test, body, end = (self.function.append_basic_block() for _ in range(3))
        self.builder.branch(test)
        self.builder.position_at_end(test)
        self.builder.cbranch(condition().value, body, end)
        self.builder.position_at_end(body)
        yield
        self.builder.branch(test).set_metadata("llvm.loop", self._as_written())
        self.builder.position_at_end(end)

    @contextlib.contextmanager
    def loop(self, start: WordLike, stop: WordLike, step: WordLike = 1) -> Iterator[Word]:
        index = self.variable(start)
        with self.repeat(lambda: index.value < stop):
            current = index.value
            yield current
            index.value = current + step

    def carry(
        self,
        start: WordLike,
        stop: WordLike,
        step: WordLike,
        state: Sequence[ir.Value],
        advance: Callable[[Word, Sequence[ir.Value]], Sequence[ir.Value]],
    ) -> list[ir.Value]:
        """Run `state = advance(index, state)` in a loop."""
        variables = [self.variable(x) for x in state]
        with self.loop(start, stop, step) as index:
            new = advance(index, [x.value for x in variables])
            for variable, value in zip(variables, new, strict=True):
                variable.value = value
        return [x.value for x in variables]

    def _as_written(self) -> ir.Value:
        """Metadata that keeps LLVM from unrolling or vectorising a loop, which only costs time."""
        module = self.function.module
        hints: Sequence[str] = ("llvm.loop.disable_nonforced", "llvm.loop.unroll.disable")
        node = ir.values.MDValue(module, [], name=str(len(module.metadata)))
        node.operands = (node, *(module.add_metadata([hint]) for hint in hints))
        return node
