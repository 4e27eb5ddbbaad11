"""The cheap tests that could guard a formula."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

from symloss.check.bound import is_target
from symloss.runtime import operations as ops
from symloss.runtime.formula import input_node
from symloss.runtime.graph import Node, Type, Varies, transform, walk
from symloss.runtime.signature import Signature

_RANGE_TESTS = (ops.finite, ops.not_huge, ops.not_tiny, ops.not_zero)
# How far a sum may cancel, or one element or one row outweigh the rest.
_RATIOS = (4, 16, 64)


class Guard(NamedTuple):
    # The node to wrap, or None for the outputs.
    node: Node | None
    wrap: Callable[[Node], Node]
    # Above 1 for a test that whole data sets of a plausible kind would fail.
    reluctance: int = 1


def standing_guards(outputs: Sequence[Node]) -> list[Guard]:
    """What a formula gets as soon as it needs any guard, since samples could miss their cases.

    Nearly every overflow ends in an output that is not finite. A sum of squares is the exception:
    it leaves the range at half the exponent, and its root hides that.
    """
    guards = [Guard(None, ops.finite)]
    for root in walk(outputs):
        if root.op == "sqrt" and root.args[0].op == "row_sum":
            guards += [Guard(root.args[0], ops.finite), Guard(root.args[0], ops.not_zero)]
    return guards


def candidates(signature: Signature, outputs: Sequence[Node]) -> Iterator[Guard]:
    nodes = walk(outputs)
    exact = {input_node(array) for array in signature.arrays if array.domain.whole}
    can_go_wrong = transform(
        nodes, lambda x, below: any(below) or (x.op == "input" and x not in exact)
    )
    # Later nodes first: among equals, the one nearest the output sees the most.
    for node in reversed(list(itertools.compress(nodes, can_go_wrong))):
        if node.type is not Type.REAL or node.op == "negative":
            continue
        yield from (Guard(node, test) for test in _RANGE_TESTS)
        if node.data == "log" and Varies.BY_COLUMN not in node.varies:
            # A large logarithm has more rounding error than its argument accounts for.
            yield from (Guard(node, functools.partial(_at_most, size)) for size in (12, 24))
        for ratio in _RATIOS:
            if node.op in ("add", "subtract"):
                term = node.args[0] * Fraction(1, ratio)
                yield Guard(node, functools.partial(ops.uncancelled, term=term))
            if node.op == "row_sum":
                share = 1 - Fraction(1, ratio)
                yield Guard(node, functools.partial(ops.balanced, row=node.args[0], share=share))
    for condition, reluctance in _suspect_inputs(signature, set(nodes) - exact):
        yield Guard(None, functools.partial(ops.unless, condition=condition), reluctance)


def _at_most(size: int, node: Node) -> Node:
    return ops.unless(node, abs(node) > size)


def _suspect_inputs(signature: Signature, used: set[Node]) -> Iterator[tuple[Node, int]]:
    """Inputs for which the bound allows less than usual."""
    arrays = [array for array in signature.arrays if input_node(array) in used]
    for array in arrays:
        if is_target(array, signature) and not array.vector:
            is_one = ops.equal(input_node(array), 1)
            yield is_one, 10
            for prediction in (x for x in arrays if x.name in signature.wrt and not x.vector):
                yield is_one & (abs(input_node(prediction)) < Fraction(1, 4)), 1
    squares = {array: ops.row_sum(input_node(array) ** 2) for array in arrays if array.vector}
    alike = [(a, b) for a, b in itertools.permutations(squares, 2) if a.domain == b.domain]
    for ratio in _RATIOS:
        yield from ((ratio * abs(ops.row_max(input_node(x))) < 4, 10) for x in squares)
        yield from ((2 * ratio * squares[a] < squares[b], 100) for a, b in alike)
