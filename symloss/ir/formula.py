"""A loss and its derivatives for one sample, as graphs over the real numbers."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from symloss.ir.graph import Node, Operand, Varies, constant, variable
from symloss.ir.signature import REAL, Array, Parameter, Signature
from symloss.system.float_mode import default_float_mode

OUTPUTS = ("value", "gradient", "hessian_diagonal", "hessian_product")


def input_node(argument: Array | Parameter) -> Node:
    varies = Varies.BY_SAMPLE if isinstance(argument, Array) else Varies.NEVER
    return variable(argument.name, varies | Varies.BY_COLUMN if argument.vector else varies)


def directions(signature: Signature) -> tuple[Array, ...]:
    """The parts of the Hessian-vector product's vector, named so that no argument can clash."""
    arrays = {array.name: array for array in signature.arrays}
    differentiated = (arrays[name] for name in signature.wrt)
    return tuple(Array(f"vector[{x.name}]", REAL, x.vector, x.learned) for x in differentiated)


@dataclass(frozen=True, eq=False)
class Formula:
    """An output may vary less than its place: the Hessian of a square is a constant."""

    signature: Signature
    # For each of `OUTPUTS`, its nodes. A derivative has one for each name in `signature.wrt`.
    outputs: Mapping[str, tuple[Node, ...]]
    # What a sample adds to the mean's denominator, before its sample weight. Free of `wrt`.
    mean_weight: Node
    # What a likelihood's value lacks of the negative log-likelihood, or None if that is not known.
    # No method reads it, so it is not among `nodes`.
    dropped: Node | None = None

    @classmethod
    def from_nodes(cls, signature: Signature, nodes: Sequence[Node]) -> Formula:
        value, *derivatives, mean_weight = nodes
        groups = itertools.batched(derivatives, len(signature.wrt), strict=True)
        return cls(signature, dict(zip(OUTPUTS, [(value,), *groups], strict=True)), mean_weight)

    @property
    def nodes(self) -> tuple[Node, ...]:
        """All outputs in order, and then the mean's weight."""
        return (*(node for name in OUTPUTS for node in self.outputs[name]), self.mean_weight)

    @property
    def value(self) -> Node:
        return self.outputs["value"][0]

    @property
    def gradient(self) -> tuple[Node, ...]:
        return self.outputs["gradient"]

    def with_outputs(self, name: str, nodes: Sequence[Node]) -> Formula:
        return replace(self, outputs={**self.outputs, name: tuple(nodes)})

    def of_dropped(self) -> Formula:
        """The formula whose value is `dropped`. It takes any predictions, since it reads none."""
        assert self.dropped is not None
        wrt = self.signature.wrt
        arrays = (replace(x, domain=REAL) if x.name in wrt else x for x in self.signature.arrays)
        signature = replace(self.signature, arrays=tuple(arrays), requires=())
        derivatives = [constant(0)] * (len(OUTPUTS[1:]) * len(wrt))
        return self.from_nodes(signature, [self.dropped, *derivatives, constant(1)])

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
        dropped: Callable[..., Operand] | None = None,
    ) -> Formula:
        """Run a generated module's functions. The product also takes the vector's parts, last."""
        inputs = [input_node(argument) for argument in signature.inputs]
        vector = [input_node(part) for part in directions(signature)]
        if requires:
            signature = replace(signature, requires=tuple(requires(*inputs)))
        operands = (
            value(*inputs),
            *gradient(*inputs),
            *hessian_diagonal(*inputs),
            *hessian_product(*inputs, *vector),
            mean_weight(*inputs) if mean_weight else 1,
        )
        formula = cls.from_nodes(signature, list(map(_node, operands)))
        return replace(formula, dropped=_node(dropped(*inputs))) if dropped else formula


def _node(operand: Operand) -> Node:
    return operand if isinstance(operand, Node) else constant(operand)
