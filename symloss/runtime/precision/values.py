"""The values of a real graph, as machine operations in one floating-point type."""

import functools
from collections.abc import Mapping, Sequence

from symloss.runtime.formats import PI
from symloss.runtime.functions import FUNCTIONS
from symloss.runtime.functions.registry import Function
from symloss.runtime.graph import Node, Type, Varies, constant, is_constant, rebuild, variable, walk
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
from symloss.runtime.precision import rows
from symloss.runtime.precision.rows import DOMINANT_AND_REST, LARGEST_AND_REST

_NEVER_NEGATIVE = ("exp", "sigmoid", "softplus")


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

    def of(self, node: Node) -> Node:
        """The value of a node that the outputs may not need."""
        if node not in self._values:
            self._values[node] = self._lower(node, [self.of(arg) for arg in node.args])
        return self._values[node]

    def input(self, node: Node) -> Node:
        """An input before any conversion, as `pick` and `at_label` take their label."""
        return variable(node.data, node.varies, self.input_type)

    def split(self, row: Node) -> list[Node] | None:
        """The row's dominant element and the sum of the rest, if some output needs those."""
        if row not in self._splits or Varies.BY_COLUMN not in self[row].varies:
            return None
        return self._splits[row](self[row], constant(0, self.type))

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
                return FUNCTIONS[node.data](*args)
            case "times":
                return times(*args)
            case "pick":
                return pick(args[0], self.input(node.args[1]))
            case "at_label":
                return at_label(self.input(node.args[0]))
            case "row_max":
                return rows.largest(args[0])
            case "row_sum" | "row_rest" | "others" | "below_max":
                return self._lower_row(node.op, node.args[0])
            case op if op in GUARDS:
                return args[0]
        return rebuild(node, args)

    def _lower_row(self, op: str, row: Node) -> Node:
        value, split = self[row], self.split(row)
        if op == "below_max":
            # The difference is NaN at an infinite maximum, and `minimum` drops that.
            return minimum(value - rows.largest(value), 0)
        if split is None:
            return rows.total(value) if op == "row_sum" else rows.others(value)
        top, rest = split
        if op == "row_rest":
            return where(equal(top, top), rest, top)
        return top + rest if op == "row_sum" else rows.others(value, self._splits[row])


@functools.lru_cache(maxsize=4096)
def is_never_negative(node: Node) -> bool:
    """As far as its operations show, whatever the inputs."""
    if node.op in GUARDS or node.op in ("row_sum", "row_rest", "others"):
        return is_never_negative(node.args[0])
    if node.op == "constant":
        return node.type is not Type.BOOL and node.data >= 0
    if node.op in ("add", "multiply", "divide") and not is_square(node):
        return all(map(is_never_negative, node.args))
    is_call = node.op == "call" and node.data in _NEVER_NEGATIVE
    return is_call or is_square(node) or node.op in ("sqrt", "abs")


def is_square(node: Node) -> bool:
    return node.op == "multiply" and node.args[0] is node.args[1]


def times(weight: Node, x: Node) -> Node:
    return weight if is_constant(weight, 0) else where(equal(weight, 0), 0, weight * x)


def slopes_at(function: Function, args: Sequence[Node]) -> list[Node]:
    """The function's partial derivatives at these machine nodes."""
    places = [variable(f"argument[{i}]", arg.varies) for i, arg in enumerate(args)]
    slopes = [x if isinstance(x, Node) else constant(x) for x in function.slopes(*places)]
    values = Values(slopes, args[0].type, given=dict(zip(places, args, strict=True)))
    return [values[slope] for slope in slopes]
