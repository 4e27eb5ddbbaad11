"""The arrays that a plan makes: their order, their strides and their memory."""

import functools
from typing import Any

import numpy as np

from symloss.calls.argument_checks import Call

# glibc's malloc serves nothing larger than this from its heap.
_LARGEST_ON_HEAP = 31 << 20


@functools.lru_cache(16)
def filled(length: int, value: float, dtype: np.dtype) -> np.ndarray:
    return np.full(length, value, dtype)


def accustom_allocator(size: int) -> None:
    """Allocate and free, untouched, as much as all the results take.

    glibc hands its heap back to the system once twice the largest block it has seen lies free. With
    several results, every call would otherwise have to fault their pages in again.
    """
    np.empty(min(size, _LARGEST_ON_HEAP), np.uint8)


def sample_order(call: Call) -> Any:
    """Samples are counted in Fortran order if that makes all the arrays contiguous."""
    arrays = [call.arrays[x.name] for x in call.method.arrays(call.signature)]
    flags = [array.flags for array in arrays]
    return "F" if all(x.f_contiguous for x in flags) and any(x.fnc for x in flags) else "C"
