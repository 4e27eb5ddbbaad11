"""`kernel.jit` in a user's Numba loop, against the formula as it is usually typed.

Run: python tests/benchmarks/numba_loop.py
"""

import argparse
import functools
import math

import numba
import numpy as np
from timing import race

from symloss_kernels import bce_with_logits, cross_entropy

grad, row_grad = bce_with_logits.jit("grad"), cross_entropy.jit("grad")


@numba.njit
def typed(z, y):
    return 1 / (1 + math.exp(-z)) - y


@numba.njit
def typed_row(z, label):
    result = np.exp(z - z.max())
    result /= result.sum()
    result[label] -= 1
    return result


@numba.njit
def for_loop(function, z, y, out):
    for i in range(len(z)):
        out[i] = function(z[i], y[i])


@numba.njit
def while_loop(function, z, y, out):
    """It raises at the sample itself, so it does not vectorise."""
    i = 0
    while i < len(z):
        out[i] = function(z[i], y[i])
        i += 1


def compare(title, loop, ours, theirs, z, y):
    functions = {"symloss": ours, "typed": theirs}
    outs = {name: np.empty_like(z) for name in functions}
    calls = {name: functools.partial(loop, f, z, y, outs[name]) for name, f in functions.items()}
    for call in calls.values():
        call()
    np.testing.assert_allclose(*outs.values(), atol=1e-5)
    ours, theirs = (1e9 * x / len(z) for x in race(calls, rounds=7).values())
    print(f"{title:32}{z.dtype!s:9}{ours:10.2f}{theirs:10.2f}{theirs / ours:8.2f}x")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1_000_000)
    size, rng = parser.parse_args().size, np.random.default_rng(0)
    print(f"{'ns a sample':41}{'symloss':>10}{'typed':>10}")
    for dtype in (np.float64, np.float32):
        z, y = rng.normal(0, 3, size).astype(dtype), rng.integers(2, size=size).astype(dtype)
        compare("bce_with_logits, for", for_loop, grad, typed, z, y)
        compare("bce_with_logits, while", while_loop, grad, typed, z, y)
        for columns in (10, 1000):
            rows = z[: size // columns * columns].reshape(-1, columns)
            labels = rng.integers(columns, size=len(rows))
            compare(f"cross_entropy, K = {columns}", for_loop, row_grad, typed_row, rows, labels)


if __name__ == "__main__":
    main()
