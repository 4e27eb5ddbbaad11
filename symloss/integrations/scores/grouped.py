"""Samples whose groups are the rows of a loss: a query's documents, or a stratum's subjects."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from symloss.calls.argument_checks import flattened
from symloss.calls.groups import Groups
from symloss.errors import InputError
from symloss.integrations.scores.loss import Samples, ScoreLoss, spread_rows
from symloss.ir.methods import METHODS

# A subset with fewer whole groups than this would be no guide to the rest.
_ENOUGH_GROUPS = 8


@dataclass(frozen=True)
class GroupedSamples(Samples):
    """Every array, and the weights, have one value for each sample. Without ids all are a group.

    Of a score that a whole group shares, one sample holds the value and gets the derivatives.
    """

    ids: Any = None
    _prepared: dict[str, Any] = field(default_factory=dict, init=False, repr=False)

    def __getitem__(self, rows: Any) -> GroupedSamples:
        if isinstance(rows, slice) and rows.indices(len(self)) == (0, len(self), 1):
            return self
        part = super().__getitem__(rows)
        ids = None if self.ids is None else self.groups.codes[rows]
        return GroupedSamples(part.arrays, part.weight, ids)

    def unweighted(self) -> GroupedSamples:
        return self if self.weight is None else GroupedSamples(self.arrays, None, self.groups)

    def equals(self, other: Samples) -> bool:
        ids: Any = getattr(other, "ids", None)
        return super().equals(other) and (self.ids is ids or np.array_equal(self.ids, ids))

    def some_rows(self, count: int) -> np.ndarray:
        """Whole groups, unless they are so long that a part of each is like the whole."""
        taken = max(1, count * len(self.groups) // len(self))
        if taken < _ENOUGH_GROUPS and len(self) > len(self.groups) * count // _ENOUGH_GROUPS:
            return super().some_rows(count)
        return np.flatnonzero(np.isin(self.groups.codes, spread_rows(len(self.groups), taken)))

    @functools.cached_property
    def groups(self) -> Groups:
        groups = Groups.of(np.zeros(len(self), np.int8) if self.ids is None else self.ids)
        if len(groups.codes) != len(self):
            raise InputError(f"`groups` has {len(groups.codes)} ids for {len(self)} samples")
        return groups

    @functools.cached_property
    def leaders(self) -> np.ndarray:
        """One sample of each group."""
        leaders = np.empty(len(self.groups), np.intp)
        leaders[self.groups.codes] = np.arange(len(self))
        return leaders

    def by_group(self, name: str, values: np.ndarray, remedy: str = "") -> np.ndarray:
        """The value that each group's samples share."""
        shared = values[self.leaders]
        differs = values != shared[self.groups.codes]
        if differs.any():
            row = np.argmax(differs)
            other = self.leaders[self.groups.codes[row]]
            raise InputError(
                f"`{name}` belongs to a whole group, but {name}[{row}] is {values[row]} and "
                f"{name}[{other}], in the same group, is {values[other]}{remedy}"
            )
        return shared

    def group_weight(self) -> np.ndarray | None:
        remedy = ". To weight single samples, write the loss with a row of weights"
        return None if self.weight is None else self.by_group("sample_weight", self.weight, remedy)

    def arguments(self, loss: ScoreLoss) -> dict[str, Any]:
        """They are kept, with the groups sorted by the loss's fixed keys."""
        if not self._prepared:
            rows = {x.name for x in loss.signature.arrays if x.vector}
            arrays = {
                x.name: values if x.name in rows else self.by_group(x.name, values)
                for x, values in zip(loss.observed, self.arrays, strict=True)
            }
            groups = self.groups.presorted(loss.kernel.float64_formula().nodes, arrays)
            self._prepared.update(arrays, sample_weight=self.group_weight(), groups=groups)
        return self._prepared

    def run(self, loss: ScoreLoss, method: str, arguments: Mapping[str, Any]) -> Any:
        shared = [i for i, x in enumerate(loss.predicted) if not x.vector]
        if not shared:
            return super().run(loss, method, arguments)
        arguments = dict(arguments)
        vector = list(arguments.get("vector", ()))
        for i in shared:
            arguments[loss.predicted[i].name] = arguments[loss.predicted[i].name][self.leaders]
            if vector:
                vector[i] = vector[i][self.leaders]
                arguments["vector"] = tuple(vector)
        results, kind = flattened(super().run(loss, method, arguments)), METHODS[method]
        for i in shared:
            for place in range(kind.has_value + i, len(results), len(loss.predicted)):
                derivative, results[place] = results[place], np.zeros(len(self))
                results[place][self.leaders] = derivative
        return kind.pack(results, len(loss.predicted))


def is_over_groups(loss: ScoreLoss, y: Any) -> bool:
    """Whether a sample has just one element of each row of observations."""
    arrays: Sequence[Any] = y if isinstance(y, tuple) and len(loss.observed) > 1 else (y,)
    pairs = zip(loss.observed, arrays, strict=False)
    is_flat = [np.ndim(values) == 1 for array, values in pairs if array.vector]
    return loss.has_classes and bool(is_flat) and all(is_flat)


def with_samples[Loss: ScoreLoss](
    loss: Loss, y: Any, weight: Any = None, ids: Any = None
) -> tuple[Loss, Samples]:
    """The loss, over groups if there are ids or its rows of observations are flat, and `y`."""
    if ids is None and not is_over_groups(loss, y):
        return loss, loss.samples(y, weight)
    loss = loss.over_groups()
    checked = loss.samples(y, weight)
    return loss, GroupedSamples(checked.arrays, checked.weight, ids)
