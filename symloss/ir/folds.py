"""Row operations on machine nodes, as folds. A row that does not vary by column is K copies."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from symloss.ir import ops
from symloss.ir.graph import Node, Number, Type, Varies, constant, variable
from symloss.ir.ops import equal, maximum, minimum, row_length, where


@dataclass(frozen=True)
class Fold:
    """The one reduction that backends implement: an associative, commutative merge of states.

    A state is a tuple of nodes. A backend may merge the states of a row's elements in any order,
    and pads with `identity`.
    """

    name: str
    identity: tuple[Number, ...]
    merge: Callable[[Sequence[Node], Sequence[Node]], Sequence[Node]]

    @staticmethod
    def operands(types: Sequence[Type]) -> tuple[list[Node], list[Node]]:
        """Two states of placeholder inputs, to trace `merge` on."""
        left, right = (
            [variable(f"{side}[{i}]", Varies.BY_ELEMENT, type) for i, type in enumerate(types)]
            for side in ("left", "right")
        )
        return left, right

    def __call__(self, *state: Node) -> list[Node]:
        """The merged state of a row, each of whose elements starts as `state`."""
        return [ops.FOLD(*state, data=(self, index)) for index in range(len(state))]


def _keep_largest(a: Sequence[Node], b: Sequence[Node]) -> list[Node]:
    # The operands' order lets a NaN on either side survive in one of the two parts.
    return [maximum(a[0], b[0]), a[1] + b[1] + minimum(b[0], a[0])]


def _keep_largest_magnitude(a: Sequence[Node], b: Sequence[Node]) -> list[Node]:
    a_wins = abs(a[0]) > abs(b[0])
    return [where(a_wins, a[0], b[0]), a[1] + b[1] + where(a_wins, b[0], a[0])]


SUM = Fold("sum", (0,), lambda a, b: [a[0] + b[0]])
MAX = Fold("max", (-math.inf,), lambda a, b: [maximum(a[0], b[0])])
# States are (one element, the sum of the rest). The first fold is for non-negative rows.
LARGEST_AND_REST = Fold("largest_and_rest", (0, 0), _keep_largest)
DOMINANT_AND_REST = Fold("dominant_and_rest", (0, 0), _keep_largest_magnitude)


def largest(row: Node) -> Node:
    return MAX(row)[0] if Varies.BY_COLUMN in row.varies else row


def total(row: Node) -> Node:
    return SUM(row)[0] if Varies.BY_COLUMN in row.varies else row_length(row.type) * row


def others(row: Node, split: Fold = DOMINANT_AND_REST) -> Node:
    if Varies.BY_COLUMN not in row.varies:
        return where(equal(row_length(row.type), 1), 0, (row_length(row.type) - 1) * row)
    top, rest = split(row, constant(0, row.type))
    return (top - row) + rest
