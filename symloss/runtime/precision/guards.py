"""When a sample is doubtful: the guards' tests, each counted only where its value is used."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from symloss.runtime.formats import FORMATS
from symloss.runtime.graph import Node, Type, Varies, constant, transform
from symloss.runtime.operations import GUARDS, equal, minimum, pick, where
from symloss.runtime.precision import rows
from symloss.runtime.precision.error_bounds import ErrorBounds
from symloss.runtime.precision.sensitivity import sensitivity
from symloss.runtime.precision.values import Values

# Just inside the accuracy bound's factor of 16, since both sides are estimates.
_ALLOWANCE = 15
_MIXING_COLUMNS = ("row_sum", "row_max", "row_rest", "others", "below_max")


class _Test(NamedTuple):
    failed: Node
    # Whether a failure in one column has since reached the others.
    spread: bool = False


def doubts(outputs: Sequence[Node], values: Values) -> list[Node]:
    """For each output, whether a guard on its way failed. These may vary by column."""

    def visit(node: Node, inherited: list[list[_Test]]) -> list[_Test]:
        if node.op == "where":
            condition, (own, if_true, if_false) = values[node.args[0]], inherited
            tests = own + [test for test in if_true if test in if_false]
            tests += _only_if(condition, [test for test in if_true if test not in tests])
            tests += _only_if(~condition, [test for test in if_false if test not in tests])
        elif node.op == "times":
            used = ~equal(values[node.args[0]], 0)
            tests = inherited[0] + _only_if(
                used, [t for t in inherited[1] if t not in inherited[0]]
            )
        else:
            tests = [test for some in inherited for test in some]
        if node.op in _MIXING_COLUMNS:
            tests = [_Test(test.failed, Varies.BY_COLUMN in test.failed.varies) for test in tests]
        elif node.op == "pick":
            label = values.input(node.args[1])
            tests = [_picked(test, label) for test in tests]
        elif node.op in GUARDS:
            tests.append(_Test(_fails(node, values)))
        return list(dict.fromkeys(tests))

    return [any_of(test.failed for test in tests) for tests in transform(outputs, visit)]


def any_of(conditions: Iterable[Node]) -> Node:
    return functools.reduce(operator.or_, dict.fromkeys(conditions), constant(False, Type.BOOL))


def in_any_column(conditions: Sequence[Node], type: Type) -> Node:
    """Whether any of the conditions holds anywhere in the sample."""
    by_column = any_of(x for x in conditions if Varies.BY_COLUMN in x.varies)
    by_sample = any_of(x for x in conditions if Varies.BY_COLUMN not in x.varies)
    if by_column.op == "constant":
        return by_sample
    return by_sample | (rows.largest(_indicator(by_column, type)) > 0)


def _indicator(condition: Node, type: Type) -> Node:
    return where(condition, constant(1, type), 0)


def _only_if(condition: Node, tests: list[_Test]) -> list[_Test]:
    if Varies.BY_COLUMN not in condition.varies:
        return [_Test(condition & test.failed, test.spread) for test in tests]
    return [test if test.spread else _Test(condition & test.failed) for test in tests]


def _picked(test: _Test, label: Node) -> _Test:
    if test.spread or Varies.BY_COLUMN not in test.failed.varies:
        return test
    return _Test(pick(_indicator(test.failed, label.type), label) > 0)


def _fails(guard: Node, values: Values) -> Node:
    limits = FORMATS[values.type]
    size = abs(values[guard.args[0]])
    tiny = size < 2.0 ** (limits.min_power // 4 + 1)
    match guard.op:
        case "finite":
            return ~(size < math.inf)
        case "not_huge":
            return ~(size < 2.0 ** ((limits.max_power + 1) // 4))
        case "not_tiny":
            return tiny & (size > 0)
        case "not_zero":
            return tiny
        case "uncancelled":
            return size < abs(values[guard.args[1]])
        case "widened":
            return constant(True, Type.BOOL)
        case "unless":
            return values[guard.args[1]]
        case "balanced":
            row = guard.args[1]
            split = values.split(row)
            return values[guard.args[2]] * size < (
                abs(split[0]) if split else rows.largest(abs(values[row]))
            )
    assert guard.op == "tracked", guard.op
    error = ErrorBounds([guard], values, sharp=False)[guard]
    # The sensitivity is computed in the same precision, and where terms cancel deeply it is noise.
    # So it excuses the loss of half the digits at most, and never by overflowing.
    excusable = size * (limits.eps**-0.5 // _ALLOWANCE)
    excused = minimum(excusable, sensitivity(guard, values, guard.data))
    scale = minimum(2.0**limits.max_power, size + excused)
    return ~(error < _ALLOWANCE * limits.eps * scale + _ALLOWANCE * limits.smallest_normal)
