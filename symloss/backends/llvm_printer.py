"""Machine operations as LLVM IR, on scalars or on vectors of any width."""

import struct
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir

from symloss.ir import ops
from symloss.ir.float_types import FORMATS, rounded
from symloss.ir.graph import Node, Number, Type

SCALARS = {Type.BOOL: ir.IntType(1), Type.FLOAT32: ir.FloatType(), Type.FLOAT64: ir.DoubleType()}
_BITS = {Type.FLOAT32: 32, Type.FLOAT64: 64}
# This many doublings make every exponential a normal number.
_HEADROOM = 100


class _Splat(ir.Value):
    """A vector of one constant, which llvmlite would spell out lane by lane."""

    def __init__(self, type: ir.Type, element: ir.Value) -> None:
        self.type, self._text = type, f"splat ({element.type} {element.get_reference()})"

    def get_reference(self) -> str:
        return self._text


class LlvmPrinter:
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

    def constant_like(self, value: Number, operand: ir.Value) -> ir.Value:
        return self.constant(value, float_type(operand))

    def literal(self, scalar: ir.Type, text: Any) -> ir.Value:
        value = ir.FormattedConstant(scalar, str(text))
        return value if self.width == 1 else _Splat(self.shaped(scalar), value)

    def call(self, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
        module = self.builder.module
        function = module.globals.get(name)
        if function is None:
            function = ir.Function(module, ir.FunctionType(result, [x.type for x in args]), name)
        return self.builder.call(function, args)

    def intrinsic(self, name: str, *args: ir.Value) -> ir.Value:
        """One of LLVM's functions whose operands and result have one type."""
        return self.call(f"llvm.{name}.{mangled(args[0].type)}", args[0].type, *args)

    def _operation(self, node: Node, args: list[ir.Value]) -> ir.Value:
        if node.op is ops.CONSTANT:
            return self.constant(node.data, node.type)
        if node.op is ops.CONVERT:
            cast = self.builder.fpext if node.type is Type.FLOAT64 else self.builder.fptrunc
            return cast(args[0], self.shaped(SCALARS[node.type]))
        if node.op is ops.ldexp and node.data:
            return self.scale_down(*args)
        return node.op.meaning("llvm")(self, *args)

    # Some backends have their own instructions for the following.

    def negative(self, x: ir.Value) -> ir.Value:
        return self.builder.fneg(x)

    def multiply(self, a: ir.Value, b: ir.Value) -> ir.Value:
        return self.builder.fmul(a, b)

    def extreme(self, comparison: str, a: ir.Value, b: ir.Value) -> ir.Value:
        return self.builder.select(self.builder.fcmp_ordered(comparison, a, b), a, b)

    def ldexp(self, x: ir.Value, power: ir.Value) -> ir.Value:
        """Two factors, the extreme one last: the first product is exact wherever that matters."""
        limits = FORMATS[float_type(x)]
        last = self.extreme(">", power, self.constant_like(limits.min_power, x))
        last = self.extreme("<", last, self.constant_like(limits.max_power, x))
        for part in (self.builder.fsub(power, last), last):
            x = self.multiply(x, self._power_of_two(part))
        return x

    def scale_down(self, x: ir.Value, power: ir.Value) -> ir.Value:
        """`ldexp` of an `x` near 1, by a power from 0 to a little beyond the subnormal numbers."""
        raised = self.multiply(x, self._power_of_two(power, _HEADROOM))
        return self.multiply(raised, self.constant_like(2.0**-_HEADROOM, x))

    def _power_of_two(self, power: ir.Value, plus: int = 0) -> ir.Value:
        type = float_type(power)
        builder, limits, integer = self.builder, FORMATS[type], ir.IntType(_BITS[type])
        # Adding this leaves the biased exponent in the lowest bits.
        shifter = self.constant(2 ** (limits.bits - 1) + limits.max_power + plus, type)
        bits = builder.bitcast(builder.fadd(power, shifter), self.shaped(integer))
        return builder.bitcast(
            builder.shl(bits, self.literal(integer, limits.bits - 1)), power.type
        )

    def exponent(self, x: ir.Value) -> ir.Value:
        type = float_type(x)
        builder, limits, integer = self.builder, FORMATS[type], ir.IntType(_BITS[type])
        unit = 2 ** (limits.bits - 1)
        size = self.intrinsic("fabs", x)
        subnormal = builder.fcmp_ordered("<", size, self.constant(limits.smallest_normal, type))
        size = builder.select(subnormal, self.multiply(size, self.constant(unit, type)), size)
        bits = builder.bitcast(size, self.shaped(integer))
        biased = builder.lshr(bits, self.literal(integer, limits.bits - 1))
        # The lowest bits of `unit` count in ones, so this is the float `unit + biased`.
        shifted = builder.or_(biased, builder.bitcast(self.constant(unit, type), bits.type))
        bias = unit + limits.max_power
        offsets = self.constant(bias + limits.bits - 1, type), self.constant(bias, type)
        return builder.fsub(builder.bitcast(shifted, x.type), builder.select(subnormal, *offsets))


def float_type(value: ir.Value) -> Type:
    scalar = value.type.element if isinstance(value.type, ir.VectorType) else value.type
    return Type.FLOAT32 if isinstance(scalar, ir.FloatType) else Type.FLOAT64


def mangled(type: ir.Type) -> str:
    """The type as the names of LLVM's intrinsics spell it."""
    if isinstance(type, ir.VectorType):
        return f"v{type.count}{type.element.intrinsic_name}"
    return type.intrinsic_name
