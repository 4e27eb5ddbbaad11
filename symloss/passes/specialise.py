"""A formula with constants for some of its parameters, less the work that those make needless."""

from collections.abc import Callable, Mapping
from fractions import Fraction

from symloss.functions import FUNCTIONS
from symloss.ir import ops
from symloss.ir.float_types import rounded
from symloss.ir.formula import Formula
from symloss.ir.graph import Node, Type, constant, rebuild, transform
from symloss.ir.signature import Parameter, Signature

_SMALL_POWERS = range(5)

# For a function f, a sign s and a function g with exp(s f(x)) = g(x), which is as accurate.
_EXPONENTIALS: dict[str, tuple[int, Callable[[Node], Node]]] = {
    "softplus": (-1, lambda x: FUNCTIONS["sigmoid"](-x)),
    "log1mexp": (1, lambda x: -FUNCTIONS["expm1"](-x)),
}


def defaults_of(signature: Signature, type: Type) -> dict[str, float]:
    return {
        x.name: rounded(x.default, type)
        for x in signature.inputs
        if isinstance(x, Parameter) and x.default is not None
    }


def specialise(formula: Formula, constants: Mapping[str, float]) -> Formula:
    def visit(node: Node, args: list[Node]) -> Node:
        if node.op is ops.INPUT and node.data in constants:
            return constant(constants[node.data])
        power = _as_small_power(node.data, args) if node.op is ops.CALL else None
        return rebuild(node, args) if power is None else power

    return Formula.from_nodes(formula.signature, transform(formula.nodes, visit))


def _as_small_power(function: str, args: list[Node]) -> Node | None:
    """A general power as a few products, where its exponent has become a small whole number."""
    if function in ("power", "signed_power") and args[1].data in _SMALL_POWERS:
        return args[0] ** int(args[1].data)
    if function == "exp":
        factor, logarithm = _split_factor(args[0])
        if logarithm.op is ops.CALL and logarithm.data in _EXPONENTIALS:
            sign, base = _EXPONENTIALS[logarithm.data]
            if sign * factor in _SMALL_POWERS:
                return base(*logarithm.args) ** int(sign * factor)
    return None


def _split_factor(node: Node) -> tuple[Fraction, Node]:
    if node.op is ops.negative:
        factor, rest = _split_factor(node.args[0])
        return -factor, rest
    if node.op is ops.multiply and isinstance(node.args[0].data, Fraction):
        return node.args[0].data, node.args[1]
    return Fraction(1), node
