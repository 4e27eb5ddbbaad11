"""The memory of `LazyLogits`, and `linear_cross_entropy` against PyTorch's plain and chunked forms.

Run: python tests/benchmarks/lazy_logits.py
It reads the process's peak memory from Linux's /proc. PyTorch's plain form needs 4 GB.
"""

import argparse
import functools
import re
import time
from pathlib import Path

import torch
import torch.nn.functional as F

import symloss.integrations.torch as drop_ins
from symloss_kernels import softmax_focal


def focal(hidden, weight, labels):
    return drop_ins.as_function(softmax_focal)(drop_ins.LazyLogits(hidden, weight), labels)


def chunked(**options):
    options = torch.nn.LinearCrossEntropyOptions(**options)
    return functools.partial(F.linear_cross_entropy, options=options)


OURS, FOCAL = "symloss linear_cross_entropy", "symloss softmax_focal"
THEIRS = {
    "PyTorch plain": F.linear_cross_entropy,
    "PyTorch chunked, by default": chunked(),
    "PyTorch chunked, 256 rows": chunked(batch_chunk_size=256),
}
FORMS = {FOCAL: focal, OURS: drop_ins.linear_cross_entropy, **THEIRS}


def resident(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def step(function, hidden, weight, labels):
    """The seconds, the bytes beyond inputs and gradients, and the results."""
    leaves = [x.detach().requires_grad_() for x in (hidden, weight)]
    Path("/proc/self/clear_refs").write_text("5")
    before, start = resident("VmRSS"), time.perf_counter()
    loss = function(*leaves, labels)
    loss.backward()
    seconds = time.perf_counter() - start
    extra = resident("VmHWM") - before - hidden.nbytes - weight.nbytes
    return seconds, extra, [loss.detach(), *(x.grad for x in leaves)]


def main(rows, classes, features, rounds):
    torch.manual_seed(0)
    hidden, weight = torch.randn(rows, features), torch.randn(classes, features) / features**0.5
    labels = torch.randint(classes, (rows,))
    # Kernels are compiled here, for blocks of the same shape.
    for name in (FOCAL, OURS):
        step(FORMS[name], hidden[:512, :1], weight[:, :1], labels[:512])
    times, extras = {}, {}
    for _ in range(rounds):
        for name, function in FORMS.items():
            seconds, extra, results = step(function, hidden, weight, labels)
            times[name] = min(seconds, times.get(name, seconds))
            extras[name] = max(extra, extras.get(name, extra))
            if name == OURS:
                ours = results
            elif name in THEIRS:
                for own, other in zip(ours, results, strict=True):
                    assert (own - other).norm() <= 1e-4 * other.norm(), name
    size = 4 * rows * classes
    print(f"{rows:,} x {classes:,} float32 logits ({size / 1e6:,.0f} MB) from {features} features")
    print(f"{torch.get_num_threads()} threads; memory is that beyond inputs and gradients")
    for name in FORMS:
        memory = f"{extras[name] / 1e6:7,.0f} MB {extras[name] / size:7.1%}"
        print(f"{name:30} {times[name]:7.2f} s {memory}")
    speed = min(times[name] for name in THEIRS) / times[OURS]
    print(
        f"softmax_focal takes {extras[FOCAL] / size:.1%} of the logits' memory (target: under 10%)"
    )
    print(f"linear_cross_entropy is {speed:.2f}x as fast as PyTorch's fastest (target: 1x)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for option, default in {"rows": 8192, "classes": 40_000, "features": 256, "rounds": 2}.items():
        parser.add_argument(f"--{option}", type=int, default=default)
    main(**vars(parser.parse_args()))
