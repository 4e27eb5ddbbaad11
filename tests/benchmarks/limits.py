"""Behaviour at the edges: tiny calls, a busy core, start-up, and the largest inputs.

Each function runs in a process of its own and yields `Figure`s.
"""

import functools
import itertools
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from typing import NamedTuple

import numpy as np
import peers
import timing
from cells import Cell, Data

from symloss_kernels import bce_with_logits, cross_entropy, mse


class Figure(NamedTuple):
    what: str
    measured: str
    target: str = ""
    met: bool | None = None


def _call(loss, shape, dtype="float32", threads=1):
    data = Data(Cell(loss, "value_and_grad", dtype, shape, "plain", threads), seed=0)
    return data, peers.symloss(data)


def tiny_calls():
    from sklearn._loss.loss import HalfBinomialLoss

    data, plain = _call("bce_with_logits", (100,), "float64")
    (z, y), out = data.arrays, np.empty(100)
    rows, labels = _call("cross_entropy", (10, 10), "float64")[0].arrays
    theirs, ours, weights = HalfBinomialLoss(), bce_with_logits.value_and_grad, np.ones(10)
    schedule, sizes = itertools.count(1.0, 1e-6), itertools.count(1)
    many = np.zeros(1000)

    def new_shape():
        some = many[: next(sizes) % len(many) + 1]
        return ours(some, some)

    def new_layout():
        one = many[:: len(many) + next(sizes)]
        return ours(one, one)

    others = {
        "with `out=`": lambda: ours(z, y, out=out),
        "with a scalar target": lambda: ours(z, 1.0),
        "with `sample_weight`": lambda: ours(z, y, sample_weight=y),
        "with a new parameter value at each call": lambda: ours(z, y, pos_weight=next(schedule)),
        "with a new length, up to 1,000, at each call": new_shape,
        "one element, in a new layout at each call": new_layout,
        "10 × 10, `cross_entropy` with `class_weight`": lambda: cross_entropy.value_and_grad(
            rows, labels, class_weight=weights
        ),
    }
    calls = {"ours": plain, "theirs": lambda: theirs.loss_gradient(y, z), **others}
    for call in calls.values():
        call()
    times = timing.race(calls, rounds=5)
    ratio = times["theirs"] / times["ours"]
    yield Figure(
        "100 elements, `bce_with_logits`, against scikit-learn's `loss_gradient`",
        f"{times['ours'] * 1e6:.2f} µs against {times['theirs'] * 1e6:.2f} µs: {ratio:.1f}×",
        "2×",
        ratio >= 2,
    )
    for name in others:
        yield Figure(f"… {name}", f"{times[name] * 1e6:.1f} µs")


def busy_core():
    """Means over many calls, as the stalls that matter here are rare and long."""
    interfaces = {"": _kernel_with_threads, ", in PyTorch's threads": _adapter_with_threads}
    spin = f"import os\nos.sched_setaffinity(0, {timing.cores()[-1:]})\nwhile True: pass"
    with subprocess.Popen([sys.executable, "-c", spin]) as hog:
        try:
            worst = {
                name: max(_slowdown(prepare(3 * 10**power)) for power in range(4, 8))
                for name, prepare in interfaces.items()
            }
        finally:
            hog.kill()
    what = "A core held by another process: all threads over one, worst from 3e4 to 3e7 elements"
    for name, slowdown in worst.items():
        yield Figure(what + name, f"{slowdown:.2f}×", "1.5×", slowdown <= 1.5)


def _kernel_with_threads(size):
    return _call("bce_with_logits", (size,))[1]


def _adapter_with_threads(size):
    import torch

    from symloss.integrations.torch import binary_cross_entropy_with_logits

    arrays = torch.randn(size, requires_grad=True), torch.rand(size)

    def call(n_threads):
        if torch.get_num_threads() != (wanted := n_threads or len(timing.cores())):
            torch.set_num_threads(wanted)
        return binary_cross_entropy_with_logits(*arrays)

    return call


def _slowdown(call):
    turns = [[_mean_time(call, n) for n in (None, 1)] for _ in range(3)]
    together, alone = np.sum(turns, axis=0)
    return float(together / alone)


def _mean_time(call, n_threads):
    call(n_threads=n_threads)
    start, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < 0.15:
        call(n_threads=n_threads)
        count += 1
    return elapsed / count


def start_up():
    arguments = {"bce_with_logits": "[0.5], [1]", "cross_entropy": "[[0.5, 2.0]], [1]"}
    for loss, arrays in arguments.items():
        script = f"from symloss_kernels import {loss}; {loss}.value_and_grad({arrays})"
        with tempfile.TemporaryDirectory() as cache:
            cold, *warm = (_process_time(script, cache) for _ in range(4))
        for state, seconds, limit in (("cold", cold, 2.5), ("warm", min(warm), 0.6)):
            what = f"Python's start, import and first result of `{loss}`, {state} cache"
            yield Figure(what, f"{seconds:.2f} s", f"{limit} s", seconds <= limit)


def _process_time(script, cache):
    start = time.perf_counter()
    environment = os.environ | {"SYMLOSS_CACHE_DIR": cache}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
    return time.perf_counter() - start


def large_inputs():
    z, y = _call("bce_with_logits", (10**8,))[0].arrays
    y, out = y.astype(bool), np.ones_like(z)
    calls = {
        size: functools.partial(bce_with_logits.value_and_grad, z[:size], y[:size])
        for size in (10**7, 10**8)
    }
    calls[10**7]()
    small, large = (seconds / size * 1e9 for size, seconds in timing.race(calls).items())
    what = "Time per element at 1e7 and at 1e8 elements"
    yield Figure(what, f"{small:.2f} ns and {large:.2f} ns", "linear", large <= 1.25 * small)

    extra = [_peak_memory(functools.partial(call, out=out[:size])) for size, call in calls.items()]
    what = "Memory beyond the result at 1e7 and at 1e8 elements, with bool targets"
    measured = " and ".join(f"{size / 1024:.0f} KiB" for size in extra)
    yield Figure(what, measured, "flat", extra[1] <= 1.25 * extra[0])

    # Untouched zeros take no memory.
    far = np.zeros(2**31 + 1000, np.float32)
    far[-1] = 3
    total = mse(far, 0, reduction="sum")
    yield Figure("Indices past 2³¹", "right" if total == 9 else "wrong", "right", bool(total == 9))


def _peak_memory(call):
    """The kernels' buffers come from Python's allocator, so they are traced too."""
    call()
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def _listed(measurement):
    return list(measurement())


def run():
    for measurement in (tiny_calls, busy_core, start_up, large_inputs):
        with timing.confined_to(timing.cores()) as process:
            yield from process.submit(_listed, measurement).result()
