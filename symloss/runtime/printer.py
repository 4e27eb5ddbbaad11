"""Machine operations as LLVM IR, on scalars or on vectors of any width."""

import struct
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir

from symloss.runtime.formats import FORMATS, rounded
from symloss.runtime.graph import Node, Number, Type

SCALARS = {Type.BOOL: ir.IntType(1), Type.FLOAT32: ir.FloatType(), Type.FLOAT64: ir.DoubleType()}
_BITS = {Type.FLOAT32: 32, Type.FLOAT64: 64}
_INSTRUCTIONS = {
    "add": "fadd",
    "subtract": "fsub",
    "divide": "fdiv",
    "negative": "fneg",
    "and": "and_",
    "or": "or_",
    "where": "select",
}
_INTRINSICS = {"abs": "fabs", "sqrt": "sqrt", "fma": "fma", "rint": "rint", "copysign": "copysign"}
_COMPARISONS = {"less": "<", "less_equal": "<=", "equal": "=="}


class _Splat(ir.Value):
    """A vector of one constant, which llvmlite would spell out lane by lane."""

    def __init__(self, type: ir.Type, element: ir.Value) -> None:
        self.type, self._text = type, f"splat ({element.type} {element.get_reference()})"

    def get_reference(self) -> str:
        return self._text


class Printer:
    """Writes each operation with its exact IEEE meaning: no fast-math flag, no implicit fusing."""

    def __init__(self, builder: ir.IRBuilder, width: int = 1) -> None:
        self.builder, self.width = builder, width

    def evaluate(
        self,
        outputs: Sequence[Node],
        known: dict[Node, ir.Value],
        fetch: Callable[[Node], ir.Value | None] = lambda node: None,
    ) -> list[ir.Value]:
        """Print what `known` lacks, and add it there. `fetch` may supply any node's value.

        Between them they must supply inputs, row_length, pick, at_label and fold.
        """
        stack = [(node, False) for node in reversed(outputs)]
        while stack:
            node, ready = stack.pop()
            if node in known:
                continue
            if ready:
                known[node] = self._operation(node, [known[arg] for arg in node.args])
            elif (value := fetch(node)) is not None:
                known[node] = value
            else:
                stack.append((node, True))
                stack.extend((arg, False) for arg in reversed(node.args))
        return [known[node] for node in outputs]

    def shaped(self, scalar: ir.Type) -> ir.Type:
        return scalar if self.width == 1 else ir.VectorType(scalar, self.width)

    def constant(self, value: Number, type: Type) -> ir.Value:
        if type is Type.BOOL:
            return self.literal(SCALARS[type], "true" if value else "false")
        return self.literal(SCALARS[type], "0x" + struct.pack(">d", rounded(value, type)).hex())

    def literal(self, scalar: ir.Type, text: Any) -> ir.Value:
        value = ir.FormattedConstant(scalar, str(text))
        return value if self.width == 1 else _Splat(self.shaped(scalar), value)

    def call(self, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
        module = self.builder.module
        function = module.globals.get(name)
        if function is None:
            function = ir.Function(module, ir.FunctionType(result, [x.type for x in args]), name)
        return self.builder.call(function, args)

    def _operation(self, node: Node, args: list[ir.Value]) -> ir.Value:
        builder, op, result = self.builder, node.op, self.shaped(SCALARS[node.type])
        if op == "not":
            return builder.xor(args[0], self.constant(True, Type.BOOL))
        if op in _INSTRUCTIONS:
            return getattr(builder, _INSTRUCTIONS[op])(*args)
        if op in _INTRINSICS:
            return self.call(f"llvm.{_INTRINSICS[op]}.{mangled(result)}", result, *args)
        if op in _COMPARISONS:
            return builder.fcmp_ordered(_COMPARISONS[op], *args)
        match op:
            case "constant":
                return self.constant(node.data, node.type)
            case "multiply":
                return self.multiply(*args)
            case "minimum" | "maximum":
                return self.extreme(op, node.type, *args)
            case "convert":
                widens = node.type is Type.FLOAT64
                return (builder.fpext if widens else builder.fptrunc)(args[0], result)
            case "ldexp":
                return self.ldexp(node.type, *args)
            case "exponent":
                return self.exponent(node.type, *args)
        raise NotImplementedError(f"{node!r} is not a machine operation")

    def multiply(self, a: ir.Value, b: ir.Value) -> ir.Value:
        return self.builder.fmul(a, b)

    def extreme(self, op: str, type: Type, a: ir.Value, b: ir.Value) -> ir.Value:
        comparison = "<" if op == "minimum" else ">"
        return self.builder.select(self.builder.fcmp_ordered(comparison, a, b), a, b)

    def ldexp(self, type: Type, x: ir.Value, power: ir.Value) -> ir.Value:
        """Two factors, the extreme one last: the first product is exact wherever that matters."""
        builder, limits, integer = self.builder, FORMATS[type], ir.IntType(_BITS[type])
        last = self.extreme("maximum", type, power, self.constant(limits.min_power, type))
        last = self.extreme("minimum", type, last, self.constant(limits.max_power, type))
        # Adding this leaves the biased exponent in the lowest bits.
        shifter = self.constant(2 ** (limits.bits - 1) + limits.max_power, type)
        for part in (builder.fsub(power, last), last):
            bits = builder.bitcast(builder.fadd(part, shifter), self.shaped(integer))
            factor = builder.shl(bits, self.literal(integer, limits.bits - 1))
            x = self.multiply(x, builder.bitcast(factor, x.type))
        return x

    def exponent(self, type: Type, x: ir.Value) -> ir.Value:
        builder, limits, integer = self.builder, FORMATS[type], ir.IntType(_BITS[type])
        unit = 2 ** (limits.bits - 1)
        size = self.call(f"llvm.fabs.{mangled(x.type)}", x.type, x)
        subnormal = builder.fcmp_ordered("<", size, self.constant(limits.smallest_normal, type))
        size = builder.select(subnormal, self.multiply(size, self.constant(unit, type)), size)
        bits = builder.bitcast(size, self.shaped(integer))
        biased = builder.lshr(bits, self.literal(integer, limits.bits - 1))
        # The lowest bits of `unit` count in ones, so this is the float `unit + biased`.
        shifted = builder.or_(biased, builder.bitcast(self.constant(unit, type), bits.type))
        bias = unit + limits.max_power
        offsets = self.constant(bias + limits.bits - 1, type), self.constant(bias, type)
        return builder.fsub(builder.bitcast(shifted, x.type), builder.select(subnormal, *offsets))


def mangled(type: ir.Type) -> str:
    """The type as the names of LLVM's intrinsics spell it."""
    if isinstance(type, ir.VectorType):
        return f"v{type.count}{type.element.intrinsic_name}"
    return type.intrinsic_name
