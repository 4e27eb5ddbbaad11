"""Formulas as plain data, and the number that says which versions of symloss can read them."""

from collections.abc import Sequence
from typing import Any

from symloss.errors import FormatError
from symloss.runtime.formula import Formula
from symloss.runtime.graph import Node, Type, Varies, constant, make, walk
from symloss.runtime.signature import Signature

FORMAT = 1

# One (op, positions of its arguments, data, type, varies) per node, and the outputs' positions.
type FlatGraph = tuple[list[tuple[str, list[int], Any, str, int]], list[int]]


def require_format(number: int) -> None:
    """Refuse a generated module or a pickle that was written in another format."""
    if number != FORMAT:
        raise FormatError(
            f"this kernel was written in format {number}, and this version of symloss reads "
            f"format {FORMAT}: run `symloss generate` to write it again"
        )


def flatten(outputs: Sequence[Node]) -> FlatGraph:
    position = {node: index for index, node in enumerate(walk(outputs))}
    nodes = [
        (x.op, [position[arg] for arg in x.args], x.data, x.type.value, x.varies.value)
        for x in position
    ]
    return nodes, [position[node] for node in outputs]


def outputs_of(formula: Formula) -> tuple[Node, ...]:
    derivatives = (*formula.gradient, *formula.hessian_diagonal, *formula.hessian_product)
    return (formula.value, *derivatives, formula.mean_weight)


def formula_of(signature: Signature, outputs: Sequence[Node]) -> Formula:
    """The inverse of `outputs_of`."""
    value, *derivatives, mean_weight = outputs
    count = len(signature.wrt)
    gradient, diagonal, product = (tuple(derivatives[i * count :][:count]) for i in range(3))
    return Formula(signature, value, gradient, diagonal, product, mean_weight)


def unflatten(graph: FlatGraph) -> list[Node]:
    rows, outputs = graph
    nodes: list[Node] = []
    for op, args, data, type, varies in rows:
        if op == "constant":
            nodes.append(constant(data, Type(type)))
        else:
            nodes.append(make(op, tuple(nodes[i] for i in args), data, Type(type), Varies(varies)))
    return [nodes[i] for i in outputs]
