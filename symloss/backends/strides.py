"""Arithmetic on shapes and strides, for every backend."""

from collections.abc import Sequence


def axis_order(rank: int, order: str) -> range:
    """The axes of an array in "C" or "F" order, the fastest first."""
    return range(rank) if order == "F" else range(rank)[::-1]


def packed_strides(
    shape: Sequence[int], itemsize: int, order: str | Sequence[int]
) -> tuple[int, ...]:
    """The strides of an array without gaps. `order` is "C", "F" or its axes, the fastest first."""
    strides, step = [0] * len(shape), itemsize
    for axis in axis_order(len(shape), order) if isinstance(order, str) else order:
        strides[axis], step = step, step * max(shape[axis], 1)
    return tuple(strides)


def merged_axes(
    shape: Sequence[int], strides: Sequence[Sequence[int]], order: Sequence[int]
) -> dict[int, int]:
    """Merge each axis into the faster one that it continues in all of these arrays.

    The result has the axes that are left, the fastest first, with their new lengths.
    """
    lengths: dict[int, int] = {}
    for axis in order:
        last = next(reversed(lengths), None)
        if last is not None and all(x[axis] == x[last] * lengths[last] for x in strides):
            lengths[last] *= shape[axis]
        elif shape[axis] != 1:
            lengths[axis] = shape[axis]
    return lengths
