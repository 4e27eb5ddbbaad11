"""A loss whose rows are groups of samples, such as a query's documents or a stratum's subjects."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from symloss.calls.groups import Groups
from symloss.errors import InputError
from symloss.integrations.scores.loss import Samples, ScoreLoss
from symloss.ir.graph import Node, Type


@dataclass(frozen=True)
class GroupedSamples(Samples):
    """Every array, and the weights, have one value for each sample. Without ids all are a group."""

    ids: Any = None
    # By the kernel's names, the arrays and options of a call. The first one fills it.
    prepared: dict[str, Any] = field(default_factory=dict, init=False, repr=False)

    def __getitem__(self, rows: Any) -> GroupedSamples:
        part = super().__getitem__(rows)
        return GroupedSamples(part.arrays, part.weight, self.groups.codes[rows])

    def unweighted(self) -> GroupedSamples:
        return self if self.weight is None else GroupedSamples(self.arrays, None, self.groups)

    def equals(self, other: Samples) -> bool:
        ids = getattr(other, "ids", None)
        return super().equals(other) and (self.ids is ids or np.array_equal(self.ids, ids))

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


def is_over_groups(loss: ScoreLoss, arrays: Sequence[Any]) -> bool:
    """Whether a sample has just one element of each row of observations."""
    pairs = zip(loss.observed, arrays, strict=False)
    is_flat = [np.ndim(values) == 1 for array, values in pairs if array.vector]
    return loss.has_classes and bool(is_flat) and all(is_flat)


class GroupedLoss(ScoreLoss):
    """A sample has one score, which is an element of its group's row.

    The samples are not independent, so a subset of them is no guide to the whole.
    """

    def __init__(self, loss: ScoreLoss) -> None:
        vars(self).update(vars(loss))
        if not self.signature.takes_groups:
            raise InputError(f"{self.name} is no loss of rows, so it takes no `groups`")
        self.has_classes, self._declared = False, self.observed
        self.observed = [replace(x, vector=False) for x in self.observed]

    def samples(self, y: Any, weight: Any = None, ids: Any = None) -> GroupedSamples:
        checked = super().samples(y, weight)
        return GroupedSamples(checked.arrays, checked.weight, ids)

    def is_shift_invariant(self, samples: Samples, count: int) -> bool:
        """Whether adding one number to all scores changes nothing."""
        gradient = self.gradient(np.random.default_rng(0).normal(size=(len(samples), 1)), samples)
        return bool(abs(gradient.sum()) <= 1e-11 * abs(gradient).sum())

    def _call(self, method: str, scores: np.ndarray, samples: Any, options: Any) -> Any:
        if not samples.prepared:
            samples.prepared.update(self._prepare(samples))
        return getattr(self.kernel, method)(
            **{self.predicted[0].name: scores[:, 0]},
            **samples.prepared,
            **self.parameters,
            **{"reduction": "sum", **options},
        )

    def _prepare(self, samples: GroupedSamples) -> dict[str, Any]:
        arrays = {
            x.name: values if x.vector else samples.by_group(x.name, values)
            for x, values in zip(self._declared, samples.arrays, strict=True)
        }
        groups = samples.groups.presorted(self._outputs(), arrays)
        return arrays | {"sample_weight": samples.group_weight(), "groups": groups}

    def _outputs(self) -> Sequence[Node]:
        # The kernel's own `formula_for` would have a definition built in both dtypes.
        route = self.kernel._routes["value"]
        return route._formula_for(route.method, Type.FLOAT64).nodes


def with_samples(
    loss: ScoreLoss, y: Any, weight: Any = None, ids: Any = None
) -> tuple[ScoreLoss, Samples]:
    """The loss, over groups if there are ids or its rows of observations are flat, and `y`."""
    arrays = y if isinstance(y, tuple) and len(loss.observed) > 1 else (y,)
    if ids is None and not is_over_groups(loss, arrays):
        return loss, loss.samples(y, weight)
    grouped = GroupedLoss(loss)
    return grouped, grouped.samples(y, weight, ids)
