"""Running error analysis: beside each value, a first-order bound on its absolute error.

A bound of infinity or NaN means that nothing is known. A bound of 0 means that the value is exact,
so every operation that can underflow has a floor.
"""

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction

from symloss.functions import FUNCTIONS
from symloss.ir import folds, ops
from symloss.ir.float_types import FORMATS, leading, rounded
from symloss.ir.folds import Fold
from symloss.ir.graph import Node, Type, Varies, constant, is_constant, walk
from symloss.ir.ops import convert, equal, fma, maximum, minimum, pick, row_length, where
from symloss.passes.precision.errors_over_j import ErrorsOverJ, elements_in
from symloss.passes.precision.pairs import two_sum
from symloss.passes.precision.values import Values, is_never_negative, slopes_at, times

# A function is taken to be linear over no more than this share of its argument, or of 1.
_LINEAR_RANGE = 2.0**-10
# The roundings that one term of a row's sum is taken to meet. Sums are pairwise over short runs.
_SUM_DEPTH = 8
# Functions that cannot overflow, so that an infinity is a pole or a limit.
_LOGARITHMS = ("log", "log1p", "log1pmx", "log1mexp", "atanh")
_CHOOSING = (ops.minimum, ops.maximum, ops.sort_key)
_DECIDED = constant(False, Type.BOOL)


class ErrorBounds:
    """Maps each node that `outputs` need to the bound for its value.

    A truth value maps to whether it is undecided. `sharp` bounds recognise the sums and products
    that are exact, so that ties and infinite inputs are not flagged. That takes several times the
    work, so along a row they do it only for what a comparison depends on.
    """

    def __init__(
        self,
        outputs: Sequence[Node],
        values: Values,
        *,
        sharp: bool,
        given: Mapping[Node, Node] | None = None,
    ) -> None:
        self.values = values
        self._limits = FORMATS[values.type]
        self._wide = values.type is Type.DOUBLE_DOUBLE
        self.type = Type.FLOAT64 if self._wide else values.type
        self._zero = constant(0, self.type)
        self.roundoff = self._limits.eps / 2
        spacing = FORMATS[self.type].smallest_normal * FORMATS[self.type].eps
        self.underflow = 4 * spacing if self._wide else spacing
        self._bounds = dict(given or {})
        self.over_j = ErrorsOverJ(self)
        self._coincidences: dict[tuple[Node, Node], Node] = {}
        nodes = walk(outputs)
        compared = walk(x for x in nodes if x.type is Type.BOOL or x.op in _CHOOSING)
        self._compared = set(compared) if sharp else set()
        for node in nodes:
            along_row = any(x.varies & ~Varies.BY_SAMPLE for x in (node, *node.args))
            self._sharp = sharp and (node in self._compared or not along_row or bool(given))
            if node not in self._bounds:
                self._bounds[node] = self._bound(node, [self[arg] for arg in node.args])

    def __getitem__(self, node: Node) -> Node:
        return self._bounds[node]

    def is_compared(self, node: Node) -> bool:
        """Whether the bounds are sharp, and a comparison depends on the node."""
        return node in self._compared

    def size(self, node: Node) -> Node:
        return self.near(node) if is_never_negative(node) else abs(self.near(node))

    def rounding(self, node: Node, underflow: Node | None = None) -> Node:
        """The most that rounding the node's own result can add."""
        least = self.underflow if underflow is None else underflow
        return maximum(least, self.roundoff * self.size(node))

    def near(self, node: Node) -> Node:
        """The node's value, in the bounds' own type."""
        value = self.values.of(node)
        if node.type is Type.BOOL:
            return value
        return constant(value.data, self.type) if value.op is ops.CONSTANT else self._narrow(value)

    def _narrow(self, value: Node) -> Node:
        return convert(value, self.type)

    def _gap(self, a: Node, b: Node) -> Node:
        return abs(self._narrow(self.values[a] - self.values[b]))

    def _bound(self, node: Node, errors: list[Node]) -> Node:
        if errors:
            return node.op.meaning("error")(self, node, *errors)
        if node.type is Type.BOOL:
            return _DECIDED
        if node.op in (ops.CONSTANT, ops.PI):
            return constant(self._constant_error(self.values[node].data), self.type)
        return self._zero

    # The rules that the entries of `ir/ops.py` refer to.

    def of_difference(self, node: Node, a_error: Node, b_error: Node) -> Node:
        error = self.of_sum(node, a_error, b_error)
        return where(self._coincide(*node.args), 0, error) if node in self._compared else error

    def of_weighted(self, node: Node, weight_error: Node, error: Node) -> Node:
        is_off = equal(self._reach(node.args[0]), 0)
        return where(is_off, 0, self.of_product(node, weight_error, error))

    def of_extreme(
        self, node: Node, wins: Callable[[Node, Node], Node], a_error: Node, b_error: Node
    ) -> Node:
        chosen = where(wins(*(self.values[arg] for arg in node.args)), a_error, b_error)
        return where(self.too_close(*node.args), a_error + b_error, chosen)

    def of_choice(self, node: Node, undecided: Node, a_error: Node, b_error: Node) -> Node:
        if node.type is Type.BOOL:
            return _DECIDED
        either = a_error + b_error + self._gap(*node.args[1:])
        return where(undecided, either, where(self.values[node.args[0]], a_error, b_error))

    def of_pick(self, node: Node, error: Node) -> Node:
        is_truth = node.type is Type.BOOL
        return _DECIDED if is_truth else pick(error, self.values.input(node.args[1]))

    def of_row_max(self, error: Node) -> Node:
        return folds.largest(error)

    def of_connective(self, node: Node, neutral: bool, a_open: Node, b_open: Node) -> Node:
        """An undecided operand is harmless where the other decides the result alone."""
        a, b = (self.values[x] if neutral else ~self.values[x] for x in node.args)
        return (a_open & (b | b_open)) | (b_open & a)

    def too_close(self, a: Node, b: Node) -> Node:
        margin = self[a] + self[b]
        if is_constant(margin, 0):
            return _DECIDED
        return ~((margin < self._gap(a, b)) | equal(margin, 0) | self._coincide(a, b))

    def _coincide(self, a: Node, b: Node) -> Node:
        """Whether the two are one formula of equal inputs, and so equal whatever was rounded."""
        if a is b:
            return ~_DECIDED
        for own, other in ((a, b), (b, a)):
            if other.op is ops.at_j and other.args[0] is own:
                rows = map(self.near, elements_in(own))
                return functools.reduce(operator.and_, (equal(x, ops.at_j(x)) for x in rows))
        if a.op is b.op is ops.INPUT and self._compared and a.data.isidentifier():
            return equal(self.values.input(a), self.values.input(b))
        is_alike = self._sharp and a.args and (a.op, a.data) == (b.op, b.data)
        if not is_alike or a.op.reduces or a.op.spreads or a.op.along or a.type is Type.BOOL:
            return _DECIDED
        if (a, b) not in self._coincidences:
            orders = (b.args, b.args[::-1]) if a.op in (ops.add, ops.multiply) else (b.args,)
            ways = (functools.reduce(operator.and_, map(self._coincide, a.args, x)) for x in orders)
            self._coincidences[a, b] = functools.reduce(operator.or_, ways)
        return self._coincidences[a, b]

    def _constant_error(self, value: Fraction | float) -> Fraction | float:
        if not isinstance(value, Fraction):
            return 0
        if math.isinf(rounded(value, self.type)):
            return math.inf
        rest = value - leading(value, self.type)
        if self._wide:
            rest -= leading(rest, self.type)
        return max(abs(rest), Fraction(self.underflow)) if rest else 0

    def _reach(self, node: Node) -> Node:
        """The largest magnitude that the true value can have."""
        return self.size(node) + self[node]

    def _relative_rounding(self, result: Node, *operands: Node) -> Node:
        """For a sum or a product, which is exact in double-double if both operands are float64."""
        roundoff = constant(self.roundoff, self.type)
        if self._wide:
            a, b = (equal(x, convert(self._narrow(x), x.type)) for x in operands)
            roundoff = where(a & b, 0, roundoff)
        return roundoff * abs(self._narrow(result))

    def of_sum(self, node: Node, a_error: Node, b_error: Node) -> Node:
        carried = a_error + b_error
        if not self._sharp:
            return _plus_product(carried, constant(self.roundoff, self.type), self.size(node))
        a, b = (self.values[arg] for arg in node.args)
        b = b if node.op is ops.add else -b
        rounding = self._relative_rounding(a + b, a, b) if self._wide else abs(two_sum(a, b)[1])
        # A true infinity swallows a finite error. One that overflowed has an infinite error.
        infinite = _is_infinite(self._narrow(a)) | _is_infinite(self._narrow(b))
        return where(
            infinite, carried - carried if carried.args else self._zero, carried + rounding
        )

    def of_product(self, node: Node, a_error: Node, b_error: Node) -> Node:
        a, b = node.args
        floor = minimum(self._reach(a), minimum(self._reach(b), self.underflow))
        if not self._sharp:
            rounding = self.rounding(node, floor)
            return _plus_product(
                _plus_product(rounding, a_error, self._reach(b)), b_error, self.size(a)
            )
        x, y = self.values[a], self.values[b]
        rounding = self._relative_rounding(x * y, x, y) if self._wide else abs(fma(x, y, -(x * y)))
        floor = where(self.size(node) < self.underflow / self.roundoff**2, floor, 0)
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
        inexact = self.size(node) < self.underflow / self.roundoff**2
        return self[node] + where(inexact, minimum(self.size(node), self.underflow), 0)

    def of_quotient(self, node: Node) -> Node:
        a, b = node.args
        rounding = self.rounding(node, minimum(self._reach(a), self.underflow))
        least = self.size(b) if is_constant(self[b], 0) else maximum(0, self.size(b) - self[b])
        # Dividing first keeps the product of two small numbers from underflowing.
        carried = _scaled(self._dividend_error(a), least, Node.__truediv__)
        carried += _scaled(self[b], least, lambda error, x: error / x * self.size(node))
        return self._unless_infinite(a, b, carried + rounding)

    def of_root(self, node: Node) -> Node:
        error, size = self._dividend_error(node.args[0]), self.size(node.args[0])
        if is_constant(error, 0):
            return self.roundoff * self.size(node)
        relative = where(equal(error, 0), 0, error / maximum(0, size - error / 2) / 2)
        return (relative + self.roundoff) * self.size(node)

    def of_call(self, node: Node, errors: Sequence[Node]) -> Node:
        function, size, first = FUNCTIONS[node.data], self.size(node), node.args[0]
        floor = constant(function.error * self.underflow, self.type)
        if node.data == "exp" and not self._sharp:
            # The same bound in fewer operations, since every softmax needs it.
            relative = minimum(self.size(first), function.error * self._limits.eps) + errors[0] * 2
            error = maximum(where(self.near(first) > -math.inf, floor, 0), size * relative)
            if is_constant(errors[0], 0):
                return error
            return where(
                errors[0] <= fma(self.size(first), _LINEAR_RANGE, _LINEAR_RANGE), error, math.inf
            )
        slopes = slopes_at(function, [self.near(arg) for arg in node.args])
        scale, carried = size, self._zero
        if function.shortfall:
            carried = function.shortfall(*(self.values[arg] for arg in node.args))
        floor = minimum(self._reach(first), floor)
        if self._sharp:
            is_limit = _is_infinite(self.size(first))
            floor = where(is_limit, 0, floor)
            scale = where(
                _is_infinite(size) & (~_DECIDED if node.data in _LOGARITHMS else is_limit), 0, size
            )
        if self._sharp and function.exact_at_zero:
            scale = where(equal(self._reach(first), 0), 0, scale)
        for arg, error, slope in zip(node.args, errors, slopes, strict=True):
            if function.conditioned:
                # `maximum` drops the NaN of 0 * inf, where the limit is 0.
                moved = maximum(self.size(arg) * abs(slope), 0)
                scale += where(_is_infinite(self.size(arg)), 0, moved) if self._sharp else moved
            if not is_constant(error, 0):
                # A slope may underflow where the value does not.
                steepness = abs(slope) + minimum(size, self._limits.smallest_normal)
                # An argument without many digits may be on the other side of a flat point at 0.
                allowance = where(error > _LINEAR_RANGE, math.inf, steepness + 1)
                steepness = where(error > _LINEAR_RANGE * self.size(arg), allowance, steepness)
                carried += times(error, steepness)
        return carried + maximum(floor, function.error * self._limits.eps * scale)

    def of_below_max(self, node: Node, error: Node) -> Node:
        """The largest element is exactly 0 unless another could take its place."""
        row, size = self.near(node.args[0]), self.size(node)
        if Varies.BY_COLUMN not in row.varies:
            return self._zero
        if not is_constant(error, 0):
            top, top_error, second = _TOP_TWO(row, error, constant(-math.inf, self.type))
            at_top = where(top - second > 4 * top_error, self._zero, 2 * top_error)
            error = where(size > 0, error + top_error, at_top)
        # A masked element stays masked.
        return where(size < math.inf, fma(self.roundoff, size, error), 0)

    def of_row_sum(self, node: Node, error: Node) -> Node:
        row, value = node.args[0], self.values[node.args[0]]
        if Varies.BY_COLUMN not in value.varies:
            return _scaled(error, row_length(self.type)) + self.roundoff * self.size(node)
        if node.op is ops.row_sum and self._sharp:
            # The backend may merge this fold in another order than the value's own, hence the gap.
            total, total_error = _bounded(folds.SUM, value.type)(value, error)
            return total_error + self._distance(total, self.values[node])
        share = self.roundoff * minimum(row_length(self.type) - 1, _SUM_DEPTH)
        # Where no term is negative, the result is as large as all its terms together.
        is_gross = node.op is ops.row_rest or is_never_negative(row)
        if not is_gross:
            error = _plus_product(error, share, self.size(row))
        if not is_constant(error, 0):
            error = (
                folds.others(error, folds.LARGEST_AND_REST)
                if node.op is ops.others
                else folds.total(error)
            )
        return _plus_product(error, share, self.size(node)) if is_gross else error

    def _distance(self, a: Node, b: Node) -> Node:
        return where(equal(a, b), 0, abs(self._narrow(a - b)))


def _is_infinite(x: Node) -> Node:
    return equal(abs(x), math.inf)


def _plus_product(total: Node, error: Node, factor: Node) -> Node:
    if is_constant(error, 0):
        return total
    return error * factor if is_constant(total, 0) else fma(error, factor, total)


def _keep_top_two(a: Sequence[Node], b: Sequence[Node]) -> list[Node]:
    second = maximum(minimum(a[0], b[0]), maximum(a[2], b[2]))
    error = where(a[0] > b[0], a[1], where(a[0] < b[0], b[1], maximum(a[1], b[1])))
    return [maximum(a[0], b[0]), error, second]


# States are (the largest element, its error, the second largest).
_TOP_TWO = Fold("top_two", (-math.inf, 0, -math.inf), _keep_top_two)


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
