"""Value and gradient under `jax.jit`, against Optax.

Run: python tests/benchmarks/jax_adapter.py
"""

import argparse
import statistics

import jax
import numpy as np
from optax import losses
from timing import race

import symloss_kernels
from symloss.integrations.jax import as_function


def cases(size, rng):
    """A title, a kernel's name, Optax's loss of each sample, and the arrays."""
    z, y = rng.standard_normal(size, np.float32), rng.random(size, np.float32)
    yield "mse", "mse", losses.squared_error, z, y
    yield "huber", "huber", losses.huber_loss, z, y
    yield "log_cosh", "log_cosh", losses.log_cosh, z, y
    yield "bce_with_logits", "bce_with_logits", losses.sigmoid_binary_cross_entropy, z, y
    yield "focal", "focal", losses.sigmoid_focal_loss, z, y.round()
    for columns in (10, 1000):
        arrays = z.reshape(-1, columns), rng.integers(columns, size=size // columns)
        theirs = losses.softmax_cross_entropy_with_integer_labels
        yield f"cross_entropy, K = {columns}", "cross_entropy", theirs, *arrays
    soft = y.reshape(-1, 100) / y.reshape(-1, 100).sum(1, keepdims=True)
    arrays = z.reshape(-1, 100), soft
    yield "soft_cross_entropy", "soft_cross_entropy", losses.softmax_cross_entropy, *arrays


def stepper(loss, arrays):
    step = jax.jit(jax.value_and_grad(loss))
    return lambda: jax.block_until_ready(step(*arrays))


def compare(title, name, theirs, *arrays):
    arrays = jax.device_put(arrays)
    calls = {
        "symloss": stepper(as_function(getattr(symloss_kernels, name)), arrays),
        "optax": stepper(lambda *x: theirs(*x).mean(), arrays),
    }
    for found, wanted in zip(*(call() for call in calls.values()), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-3 * abs(wanted).max())
    ours, theirs = (1e6 * x for x in race(calls).values())
    print(f"{title:26}{arrays[0].size:10}{ours:10.0f}{theirs:10.0f}{theirs / ours:8.2f}x")
    return theirs / ours


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[10**5, 10**6, 10**7])
    sizes, rng = parser.parse_args().sizes, np.random.default_rng(0)
    print(f"{'microseconds, float32':26}{'elements':>10}{'symloss':>10}{'optax':>10}")
    ratios = [compare(*case) for size in sizes for case in cases(size, rng)]
    print(f"geometric mean: {statistics.geometric_mean(ratios):.2f}x")


if __name__ == "__main__":
    main()
