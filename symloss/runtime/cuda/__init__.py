"""The CUDA target. Nothing imports it until a kernel is given an array on a GPU.

`entry` finds the `plan` for a call, whose `arguments` are checked once for each layout. The plan's
`pipeline` launches two kernels: a `sweep` over the samples, shaped by `geometry`, and a `finish`
that adds the sweep's partial sums. Both are numba-cuda kernels whose `source` is written for the
program at hand, and reaches formulas and memory through `primitives`. New kernels pass `selfcheck`.
"""

from importlib.util import find_spec

if find_spec("numba_cuda") is None:
    raise ModuleNotFoundError(
        "CUDA arrays need numba-cuda, which is not installed. "
        'In a clone of symloss, run: pip install ".[cuda]"',
        name="numba_cuda",
    )

from symloss.runtime.cuda.entry import Scaled, call, rescale, synchronize

__all__ = ["Scaled", "call", "rescale", "synchronize"]
