"""The values of a real graph, as machine operations in one floating-point type."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from symloss.runtime.formats import PI
from symloss.runtime.functions import FUNCTIONS
from symloss.runtime.graph import Node, Type, Varies, constant, rebuild, variable, walk
from symloss.runtime.operations import (
    GUARDS,
    at_label,
    convert,
    equal,
    minimum,
    pick,
    row_length,
    where,
)
from symloss.runtime.precision.folds import DOMINANT_AND_REST, LARGEST_AND_REST, MAX, SUM


class Values:
    """Maps each node that `outputs` need to its value in `type`. Guards pass their argument on.

    Inputs are read as `input_type`, except those whose values are `given`.
    """

    def __init__(
        self,
        outputs: Sequence[Node],
        type: Type,
        input_type: Type | None = None,
        given: Mapping[Node, Node] | None = None,
    ) -> None:
        self.type = type
        self.input_type = input_type or type
        nodes = walk(outputs)
        # One fold per row serves its sum, its rest and its others.
        self._splits = {node.args[0]: DOMINANT_AND_REST for node in nodes if node.op == "others"}
        self._splits |= {node.args[0]: LARGEST_AND_REST for node in nodes if node.op == "row_rest"}
        self._values = dict(given or {})
        for node in nodes:
            if node not in self._values:
                self._values[node] = self._lower(node, [self[arg] for arg in node.args])

    def __getitem__(self, node: Node) -> Node:
        return self._values[node]

    def input(self, node: Node) -> Node:
        """An input before any conversion, as `pick` and `at_label` take their label."""
        return variable(node.data, node.varies, self.input_type)

    def split(self, row: Node) -> list[Node] | None:
        """The row's dominant element and the sum of the rest, if some output needs those."""
        fold = self._splits.get(row)
        return fold(self[row], constant(0, self.type)) if fold else None

    def _lower(self, node: Node, args: list[Node]) -> Node:
        match node.op:
            case "input":
                return convert(self.input(node), self.type)
            case "constant":
                return node if node.type is Type.BOOL else constant(node.data, self.type)
            case "pi":
                return constant(PI, self.type)
            case "row_length":
                return row_length(self.type)
            case "call":
                return FUNCTIONS[node.data].body(*args)
            case "times":
                return times(*args)
            case "pick":
                return pick(args[0], self.input(node.args[1]))
            case "at_label":
                return at_label(self.input(node.args[0]))
            case "row_sum" | "row_rest" | "others" | "below_max":
                return self._lower_row(node.op, node.args[0])
            case op if op in GUARDS:
                return args[0]
        return rebuild(node, args)

    def _lower_row(self, op: str, row: Node) -> Node:
        value, length = self[row], row_length(self.type)
        if op == "below_max":
            # The difference is NaN at an infinite maximum, and `minimum` drops that.
            return minimum(value - row_max(value), 0)
        if Varies.BY_COLUMN not in value.varies:
            return length * value if op == "row_sum" else times(length - 1, value)
        split = self.split(row)
        if split is None:
            return SUM(value)[0]
        top, rest = split
        if op == "row_sum":
            return top + rest
        return (top - value) + rest if op == "others" else where(equal(top, top), rest, top)


def times(weight: Node, x: Node) -> Node:
    return where(equal(weight, 0), 0, weight * x)


def row_max(row: Node) -> Node:
    return MAX(row)[0] if Varies.BY_COLUMN in row.varies else row
