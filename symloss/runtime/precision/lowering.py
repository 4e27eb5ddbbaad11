"""A formula as machine operations, with the flag that sends a sample on to more precision."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from symloss.runtime.formats import FORMATS
from symloss.runtime.graph import Node, Type
from symloss.runtime.operations import convert
from symloss.runtime.precision.double_double import expand
from symloss.runtime.precision.error_bounds import ErrorBounds
from symloss.runtime.precision.guards import doubts, in_any_column
from symloss.runtime.precision.values import Values

_WIDER = {Type.FLOAT32: Type.FLOAT64, Type.FLOAT64: Type.DOUBLE_DOUBLE}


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
    return [Lowered([values[x]], in_any_column(doubts([x], values), type)) for x in outputs]


def lower_wide(outputs: Sequence[Node], type: Type) -> Lowered:
    """From inputs to outputs of `type` by way of twice the precision, ignoring guards.

    A sample is doubtful unless a running error bound shows every output good to a few ulps.
    """
    limits = FORMATS[type]
    values = Values(outputs, _WIDER[type], input_type=type)
    bounds = ErrorBounds(outputs, values, sharp=True)

    def doubtful(node: Node) -> Node:
        if node.type is Type.BOOL:
            return bounds[node]
        error, size = bounds[node], bounds.size(node)
        accurate = error < 4 * limits.eps * size + 4 * limits.smallest_normal
        if type is Type.FLOAT32:
            accurate |= size - error > 2.0 ** (limits.max_power + 1)
        return ~accurate

    results = [values[x] if x.type is Type.BOOL else convert(values[x], type) for x in outputs]
    doubt = in_any_column([doubtful(x) for x in outputs], Type.FLOAT64)
    *results, doubt = (parts[0] for parts in expand([*results, doubt]))
    return Lowered(results, doubt)
