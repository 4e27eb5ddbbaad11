"""New points from those at which a formula failed.

Independent draws meet a rare kind of failure only a few times, and some unrelated test then fits
those few. Their mutations show the whole region, and so which tests really enclose it.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from symloss.accuracy.draws import GRADED_UP_TO, Draws
from symloss.accuracy.feasible import satisfying
from symloss.accuracy.points import Points
from symloss.ir.formula import directions
from symloss.ir.signature import Array, Parameter, Signature


def mutations(signature: Signature, parents: Points, count: int, draws: Draws) -> Points:
    """Copies of the parents, each with about two of its inputs changed."""
    rows = (count, 1)
    mutants = parents[draws.integers(0, len(parents), rows)[:, 0].astype(int)]
    arguments = (*signature.inputs, *directions(signature))
    columns = parents.columns
    together = np.where(draws.chance(0.15, rows), abs(draws.spread(-6, 6, rows)), 1)
    inputs = {}
    with np.errstate(all="ignore"):
        for argument in arguments:
            domain, values = argument.domain, mutants.inputs[argument.name]
            shape = (count, values.shape[1])
            ordinary = draws.ordinary(domain, shape, columns)
            some = draws.chance(1 / shape[1], shape)
            changes = [
                ordinary,
                np.where(some, ordinary, values),
                np.where(some, values * abs(draws.spread(-3, 3, shape)), values),
                values * abs(draws.spread(-2, 2, rows)),
                values * abs(draws.spread(-12, 12, rows)),
                values * (1 + draws.spread(-6, -1, shape)),
                values * (1 + draws.spread(-20, -4, shape)),
                values + draws.spread(-8, 0, shape),
            ]
            is_changed = draws.chance(min(2 / len(arguments), 0.6), rows)
            changed = np.where(is_changed, draws.choice(changes, rows), values)
            is_free = argument in signature.arrays and not domain.whole
            changed = changed * together if is_free else changed
            changed = np.where(is_free | (abs(changed) <= GRADED_UP_TO), changed, values)
            if domain.two_valued or (domain.whole and signature.has_rows):
                changed = np.where(is_changed, ordinary, values)
            inputs[argument.name] = draws.within(domain, changed, values)
    return satisfying(signature, replace(mutants, inputs=inputs))


def rescaled(signature: Signature, parents: Points, count: int, draws: Draws) -> Points:
    """Copies of the parents, brought to an ordinary size by powers of two.

    Where a formula is homogeneous, these fail exactly as their parents do. So they slip past any
    test of a size that had nothing to do with the failure.
    """
    rows = (count, 1)
    mutants = parents[draws.integers(0, len(parents), rows)[:, 0].astype(int)]
    inputs = dict(mutants.inputs)
    parts = dict(zip(signature.wrt, directions(signature), strict=True))
    free = [x for x in signature.inputs if not x.domain.whole]

    def rescale(by: Sequence[Array | Parameter], also: Sequence[Array], chosen: np.ndarray) -> None:
        size = np.hstack([abs(inputs[x.name]) for x in by]).max(axis=1, keepdims=True)
        power = (draws.integers(-4, 4, rows).astype(int) - np.frexp(size)[1]) * chosen
        for x in (*by, *also):
            inputs[x.name] = draws.within(x.domain, np.ldexp(inputs[x.name], power), inputs[x.name])

    kind = draws.integers(0, 3, rows)
    rescale(free, list(parts.values()), kind == 0)
    for name, part in parts.items():
        rescale([x for x in free if x.name == name], [part], kind == 1)
    rescale(list(parts.values()), [], np.ones(rows, bool))
    return satisfying(signature, replace(mutants, inputs=inputs))
