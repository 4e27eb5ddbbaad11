"""Reductions over a second index, as machine operations."""

import math
from collections.abc import Sequence

from symloss.functions import FUNCTIONS
from symloss.ir import folds, ops
from symloss.ir.float_types import FORMATS
from symloss.ir.folds import Fold
from symloss.ir.graph import Node, Type, Varies, constant, rebuild, transform
from symloss.ir.ops import convert, equal, maximum, minimum, rint, where
from symloss.ir.scans import Stretch
from symloss.passes.precision.pairs import two_sum


def _add_compensated(a: Sequence[Node], b: Sequence[Node]) -> list[Node]:
    total, lost = two_sum(a[0], b[0])
    return [total, a[1] + lost]


def _scale_and_add(a: Sequence[Node], b: Sequence[Node]) -> list[Node]:
    return [a[0] * b[1] + b[0], a[1]]


def _scale_and_add_compensated(a: Sequence[Node], b: Sequence[Node]) -> list[Node]:
    return [*_add_compensated([a[0] * b[2], a[1] * b[2]], b), a[2]]


# A scan adds in sequence, so it keeps what each addition rounds away as a second part. These folds
# take one element at a time. That of a recurrence ends in the factor for all that came before it.
_COMPENSATED = Fold("compensated_sum", (0, 0), _add_compensated)
_RECURRENCE = Fold("recurrence", (0, 0), _scale_and_add)
_COMPENSATED_RECURRENCE = Fold("compensated_recurrence", (0, 0, 0), _scale_and_add_compensated)


def total(pairs: Node) -> Node:
    return ops.FOLD_OVER_J(pairs, data=(folds.SUM, 0))


def largest(pairs: Node) -> Node:
    return ops.FOLD_OVER_J(pairs, data=(folds.MAX, 0))


def transposed(pairs: Node, type: Type) -> Node:
    """The same operations with i and j exchanged, and so with the same bits."""

    def visit(node: Node, args: list[Node]) -> Node:
        if node.op is ops.at_j:
            return node.args[0]
        if Varies.BY_J in node.varies:
            return rebuild(node, args)
        if node.type is Type.BOOL and Varies.BY_COLUMN in node.varies:
            return ops.at_j(where(node, constant(1, type), 0)) > 0
        return ops.at_j(node)

    return transform([pairs], visit)[0]


def as_key(value: Node) -> Node:
    """Rows are sorted by float64 keys, among which NaN comes last."""
    return minimum(convert(value, Type.FLOAT64), math.inf)


class Scans:
    """The scans over one stretch. `rough` ones are for error bounds, which need few digits."""

    def __init__(self, keys: Sequence[Node], stretch: Sequence[int], rough: bool = False) -> None:
        self._keys, self._stretch, self._rough = keys, Stretch(*stretch), rough  # type: ignore[arg-type]

    def _scan(self, fold: Fold, *state: Node) -> list[Node]:
        parts = range(len(state))
        return [ops.SCAN(*state, *self._keys, data=(fold, i, self._stretch)) for i in parts]

    def _sum(self, plain: Fold, compensated: Fold, row: Node, *factor: Node) -> Node:
        if self._rough or row.type is Type.DOUBLE_DOUBLE:
            return self._scan(plain, row, *factor)[0]
        high, low, *_ = self._scan(compensated, row, constant(0, row.type), *factor)
        # What an infinite sum lost is NaN.
        return high + where(equal(low, low), low, 0)

    def largest(self, row: Node) -> Node:
        return self._scan(folds.MAX, row)[0]

    def total(self, row: Node) -> Node:
        return self._sum(folds.SUM, _COMPENSATED, row)

    def shifts(self, power: Node, mask: Node) -> tuple[Node, Node, Node]:
        """The largest power: before each element, up to it, and over its stretch.

        They are whole numbers, which seldom change, so that a sum is seldom rescaled and rounded.
        """
        lowest = _lowest(power.type)
        own = where(mask, maximum(rint(power), lowest), lowest)
        each = Scans(self._keys, self._stretch._replace(upto=len(self._keys) + 1))
        before, top = (maximum(x.largest(own), lowest) for x in (each, self))
        return before, maximum(before, own), top

    def exponentials(self, weight: Node, power: Node, own_power: Node, mask: Node) -> Node:
        """The sum of `weight * exp(power)` at j, where `mask` holds, times `exp(own_power)`."""
        exp, (before, shift, top) = FUNCTIONS["exp"], self.shifts(power, mask)
        terms = where(mask, weight * exp(power - shift), 0)
        scaled = self._sum(_RECURRENCE, _COMPENSATED_RECURRENCE, terms, exp(before - shift))
        return where(equal(scaled, 0), 0, scaled * exp(own_power + top))


def _lowest(type: Type) -> Node:
    return constant(-FORMATS[Type.FLOAT32 if type is Type.FLOAT32 else Type.FLOAT64].largest, type)
