"""A definition's relations as graphs."""

from collections.abc import Callable, Iterator

import sympy as sp

from symloss.ir.graph import Node
from symloss.ir.relation import Relation
from symloss.language.printing import as_defined
from symloss.language.rows import Reduction


def lower_relation(condition: sp.Basic, lower: Callable[[sp.Basic], Node]) -> Relation:
    shown = {as_defined(part): lower(part) for part in _quantities(condition)}
    return Relation(as_defined(condition), lower(condition), shown)


def _quantities(node: sp.Basic) -> Iterator[sp.Basic]:
    if isinstance(node, sp.Symbol | Reduction):
        yield node
    else:
        for arg in node.args:
            yield from _quantities(arg)
