"""Formulas as plain data, and the number that says which versions of symloss can read them."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from symloss.errors import FormatError
from symloss.ir.formula import Formula
from symloss.ir.graph import OPS, Node, Type, Varies, restored, walk
from symloss.ir.relation import Relation
from symloss.ir.signature import Array, Domain, Parameter, Signature

FORMAT = 2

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
        (x.op.name, [position[arg] for arg in x.args], x.data, x.type.value, x.varies.value)
        for x in position
    ]
    return nodes, [position[node] for node in outputs]


def unflatten(graph: FlatGraph) -> list[Node]:
    rows, outputs = graph
    nodes: list[Node] = []
    for op, positions, data, type, varies in rows:
        args = tuple(nodes[i] for i in positions)
        nodes.append(restored(OPS[op], args, data, Type(type), Varies(varies)))
    return [nodes[i] for i in outputs]


def to_data(formula: Formula) -> dict[str, Any]:
    """The formula in Python's own types, so that a pickle of it names no class of symloss."""
    relations = formula.signature.requires
    return {
        "signature": asdict(replace(formula.signature, requires=())),
        "requires": [(x.text, list(x.shown), flatten(x.nodes)) for x in relations],
        "graph": flatten(formula.nodes),
        "dropped": None if formula.dropped is None else flatten([formula.dropped]),
    }


def from_data(data: dict[str, Any]) -> Formula:
    def relation(text: str, names: list[str], graph: FlatGraph) -> Relation:
        condition, *shown = unflatten(graph)
        return Relation(text, condition, dict(zip(names, shown, strict=True)))

    fields = data["signature"] | {"requires": tuple(relation(*x) for x in data["requires"])}
    for key, kind in (("arrays", Array), ("parameters", Parameter)):
        fields[key] = tuple(kind(**x | {"domain": Domain(**x["domain"])}) for x in fields[key])
    formula = Formula.from_nodes(Signature(**fields), unflatten(data["graph"]))
    return replace(formula, dropped=unflatten(data["dropped"])[0]) if data["dropped"] else formula
