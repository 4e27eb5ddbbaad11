"""The values of a real graph, as machine operations in one floating-point type."""

import functools
from collections.abc import Mapping, Sequence

from symloss.functions import FUNCTIONS
from symloss.functions.registry import Function
from symloss.ir import folds, ops
from symloss.ir.float_types import PI
from symloss.ir.folds import DOMINANT_AND_REST, LARGEST_AND_REST
from symloss.ir.graph import Node, Op, Type, Varies, constant, is_constant, rebuild, variable, walk
from symloss.ir.ops import at_label, convert, equal, minimum, pick, row_length, where
from symloss.passes.precision import over_j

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
        self._splits = {node.args[0]: DOMINANT_AND_REST for node in nodes if node.op is ops.others}
        self._splits |= {
            node.args[0]: LARGEST_AND_REST for node in nodes if node.op is ops.row_rest
        }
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
            case ops.INPUT:
                return convert(self.input(node), self.type)
            case ops.CONSTANT:
                return node if node.type is Type.BOOL else constant(node.data, self.type)
            case ops.PI:
                return constant(PI, self.type)
            case ops.ROW_LENGTH:
                return row_length(self.type)
            case ops.POSITION:
                return convert(ops.position(self.input_type), self.type)
            case ops.sort_key:
                return args[0]
            case op if op.along and op is not ops.at_j:
                return self._lower_over_j(node, args)
            case ops.CALL:
                return FUNCTIONS[node.data](*args)
            case ops.times:
                return times(*args)
            case ops.pick:
                return pick(args[0], self.input(node.args[1]))
            case ops.at_label:
                return at_label(self.input(node.args[0]))
            case ops.row_max:
                return folds.largest(args[0])
            case ops.row_sum | ops.row_rest | ops.others | ops.below_max:
                return self._lower_row(node.op, node.args[0])
            case op if op.is_guard:
                return args[0]
        return rebuild(node, args)

    def keys_of(self, scan: Node) -> list[Node]:
        keys = ops.keys_of(scan)
        return [over_j.as_key(self.input(x) if x.op is ops.INPUT else self.of(x)) for x in keys]

    def _lower_over_j(self, node: Node, args: list[Node]) -> Node:
        first = args[0]
        match node.op:
            case ops.sum_over_j:
                return over_j.total(first)
            case ops.max_over_j:
                return over_j.largest(first)
            case ops.transposed:
                return over_j.transposed(first, self.type)
            case ops.at_row_max:
                return equal(first, folds.largest(first))
            case ops.at_max_over_j:
                return equal(first, over_j.largest(first))
        scans = over_j.Scans(self.keys_of(node), node.data)
        if node.op is ops.scan_exp:
            return scans.exponentials(*args[:4])
        return scans.total(first) if node.op is ops.scan_sum else scans.largest(first)

    def _lower_row(self, op: Op, row: Node) -> Node:
        value, split = self[row], self.split(row)
        if op is ops.below_max:
            # The difference is NaN at an infinite maximum, and `minimum` drops that.
            return minimum(value - folds.largest(value), 0)
        if split is None:
            return folds.total(value) if op is ops.row_sum else folds.others(value)
        top, rest = split
        if op is ops.row_rest:
            return where(equal(top, top), rest, top)
        return top + rest if op is ops.row_sum else folds.others(value, self._splits[row])


@functools.lru_cache(maxsize=4096)
def is_never_negative(node: Node) -> bool:
    """As far as its operations show, whatever the inputs."""
    if node.op.is_guard or node.op in (ops.row_sum, ops.row_rest, ops.others):
        return is_never_negative(node.args[0])
    if node.op is ops.CONSTANT:
        return node.type is not Type.BOOL and node.data >= 0
    if node.op in (ops.add, ops.multiply, ops.divide) and not is_square(node):
        return all(map(is_never_negative, node.args))
    is_call = node.op is ops.CALL and node.data in _NEVER_NEGATIVE
    return is_call or is_square(node) or node.op in (ops.sqrt, ops.absolute)


def is_square(node: Node) -> bool:
    return node.op is ops.multiply and node.args[0] is node.args[1]


def times(weight: Node, x: Node) -> Node:
    return weight if is_constant(weight, 0) else where(equal(weight, 0), 0, weight * x)


def slopes_at(function: Function, args: Sequence[Node]) -> list[Node]:
    """The function's partial derivatives at these machine nodes."""
    places = [variable(f"argument[{i}]", arg.varies) for i, arg in enumerate(args)]
    slopes = [x if isinstance(x, Node) else constant(x) for x in function.slopes(*places)]
    values = Values(slopes, args[0].type, given=dict(zip(places, args, strict=True)))
    return [values[slope] for slope in slopes]
