"""How much a value moves with its inputs, which the accuracy bound allows for."""

import math
from collections.abc import Mapping, Sequence

from symloss.functions import FUNCTIONS
from symloss.ir import folds, ops
from symloss.ir.folds import Fold
from symloss.ir.graph import Node, Type, Varies, constant, is_constant, transform
from symloss.ir.ops import equal, maximum, pick, where
from symloss.passes.precision.values import Values, slopes_at

_SWEEPS = 3


def sensitivity(output: Node, values: Values, inputs: Sequence[tuple[str, bool]]) -> Node:
    """A lower bound of sum |x df/dx| over the inputs, given as `(name, is_prediction)`.

    A few inputs take a forward sweep each, in which a row's elements all move together. More inputs
    share the sweeps, each moving with its own pattern of signs, and the largest effect counts.
    """
    is_shared = len(inputs) > _SWEEPS
    if is_shared:
        sweeps = [
            {name: (kind, -1 if i >> bit & 1 else 1) for i, (name, kind) in enumerate(inputs)}
            for bit in range(min((len(inputs) - 1).bit_length(), _SWEEPS))
        ]
    else:
        sweeps = [{name: (kind, 1)} for name, kind in inputs]
    total = constant(0, values.type)
    for sweep in sweeps:
        term = abs(_tangent(output, values, sweep))
        if not is_constant(term, 0):
            term = where(term < math.inf, term, 0)
            total = maximum(total, term) if is_shared else total + term
    return total


def _tangent(output: Node, values: Values, moves: Mapping[str, tuple[bool, int]]) -> Node:
    """`moves` says of each input that moves whether it is a prediction, and its sign."""
    zero = constant(0, values.type)

    def visit(node: Node, tangents: list[Node]) -> Node:
        if node.op is ops.INPUT and node.data in moves:
            (is_prediction, sign), x = moves[node.data], values[node]
            # An infinite bound was never rounded either.
            size = x if is_prediction else where(equal(x, 1) | equal(abs(x), math.inf), 0, x)
            return size if sign > 0 else -size
        if node.type is Type.BOOL or all(tangent is zero for tangent in tangents):
            return zero
        return _chain(node, tangents, values)

    return transform([output], visit)[0]


def _chain(node: Node, tangents: list[Node], values: Values) -> Node:
    args, first = [values[arg] for arg in node.args], tangents[0]
    match node.op:
        case ops.pick:
            return pick(first, values.input(node.args[1]))
        case ops.row_sum:
            return folds.total(first)
        case ops.others:
            return folds.others(first)
        case ops.row_max if Varies.BY_COLUMN in args[0].varies:
            return _AT_LARGEST(args[0], first, constant(0, values.type))[1]
        case ops.row_max:
            return first
        case ops.row_rest | ops.below_max if Varies.BY_COLUMN not in args[0].varies:
            return folds.others(first) if node.op is ops.row_rest else constant(0, values.type)
        case ops.row_rest | ops.below_max:
            _, at_largest, rest = _AT_LARGEST(args[0], first, constant(0, values.type))
            return rest if node.op is ops.row_rest else first - at_largest
    return elementwise_tangent(node, tangents, values)


def elementwise_tangent(node: Node, tangents: Sequence[Node], values: Values) -> Node:
    """How a node changes with its operands, if it does not mix the columns of a row."""
    args = [values[arg] for arg in node.args]
    if node.op is ops.CALL:
        return ops.dot(tangents, slopes_at(FUNCTIONS[node.data], args))
    return node.op.meaning("tangent")(values[node], args, tangents)


def _follow_largest(a: Sequence[Node], b: Sequence[Node]) -> list[Node]:
    a_wins = a[0] > b[0]
    rest = a[2] + b[2] + where(a_wins, b[1], a[1])
    return [where(a_wins, a[0], b[0]), where(a_wins, a[1], b[1]), rest]


# States are (the largest element, its tangent, the sum of the other elements' tangents).
_AT_LARGEST = Fold("at_largest", (-math.inf, 0, 0), _follow_largest)
