"""Calls on a GPU. Nothing imports this until a kernel is given an array that is on one."""

from importlib.util import find_spec

if find_spec("numba_cuda") is None:
    raise ModuleNotFoundError(
        "CUDA arrays need numba-cuda, which is not installed. "
        'In a clone of symloss, run: pip install ".[cuda]"',
        name="numba_cuda",
    )

from symloss.backends.cuda.dispatch import Scaled, call, rescale, synchronize

__all__ = ["Scaled", "call", "rescale", "synchronize"]
