"""How much an output moves if each term of its sums over j is off in its last bits.

Such a sum has up to K² terms of both signs, and some element of a long row always cancels. The
accuracy bound therefore allows for the terms' rounding, as it does for the inputs'.
"""

import functools
from collections.abc import Sequence
from fractions import Fraction

from symloss.functions import FUNCTIONS
from symloss.ir import ops
from symloss.ir.graph import Node, Type, constant, is_constant, rebuild, transform
from symloss.ir.guarding import unguarded
from symloss.ir.ops import times
from symloss.passes.precision.values import is_never_negative

_ZERO = constant(0)
_SUMS = (ops.sum_over_j, ops.scan_sum)
# These keep a row that is not negative so, and pass its changes on.
_MONOTONIC = (ops.row_sum, ops.others, ops.pick, ops.at_j, ops.transposed, ops.sort_key)


@functools.lru_cache(maxsize=4096)
def has_one_sign(node: Node) -> bool:
    """Whether it is never negative, as far as its operations show."""
    if node.op is ops.where:
        return all(map(has_one_sign, node.args[1:]))
    if node.op.is_guard or node.op in (*_SUMS, ops.scan_exp, *_MONOTONIC):
        return has_one_sign(node.args[0])
    is_product = node.op in (ops.add, ops.multiply, ops.times, ops.divide)
    return is_never_negative(node) or (is_product and all(map(has_one_sign, node.args)))


def term_sizes(outputs: Sequence[Node]) -> list[Node]:
    """For each output, the sum over all terms of |term * the output's slope in it|."""
    return transform(unguarded(outputs), _moved)


def _size(node: Node) -> Node:
    return node if has_one_sign(node) else abs(node)


def _is_count(term: Node) -> bool:
    if term.op is ops.where:
        return all(map(_is_count, term.args[1:]))
    return isinstance(term.data, Fraction) and term.data.denominator == 1


def _moved(node: Node, moves: list[Node]) -> Node:
    args = node.args
    if node.op in _SUMS and not _is_count(args[0]):
        return rebuild(node, [moves[0] + _size(args[0]), *args[1:]])
    if node.op is ops.scan_exp:
        terms = moves[0] + _size(args[0]) * (1 + moves[1])
        return rebuild(node, [terms, *args[1:]]) + moves[2] * _size(node)
    if node.type is Type.BOOL or all(is_constant(x, 0) for x in moves):
        return _ZERO
    if node.op in _MONOTONIC:
        return rebuild(node, [moves[0], *args[1:]])
    match node.op:
        case ops.where:
            return ops.where(args[0], *moves[1:])
        case ops.times:
            return times(moves[0], _size(args[1])) + times(_size(args[0]), moves[1])
        case ops.row_max | ops.row_rest:
            return ops.row_sum(moves[0]) if node.op is ops.row_rest else ops.row_max(moves[0])
        case ops.below_max:
            return moves[0] + ops.row_max(moves[0])
        case ops.max_over_j | ops.scan_max | ops.scan_sum | ops.sum_over_j:
            return ops.maximum(rebuild(node, [moves[0], *args[1:]]), 0)
        case ops.CALL:
            slopes = FUNCTIONS[node.data].slopes(*args)
            sizes = [_size(x if isinstance(x, Node) else constant(x)) for x in slopes]
            return sum(map(times, moves, sizes), _ZERO)
    tangent, total = node.op.meaning("tangent"), _ZERO
    for index, move in enumerate(moves):
        if not is_constant(move, 0):
            alone = [move if i == index else _ZERO for i in range(len(moves))]
            total += abs(tangent(node, args, alone))
    return total
