"""Running error analysis: beside each value, a first-order bound on its absolute error.

A bound of infinity or NaN means that nothing is known. A bound of 0 means that the value is exact,
so every operation that can underflow has a floor.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction

from symloss.runtime.formats import FORMATS, leading, rounded
from symloss.runtime.functions import FUNCTIONS
from symloss.runtime.graph import Node, Type, Varies, constant, is_constant, walk
from symloss.runtime.operations import (
    GUARDS,
    Fold,
    convert,
    equal,
    fma,
    maximum,
    minimum,
    pick,
    row_length,
    where,
)
from symloss.runtime.precision import rows
from symloss.runtime.precision.double_double import two_sum
from symloss.runtime.precision.values import Values, slopes_at, times

# A function is taken to be linear over no more than this share of its argument, or of 1.
_LINEAR_RANGE = 2.0**-10
_DECIDED = constant(False, Type.BOOL)


class ErrorBounds:
    """Maps each node that `outputs` need to the bound for its value.

    A truth value maps to whether it is undecided. `sharp` bounds cost more, and recognise the
    sums and products that are exact, so that ties and infinite inputs raise no doubt.
    """

    def __init__(
        self,
        outputs: Sequence[Node],
        values: Values,
        *,
        sharp: bool,
        given: Mapping[Node, Node] | None = None,
    ) -> None:
        self._values, self._sharp = values, sharp
        self._limits = FORMATS[values.type]
        self._wide = values.type is Type.DOUBLE_DOUBLE
        self.type = Type.FLOAT64 if self._wide else values.type
        self._zero = constant(0, self.type)
        self._roundoff = self._limits.eps / 2
        spacing = FORMATS[self.type].smallest_normal * FORMATS[self.type].eps
        self._underflow = 4 * spacing if self._wide else spacing
        self._bounds = dict(given or {})
        for node in walk(outputs):
            if node not in self._bounds:
                self._bounds[node] = self._bound(node, [self[arg] for arg in node.args])

    def __getitem__(self, node: Node) -> Node:
        return self._bounds[node]

    def size(self, node: Node) -> Node:
        return abs(self._near(node))

    def _near(self, node: Node) -> Node:
        value = self._values[node]
        return constant(value.data, self.type) if value.op == "constant" else self._narrow(value)

    def _narrow(self, value: Node) -> Node:
        return convert(value, self.type)

    def _gap(self, a: Node, b: Node) -> Node:
        return abs(self._narrow(self._values[a] - self._values[b]))

    def _bound(self, node: Node, errors: list[Node]) -> Node:
        if node.type is Type.BOOL:
            return self._undecided(node, errors)
        match node.op:
            case "input" | "row_length":
                return self._zero
            case "constant" | "pi":
                return constant(self._constant_error(self._values[node].data), self.type)
            case op if op in ("negative", "abs", *GUARDS):
                return errors[0]
            case "add" | "subtract":
                a, b = (self._values[arg] for arg in node.args)
                return errors[0] + errors[1] + self._sum_rounding(a, b if node.op == "add" else -b)
            case "multiply":
                return self._product(node, *errors)
            case "times":
                return where(equal(self._reach(node.args[0]), 0), 0, self._product(node, *errors))
            case "divide":
                return self._quotient(node)
            case "sqrt":
                return self._root(node)
            case "minimum" | "maximum":
                a, b = (self._values[arg] for arg in node.args)
                chosen = where(a < b if node.op == "minimum" else a > b, *errors)
                return where(self._too_close(*node.args), errors[0] + errors[1], chosen)
            case "where":
                either = errors[1] + errors[2] + self._gap(*node.args[1:])
                chosen = where(self._values[node.args[0]], errors[1], errors[2])
                return where(errors[0], either, chosen)
            case "call":
                return self._call(node, errors)
            case "pick":
                return pick(errors[0], self._values.input(node.args[1]))
            case "row_max":
                return rows.largest(errors[0])
            case "below_max":
                return self._below_max(node, errors[0])
            case "row_sum" | "row_rest" | "others":
                return self._row_sum(node, errors[0])
        raise NotImplementedError(f"no error bound for {node.op}")

    def _undecided(self, node: Node, errors: list[Node]) -> Node:
        match node.op:
            case "less" | "less_equal" | "equal":
                return self._too_close(*node.args)
            case "not":
                return errors[0]
            case "and" | "or":
                # One operand's doubt is harmless where the other settles the result alone.
                a, b = (
                    self._values[x] if node.op == "and" else ~self._values[x] for x in node.args
                )
                return (errors[0] & (b | errors[1])) | (errors[1] & a)
        return _DECIDED

    def _too_close(self, a: Node, b: Node) -> Node:
        margin = self[a] + self[b]
        if is_constant(margin, 0):
            return _DECIDED
        return ~((margin < self._gap(a, b)) | equal(margin, 0))

    def _constant_error(self, value: Fraction | float) -> Fraction | float:
        if not isinstance(value, Fraction):
            return 0
        if math.isinf(rounded(value, self.type)):
            return math.inf
        rest = value - leading(value, self.type)
        if self._wide:
            rest -= leading(rest, self.type)
        return max(abs(rest), Fraction(self._underflow)) if rest else 0

    def _reach(self, node: Node) -> Node:
        """The largest magnitude that the true value can have."""
        return self.size(node) + self[node]

    def _relative_rounding(self, result: Node, *operands: Node) -> Node:
        """For a sum or a product, which is exact in double-double if both operands are float64."""
        roundoff = constant(self._roundoff, self.type)
        if self._wide:
            a, b = (equal(x, convert(self._narrow(x), x.type)) for x in operands)
            roundoff = where(a & b, 0, roundoff)
        return roundoff * abs(self._narrow(result))

    def _sum_rounding(self, a: Node, b: Node) -> Node:
        if not self._sharp:
            return self._relative_rounding(a + b)
        rounding = self._relative_rounding(a + b, a, b) if self._wide else abs(two_sum(a, b)[1])
        return where(_is_infinite(self._narrow(a)) | _is_infinite(self._narrow(b)), 0, rounding)

    def _product(self, node: Node, a_error: Node, b_error: Node) -> Node:
        a, b = node.args
        x, y = self._values[a], self._values[b]
        if self._sharp and not self._wide:
            rounding = abs(fma(x, y, -(x * y)))
        else:
            rounding = self._relative_rounding(x * y, x, y)
        floor = minimum(self._reach(a), minimum(self._reach(b), self._underflow))
        if self._sharp:
            floor = where(self.size(node) < self._underflow / self._roundoff**2, floor, 0)
        carried = _scaled(a_error, self._reach(b)) + _scaled(b_error, self.size(a))
        return self._unless_infinite(a, b, carried + maximum(floor, rounding))

    def _unless_infinite(self, a: Node, b: Node, error: Node) -> Node:
        """A product or quotient with a true infinity is exact once the other sign is sure."""
        if not self._sharp:
            return error
        signs_known = (self[a] < self.size(a)) & (self[b] < self.size(b))
        infinite = _is_infinite(self.size(a)) | _is_infinite(self.size(b))
        return where(infinite & signs_known, 0, error)

    def _dividend_error(self, node: Node) -> Node:
        """Double-double quotients and roots work on a remainder, which can underflow."""
        if not self._wide:
            return self[node]
        inexact = self.size(node) < self._underflow / self._roundoff**2
        return self[node] + where(inexact, minimum(self.size(node), self._underflow), 0)

    def _quotient(self, node: Node) -> Node:
        a, b = node.args
        rounding = maximum(
            minimum(self._reach(a), self._underflow), self._roundoff * self.size(node)
        )
        least = self.size(b) if is_constant(self[b], 0) else maximum(0, self.size(b) - self[b])
        # Dividing first keeps the product of two small numbers from underflowing.
        carried = _scaled(self._dividend_error(a), least, Node.__truediv__)
        carried += _scaled(self[b], least, lambda error, x: error / x * self.size(node))
        return self._unless_infinite(a, b, carried + rounding)

    def _root(self, node: Node) -> Node:
        error, size = self._dividend_error(node.args[0]), self.size(node.args[0])
        if is_constant(error, 0):
            return self._roundoff * self.size(node)
        relative = where(equal(error, 0), 0, error / maximum(0, size - error / 2) / 2)
        return (relative + self._roundoff) * self.size(node)

    def _call(self, node: Node, errors: list[Node]) -> Node:
        function, size = FUNCTIONS[node.data], self.size(node)
        slopes = slopes_at(function, [self._near(arg) for arg in node.args])
        scale, carried = size, self._zero
        if self._sharp:
            scale = where(_is_infinite(self.size(node.args[0])) & _is_infinite(size), 0, size)
        if self._sharp and function.exact_at_zero:
            scale = where(equal(self._reach(node.args[0]), 0), 0, scale)
        for arg, error, slope in zip(node.args, errors, slopes, strict=True):
            if function.conditioned:
                # `maximum` drops the NaN of 0 * inf, where the limit is 0.
                scale += maximum(self.size(arg) * abs(slope), 0)
            if not is_constant(error, 0):
                # A slope may underflow where the value does not.
                steepness = abs(slope) + minimum(size, self._limits.smallest_normal)
                # An argument without many digits may be on the other side of a flat point at 0.
                allowance = where(error > _LINEAR_RANGE, math.inf, steepness + 1)
                steepness = where(error > _LINEAR_RANGE * self.size(arg), allowance, steepness)
                carried += times(error, steepness)
        floor = minimum(self._reach(node.args[0]), function.error * self._underflow)
        return carried + maximum(floor, function.error * self._limits.eps * scale)

    def _below_max(self, node: Node, error: Node) -> Node:
        value, size = self._values[node.args[0]], self.size(node)
        if Varies.BY_COLUMN not in value.varies:
            return self._zero
        rounding = self._sum_rounding(value, -rows.largest(value))
        if is_constant(error, 0):
            return rounding
        margin = error + _bounded(rows.MAX, value.type)(value, error)[1]
        contenders = rows.total(where(size > margin, self._zero, 1))
        return where(equal(size, 0) & equal(contenders, 1), 0, margin + rounding)

    def _row_sum(self, node: Node, error: Node) -> Node:
        value, rounding = self._values[node.args[0]], self._roundoff * self.size(node)
        if Varies.BY_COLUMN not in value.varies:
            return _scaled(error, row_length(self.type)) + rounding
        # The target may merge this fold in another order than the value's own, hence the gaps.
        zero = constant(0, value.type)
        if node.op == "row_sum":
            total, total_error = _bounded(rows.SUM, value.type)(value, error)
            return total_error + self._distance(total, self._values[node])
        if node.op == "row_rest":
            fold = _bounded(rows.LARGEST_AND_REST, value.type)
            _, rest, _, rest_error = fold(value, zero, error, self._zero)
            return rest_error + self._distance(rest, self._values[node])
        fold = _bounded(rows.DOMINANT_AND_REST, value.type)
        top, rest, _, rest_error = fold(value, zero, self._zero, self._zero)
        rounding += self._roundoff * abs(self._narrow(top - value))
        gap = self._distance((top - value) + rest, self._values[node])
        return rows.others(error) + rest_error + rounding + gap

    def _distance(self, a: Node, b: Node) -> Node:
        return where(equal(a, b), 0, abs(self._narrow(a - b)))


def _is_infinite(x: Node) -> Node:
    return equal(abs(x), math.inf)


def _scaled(error: Node, by: Node, scale: Callable[[Node, Node], Node] = times) -> Node:
    return error if is_constant(error, 0) else scale(error, by)


@functools.cache
def _bounded(fold: Fold, type: Type) -> Fold:
    """`fold` on a state that is followed by the error bound of each of its parts."""
    count = len(fold.identity)
    left, right = fold.operands([Type.REAL] * count)
    merged = fold.merge(left, right)

    def merge(a: Sequence[Node], b: Sequence[Node]) -> list[Node]:
        states = dict(zip(left + right, [*a[:count], *b[:count]], strict=True))
        errors = dict(zip(left + right, [*a[count:], *b[count:]], strict=True))
        values = Values(merged, type, given=states)
        bounds = ErrorBounds(merged, values, sharp=True, given=errors)
        return [values[x] for x in merged] + [bounds[x] for x in merged]

    return Fold(f"bounded_{fold.name}", fold.identity + (0,) * count, merge)
