"""Reading a condition on a pair (i, j) as stretches of the row in sorted order."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import sympy as sp
from sympy.core.relational import Relational

from symloss.ir.scans import Stretch
from symloss.language.pairs import at_j, reads_i, reads_j
from symloss.language.rows import POSITION

_MOST_KEYS = 3
_SIDES = (-1, 1, 0)


class Order(NamedTuple):
    """The condition holds where both of these do and j is in one of the stretches, or is i."""

    at_i: sp.Basic
    at_j: sp.Basic
    # The row is sorted by these, and then by position.
    keys: tuple[sp.Expr, ...]
    stretches: tuple[Stretch, ...]
    has_diagonal: bool


def key_of(relation: sp.Basic) -> sp.Expr | None:
    """`v`, if the relation compares `v[j]` with `v`."""
    if isinstance(relation, Relational):
        for own, other in (relation.args, relation.args[::-1]):
            if reads_i(own) and not reads_j(own) and at_j(own) == other:
                return own
    return None


def order_of(condition: sp.Basic) -> Order | None:
    """None unless all that ties j to i is order or equality of a few keys."""
    parts = sp.And.make_args(condition)
    own = sp.And(*(x for x in parts if not reads_j(x)))
    other = sp.And(*(x for x in parts if reads_j(x) and not reads_i(x)))
    joint = sp.And(*(x for x in parts if reads_j(x) and reads_i(x)))
    found = {x: key_of(x) for x in _relations(joint)}
    keys = sorted({x for x in found.values() if x not in (None, POSITION)}, key=sp.default_sort_key)
    if None in found.values() or len(keys) > _MOST_KEYS:
        return None

    def holds(sides: Mapping[sp.Expr, int]) -> bool:
        """Each key at j is below, at or above its value at i."""
        truths = {
            x: x.func(*((0, sides[key]) if x.lhs == key else (sides[key], 0)))
            for x, key in found.items()
        }
        return bool(joint.xreplace(truths))

    for ordered in itertools.permutations(keys):
        if (stretches := _stretches([*ordered, POSITION], holds)) is not None:
            return Order(own, other, ordered, stretches, holds(dict.fromkeys([*keys, POSITION], 0)))
    return None


def _relations(condition: sp.Basic) -> list[Any]:
    if isinstance(condition, Relational):
        return [condition]
    return [x for part in condition.args for x in _relations(part)]


def _stretches(keys: Sequence[sp.Expr], holds: Any) -> tuple[Stretch, ...] | None:
    """None unless the first key in which i and j differ decides the condition."""
    stretches: list[Stretch] = []
    for side in (-1, 1):
        for level in range(len(keys)):
            # Elements that differ in any key differ in position.
            later = itertools.product(*[_SIDES[: 2 + (x != POSITION)] for x in keys[level + 1 :]])
            outcomes = {
                holds(dict(zip(keys, (*[0] * level, side, *x), strict=True))) for x in later
            }
            if len(outcomes) > 1:
                return None
            if outcomes == {True}:
                continues = stretches and stretches[-1][1:] == (level, side > 0)
                first = stretches.pop().equal if continues else level
                stretches.append(Stretch(first, level + 1, side > 0))
    return tuple(stretches)
