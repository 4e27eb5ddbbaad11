"""A quick estimate of an elementwise value's rounding error, from one backward sweep.

Each rounding is weighted by the result's derivative in the rounded value, so an error that several
terms share cancels as it does in the result. The same sweep gives the sensitivities to the inputs.
It is no bound: it knows nothing of products that underflow, or of values with no digits left.
"""

import math
from collections.abc import Sequence

from symloss.runtime.formats import FORMATS
from symloss.runtime.functions import FUNCTIONS
from symloss.runtime.graph import Node, Type, constant, walk
from symloss.runtime.operations import GUARDS, equal, fma, maximum, minimum, where
from symloss.runtime.precision.values import Values, slopes_at

_ROUNDED = ("add", "subtract", "multiply", "times", "divide", "sqrt")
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
        if node not in adjoints or node.op == "constant":
            continue
        adjoint, value = adjoints[node], values[node]
        if node.op == "input" and node.data in kinds:
            moved = value if kinds[node.data] else where(equal(value, 1), 0, value)
            sensitivity += abs(adjoint * moved)
        if weight := _weight(node):
            # A function's result is rounded no finer than the smallest normal number is.
            term = adjoint * (maximum(tiny, abs(value)) if node.op == "call" else value)
            squares = fma(term * weight, term, squares)
        for arg, share in zip(node.args, _shares(node, adjoint, values), strict=False):
            if arg.type is not Type.BOOL:
                adjoints[arg] = adjoints.get(arg, zero) + share
                if node.op == "call" and FUNCTIONS[node.data].conditioned:
                    squares = fma(share * values[arg] * weight, share * values[arg], squares)
    allowed = limit * (size * unit + minimum(_MOST_EXCUSED * size * unit, sensitivity))
    return ~(squares <= allowed * allowed)


def _weight(node: Node) -> float:
    """The variance of a node's own rounding error, where that of one operation is 1."""
    if node.op == "call":
        return 1.5 * FUNCTIONS[node.data].error
    is_scaling = node.op in ("multiply", "divide") and any(map(_is_power_of_two, node.args))
    return int(node.op in _ROUNDED and not is_scaling)


def _is_power_of_two(node: Node) -> bool:
    return node.op == "constant" and abs(math.frexp(node.data)[0]) == 0.5


def _shares(node: Node, adjoint: Node, values: Values) -> list[Node]:
    """What the node's adjoint adds to those of its arguments."""
    result, args = values[node], [values[arg] for arg in node.args]
    match node.op:
        case "add":
            return [adjoint, adjoint]
        case "subtract":
            return [adjoint, -adjoint]
        case "negative":
            return [-adjoint]
        case "abs":
            return [where(args[0] < 0, -adjoint, adjoint)]
        case "multiply" | "times":
            return [adjoint * args[1], adjoint * args[0]]
        case "divide":
            return [adjoint / args[1], -(adjoint / args[1]) * result]
        case "sqrt":
            return [adjoint / (2 * result)]
        case "minimum" | "maximum":
            is_first = equal(result, args[0])
            return [where(is_first, adjoint, 0), where(is_first, 0, adjoint)]
        case "where":
            return [adjoint, where(args[0], adjoint, 0), where(args[0], 0, adjoint)]
        case "call":
            return [adjoint * slope for slope in slopes_at(FUNCTIONS[node.data], args)]
    assert node.op in GUARDS or not args, node.op
    return [adjoint]
