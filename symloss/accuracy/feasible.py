"""Points that satisfy a definition's relations, since its kernel refuses any others."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from symloss.calls.satisfy import repaired
from symloss.errors import DefinitionError
from symloss.ir.graph import Type
from symloss.ir.signature import Signature
from symloss.language.definition import Definition

if TYPE_CHECKING:
    from symloss.accuracy.points import Points

# A relation or a fixed index may rule out short rows. Points then have rows of this length.
LONGEST_REQUIRED_ROW = 12


def satisfying(signature: Signature, points: Points, *, same_count: bool = False) -> Points:
    """The points, repaired. Those that cannot be are dropped, or give way to copies of others."""
    if not (signature.requires and len(points)):
        return points
    inputs, satisfies = repaired(signature, points.inputs, points.type, points.ordinary)
    kept = np.flatnonzero(satisfies)
    if same_count and len(kept):
        kept = np.where(satisfies, np.arange(len(points)), np.resize(kept, len(points)))
    return replace(points, inputs=inputs)[kept]


def require_satisfiable(definition: Definition, signature: Signature) -> None:
    """`signature` is the kernel's, which has the relations as graphs."""
    from symloss.accuracy.points import typical_points

    if signature.requires and not len(
        typical_points(signature, Type.FLOAT32, LONGEST_REQUIRED_ROW)
    ):
        stated = " and ".join(relation.text for relation in signature.requires)
        raise DefinitionError(
            f"{definition.requires_at}: {definition.name}: found no sample within the domains that "
            f"satisfies {stated}"
            + f", in rows of {LONGEST_REQUIRED_ROW}" * signature.has_rows
            + ", so the kernel cannot be checked"
        )
