"""`symloss check --target cuda`."""

import subprocess
import sys

import pytest
from numba import cuda

pytestmark = pytest.mark.cuda


def test_the_check_runs_on_a_gpu_or_says_that_there_is_none():
    command = [sys.executable, "-c", "from symloss.cli import main; main()"]
    done = subprocess.run(
        [*command, "check", "mse", "--target", "cuda"], capture_output=True, text=True
    )
    if cuda.is_available():
        assert done.returncode == 0 and "checking on the GPU" in done.stderr
        assert "1 of 1 passed" in done.stdout
    else:
        assert done.returncode == 1 and "needs an NVIDIA GPU" in done.stderr
        assert "Traceback" not in done.stderr
