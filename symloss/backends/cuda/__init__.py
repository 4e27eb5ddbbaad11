"""The CUDA backend.

`dispatch` finds the `plan` for a call, whose arguments are checked once for each layout. A plan
launches two kernels: a `sweep` over the samples, shaped by `geometry`, and a `finish` that adds the
sweep's partial sums. Both are numba-cuda kernels whose `source` is written for the program at hand,
and reaches formulas and memory through `device_primitives`. New kernels pass `selfcheck`.
"""
