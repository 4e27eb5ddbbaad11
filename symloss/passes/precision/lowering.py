"""A formula as machine operations, with the flag that sends a sample on to more precision."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from symloss.ir import folds
from symloss.ir.float_types import FORMATS, WIDER
from symloss.ir.graph import Node, Type, Varies, constant, walk
from symloss.ir.guarding import forms_of, has_support, unguarded
from symloss.ir.ops import convert, fma, minimum, where
from symloss.passes.precision.blunt_bounds import BluntBounds
from symloss.passes.precision.double_double import expand
from symloss.passes.precision.error_bounds import ErrorBounds
from symloss.passes.precision.flags import failing_guards, in_any_column
from symloss.passes.precision.sensitivity import sensitivity
from symloss.passes.precision.tolerance import Tolerance
from symloss.passes.precision.values import Values


class Lowered(NamedTuple):
    outputs: list[Node]
    # True for a sample whose outputs may be inaccurate. It never varies by column.
    flag: Node


def lower(outputs: Sequence[Node], type: Type) -> Lowered:
    """The outputs in float32 or float64. Without guards, `flag` is the constant False."""
    values = Values(outputs, type)
    return Lowered(
        [values[x] for x in outputs], in_any_column(failing_guards(outputs, values), type)
    )


def lower_each(outputs: Sequence[Node], type: Type) -> list[Lowered]:
    """As `lower`, with a separate `flag` for each output."""
    values = Values(outputs, type)
    return [Lowered([values[x]], in_any_column(failing_guards([x], values), type)) for x in outputs]


def lower_blunt(outputs: Sequence[Node]) -> Lowered:
    """From and to float32 by way of float64, with a blunt error bound and no tolerances.

    That settles most flagged samples in a fraction of the operations of `lower_wide`, and gives
    them the same results.
    """
    nodes = unguarded(outputs)
    bounds = BluntBounds(nodes)
    flags = [*bounds.undecided, *(~_has_all_digits(x, bounds, Type.FLOAT32) for x in nodes)]
    narrow = [convert(bounds.values[x], Type.FLOAT32) for x in nodes]
    *narrow, flag = (x[0] for x in expand([*narrow, in_any_column(flags, Type.FLOAT64)]))
    return Lowered(narrow, flag)


def _has_all_digits(node: Node, bounds: ErrorBounds, type: Type) -> Node:
    limits = FORMATS[type]
    return bounds[node] < limits.eps / 4 * (bounds.size(node) + limits.smallest_normal)


def lower_wide(
    outputs: Sequence[Node], type: Type, tolerances: Sequence[Tolerance] = ()
) -> Lowered:
    """From inputs to outputs of `type` by way of twice the precision, ignoring guards.

    A sample is flagged unless a running error bound shows some form of every output good to a few
    ulps, or to its entry in `tolerances`.
    """
    limits, forms = FORMATS[type], forms_of(outputs)
    nodes = [node for form in forms for node in form]
    values = Values(nodes, WIDER[type], input_type=type)
    bounds = ErrorBounds(nodes, values, sharp=True)
    # Tolerances need few digits, so they start from the leading part of what is at hand.
    at_hand = {x: bounds.near(x) for x in walk(nodes)}
    sizes = [x for tolerance in tolerances for x in (tolerance.moved, tolerance.floor)]
    rough = Values(sizes, Type.FLOAT64, type, given=at_hand)

    def allowance(node: Node, tolerance: Tolerance | None, is_first: bool) -> list[Node]:
        if tolerance is None:
            return [constant(0, Type.FLOAT64)] * 2
        # These hold the first form's rounding, which could excuse the far smaller one of another.
        moved, floor = (
            where(rough[x] < math.inf, rough[x], 0) if is_first else constant(0, Type.FLOAT64)
            for x in tolerance[:2]
        )
        if tolerance.inputs:
            inputs = [(name, True) for name in tolerance.inputs]
            moved += tolerance.per_effect * sensitivity(node, rough, inputs)
        return [moved, floor]

    def uncertified(node: Node, moved: Node, floor: Node) -> Node:
        if node.type is Type.BOOL:
            return bounds[node]
        if has_support(node):
            condition = node.args[0]
            return bounds[condition] | values[condition] & uncertified(node.args[1], moved, floor)
        error, size = bounds[node], bounds.size(node)
        allowed = fma(4 * limits.eps, size, moved + 4 * limits.smallest_normal)
        if Varies.BY_COLUMN in node.varies:
            # The floor comes from a sum over the row, so this spares a pass. NaN counts as inf.
            return ~(folds.largest(minimum(error - allowed, math.inf)) < floor)
        accurate = error < allowed + floor
        if type is Type.FLOAT32:
            accurate |= size - error > 2.0 ** (limits.max_power + 1)
        return ~accurate

    def result(node: Node) -> Node:
        narrow = values[node] if node.type is Type.BOOL else convert(values[node], type)
        if not tolerances:
            return narrow
        # What is smaller than its error is 0, so that rounding makes no divergence negative.
        return where(bounds.size(node) < bounds[node], 0, narrow)

    def best(versions: Sequence[Node], tolerance: Tolerance | None) -> tuple[Node, Node]:
        node, *others = dict.fromkeys(versions)
        value, flag = result(node), uncertified(node, *allowance(node, tolerance, is_first=True))
        for other in others:
            is_usable = ~uncertified(other, *allowance(other, tolerance, is_first=False))
            is_closer = (bounds[other] < bounds[node]) & ~_has_all_digits(node, bounds, type)
            is_better = is_usable & (flag | is_closer)
            value, flag = where(is_better, result(other), value), flag & ~is_usable
        return value, flag

    pairs = itertools.zip_longest(zip(*forms, strict=True), tolerances)
    results, flags = zip(*itertools.starmap(best, pairs), strict=True)
    *narrow, flag = (x[0] for x in expand([*results, in_any_column(flags, Type.FLOAT64)]))
    return Lowered(narrow, flag)
