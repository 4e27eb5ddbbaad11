"""The wait for a first checked `value_and_grad`, from an empty cache and in a new process.

python tests/benchmarks/first_call.py [--against OTHER_CHECKOUT] [loss ...]
"""

import argparse
import json
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import walks

ROOT = Path(__file__).parents[2]
PATIENCE = 150
# The definition is traced before the clock starts, as it is when its module is imported.
CALL = """
import json, pickle, resource, sys, time
sys.path[:0] = [sys.argv[1], sys.argv[2]]
import real
arrays = pickle.load(sys.stdin.buffer)
start = time.perf_counter()
getattr(real, sys.argv[3]).value_and_grad(*arrays)
seconds = time.perf_counter() - start
print(json.dumps([seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024]))
"""


def first_call(root, name, dtype):
    """Seconds and megabytes, or None if the build is refused or takes too long."""
    arrays = next(walks.walk(name, dtype, 10_000, walks.row_lengths(name)[-1])).arrays
    command = [sys.executable, "-c", CALL, root, ROOT / "tests/losses", name]
    with tempfile.TemporaryDirectory() as cache:
        options = {"env": os.environ | {"SYMLOSS_CACHE_DIR": cache}, "timeout": PATIENCE}
        try:
            done = subprocess.run(
                command, input=pickle.dumps(arrays), capture_output=True, **options
            )
        except subprocess.TimeoutExpired:
            return None
    return None if done.returncode else json.loads(done.stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("losses", nargs="*", default=list(walks.real_losses()))
    parser.add_argument("--against", type=Path, help="a checkout of another version")
    parser.add_argument("--dtype", type=np.dtype, default="float32")
    arguments, ratios = parser.parse_args(), []
    for name in arguments.losses:
        roots = [ROOT, *filter(None, [arguments.against])]
        ours, *other = results = [first_call(root, name, arguments.dtype) for root in roots]
        cells = (f"{x[0]:7.1f} s {x[1]:5.0f} MB" if x else f"{'no result':>18}" for x in results)
        print(f"{name:24}", *cells, flush=True)
        ratios += [x[0] / ours[0] for x in other if x and ours]
    if ratios:
        print(f"{statistics.geometric_mean(ratios):.1f} times as fast, over {len(ratios)} losses")


if __name__ == "__main__":
    main()
