"""A loss and its derivatives for one sample, as graphs over the real numbers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from symloss.runtime.float_mode import default_float_mode
from symloss.runtime.graph import Node, Operand, Varies, constant, variable
from symloss.runtime.signature import REAL, Array, Parameter, Signature

OUTPUTS = ("value", "gradient", "hessian_diagonal", "hessian_product")


def input_node(argument: Array | Parameter) -> Node:
    varies = Varies.BY_SAMPLE if isinstance(argument, Array) else Varies.NEVER
    return variable(argument.name, varies | Varies.BY_COLUMN if argument.vector else varies)


def directions(signature: Signature) -> tuple[Array, ...]:
    """The parts of the Hessian-vector product's vector, named so that no argument can clash."""
    arrays = {array.name: array for array in signature.arrays}
    return tuple(Array(f"vector[{name}]", REAL, arrays[name].vector) for name in signature.wrt)


@dataclass(frozen=True, eq=False)
class Formula:
    """Derivatives have one node per name in `signature.wrt`.

    An output may vary less than its place: the Hessian of a square is a constant.
    """

    signature: Signature
    value: Node
    gradient: tuple[Node, ...]
    hessian_diagonal: tuple[Node, ...]
    hessian_product: tuple[Node, ...]
    # What a sample adds to the mean's denominator, before its sample weight. Free of `wrt`.
    mean_weight: Node

    def outputs(self, name: str) -> tuple[Node, ...]:
        """The nodes of one of `OUTPUTS`."""
        return (self.value,) if name == "value" else getattr(self, name)

    def with_outputs(self, name: str, nodes: Sequence[Node]) -> Formula:
        changes: dict[str, Any] = {name: nodes[0] if name == "value" else tuple(nodes)}
        return replace(self, **changes)

    @classmethod
    @default_float_mode()
    def trace(
        cls,
        signature: Signature,
        value: Callable[..., Operand],
        gradient: Callable[..., Sequence[Operand]],
        hessian_diagonal: Callable[..., Sequence[Operand]],
        hessian_product: Callable[..., Sequence[Operand]],
        mean_weight: Callable[..., Operand] | None = None,
        requires: Callable[..., Sequence[Any]] | None = None,
    ) -> Formula:
        """Run a generated module's functions. The product also takes the vector's parts, last."""
        inputs = [input_node(argument) for argument in signature.inputs]
        vector = [input_node(part) for part in directions(signature)]
        return cls(
            replace(signature, requires=tuple(requires(*inputs))) if requires else signature,
            _node(value(*inputs)),
            tuple(map(_node, gradient(*inputs))),
            tuple(map(_node, hessian_diagonal(*inputs))),
            tuple(map(_node, hessian_product(*inputs, *vector))),
            _node(mean_weight(*inputs) if mean_weight else 1),
        )


def _node(operand: Operand) -> Node:
    return operand if isinstance(operand, Node) else constant(operand)
