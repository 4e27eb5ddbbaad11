"""What each loss costs on the inputs of training, as a multiple of its cost on ordinary data.

python tests/benchmarks/optimum.py [--method value_and_grad] [loss ...]
"""

import argparse
import contextlib
import time
from unittest import mock

import numpy as np
import walks

from symloss.interpret import exact

ELEMENTS = 100_000
LIMITS = {np.float32: 8, np.float64: 30}


class ReachedArb(Exception):
    pass


@contextlib.contextmanager
def arb_forbidden():
    with mock.patch(
        "symloss.calls.recompute.exact",
        mock.Mock(exact, evaluate=mock.Mock(side_effect=ReachedArb)),
    ):
        yield


def caller(name, method, point):
    loss, options = walks.LOSSES[name], dict(point.parameters, n_threads=1)
    if method == "hvp":
        pairs = zip(loss.signature.arrays, point.arrays, strict=True)
        wrt = {array.name: x for array, x in pairs if array.name in loss.signature.wrt}
        draw = np.random.default_rng(1).standard_normal
        parts = [draw(wrt[x].shape).astype(wrt[x].dtype) for x in loss.signature.wrt]
        options["vector"] = tuple(parts) if len(parts) > 1 else parts[0]
    return lambda: getattr(loss, method)(*point.arrays, **options)


def seconds(call):
    def once():
        start = time.thread_time()
        call()
        return time.thread_time() - start

    try:
        with arb_forbidden():
            return min(once() for _ in range(6))
    except ReachedArb:
        return np.inf


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("losses", nargs="*", default=list(walks.LOSSES))
    parser.add_argument("--method", default="value_and_grad")
    arguments, over = parser.parse_args(), 0
    print(f"{'loss':24}{'dtype':9}{'K':>5}{'ns':>8}{'worst':>8}  at")
    for name in arguments.losses:
        for dtype, limit in LIMITS.items():
            for columns in walks.row_lengths(name):
                points = list(walks.walk(name, dtype, ELEMENTS, columns))
                caller(name, arguments.method, points[0])()
                times = {x.name: seconds(caller(name, arguments.method, x)) for x in points}
                ratios = {label: x / times[walks.ORDINARY] for label, x in times.items()}
                worst = max(ratios, key=ratios.get)
                missed = [f"{label} ({x:.0f})" for label, x in ratios.items() if x > limit]
                over += len(missed)
                print(
                    f"{name:24}{dtype.__name__:9}{columns:5}"
                    f"{1e9 * times[walks.ORDINARY] / ELEMENTS:8.2f}{ratios[worst]:8.1f}  "
                    + ("OVER: " + "; ".join(missed) if missed else worst),
                    flush=True,
                )
    print(f"{over} points are over their limit. One that reaches Arb is shown as inf.")


if __name__ == "__main__":
    main()
