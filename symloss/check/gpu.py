"""The checks on a GPU: a kernel whose methods move their arrays there, and their results back."""

import functools
from typing import Any

import numpy as np

from symloss.errors import SymlossError
from symloss.ir.methods import METHODS
from symloss.runtime.kernel import Kernel


def require() -> None:
    try:
        import symloss.runtime.cuda  # noqa: F401
    except ModuleNotFoundError as error:
        raise SymlossError(str(error)) from error
    from numba import cuda

    if not cuda.is_available():
        raise SymlossError("the CUDA target needs an NVIDIA GPU and its driver, and none was found")


def moving(kernel: Kernel) -> Kernel:
    twin = Kernel(kernel.formula)
    for name in METHODS:
        setattr(twin, name, functools.partial(_run, getattr(kernel, name)))
    return twin


def _run(method: Any, /, *arrays: Any, **options: Any) -> Any:
    from symloss.runtime.cuda import synchronize

    results = method(*_to_gpu(arrays), **{name: _to_gpu(x) for name, x in options.items()})
    synchronize()
    return _to_host(results)


def _to_gpu(x: Any) -> Any:
    from numba import cuda

    if isinstance(x, tuple):
        return tuple(map(_to_gpu, x))
    return cuda.to_device(np.ascontiguousarray(x)) if isinstance(x, np.ndarray) else x


def _to_host(x: Any) -> Any:
    return tuple(map(_to_host, x)) if isinstance(x, tuple) else x.copy_to_host()
