"""A kernel that computes on the GPU, for the checks, whose arrays are on the host."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numba import cuda as numba_cuda

from symloss.runtime import cuda
from symloss.runtime.kernel import Kernel
from symloss.runtime.methods import METHODS


def on_gpu(kernel: Kernel) -> Kernel:
    moving = Kernel(kernel.formula)
    for name in METHODS:
        setattr(moving, name, functools.partial(_run, getattr(kernel, name)))
    return moving


def _run(method: Any, /, *arrays: Any, **options: Any) -> Any:
    results = method(*_to_gpu(arrays), **{name: _to_gpu(x) for name, x in options.items()})
    cuda.synchronize()
    return _to_host(results)


def _to_gpu(x: Any) -> Any:
    if isinstance(x, tuple):
        return tuple(map(_to_gpu, x))
    return numba_cuda.to_device(np.ascontiguousarray(x)) if isinstance(x, np.ndarray) else x


def _to_host(x: Any) -> Any:
    return tuple(map(_to_host, x)) if isinstance(x, tuple) else x.copy_to_host()
