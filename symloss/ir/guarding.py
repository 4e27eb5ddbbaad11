"""Putting guards and other forms into a formula, and taking them out again."""

import math
from collections.abc import Sequence

from symloss.ir import ops
from symloss.ir.graph import Node, Operand, rebuild, transform, walk


def tracked(x: Node, predictions: Sequence[Node] = (), data: Sequence[Node] = ()) -> Node:
    """Carry a running error bound to `x`, and flag the sample where that passes the accuracy bound.

    The bound grows with the sensitivity of `x` to the listed inputs: to `predictions` everywhere,
    and to `data` except where that is exactly 0 or 1. Leave labels and counts out. The node's
    `data` holds `(name, is_prediction)` for each: `tracked(gradient, [logit], [target, gamma])`.
    """
    return ops.TRACKED(x, data=_sensitive(predictions, data))


def estimated(
    x: Node, limit: Operand, predictions: Sequence[Node] = (), data: Sequence[Node] = ()
) -> Node:
    """Flag an `x` whose roundings add up to over `limit` times |x| plus its sensitivity.

    This is cheaper than `tracked` and flags fewer samples, but `limit` has to be measured. The
    inputs are listed as they are there. No row may have a part in `x`.
    """
    return ops.ESTIMATED(x, limit, data=_sensitive(predictions, data))


def _sensitive(predictions: Sequence[Node], data: Sequence[Node]) -> tuple[tuple[str, bool], ...]:
    return (*((node.data, True) for node in predictions), *((node.data, False) for node in data))


def unguarded(nodes: Sequence[Node]) -> list[Node]:
    return transform(nodes, lambda x, args: args[0] if x.op.is_guard else rebuild(x, args))


def forms_of(outputs: Sequence[Node]) -> list[list[Node]]:
    """The outputs without guards, and then with each further form that they have."""

    def next_form(node: Node, args: list[Node]) -> Node:
        # The operand as it was, so that `or_else(a, or_else(b, c))` keeps its last two.
        return node.args[1] if node.op is ops.or_else else rebuild(node, args)

    has_more = any(x.op is ops.or_else for x in walk(outputs))
    return [unguarded(outputs), *(forms_of(transform(outputs, next_form)) if has_more else ())]


def has_support(node: Node) -> bool:
    """Whether it is `where(support, value, nan)`: NaN is then the right result outside."""
    return node.op is ops.where and node.args[2].data is math.nan
