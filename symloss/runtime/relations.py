"""Relations between arguments: as a test in kernels, and as a message where it fails."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from symloss.errors import InputError
from symloss.runtime import precision
from symloss.runtime.formats import FORMATS
from symloss.runtime.graph import Node, Type, Varies, constant, rebuild, walk
from symloss.runtime.operations import equal, minimum, row_length, row_sum, where
from symloss.runtime.portable import FlatGraph, flatten, unflatten
from symloss.runtime.signature import Signature
from symloss.runtime.validation import takes_nan

COMPARISONS = ("less", "less_equal", "equal")
# A computed side may be off by so many roundings, and by one more for each term of a row's sum.
_ROUNDINGS = 16


class Relation:
    """A condition on one sample. One on vectors must hold in every column.

    `shown` has the arguments and row sums that it is made of, by their names in `text`.
    """

    def __init__(self, text: str, condition: Node, shown: Mapping[str, Node]) -> None:
        self.text, self.condition, self.shown = text, condition, dict(shown)
        self.nodes = (condition, *shown.values())
        self.reads = frozenset(x.data for x in walk(self.nodes) if x.op == "input")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Relation) and (self.text, self.nodes) == (other.text, other.nodes)

    def __hash__(self) -> int:
        return hash(self.nodes)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self.text, tuple(self.shown), flatten(self.nodes))

    def __repr__(self) -> str:
        return f"<relation {self.text}>"

    def violation(self, sample: Sequence[int], column: int, values: Sequence[Any]) -> InputError:
        varies = self.condition.varies
        index = [*sample] * (Varies.BY_SAMPLE in varies) + [column] * (Varies.BY_COLUMN in varies)
        place = f"at index [{', '.join(map(str, index))}] " if index else ""
        *others, last = (f"{name} is {x!s}" for name, x in zip(self.shown, values, strict=False))
        found = f"{', '.join(others)} and {last}" if others else last
        return InputError(f"the arguments must satisfy {self.text}, but {place}{found}")


def _unpickle(text: str, names: Sequence[str], graph: FlatGraph) -> Relation:
    condition, *shown = unflatten(graph)
    return Relation(text, condition, dict(zip(names, shown, strict=True)))


@functools.cache
def lowered(
    relation: Relation, signature: Signature, type: Type, wary: bool = False
) -> tuple[Node, ...]:
    """Machine nodes: whether a sample or an element passes, and then the values to show.

    Targets add up a row in different orders. What passes the `wary` test passes on all of them.
    """
    passes = _with_tolerance(relation.condition, signature, type, wary)
    lenient = {x.name for x in signature.arrays if takes_nan(x, signature)}
    for node in relation.shown.values():
        if any(x.op == "input" and x.data in lenient for x in walk([node])):
            passes |= ~equal(node, node)
    return tuple(precision.lower([passes, *relation.shown.values()], type).outputs)


def adds_up_a_row(node: Node) -> bool:
    return any(x.op == "row_sum" for x in walk([node]))


def _with_tolerance(condition: Node, signature: Signature, type: Type, wary: bool) -> Node:
    """Shares that add up to 1 on paper do so in floating point too."""
    if condition.op in ("and", "or"):
        return rebuild(
            condition, [_with_tolerance(x, signature, type, wary) for x in condition.args]
        )
    if condition.op not in COMPARISONS or not any(x.args for x in condition.args):
        return condition
    (a, b), limits, has_sum = condition.args, FORMATS[type], adds_up_a_row(condition)
    roundings = row_length() + _ROUNDINGS if has_sum else constant(_ROUNDINGS)
    unit = limits.eps * minimum(_size(a) + _size(b), limits.largest)
    tolerance = roundings * unit
    if _is_whole(condition, signature):
        tolerance = where(unit < 1, 0, tolerance)
    if condition.op == "equal":
        return condition | (abs(a - b) <= (tolerance / 4 if wary else tolerance))
    if condition.op == "less_equal":
        return condition if wary else condition | (a - b <= tolerance)
    return a + tolerance < b if wary and has_sum else condition


def _is_whole(condition: Node, signature: Signature) -> bool:
    """Whether all its numbers are whole, and so exact unless they are huge."""
    whole = {x.name for x in signature.inputs if x.domain.whole}
    return not any(
        x.op in ("call", "divide", "sqrt", "pi")
        or (x.op == "input" and x.data not in whole)
        or (x.op == "constant" and x.data % 1 != 0)
        for x in walk([condition])
    )


def _size(node: Node) -> Node:
    """The sum of the terms' magnitudes, which rounding errors grow with."""
    if node.op in ("add", "subtract"):
        return _size(node.args[0]) + _size(node.args[1])
    if node.op in ("multiply", "times"):
        return _size(node.args[0]) * _size(node.args[1])
    if node.op == "divide":
        return _size(node.args[0]) / abs(node.args[1])
    if node.op == "negative":
        return _size(node.args[0])
    return row_sum(_size(node.args[0])) if node.op == "row_sum" else abs(node)
