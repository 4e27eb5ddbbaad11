"""When a sample is flagged: the guards' tests, each counted only where its value is used."""

import functools
import math
import operator
from collections.abc import Iterable, Sequence

from symloss.ir import folds, ops
from symloss.ir.float_types import FORMATS
from symloss.ir.graph import Node, Type, Varies, constant, walk
from symloss.ir.ops import at_label, equal, minimum, pick, where
from symloss.passes.precision.error_bounds import ErrorBounds
from symloss.passes.precision.estimate import exceeds
from symloss.passes.precision.sensitivity import sensitivity
from symloss.passes.precision.term_sizes import term_sizes
from symloss.passes.precision.values import Values, is_never_negative, is_square

# Just inside the accuracy bound's factor of 16, since both sides are estimates.
_ALLOWANCE = 15
# A bound adds up the worst case of every rounding, and a long row is flagged if any element is. So
# with sums over j it only catches cancellation, and the checks measure that the rest is accurate.
_ALLOWANCE_OVER_J = 128
_MIXING_COLUMNS = (ops.row_sum, ops.row_max, ops.row_rest, ops.others, ops.below_max, ops.pick)


def failing_guards(outputs: Sequence[Node], values: Values) -> list[Node]:
    """For each guard on the way to the outputs, whether it fails. These may vary by column."""
    flags = []
    for guard, conditions in uses(outputs).items():
        if guard.op.is_guard:
            flag = fails(guard, values)
            # A test of the whole sample stays one: by column it would cost more than it spares.
            if Varies.BY_COLUMN not in flag.varies:
                conditions = _of_sample(conditions)
            flags.append(_only_if(flag, conditions, values))
    return flags


def uses(outputs: Sequence[Node]) -> dict[Node, tuple[Node, ...]]:
    """For each node, the conditions that hold on every way from it to an output."""
    found: dict[Node, tuple[Node, ...]] = dict.fromkeys(outputs, ())
    for node in reversed(walk(outputs)):
        if node not in found:
            continue
        for arg, conditions in _passed_on(node, found[node]):
            if Varies.BY_COLUMN not in arg.varies:
                conditions = _of_sample(conditions)
            if Varies.BY_J not in arg.varies:
                conditions = tuple(x for x in conditions if Varies.BY_J not in x.varies)
            found[arg] = tuple(x for x in found.get(arg, conditions) if x in conditions)
    return found


def _passed_on(node: Node, conditions: tuple[Node, ...]) -> list[tuple[Node, tuple[Node, ...]]]:
    args = node.args[:1] if node.op.is_guard else node.args
    if node.op in _MIXING_COLUMNS or node.op.along:
        conditions = _of_sample(conditions)
    more: list[tuple[Node, ...]] = [()] * len(args)
    if node.op is ops.where:
        more[1:] = (args[0],), (~args[0],)
    elif node.op is ops.times:
        more[1] = (~equal(args[0], 0),)
    elif node.op is ops.pick:
        more[0] = (at_label(args[1]),)
    return [(arg, conditions + own) for arg, own in zip(args, more, strict=True)]


def _of_sample(conditions: tuple[Node, ...]) -> tuple[Node, ...]:
    return tuple(x for x in conditions if not x.varies & ~Varies.BY_SAMPLE)


def any_of(conditions: Iterable[Node]) -> Node:
    return functools.reduce(operator.or_, dict.fromkeys(conditions), constant(False, Type.BOOL))


def in_any_column(conditions: Sequence[Node], type: Type) -> Node:
    """Whether any of the conditions holds anywhere in the sample."""
    by_column = any_of(x for x in conditions if Varies.BY_COLUMN in x.varies)
    by_sample = any_of(x for x in conditions if Varies.BY_COLUMN not in x.varies)
    if by_column.op is ops.CONSTANT:
        return by_sample
    return by_sample | (folds.largest(_indicator(by_column, type)) > 0)


def _indicator(condition: Node, type: Type) -> Node:
    return where(condition, constant(1, type), 0)


def _only_if(flag: Node, conditions: Sequence[Node], values: Values) -> Node:
    labels = [x.args[0] for x in conditions if x.op is ops.at_label]
    for condition in conditions:
        if Varies.BY_COLUMN in condition.varies and condition.op is not ops.at_label:
            flag &= values.of(condition)
    for label in labels[:1]:
        flag = pick(_indicator(flag, values.type), values.input(label)) > 0
    return functools.reduce(operator.and_, map(values.of, _of_sample(tuple(conditions))), flag)


def fails(guard: Node, values: Values) -> Node:
    limits = FORMATS[values.type]
    size = values[guard.args[0]]
    size = size if is_never_negative(guard.args[0]) else abs(size)
    tiny = size < 2.0 ** (limits.min_power // 4 + 1)
    match guard.op:
        case ops.finite | ops.or_else:
            return ~(size < math.inf)
        case ops.not_huge:
            return ~(size < 2.0 ** ((limits.max_power + 1) // 4))
        case ops.not_tiny:
            return tiny & (size > 0)
        case ops.not_zero:
            return tiny
        case ops.uncancelled:
            return size < abs(values[guard.args[1]])
        case ops.widened:
            return constant(True, Type.BOOL)
        case ops.unless:
            return values[guard.args[1]]
        case ops.ESTIMATED:
            return exceeds(guard.args[0], values[guard.args[1]], values, guard.data)
        case ops.balanced:
            row = guard.args[1]
            split, value = values.split(row), values[row]
            return values[guard.args[2]] * size < (
                abs(split[0]) if split else folds.largest(value if is_square(value) else abs(value))
            )
    assert guard.op is ops.TRACKED, guard.op
    error = ErrorBounds([guard], values, sharp=False)[guard]
    if ops.has_second_index([guard]):
        scale = minimum(2.0**limits.max_power, size + values.of(*term_sizes([guard])))
        return ~(error < _ALLOWANCE_OVER_J * (limits.eps * scale + limits.smallest_normal))
    # The sensitivity is computed in the same precision, and where terms cancel deeply it is noise.
    # So it excuses the loss of half the digits at most, and never by overflowing.
    excusable = size * (limits.eps**-0.5 // _ALLOWANCE)
    excused = minimum(excusable, sensitivity(guard, values, guard.data))
    scale = minimum(2.0**limits.max_power, size + excused)
    return ~(error < _ALLOWANCE * limits.eps * scale + _ALLOWANCE * limits.smallest_normal)
