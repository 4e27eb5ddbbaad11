"""Claims about values, and the fewest cheap watches that would notice if one of them were false."""

import enum
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from symloss.runtime.formats import FORMATS, neighbour, rounded
from symloss.runtime.graph import Node, Varies, walk
from symloss.runtime.operations import equal, fma, rint
from symloss.runtime.precision.rows import SUM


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


class Watch(NamedTuple):
    node: Node
    test: Test
    limit: float = 0.0


def surely_passes(watch: Watch, x: np.ndarray) -> np.ndarray:
    """For each value of its node, whether the watch passes in any batch of such values."""
    match watch.test:
        case Test.HOLDS:
            return x
        case Test.AT_MOST:
            return ~np.signbit(x) & (x <= watch.limit)
        case Test.AT_LEAST:
            return ~np.signbit(x) & (x >= watch.limit)
        case Test.ZERO_OR_AT_LEAST:
            return (x == 0) | (x >= watch.limit)
    # Their sum must not overflow.
    return np.abs(x) < FORMATS[watch.node.type].largest * 2.0**-24


# The arguments through which an infinity or NaN always reaches the result, and a NaN alone.
_CARRY_ALL = ("add", "subtract", "multiply", "fma", "negative", "abs", "sqrt", "rint", "convert")
_CARRY_FIRST = ("divide", "ldexp", "copysign")
_CARRY_NAN_LAST = ("divide", "minimum", "maximum")


def claims(condition: Node, truth: bool) -> list[Watch]:
    """Claims that can all be true only where the condition has this truth value.

    Until `fewest` has seen them all, AT_MOST says nothing of the sign.
    """
    args = condition.args
    match condition.op:
        case "constant" if condition.data == truth:
            return []
        case "not":
            return claims(args[0], not truth)
        case "and" | "or" if truth == (condition.op == "and"):
            return [claim for arg in args for claim in claims(arg, truth)]
        case "or" if truth and (zero := _vanishing_at_either(*args)) is not None:
            return [Watch(zero, Test.AT_LEAST), Watch(zero, Test.AT_MOST)]
        case "equal" if truth and args[0] is args[1]:
            return [Watch(args[0], Test.NUMBER)]
        case "equal" if truth and args[0] is rint(args[1]):
            return [Watch(args[1] - args[0], test) for test in (Test.AT_LEAST, Test.AT_MOST)]
        case "less" | "less_equal" if (bounds := _bounds(condition, truth)) is not None:
            return bounds
    return [Watch(condition if truth else ~condition, Test.HOLDS)]


def _vanishing_at_either(a: Node, b: Node) -> Node | None:
    """For `x == 1` or `x == c`, where c is 0 or -1, a value that is +0 just there."""
    if a.op == b.op == "equal" and b is equal(x := a.args[0], 1) and a.args[1].data in (0, -1):
        return fma(x, x, -x if a.args[1].data == 0 else -1)
    return None


def _bounds(comparison: Node, truth: bool) -> list[Watch] | None:
    """A comparison with a constant, as a test of the bits. None for a negative lower limit."""
    low, high = comparison.args if truth else comparison.args[::-1]
    is_strict = truth == (comparison.op == "less")
    if high.op != "constant" and low.op != "constant":
        return None
    is_upper = high.op == "constant"
    node, limit = (low, high) if is_upper else (high, low)
    value = rounded(limit.data, node.type)
    value = neighbour(value, node.type, above=not is_upper) if is_strict else value
    if node.op == "negative":
        node, value, is_upper = node.args[0], -value, not is_upper
    # The bits of -0 would be no limit at all.
    value += 0.0
    if abs(value) == FORMATS[node.type].largest and is_upper == (value > 0):
        return [Watch(node.args[0] if node.op == "abs" else node, Test.FINITE)]
    if is_upper:
        return [Watch(node, Test.AT_MOST, value)]
    number = [Watch(node, Test.NUMBER)] * truth
    return [Watch(node, Test.AT_LEAST, value), *number] if value >= 0 else None


def _merged(wanted: Iterable[Watch]) -> list[Watch]:
    """The strictest claim of each kind about each node, in a form that can be tested."""
    limits: dict[tuple[Node, Test], float] = {}
    for node, test, limit in wanted:
        stricter = min if test is Test.AT_MOST else max
        limits[node, test] = stricter(limit, limits.get((node, test), limit))
    merged = []
    for (node, test), limit in limits.items():
        has_sign = node.op == "abs" or (node, Test.AT_LEAST) in limits
        if test is Test.AT_MOST and not (has_sign and limit >= 0):
            merged.append(Watch(node <= limit, Test.HOLDS))
        elif test is not Test.AT_LEAST or limit > 0:
            merged.append(Watch(node, test, limit))
        elif (node, Test.AT_MOST) not in limits or limits[node, Test.AT_MOST] < 0:
            top = FORMATS[node.type].largest if (node, Test.FINITE) in limits else math.inf
            merged.append(Watch(node, Test.AT_MOST, top))
    return merged


def fewest(wanted: Iterable[Watch], results: Sequence[Node], finite: Sequence[Node]) -> list[Watch]:
    """Watches that imply all those wanted. The `finite` nodes are watched already.

    An infinity or NaN mostly travels on, so one look at one of the `results` can serve for many.
    """
    merged = _merged(wanted)
    summed = [x for x in merged if x.test in (Test.FINITE, Test.NUMBER)]
    chosen = [x for x in merged if x not in summed]
    implied = _implications(summed, [*results, *finite, *(x.node for x in merged)])
    left = set(summed).difference(*(implied[Watch(node, Test.FINITE)] for node in finite))
    for node, test, limit in chosen:
        if test is Test.AT_MOST:
            left -= implied[Watch(node, Test.FINITE if limit < math.inf else Test.NUMBER)]
    candidates = [*summed, *(Watch(node, Test.FINITE) for node in results)]
    while left:
        chosen.append(max(candidates, key=lambda x: len(implied[x] & left) / _cost(x)))
        left -= implied[chosen[-1]]
    return chosen


def _cost(watch: Watch) -> int:
    return 8 if Varies.BY_COLUMN in watch.node.varies else 1


def _implications(wanted: Sequence[Watch], outputs: Sequence[Node]) -> dict[Watch, set[Watch]]:
    """For each node, which of the wanted claims follow from its being finite, or a number."""
    implied: dict[Watch, set[Watch]] = {}
    known = set(wanted)
    for node in walk(outputs):
        for test in (Test.NUMBER, Test.FINITE):
            below = [implied[Watch(arg, test)] for arg in node.args]
            if node.op == "where":
                carried = below[1] & below[2]
            elif node.op in _CARRY_ALL or node.data == (SUM, 0):
                carried = set().union(*below)
            else:
                carried = below[0] if node.op in _CARRY_FIRST else set()
            if test is Test.FINITE:
                carried = carried | implied[Watch(node, Test.NUMBER)]
            elif node.op in _CARRY_NAN_LAST:
                carried = carried | below[-1]
            implied[Watch(node, test)] = carried | ({Watch(node, test)} & known)
    return implied
