"""Assumptions about values, and the fewest cheap run-time checks that would notice a false one."""

import enum
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from symloss.ir import ops
from symloss.ir.float_types import FORMATS, neighbour, rounded
from symloss.ir.folds import SUM
from symloss.ir.graph import Node, Varies, walk
from symloss.ir.ops import equal, fma, rint


class Test(enum.Enum):
    """Each takes one operation on a running result, and no branch."""

    # Of a sum of the values.
    FINITE = "finite"
    NUMBER = "number"
    # Of the values' bits, in which a positive NaN is the largest number and any other sign fails.
    AT_MOST = "at most"
    AT_LEAST = "at least"
    ZERO_OR_AT_LEAST = "zero or at least"
    # Of a truth value.
    HOLDS = "holds"


class RuntimeCheck(NamedTuple):
    """That every value of a node, in a chunk of samples, passes a test."""

    node: Node
    test: Test
    limit: float = 0.0


def surely_passes(check: RuntimeCheck, x: np.ndarray) -> np.ndarray:
    """For each value of its node, whether the check passes in any batch of such values."""
    match check.test:
        case Test.HOLDS:
            return x
        case Test.AT_MOST:
            return ~np.signbit(x) & (x <= check.limit)
        case Test.AT_LEAST:
            return ~np.signbit(x) & (x >= check.limit)
        case Test.ZERO_OR_AT_LEAST:
            return (x == 0) | (x >= check.limit)
    # Their sum must not overflow.
    return np.abs(x) < FORMATS[check.node.type].largest * 2.0**-24


# The arguments through which an infinity or NaN always reaches the result, and a NaN alone.
_CARRY_ALL = (
    ops.add,
    ops.subtract,
    ops.multiply,
    ops.fma,
    ops.negative,
    ops.absolute,
    ops.sqrt,
    ops.rint,
    ops.CONVERT,
)
_CARRY_FIRST = (ops.divide, ops.ldexp, ops.copysign)
_CARRY_NAN_LAST = (ops.divide, ops.minimum, ops.maximum)


def assumptions_for(condition: Node, truth: bool) -> list[RuntimeCheck]:
    """Assumptions that can all be true only where the condition has this truth value.

    Until `fewest` has seen them all, AT_MOST says nothing of the sign.
    """
    args = condition.args
    match condition.op:
        case ops.CONSTANT if condition.data == truth:
            return []
        case ops.logical_not:
            return assumptions_for(args[0], not truth)
        case ops.logical_and | ops.logical_or if truth == (condition.op is ops.logical_and):
            return [assumption for arg in args for assumption in assumptions_for(arg, truth)]
        case ops.logical_or if truth and (zero := _vanishing_at_either(*args)) is not None:
            return [RuntimeCheck(zero, Test.AT_LEAST), RuntimeCheck(zero, Test.AT_MOST)]
        case ops.equal if truth and args[0] is args[1]:
            return [RuntimeCheck(args[0], Test.NUMBER)]
        case ops.equal if truth and args[0] is rint(args[1]):
            return [RuntimeCheck(args[1] - args[0], test) for test in (Test.AT_LEAST, Test.AT_MOST)]
        case ops.less | ops.less_equal if (bounds := _bounds(condition, truth)) is not None:
            return bounds
    return [RuntimeCheck(condition if truth else ~condition, Test.HOLDS)]


def _vanishing_at_either(a: Node, b: Node) -> Node | None:
    """For `x == 1` or `x == c`, where c is 0 or -1, a value that is +0 just there."""
    if a.op is b.op is ops.equal and b is equal(x := a.args[0], 1) and a.args[1].data in (0, -1):
        return fma(x, x, -x if a.args[1].data == 0 else -1)
    return None


def _bounds(comparison: Node, truth: bool) -> list[RuntimeCheck] | None:
    """A comparison with a constant, as a test of the bits. None for a negative lower limit."""
    low, high = comparison.args if truth else comparison.args[::-1]
    is_strict = truth == (comparison.op is ops.less)
    if high.op is not ops.CONSTANT and low.op is not ops.CONSTANT:
        return None
    is_upper = high.op is ops.CONSTANT
    node, limit = (low, high) if is_upper else (high, low)
    value = rounded(limit.data, node.type)
    value = neighbour(value, node.type, above=not is_upper) if is_strict else value
    if node.op is ops.negative:
        node, value, is_upper = node.args[0], -value, not is_upper
    # The bits of -0 would be no limit at all.
    value += 0.0
    if abs(value) == FORMATS[node.type].largest and is_upper == (value > 0):
        return [RuntimeCheck(node.args[0] if node.op is ops.absolute else node, Test.FINITE)]
    if is_upper:
        return [RuntimeCheck(node, Test.AT_MOST, value)]
    number = [RuntimeCheck(node, Test.NUMBER)] * truth
    return [RuntimeCheck(node, Test.AT_LEAST, value), *number] if value >= 0 else None


def _merged(wanted: Iterable[RuntimeCheck]) -> list[RuntimeCheck]:
    """The strictest assumption of each kind about each node, in a form that can be tested."""
    limits: dict[tuple[Node, Test], float] = {}
    for node, test, limit in wanted:
        stricter = min if test is Test.AT_MOST else max
        limits[node, test] = stricter(limit, limits.get((node, test), limit))
    merged = []
    for (node, test), limit in limits.items():
        has_sign = node.op is ops.absolute or (node, Test.AT_LEAST) in limits
        if test is Test.AT_MOST and not (has_sign and limit >= 0):
            merged.append(RuntimeCheck(node <= limit, Test.HOLDS))
        elif test is not Test.AT_LEAST or limit > 0:
            merged.append(RuntimeCheck(node, test, limit))
        elif (node, Test.AT_MOST) not in limits or limits[node, Test.AT_MOST] < 0:
            top = FORMATS[node.type].largest if (node, Test.FINITE) in limits else math.inf
            merged.append(RuntimeCheck(node, Test.AT_MOST, top))
    return merged


def fewest(
    wanted: Iterable[RuntimeCheck], results: Sequence[Node], finite: Sequence[Node]
) -> list[RuntimeCheck]:
    """Checks that imply all those wanted. The `finite` nodes are checked already.

    An infinity or NaN mostly travels on, so one look at one of the `results` can serve for many.
    """
    merged = _merged(wanted)
    summed = [x for x in merged if x.test in (Test.FINITE, Test.NUMBER)]
    chosen = [x for x in merged if x not in summed]
    implied = _implications(summed, [*results, *finite, *(x.node for x in merged)])
    left = set(summed).difference(*(implied[RuntimeCheck(node, Test.FINITE)] for node in finite))
    for node, test, limit in chosen:
        if test is Test.AT_MOST:
            left -= implied[RuntimeCheck(node, Test.FINITE if limit < math.inf else Test.NUMBER)]
    candidates = [*summed, *(RuntimeCheck(node, Test.FINITE) for node in results)]
    while left:
        chosen.append(max(candidates, key=lambda x: len(implied[x] & left) / _cost(x)))
        left -= implied[chosen[-1]]
    return chosen


def _cost(check: RuntimeCheck) -> int:
    return 8 if Varies.BY_COLUMN in check.node.varies else 1


def _implications(
    wanted: Sequence[RuntimeCheck], outputs: Sequence[Node]
) -> dict[RuntimeCheck, set[RuntimeCheck]]:
    """For each node, which of the wanted assumptions follow from its being finite, or a number."""
    implied: dict[RuntimeCheck, set[RuntimeCheck]] = {}
    known = set(wanted)
    for node in walk(outputs):
        for test in (Test.NUMBER, Test.FINITE):
            below = [implied[RuntimeCheck(arg, test)] for arg in node.args]
            if node.op is ops.where:
                carried = below[1] & below[2]
            elif node.op in _CARRY_ALL or node.data == (SUM, 0):
                carried = set().union(*below)
            else:
                carried = below[0] if node.op in _CARRY_FIRST else set()
            if test is Test.FINITE:
                carried = carried | implied[RuntimeCheck(node, Test.NUMBER)]
            elif node.op in _CARRY_NAN_LAST:
                carried = carried | below[-1]
            implied[RuntimeCheck(node, test)] = carried | ({RuntimeCheck(node, test)} & known)
    return implied
