"""A formula as machine operations, with the flag that sends a sample on to more precision."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from symloss.runtime.graph import Node, Type
from symloss.runtime.precision.guards import doubts, in_any_column
from symloss.runtime.precision.values import Values


class Lowered(NamedTuple):
    outputs: list[Node]
    # True for a sample whose outputs may be inaccurate. It never varies by column.
    doubt: Node


def lower(outputs: Sequence[Node], type: Type) -> Lowered:
    """The outputs in float32 or float64. Without guards, `doubt` is the constant False."""
    values = Values(outputs, type)
    return Lowered([values[x] for x in outputs], in_any_column(doubts(outputs, values), type))


def lower_each(outputs: Sequence[Node], type: Type) -> list[Lowered]:
    """As `lower`, with a separate `doubt` for each output."""
    values = Values(outputs, type)
    return [
        Lowered([values[x]], in_any_column([doubt], type))
        for x, doubt in zip(outputs, doubts(outputs, values), strict=True)
    ]
