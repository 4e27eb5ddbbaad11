"""The cheap tests that could guard a formula."""

import functools
import itertools
import operator
from collections.abc import Hashable, Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

from symloss.accuracy.bound import is_target, sensitive_inputs
from symloss.ir import guarding, ops
from symloss.ir.formula import directions, input_node
from symloss.ir.graph import Node, Op, Type, Varies, constant, rebuild, transform, walk
from symloss.ir.signature import Signature
from symloss.passes.precision.flags import uses
from symloss.passes.precision.values import is_never_negative, is_square

RANGE_TESTS = (ops.finite, ops.not_huge, ops.not_tiny, ops.not_zero)
# How far a sum may cancel, or one element or one row outweigh the rest.
_RATIOS = (2, 4, 8, 16, 64)
_LARGE_GAINS = (2**10, 2**13, 2**16, 2**19)
_DEEP_RATIO = 2**12
_SMALL = tuple(Fraction(1, 2**power) for power in (16, 8, 4, 2, 0))
_LARGE = (Fraction(1, 8), 1, 4, 12, 24, 2**7, 2**10, 2**14)
# The smallest limit is nearly a bound. At the largest, a miss takes 4.5 standard deviations.
_ESTIMATE_LIMITS = (8, 10, 12, 14, 16, 18)
_RING = (ops.add, ops.subtract, ops.negative, ops.multiply, ops.times)


class Guard(NamedTuple):
    """A guard operation around a node or, with None, around the outputs."""

    op: Op
    node: Node | None
    operands: tuple[Node, ...] = ()
    data: Hashable = None

    @property
    def condition(self) -> Node | None:
        """The test as a formula, unless it depends on the dtype."""
        match self:
            case (ops.unless, _, (condition,), _):
                return condition
            case (ops.uncancelled, Node() as total, (term,), _):
                return abs(total) < abs(term)
            case (ops.balanced, Node() as total, (row, share), _):
                return share * _size(total) < _size(row)
        return None

    @property
    def has_scale(self) -> bool:
        """Whether it compares a size in the data with a fixed number."""
        tests = (x for x in self.operands if x.op is ops.less and Varies.BY_SAMPLE in x.varies)
        return any(side.op is ops.CONSTANT for test in tests for side in test.args)


def guarded(outputs: Sequence[Node], guards: Sequence[Guard]) -> list[Node]:
    placed: dict[Node, Node] = {}

    def operand(node: Node) -> Node:
        return transform([node], lambda x, args: placed.get(x, rebuild(x, args)))[0]

    def wrap(node: Node, place: Node | None, among: Sequence[Guard] = guards) -> Node:
        for guard in (guard for guard in among if guard.node is place):
            node = guard.op(node, *map(operand, guard.operands), data=guard.data)
        return node

    for node in walk(outputs):
        placed[node] = wrap(rebuild(node, [placed[arg] for arg in node.args]), node)

    def wrap_output(node: Node) -> Node:
        if not guarding.has_support(node):
            return wrap(node, None)
        # Outside the support NaN is right, so only a test of the support itself counts there.
        support, inside, outside = node.args
        tested = [x for x in guards if x.op is not ops.finite]
        inside = wrap(inside, None, [x for x in guards if x.op is ops.finite])
        return wrap(ops.where(support, inside, outside), None, tested)

    return [wrap_output(placed[node]) for node in outputs]


def all_of(guards: Sequence[Guard], outputs: Sequence[Node]) -> Guard:
    """A guard that flags a sample only where all these would, in one and the same column."""
    conditions = (x for guard in guards if (x := guard.condition) is not None)
    condition = functools.reduce(operator.and_, conditions)
    if Varies.BY_COLUMN in condition.varies and any(
        Varies.BY_COLUMN not in output.varies for output in outputs
    ):
        condition = ops.row_max(ops.where(condition, 1, 0)) > 0
    return Guard(ops.unless, None, (condition,))


def standing_guards(outputs: Sequence[Node]) -> list[Guard]:
    """What a formula gets as soon as it needs any guard, since samples could miss their cases.

    Nearly every overflow ends in an output that is not finite. A sum of squares is the exception:
    it leaves the range at half the exponent, and its root and their powers hide that.
    """
    guards = [Guard(ops.finite, None)]
    for root in walk(outputs):
        if root.op is ops.sqrt and root.args[0].op is ops.row_sum:
            guards += [Guard(ops.not_huge, root), Guard(ops.not_zero, root.args[0])]
    return guards


def may_be_singular(outputs: Sequence[Node]) -> bool:
    """Whether a divisor may be 0 where no condition sets that apart. Samples could miss it."""

    def is_positive(node: Node) -> bool:
        if node.op is ops.add:
            return any(map(is_positive, node.args)) and all(
                is_positive(x) or is_never_negative(x) for x in node.args
            )
        is_large = node.op is ops.CALL and node.data in ("cosh", "hypot1")
        return (
            is_large
            or node.op in (ops.PI, ops.ROW_LENGTH)
            or (node.op is ops.CONSTANT and node.data > 0)
        )

    divisors = (x.args[1] for x, cases in uses(outputs).items() if x.op is ops.divide and not cases)
    return any(x.varies and not is_positive(x) for x in divisors)


def candidates(signature: Signature, outputs: Sequence[Node]) -> Iterator[Guard]:
    nodes = walk(outputs)
    exact = {input_node(array) for array in signature.arrays if array.domain.whole}
    can_go_wrong = transform(
        nodes, lambda x, below: any(below) or (x.op is ops.INPUT and x not in exact)
    )
    # Later nodes first: among equals, the one nearest the output sees the most.
    for node in reversed(list(itertools.compress(nodes, can_go_wrong))):
        if node.type is Type.REAL and node.op is not ops.negative and _is_of_row(node):
            yield from _guards_of(node)
    for output, ratio in itertools.product(map(_sum_in, outputs), _RATIOS):
        if output is not None:
            yield Guard(ops.uncancelled, output, (_gross(output) * Fraction(1, 2 * ratio),))
    for condition in _suspect_inputs(signature, [x for x in nodes if x not in exact]):
        yield Guard(ops.unless, None, (condition,))
    for gain, size in itertools.product(_gains(signature, nodes), _LARGE_GAINS):
        yield Guard(ops.unless, None, (gain > size,))
    if not signature.has_rows:
        for output, limit in itertools.product(outputs, _ESTIMATE_LIMITS):
            guard = guarding.estimated(output, limit, *rounded_inputs(signature, outputs))
            yield Guard(guard.op, output, guard.args[1:], guard.data)


def rounded_inputs(signature: Signature, outputs: Sequence[Node]) -> tuple[list[Node], list[Node]]:
    """The inputs whose rounding the bound allows for: always, and unless they are 0 or 1."""
    used = set(walk(outputs))
    inputs = [x for x in sensitive_inputs(signature) if input_node(x) in used]
    return (
        [input_node(x) for x in inputs if not is_target(x, signature)],
        [input_node(x) for x in inputs if is_target(x, signature)],
    )


def _is_of_row(node: Node) -> bool:
    """No guard sits inside a loop over pairs."""
    return Varies.BY_J not in node.varies


def _guards_of(node: Node) -> Iterator[Guard]:
    yield from (Guard(op, node) for op in RANGE_TESTS)
    if node.op in (ops.add, ops.subtract):
        for ratio in (*_RATIOS, _DEEP_RATIO):
            yield Guard(ops.uncancelled, node, (node.args[0] * Fraction(1, ratio),))
    if node.op is ops.row_sum:
        for ratio in _RATIOS:
            yield Guard(ops.balanced, node, (node.args[0], constant(1 - Fraction(1, ratio))))
    if node.op is not ops.where:
        yield from (Guard(ops.unless, node, (_size(node) < size,)) for size in _SMALL)
        yield from (Guard(ops.unless, node, (_size(node) > size,)) for size in _LARGE)


def _sum_in(output: Node) -> Node | None:
    """The last sum on the way to an output."""
    sums = [x for x in walk([output]) if x.op in (ops.add, ops.subtract)]
    return next((x for x in reversed(sums) if _is_of_row(x)), None)


def _gross(total: Node) -> Node:
    """What a sum would come to if none of its terms cancelled, not even inside brackets."""

    def visit(node: Node, sizes: list[Node]) -> Node:
        if node.varies != total.varies or node.op not in _RING:
            return node if node.type is Type.BOOL else _size(node)
        if node.op in (ops.multiply, ops.times):
            is_plain = all(size is _size(x) for size, x in zip(sizes, node.args, strict=True))
            return _size(node) if is_plain else sizes[0] * sizes[1]
        return sizes[0] if node.op is ops.negative else sizes[0] + sizes[1]

    return transform([total], visit)[0]


def _size(node: Node) -> Node:
    return node if is_never_negative(node) else abs(node)


def _gains(signature: Signature, used: Sequence[Node]) -> list[Node]:
    """Products of inputs, which can lift the error of an underflow into the normal range."""
    parameters = [input_node(x) for x in signature.parameters if not x.domain.whole]
    sizes = [ops.maximum(abs(x), 1) for x in parameters if x in used]
    gain = functools.reduce(operator.mul, sizes, constant(1))
    parts = [x for x in map(input_node, directions(signature)) if x in used]
    return [gain * abs(part) for part in parts] or [gain] * bool(sizes)


def _suspect_inputs(signature: Signature, used: Sequence[Node]) -> Iterator[Node]:
    """Inputs for which the bound allows less than usual."""
    arrays = [array for array in signature.arrays if input_node(array) in used]
    for array in arrays:
        if is_target(array, signature) and not array.vector:
            yield ops.equal(input_node(array), 1)
    rows = [input_node(array) for array in arrays if array.vector]
    logits = dict.fromkeys([*rows, *(x.args[0] for x in used if x.op is ops.below_max)])
    yield from (abs(ops.row_max(row)) < size for row in logits for size in _SMALL)
    # A row that is small beside another, or beside a difference, has little rounding to excuse.
    squares = [ops.row_sum(row**2) for row in rows]
    sums = [x for x in used if x.op is ops.row_sum and is_square(x.args[0])]
    for small, large in itertools.product(squares, dict.fromkeys(squares + sums)):
        yield from (ratio * small < large for ratio in (8, 16, 32, 64, 128, 512))
