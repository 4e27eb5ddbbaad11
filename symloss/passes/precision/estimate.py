"""A quick estimate of an elementwise value's rounding error, from one backward sweep.

Each rounding is weighted by the result's derivative in the rounded value, so an error that several
terms share cancels as it does in the result. The same sweep gives the sensitivities to the inputs.
It is no bound: it knows nothing of products that underflow, or of values with no digits left.
"""

import math
from collections.abc import Sequence

from symloss.functions import FUNCTIONS
from symloss.ir import ops
from symloss.ir.float_types import FORMATS
from symloss.ir.graph import Node, Type, constant, walk
from symloss.ir.ops import equal, fma, maximum, minimum, where
from symloss.passes.precision.sensitivity import elementwise_tangent
from symloss.passes.precision.values import Values

# Where terms cancel deeply the sensitivity is noise, so it counts up to this multiple of the value.
_MOST_EXCUSED = 2**10


def exceeds(output: Node, limit: Node, values: Values, inputs: Sequence[tuple[str, bool]]) -> Node:
    """Whether the roundings come to more than `limit` times |f| + sum |x df/dx|.

    Roundings are independent, so they add as squares. Inputs are given as `(name, is_prediction)`.
    """
    limits, zero = FORMATS[values.type], constant(0, values.type)
    tiny = limits.smallest_normal
    size = abs(values[output]) + tiny / limits.eps
    # Everything is relative to the result, which keeps the squares in range.
    unit = 1 / maximum(2.0 ** (limits.min_power // 2), size)
    kinds, adjoints = dict(inputs), {output: unit}
    squares = sensitivity = zero
    for node in reversed(walk([output])):
        if node not in adjoints or node.op is ops.CONSTANT:
            continue
        adjoint, value = adjoints[node], values[node]
        if node.op is ops.INPUT and node.data in kinds:
            moved = value if kinds[node.data] else where(equal(value, 1), 0, value)
            sensitivity += abs(adjoint * moved)
        if weight := _weight(node):
            # A function's result is rounded no finer than the smallest normal number is.
            term = adjoint * (maximum(tiny, abs(value)) if node.op is ops.CALL else value)
            squares = fma(term * weight, term, squares)
        for arg, share in zip(node.args, _shares(node, adjoint, values), strict=False):
            if arg.type is not Type.BOOL:
                adjoints[arg] = adjoints.get(arg, zero) + share
                if node.op is ops.CALL and FUNCTIONS[node.data].conditioned:
                    squares = fma(share * values[arg] * weight, share * values[arg], squares)
    allowed = limit * (size * unit + minimum(_MOST_EXCUSED * size * unit, sensitivity))
    return ~(squares <= allowed * allowed)


def _weight(node: Node) -> float:
    """The variance of a node's own rounding error, where that of one operation is 1."""
    if node.op is ops.CALL:
        return 1.5 * FUNCTIONS[node.data].error
    is_scaling = node.op in (ops.multiply, ops.divide) and any(map(_is_power_of_two, node.args))
    return int(node.op.rounds and not is_scaling)


def _is_power_of_two(node: Node) -> bool:
    return node.op is ops.CONSTANT and abs(math.frexp(node.data)[0]) == 0.5


def _shares(node: Node, adjoint: Node, values: Values) -> list[Node]:
    """What the node's adjoint adds to those of its arguments."""
    result, args = values[node], [values[arg] for arg in node.args]
    # At a kink the tangent is a mean, which would hide an operand's error.
    if node.op is ops.absolute:
        return [where(args[0] < 0, -adjoint, adjoint)]
    if node.op in (ops.minimum, ops.maximum):
        is_first = equal(result, args[0])
        return [where(is_first, adjoint, 0), where(is_first, 0, adjoint)]
    if node.op.is_guard:
        return [adjoint]
    zero, places = constant(0, values.type), range(len(args))
    return [
        elementwise_tangent(node, [adjoint if i == moved else zero for i in places], values)
        for moved in places
    ]
