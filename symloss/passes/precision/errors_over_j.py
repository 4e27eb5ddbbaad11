"""The rules of `ErrorBounds` for reductions over a second index."""

import functools
import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING

from symloss.functions import FUNCTIONS
from symloss.ir import folds, ops
from symloss.ir.graph import Node, Type, Varies, constant, is_constant, walk
from symloss.ir.ops import convert, equal, maximum, rint, row_length, where
from symloss.ir.scans import Stretch
from symloss.passes.precision import over_j
from symloss.passes.precision.over_j import Scans
from symloss.passes.precision.term_sizes import has_one_sign

if TYPE_CHECKING:
    from symloss.passes.precision.error_bounds import ErrorBounds

# The roundings that a term meets in a sum over all pairs, and in a compensated scan.
_PAIRWISE_DEPTH = 8
_COMPENSATED_DEPTH = 2
# Those of a term that is scaled on the way, and the error of a power that leaves it some digits.
_SCALING_DEPTH = 8
_LARGEST_POWER_ERROR = 0.5
_FALSE = constant(False, Type.BOOL)


class ErrorsOverJ:
    def __init__(self, bounds: ErrorBounds) -> None:
        self._bounds, self._values = bounds, bounds.values

    def of_sum(self, node: Node, error: Node) -> Node:
        return self._of_total(node, error, over_j.total, constant(_PAIRWISE_DEPTH, error.type))

    def of_max(self, node: Node, error: Node) -> Node:
        return error if is_constant(error, 0) else over_j.largest(error)

    def of_transposed(self, node: Node, error: Node) -> Node:
        return over_j.transposed(error, self._bounds.type)

    def of_at_max(self, node: Node, error: Node) -> Node:
        """It is undecided where rounding could put another term first."""
        if is_constant(error, 0):
            return _FALSE
        is_row = node.op is ops.at_row_max
        largest, total = (folds.largest, folds.total) if is_row else (over_j.largest, over_j.total)
        x = self._bounds.near(node.args[0])
        margin = self._key_error(node.args[0])
        margin = where(x > -math.inf, margin, 0)
        is_near = ~(x + margin < largest(x - margin))
        rivals = total(where(is_near, constant(1, x.type), 0))
        return is_near & (rivals > 1) & ~equal(total(where(is_near, margin, 0)), 0)

    def of_scan_sum(self, node: Node, error: Node, *keys: Node) -> Node:
        total = self._scans(node).total
        return self._unless_unordered(node, self._of_total(node, error, total, self._depth))

    def of_scan_max(self, node: Node, error: Node, *keys: Node) -> Node:
        if not is_constant(error, 0):
            error = maximum(self._scans(node).largest(error), 0)
        return self._unless_unordered(node, error)

    def of_scan_exp(
        self, node: Node, of_weight: Node, of_power: Node, of_own: Node, is_open: Node, *keys: Node
    ) -> Node:
        bounds, scans = self._bounds, self._scans(node)
        weight, power, own_power, mask = map(bounds.near, node.args[:4])
        _, shift, top = scans.shifts(power, mask)
        roundings = self._depth + _SCALING_DEPTH + abs(power - shift)
        relative = _as_relative(of_power) + bounds.roundoff * roundings
        terms = of_weight + where(power > -math.inf, abs(weight) * relative, 0)
        error = scans.exponentials(terms, power, own_power, mask)
        relative = _as_relative(of_own) + bounds.roundoff * abs(own_power + top)
        error += where(equal(bounds.size(node), 0), 0, bounds.size(node) * relative)
        # Each term may underflow beside the largest, and so may the result.
        weights = folds.total(where(mask, abs(weight), 0))
        floor = (weights + row_length(bounds.type)) * bounds.underflow
        error += where(weights > 0, floor * maximum(FUNCTIONS["exp"](own_power + top), 1), 0)
        return self._unless_unordered(node, _infinite_if_any(is_open, error))

    @property
    def _depth(self) -> Node:
        is_plain = self._values.type is Type.DOUBLE_DOUBLE
        type = self._bounds.type
        return row_length(type) if is_plain else constant(_COMPENSATED_DEPTH, type)

    def _scans(self, node: Node) -> Scans:
        return Scans(self._values.keys_of(node), node.data, rough=True)

    def _of_total(
        self, node: Node, error: Node, total: Callable[[Node], Node], depth: Node
    ) -> Node:
        bounds, term = self._bounds, node.args[0]
        gross = bounds.size(node) if has_one_sign(term) else total(bounds.size(term))
        rounding = bounds.roundoff * depth * gross
        if bounds.is_compared(node):
            # A count is exact, so that a rank can equal a whole number.
            value = self._values[term]
            fractions = total(abs(convert(value - rint(value), bounds.type)))
            rounding = where(equal(fractions, 0) & (gross < 2.0**52), 0, rounding)
        return rounding if is_constant(error, 0) else rounding + total(error)

    def _key_error(self, key: Node) -> Node:
        """Twice the bound, so that adding it to the key cannot round it away."""
        value = self._values[key]
        if value.type is not Type.DOUBLE_DOUBLE or key.op is ops.INPUT:
            return 2 * self._bounds[key]
        dropped = value - convert(self._bounds.near(key), value.type)
        return 2 * (self._bounds[key] + abs(convert(dropped, self._bounds.type)))

    def _unless_unordered(self, node: Node, error: Node) -> Node:
        """Nothing is known of a row whose keys are too close for their errors."""
        keys, doubts = self._values.keys_of(node), [_FALSE]
        for level, key in enumerate(ops.keys_of(node)):
            if is_constant(margin := self._key_error(key), 0) or key.op is ops.INPUT:
                continue
            below = Scans(keys, Stretch(level, level + 1, False))
            tied = Scans(keys, Stretch(level + 1, len(keys) + 1, False))
            value, of_tied = self._bounds.near(key), tied.largest(margin)
            is_apart = below.largest(value + margin) < value - margin
            doubts.append(~(is_apart | equal(abs(value), math.inf)))
            is_alike = functools.reduce(
                operator.and_,
                (equal(tied.largest(y), y) for x in self._elements_in(key) for y in (x, -x)),
            )
            doubts.append((of_tied >= 0) & (of_tied + margin > 0) & ~is_alike)
        return _infinite_if_any(functools.reduce(operator.or_, doubts), error)

    def _elements_in(self, key: Node) -> list[Node]:
        """Two elements whose values of these are equal have equal keys, whatever was rounded."""
        return [self._bounds.near(x) for x in elements_in(key)]


def elements_in(row: Node) -> list[Node]:
    """The vectors that a row is made of, element by element."""
    leaves = (ops.INPUT, ops.POSITION)
    nodes = [x for x in walk([row]) if Varies.BY_COLUMN in x.varies]
    is_elementwise = not any(x.op.along or x.op is ops.at_label for x in nodes)
    return [x for x in nodes if x.op in leaves] if is_elementwise else [ops.position()]


def _as_relative(error: Node) -> Node:
    """The relative error of an exponential, from the absolute error of its power."""
    return (
        error if is_constant(error, 0) else where(error < _LARGEST_POWER_ERROR, 2 * error, math.inf)
    )


def _infinite_if_any(doubt: Node, error: Node) -> Node:
    if doubt is _FALSE:
        return error
    return where(folds.largest(where(doubt, constant(1, error.type), 0)) > 0, math.inf, error)
