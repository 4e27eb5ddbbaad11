"""Groups that each lie in one chunk of a Dask array: where they are, and their own results."""

import math
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np

from symloss.calls.groups import Groups
from symloss.errors import InputError


@dataclass(frozen=True)
class Layout:
    """For each chunk, the places of its groups among all the sorted ids."""

    places: list[np.ndarray]
    count: int

    def part(self, name: str, values: np.ndarray, chunk: int) -> np.ndarray:
        """One chunk's share of an array that has a value for each group."""
        if values.shape != (self.count,):
            raise InputError(
                f"`{name}` has shape {values.shape}, but with `groups` it takes one value for "
                f"each group, and `groups` has {self.count}"
            )
        return values[self.places[chunk]]


def layout(distinct: Any) -> Any:
    """A lazy scalar that holds the `Layout`, from the distinct ids of each chunk."""
    return da.blockwise(_layout, "", distinct, "ij", meta=np.empty((), object))


def _layout(chunks: list[list[np.ndarray]]) -> Layout:
    parts = [ids for (ids,) in chunks]
    whole = Groups(np.concatenate(parts))
    places = np.split(whole.codes, np.cumsum(list(map(len, parts)))[:-1])
    if np.any(whole.sizes > 1):
        group = np.argmax(whole.sizes > 1)
        first, second, *_ = (i for i, x in enumerate(places) if group in x)
        raise InputError(
            f"each group must lie in one chunk, but group {whole.ids[group]} is in chunks {first} "
            f"and {second}. Sort by the ids and rechunk where they change, or `shuffle` a frame "
            "on them"
        )
    return Layout(places, len(whole))


def by_group(parts: Any, layout: Any, dtype: np.dtype) -> Any:
    """The chunks' results for their groups as one array, in the order of the sorted ids."""
    options = {"new_axes": {"k": (math.nan,)}, "meta": np.empty(0, dtype)}
    return da.blockwise(_by_group, "k", parts, "ij", layout, "", **options)


def _by_group(chunks: list[list[np.ndarray]], layout: Layout) -> np.ndarray:
    values = np.concatenate([part[:, 0] for (part,) in chunks])
    return values[np.argsort(np.concatenate(layout.places))]
