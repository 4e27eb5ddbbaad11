"""The seconds that `symloss generate` takes after an edit, and with nothing to do."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
SYMLOSS = [sys.executable, "-m", "symloss"]
SOURCE = """
import sympy as sp
import symloss as sl

@sl.loss
def edited(x: sl.Real, y: sl.Real):
    return {}
"""
EDITS = ("sp.log(1 + (x - y) ** 2)", "sp.log(1 + sp.exp(x - y))", "sp.sqrt(1 + (x - y) ** 2) - 1")


def saves(folder):
    """The seconds from each save to its checked kernel, under --watch."""
    source = folder / "losses.py"
    source.write_text(SOURCE.format("(x - y) ** 2"))
    command = [*SYMLOSS, "generate", source, "--out", folder / "kernels", "--watch"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watcher:

        def wait_for(word):
            next(line for line in watcher.stdout if word in line)

        wait_for("watching")
        for formula in EDITS:
            time.sleep(3)  # As long as an edit takes, at the least.
            start = time.perf_counter()
            source.write_text(SOURCE.format(formula))
            wait_for("watching")
            yield time.perf_counter() - start
        watcher.terminate()


def check():
    start = time.perf_counter()
    subprocess.run([*SYMLOSS, "generate", "--check"], cwd=ROOT, capture_output=True, check=True)
    return time.perf_counter() - start


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SYMLOSS_CACHE_DIR"] = folder
        print(
            "seconds from a save to its checked kernel, under --watch:",
            ", ".join(f"{x:.1f}" for x in saves(Path(folder))),
        )
        print(f"generate --check on the catalogue: {min(check() for _ in range(3)):.1f}")


if __name__ == "__main__":
    main()
