"""A relation between arguments as the test that a kernel runs, which allows for rounding."""

import functools

from symloss.ir import ops
from symloss.ir.float_types import FORMATS
from symloss.ir.graph import Node, Type, constant, rebuild, walk
from symloss.ir.ops import equal, minimum, row_length, row_sum, where
from symloss.ir.relation import Relation
from symloss.ir.signature import Signature
from symloss.passes import precision
from symloss.passes.validation import takes_nan

# A computed side may be off by so many roundings, and by one more for each term of a row's sum.
_ROUNDINGS = 16


@functools.cache
def lowered(
    relation: Relation, signature: Signature, type: Type, strict: bool = False
) -> tuple[Node, ...]:
    """Machine nodes: whether a sample or an element passes, and then the values to show.

    Backends add up a row in different orders. What passes the `strict` test passes on all of them.
    """
    passes = _with_tolerance(relation.condition, signature, type, strict)
    lenient = {x.name for x in signature.arrays if takes_nan(x, signature)}
    for node in relation.shown.values():
        if any(x.op is ops.INPUT and x.data in lenient for x in walk([node])):
            passes |= ~equal(node, node)
    return tuple(precision.lower([passes, *relation.shown.values()], type).outputs)


def adds_up_a_row(node: Node) -> bool:
    return any(x.op is ops.row_sum for x in walk([node]))


def _with_tolerance(condition: Node, signature: Signature, type: Type, strict: bool) -> Node:
    """Shares that add up to 1 on paper do so in floating point too."""
    if condition.op in (ops.logical_and, ops.logical_or):
        return rebuild(
            condition, [_with_tolerance(x, signature, type, strict) for x in condition.args]
        )
    if condition.op not in ops.COMPARISONS or not any(x.args for x in condition.args):
        return condition
    (a, b), limits, has_sum = condition.args, FORMATS[type], adds_up_a_row(condition)
    roundings = row_length() + _ROUNDINGS if has_sum else constant(_ROUNDINGS)
    unit = limits.eps * minimum(_size(a) + _size(b), limits.largest)
    tolerance = roundings * unit
    if _is_whole(condition, signature):
        tolerance = where(unit < 1, 0, tolerance)
    if condition.op is ops.equal:
        return condition | (abs(a - b) <= (tolerance / 4 if strict else tolerance))
    if condition.op is ops.less_equal:
        return condition if strict else condition | (a - b <= tolerance)
    return a + tolerance < b if strict and has_sum else condition


def _is_whole(condition: Node, signature: Signature) -> bool:
    """Whether all its numbers are whole, and so exact unless they are huge."""
    whole = {x.name for x in signature.inputs if x.domain.whole}
    return not any(
        x.op in (ops.CALL, ops.divide, ops.sqrt, ops.PI)
        or (x.op is ops.INPUT and x.data not in whole)
        or (x.op is ops.CONSTANT and x.data % 1 != 0)
        for x in walk([condition])
    )


def _size(node: Node) -> Node:
    """The sum of the terms' magnitudes, which rounding errors grow with."""
    if node.op in (ops.add, ops.subtract):
        return _size(node.args[0]) + _size(node.args[1])
    if node.op in (ops.multiply, ops.times):
        return _size(node.args[0]) * _size(node.args[1])
    if node.op is ops.divide:
        return _size(node.args[0]) / abs(node.args[1])
    if node.op is ops.negative:
        return _size(node.args[0])
    return row_sum(_size(node.args[0])) if node.op is ops.row_sum else abs(node)
