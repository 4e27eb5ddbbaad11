"""Drawn samples, changed until they satisfy a signature's relations.

It is a random walk that stops for each sample where it first succeeds. Guards are placed from the
results, so only uniform variates and exactly rounded arithmetic are used.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from symloss import interpret
from symloss.ir import ops
from symloss.ir.graph import Node, Type, walk
from symloss.ir.relation import Relation
from symloss.ir.signature import LABEL, Array, Parameter, Signature
from symloss.passes import precision
from symloss.passes.relation_tests import lowered
from symloss.passes.validation import contains

_ROUNDS = 60
# The first rounds only swap, which keeps the values that were drawn and their distances.
_SWAPS = 4

Inputs = dict[str, np.ndarray]
Argument = Array | Parameter


def repaired(
    signature: Signature,
    inputs: Mapping[str, Any],
    type: Type,
    ordinary: np.ndarray,
    dtypes: Mapping[str, np.dtype] | None = None,
) -> tuple[Inputs, np.ndarray]:
    """The inputs as (N, 1) or (N, K) arrays of float64, and which samples now satisfy.

    Samples with equal parameters still have equal ones. New values come from `ordinary` samples.
    Arguments that are not among `dtypes` are stored in `type`.
    """
    count = len(ordinary)
    values = {x: np.zeros((count, 1)) + np.asarray(given, float) for x, given in inputs.items()}
    relations = [x for x in signature.requires if x.reads <= values.keys()]
    columns = max(x.shape[1] for x in values.values())
    search = _Walk(signature, type, dtypes or {}, columns)
    parameters = [x for x in signature.parameters if x.name in values]
    names = [x.name for x in parameters]
    with np.errstate(all="ignore"):
        if names and (own := [x for x in relations if x.reads <= set(names)]):
            settings = np.hstack([values[name] for name in names])
            _, first, setting = np.unique(settings, True, True, axis=0)
            distinct = {name: values[name][first] for name in names}
            search.repair(own, parameters, distinct, ordinary[first])
            values |= {name: x[setting.reshape(-1)] for name, x in distinct.items()}
        return values, search.repair(relations, signature.arrays, values, ordinary)


class _Walk:
    def __init__(
        self, signature: Signature, type: Type, dtypes: Mapping[str, np.dtype], columns: int
    ) -> None:
        self.signature, self.type, self.dtypes, self.columns = signature, type, dtypes, columns
        self.uniform = np.random.Generator(np.random.PCG64(0)).random
        self._gaps: dict[Node, list[Node]] = {}

    def repair(
        self,
        relations: Sequence[Relation],
        movable: Sequence[Argument],
        values: Inputs,
        ordinary: np.ndarray,
    ) -> np.ndarray:
        """Change `values` in place, and return which samples satisfy the relations."""
        left = np.arange(len(ordinary))
        donors = {name: x[ordinary] if ordinary.any() else x for name, x in values.items()}
        for round in range(_ROUNDS + 1):
            some = {name: x[left] for name, x in values.items()}
            fails = np.zeros(len(left), bool)
            for relation in relations:
                fails |= self._offending(relation, some).any(axis=1)
            left, some = left[fails], {name: x[fails] for name, x in some.items()}
            if round == _ROUNDS or not len(left):
                break
            for relation in relations:
                if arguments := [x for x in movable if x.name in relation.reads]:
                    self._step(relation, arguments, some, donors, only_swap=round < _SWAPS)
            for name, x in some.items():
                values[name][left] = x
        return ~np.isin(np.arange(len(ordinary)), left)

    def _step(
        self,
        relation: Relation,
        arguments: Sequence[Argument],
        values: Inputs,
        donors: Inputs,
        only_swap: bool,
    ) -> None:
        offending, argument = self._offending(relation, values), self._any(arguments)
        alike = [x for x in arguments if x is not argument and x.vector == argument.vector]
        move = "swap" if only_swap else self._any(["swap", "redraw", *["solve"] * 4])
        if move == "swap" and alike:
            other = self._any(alike)
            changes = {argument: values[other.name], other: values[argument.name]}
        elif only_swap:
            return
        elif move == "redraw" or argument.domain == LABEL:
            pool = donors[argument.name]
            changes = {argument: pool[(self.uniform(len(offending)) * len(pool)).astype(int)]}
        else:
            changes = {argument: self._solved(relation, argument, values, offending)}
        chosen = offending if argument.vector else offending.any(axis=1, keepdims=True)
        changes = {x: self._stored(x, new) for x, new in changes.items()}
        for x, new in changes.items():
            fits = np.isfinite(new) & contains(x.domain, new)
            chosen = chosen & fits & (x.domain != LABEL or new < self.columns)
        values |= {x.name: np.where(chosen, new, values[x.name]) for x, new in changes.items()}

    def _solved(
        self, relation: Relation, argument: Argument, values: Inputs, offending: np.ndarray
    ) -> np.ndarray:
        """One secant step that takes one of the comparisons to its edge, or a little past it."""
        comparison = self._any([x for x in walk([relation.condition]) if x.op in ops.COMPARISONS])
        if comparison not in self._gaps:
            low, high = comparison.args
            self._gaps[comparison] = precision.lower([high - low], Type.FLOAT64).outputs
        start, rows = values[argument.name], (len(offending), 1)
        is_total = argument.vector and offending.shape[1] == 1
        column = np.arange(start.shape[1]) == (self.uniform(rows) * start.shape[1]) // 1
        if is_total:
            # A sum of whole numbers, such as that of a one-hot row, is met from a sparse start.
            start = start * (self.uniform(start.shape) < self._any([1, 1, 1, 0.5, 0]))
        direction = self._any([start, start, np.ones_like(start), *[column * 1.0] * is_total])
        gap, moved = (
            self._evaluate(self._gaps[comparison], values | {argument.name: x})
            for x in (start, start + direction / 2)
        )
        distance = np.where(gap == 0, 1, abs(gap)) * (0.5 + self.uniform(rows))
        powers = self.uniform(rows) * self._any([1, 4, 12])
        goal = 0 if comparison.op is ops.equal else np.ldexp(distance, -powers.astype(int))
        steps = np.where(offending, (goal - gap) / (2 * (moved - gap)), 0)
        if not argument.vector:
            steps = np.take_along_axis(steps, abs(steps).argmax(axis=1)[:, None], axis=1)
        return start + steps * direction

    def _offending(self, relation: Relation, values: Inputs) -> np.ndarray:
        return ~self._evaluate(lowered(relation, self.signature, self.type, True)[:1], values)

    def _evaluate(self, nodes: Sequence[Node], values: Inputs) -> np.ndarray:
        # The interpreter takes the length of a row from its widest input.
        (result,) = interpret.evaluate(nodes, values | {"[row]": np.zeros((1, self.columns))})
        result = np.atleast_2d(result)
        return np.broadcast_to(result, (len(next(iter(values.values()))), result.shape[1]))

    def _stored(self, argument: Argument, values: np.ndarray) -> np.ndarray:
        dtype = self.dtypes.get(argument.name, np.dtype(self.type.value))
        is_whole = argument.domain.whole or dtype.kind != "f"
        stored = (np.rint(values) if is_whole else values).astype(dtype).astype(float)
        return np.where(np.isfinite(values), stored, np.nan)

    def _any(self, options: Sequence[Any]) -> Any:
        return options[int(self.uniform() * len(options))]
