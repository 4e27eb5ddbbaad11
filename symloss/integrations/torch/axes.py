"""Which axis of a tensor holds the rows. Kernels read them along the last."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from symloss.errors import InputError, InputTypeError
from symloss.integrations.torch.dtypes import TENSORS
from symloss.integrations.torch.lazy import LazyLogits


def rows_last(
    names: Sequence[str], are_rows: Sequence[bool], arrays: list[Any], dim: Any, takes_dim: bool
) -> list[Any]:
    """The arrays, with the axis `dim` of those that hold rows moved to the end."""
    if lazy := [x for x in arrays if isinstance(x, LazyLogits)]:
        if dim is not None and dim not in (-1, lazy[0].ndim - 1):
            raise InputError(f"the rows of LazyLogits lie along the last axis, but `dim` is {dim}")
        return arrays
    shaped = [i for i, x in enumerate(arrays) if isinstance(x, Tensor) and x.ndim]
    rows = [i for i in shaped if are_rows[i]]
    if not rows or (dim is None and arrays[rows[0]].ndim <= 2):
        return arrays
    name, shape = names[rows[0]], tuple(arrays[rows[0]].shape)
    if dim is None:
        samples = {names[i]: tuple(arrays[i].shape) for i in shaped if not are_rows[i]}
        dim = _settled_axis(name, shape, samples, takes_dim)
    elif dim not in range(-len(shape), len(shape)):
        raise InputError(f"`dim` takes an axis of `{name}`, whose shape is {shape}, not {dim!r}")
    # The kernel names the shapes of an array that has other axes.
    moved = [i for i in rows if arrays[i].ndim == len(shape)]
    return [x.movedim(int(dim), -1) if i in moved else x for i, x in enumerate(arrays)]


def _settled_axis(
    name: str, shape: tuple[int, ...], samples: dict[str, tuple[int, ...]], takes_dim: bool
) -> int:
    """The only axis that the arrays with one entry for each row lack."""
    axes = list(range(len(shape)))
    for other, own in samples.items():
        axes = [axis for axis in axes if (*shape[:axis], *shape[axis + 1 :]) == own]
        if not axes:
            raise InputError(
                f"`{other}` has shape {own} and `{name}` has shape {shape}, "
                f"but `{other}` must have that shape less the axis of the rows"
            )
    if len(axes) == 1:
        return axes[0]
    remedy = (
        "pass dim=1 for PyTorch's (N, C, ...), or dim=-1 for the last axis"
        if takes_dim
        else "reshape it to two axes, or rename the loss's own `dim` and pass the axis as `dim`"
    )
    raise InputError(
        f"`{name}` has shape {shape}, and its rows may lie along any of the axes {axes}: {remedy}"
    )


def require_lazy_shapes(
    names: Sequence[str], are_rows: Sequence[bool], arrays: Sequence[Any], sample_weight: Any
) -> None:
    """The kernel would see only blocks, in which a wrong shape may fit."""
    given = [*zip(names, are_rows, arrays, strict=True), ("sample_weight", False, sample_weight)]
    shape = next(tuple(x.shape) for x in arrays if isinstance(x, LazyLogits))
    for name, is_row, x in given:
        if isinstance(x, LazyLogits) and not is_row:
            raise InputTypeError(f"LazyLogits stand for rows, but `{name}` is no array of rows")
    for name, is_row, x in given:
        if x is None or isinstance(x, (int, float)):
            continue
        own = tuple(x.shape if isinstance(x, TENSORS) else np.shape(x))
        if own and own != (expected := shape if is_row else shape[:-1]):
            raise InputError(
                f"`{name}` has shape {own}, but beside LazyLogits of shape {shape} "
                f"it must have shape {expected}"
            )
