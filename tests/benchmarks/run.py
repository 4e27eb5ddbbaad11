"""symloss beside PyTorch, torch.compile, JAX and scikit-learn. See docs/performance.md."""

import argparse
import json
import math
import platform
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import cells
import grid
import limits
import page
import timing
from formulas import FORMULAS
from peers import PEERS

# Each is a script of its own.
SECTIONS = ("torch_adapter", "boosting", "linear", "building")
PARTS = ("cells", "limits", *SECTIONS)


def parse():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS, help="default: all, or with a filter only the cells")
    add("--seed", type=int, default=0, help="draws the cells and their data")
    add("--passes", type=int, default=1, help="each draws three cells for every loss")
    add("--losses", nargs="+", choices=FORMULAS, metavar="LOSS")
    add("--methods", nargs="+", choices=("value_and_grad", *cells.OTHER_METHODS))
    add("--sizes", nargs=2, type=float, metavar=("LEAST", "MOST"), help="in elements")
    add("--peers", nargs="+", choices=PEERS)
    add("--json", type=Path, metavar="FILE", help="also write every figure there")
    add("--page", action="store_true", help="refresh docs/performance.md and its chart")
    options = parser.parse_args()
    filtered = options.losses or options.methods or options.sizes or options.peers
    if filtered and options.page:
        parser.error("--page shows whole runs, so it takes no filter")
    if options.peers == ["sklearn"]:
        parser.error("scikit-learn lacks most losses, so --peers needs another beside it")
    options.parts = options.parts or (["cells"] if filtered else PARTS)
    return options


def chosen_cells(options):
    least, most = options.sizes or (0, math.inf)
    return [
        cell
        for cell in cells.draw(options.seed, len(timing.cores()), options.passes)
        if cell.loss in (options.losses or FORMULAS)
        and cell.method in (options.methods or [cell.method])
        and least <= math.prod(cell.shape) <= most
    ]


def machine(seed):
    info = Path("/proc/cpuinfo").read_text()
    model = next(iter(re.findall(r"model name\s*: (.*)", info)), platform.machine())
    names = ("numpy", "numba", "torch", "jax", "optax", "scikit-learn")
    return (
        f"Seed {seed}, on {len(timing.cores())} cores of {model}"
        f"{' with AVX-512' * ('avx512f' in info)}. Python {platform.python_version()}, "
        f"{', '.join(f'{name} {version(name)}' for name in names)}."
    )


def shown(items, describe):
    for item in items:
        print(describe(item), flush=True)
        yield item


def section(name):
    script = Path(__file__).with_name(f"{name}.py")
    done = subprocess.run([sys.executable, script], stdout=subprocess.PIPE, text=True, check=True)
    print(f"\n{done.stdout}", flush=True)
    return done.stdout


def measure(options, results):
    if "cells" in options.parts:
        records = grid.run(chosen_cells(options), options.seed, options.peers or list(PEERS))
        results["cells"] = list(shown(records, grid.describe))
        print(f"\n{page.targets(results['cells'])}\n")
    if "limits" in options.parts:
        figures = shown(limits.run(), lambda x: f"{x.what}: {x.measured}")
        results["limits"] = [figure._asdict() for figure in figures]
    for name in SECTIONS:
        if name in options.parts:
            results["sections"][name] = section(name)


def main():
    options = parse()
    results = {"machine": machine(options.seed), "sections": {}}
    print(results["machine"])
    try:
        measure(options, results)
    finally:
        # An interrupted run keeps the parts that it finished.
        if options.json:
            options.json.write_text(json.dumps(results, indent=1))
    if any(record["disagreeing"] for record in results.get("cells", ())):
        sys.exit("a peer's results differ from symloss's, so the figures do not count")
    if options.page:
        page.write(results)


if __name__ == "__main__":
    main()
