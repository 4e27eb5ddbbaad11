"""Rows of different lengths, given as flat vectors and one group id for each element."""

import copy
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from symloss.calls.conversion import refuse_masked
from symloss.errors import InputError, InputTypeError
from symloss.ir import ops
from symloss.ir.graph import Node, Varies, walk


class Bucket(NamedTuple):
    """All groups of one length, which make one rectangular array."""

    length: int
    # Their places among the sorted ids, and those of their elements in an arranged vector.
    groups: np.ndarray
    elements: slice


class Groups:
    """Ids that have been sorted once, to pass as `groups=` to many calls.

    `ids` has the distinct ids in sorted order, and `sizes` how many elements have each.
    """

    def __init__(self, ids: Any) -> None:
        self.ids, self.codes = _factorised(ids)
        self.sizes = np.bincount(self.codes, minlength=len(self.ids))
        by_length = np.argsort(self.sizes, kind="stable")
        self._ranks = np.argsort(by_length)
        lengths, firsts = np.unique(self.sizes[by_length], return_index=True)
        members = np.split(by_length, firsts[1:]) if len(lengths) else []
        ends = itertools.pairwise([0, *np.cumsum(lengths * list(map(len, members))).tolist()])
        self.buckets = [
            Bucket(length, groups, slice(*end))
            for length, groups, end in zip(lengths.tolist(), members, ends, strict=True)
        ]
        self._arrange_by([])

    @classmethod
    def of(cls, groups: Any) -> Groups:
        return groups if isinstance(groups, Groups) else cls(groups)

    def __len__(self) -> int:
        return len(self.ids)

    def _arrange_by(self, keys: Sequence[np.ndarray]) -> None:
        order = np.lexsort([*reversed(keys), self._ranks[self.codes]])
        self._order: np.ndarray | None = None
        if (order[1:] < order[:-1]).any():
            self._order, self._inverse = order, np.empty_like(order)
            self._inverse[order] = np.arange(len(order))

    def presorted(self, outputs: Sequence[Node], data: Mapping[str, Any]) -> Groups:
        """These groups, in an order that spares a formula its sorts while `data` stay the same."""
        names = fixed_keys(outputs)
        if not names or any(np.shape(data.get(x, ())) != self.codes.shape for x in names):
            return self
        twin = copy.copy(self)
        twin._arrange_by([np.asarray(data[name]) for name in names])
        return twin

    def arranged(self, vector: np.ndarray) -> np.ndarray:
        """The elements by bucket and by group."""
        return vector if self._order is None else vector.take(self._order, axis=0)

    def restored(self, arranged: np.ndarray) -> np.ndarray:
        """The elements in the caller's order again."""
        return arranged if self._order is None else arranged.take(self._inverse, axis=0)

    def rows(self, vector: np.ndarray) -> Iterator[np.ndarray]:
        """For each bucket, its rows of a flat vector."""
        arranged = self.arranged(vector)
        return (arranged[x.elements].reshape(-1, x.length) for x in self.buckets)


def fixed_keys(outputs: Sequence[Node]) -> list[str]:
    """The arguments that all of a formula's scans sort by, if nothing else sees a row's order."""
    nodes = walk(outputs)
    keys = {ops.keys_of(x) for x in nodes if x.op in ops.SCANS}
    sees_order = (ops.POSITION, ops.pick, ops.at_label)
    if len(keys) != 1 or any(x.op in sees_order for x in nodes):
        return []
    if any(x.op is ops.INPUT and x.varies is Varies.BY_COLUMN for x in nodes):
        return []
    (only,) = keys
    return [x.data for x in only] if all(x.op is ops.INPUT for x in only) else []


def _factorised(ids: Any) -> tuple[np.ndarray, np.ndarray]:
    """The distinct ids in sorted order, and each element's place among them."""
    refuse_masked("groups", ids)
    array = np.asarray(ids)
    if array.ndim != 1:
        raise InputError(f"`groups` takes one id for each element, but has shape {array.shape}")
    if array.dtype.kind in "US" and isinstance(ids, list | tuple):
        # NumPy would turn a NaN or a number among strings into a string.
        array = np.array(ids, object)
    try:
        missing = np.flatnonzero(array != array)
        if not len(missing):
            return np.unique(array, return_inverse=True)
    except TypeError as error:
        raise InputTypeError(
            f"`groups` takes ids that can be sorted, none of them missing: {error}"
        ) from None
    raise InputError(
        f"`groups` takes no missing id, but groups[{missing[0]}] is {array[missing[0]]}"
    )
