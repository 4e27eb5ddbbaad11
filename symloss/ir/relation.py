"""A relation between arguments, and the message for values that break it."""

from collections.abc import Mapping, Sequence
from typing import Any

from symloss.errors import InputError
from symloss.ir import ops
from symloss.ir.graph import Node, Varies, walk


class Relation:
    """A condition on one sample. One on vectors must hold in every column.

    `shown` has the arguments and row sums that it is made of, by their names in `text`.
    """

    def __init__(self, text: str, condition: Node, shown: Mapping[str, Node]) -> None:
        self.text, self.condition, self.shown = text, condition, dict(shown)
        self.nodes = (condition, *shown.values())
        self.reads = frozenset(x.data for x in walk(self.nodes) if x.op is ops.INPUT)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Relation) and (self.text, self.nodes) == (other.text, other.nodes)

    def __hash__(self) -> int:
        return hash(self.nodes)

    def __repr__(self) -> str:
        return f"<relation {self.text}>"

    def violation(self, sample: Sequence[int], column: int, values: Sequence[Any]) -> InputError:
        varies = self.condition.varies
        index = [*sample] * (Varies.BY_SAMPLE in varies) + [column] * (Varies.BY_COLUMN in varies)
        place = f"at index [{', '.join(map(str, index))}] " if index else ""
        *others, last = (f"{name} is {x!s}" for name, x in zip(self.shown, values, strict=False))
        found = f"{', '.join(others)} and {last}" if others else last
        return InputError(f"the arguments must satisfy {self.text}, but {place}{found}")
