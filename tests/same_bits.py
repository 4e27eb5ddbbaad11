"""Compares the catalogue's results, bit for bit, with those of another Python on another CPU.

    python tests/same_bits.py "qemu-x86_64 -cpu Haswell .venv/bin/python" [LOSS...]

`.ci/other-cpus` runs it under emulation. The other Python compiles its own machine code.
"""

import itertools
import os
import pickle
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import symloss_kernels

ROOT = Path(__file__).parents[1]


def draw_calls(losses):
    """Drawn on one side only, as NumPy's own functions differ between CPUs."""
    sys.path.append(str(ROOT / "tests" / "benchmarks"))
    import pairs
    from cells import Cell, Data

    for loss, dtype in itertools.product(losses, ("float32", "float64")):
        if loss in pairs.FORMULAS:
            yield f"{loss} {dtype}", loss, pairs.draw(loss, 167, 61, dtype), None
            continue
        has_rows = getattr(symloss_kernels, loss).signature.has_rows
        # Short and long rows have different loops. All sizes are enough for two threads.
        shapes = [(10_007, 5), (167, 301)] if has_rows else [(50_021,)]
        for shape, variant in itertools.product(shapes, ("plain", "weights", "saturated")):
            data = Data(Cell(loss, "value_and_grad", dtype, shape, variant, 2), seed=0)
            yield f"{loss} {dtype} {shape} {variant}", loss, data.arrays, data.weight


def bits_of(loss, arrays, weight):
    method, bits = getattr(symloss_kernels, loss).value_and_grad, []
    for reduction in ("none", "mean"):
        value, gradient = method(*arrays, sample_weight=weight, reduction=reduction, n_threads=2)
        results = value, *(gradient if isinstance(gradient, tuple) else [gradient])
        bits += (x.tobytes() for x in results)
    return bits


def answer():
    from llvmlite.binding import get_host_cpu_name, get_process_triple

    results = [bits_of(*call) for _, *call in pickle.load(sys.stdin.buffer)]
    cpu = f"{get_process_triple()} ({get_host_cpu_name()}), NumPy {np.__version__}"
    pickle.dump((cpu, results), sys.stdout.buffer)


def compare(python, *losses):
    from symloss import catalog

    calls = list(draw_calls(losses or catalog.__all__))
    path = os.pathsep.join([str(ROOT), str(ROOT / "generated"), os.environ.get("PYTHONPATH", "")])
    with tempfile.TemporaryDirectory() as cache:
        done = subprocess.run(
            [*shlex.split(python), __file__, "--answer"],
            input=pickle.dumps(calls),
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": path, "SYMLOSS_CACHE_DIR": cache},
            check=True,
        )
    cpu, results = pickle.loads(done.stdout)
    pairs = zip(calls, results, strict=True)
    differing = [name for (name, *call), theirs in pairs if bits_of(*call) != theirs]
    print(f"{cpu}: {len(calls) - len(differing)} of {len(calls)} cases have the same bits")
    sys.exit("\n".join(f"differs: {name}" for name in differing) or 0)


if __name__ == "__main__":
    if sys.argv[1:] == ["--answer"]:
        answer()
    elif sys.argv[1:]:
        compare(*sys.argv[1:])
    else:
        sys.exit(__doc__)
