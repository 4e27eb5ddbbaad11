"""The adapter runs on PyTorch's own threads, except where a fork has left those behind."""

import subprocess
import sys

import pytest

pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only there are threads borrowed")

SCRIPT = """
import os, signal, numpy as np, torch
from concurrent.futures import ThreadPoolExecutor

torch.set_num_threads(3)
z, y = torch.randn(500_001), torch.rand(500_001)
z.add(1)

def step(_=None):
    from symloss.integrations.torch import binary_cross_entropy_with_logits

    x = z.detach().requires_grad_()
    loss = binary_cross_entropy_with_logits(x, y)
    return loss.item(), torch.autograd.grad(loss, x)[0].numpy().tobytes()

def finishes_in_a_child():
    if not (child := os.fork()):
        signal.alarm(60)
        os._exit(0 if np.isfinite(step()[0]) else 1)
    return os.waitpid(child, 0)[1] == 0

assert finishes_in_a_child(), "before the import"
from symloss_kernels import bce_with_logits
value, gradient = bce_with_logits.value_and_grad(z.numpy(), y.numpy(), n_threads=1)
threads = set(os.listdir("/proc/self/task"))
assert step() == (value, gradient.tobytes())
assert set(os.listdir("/proc/self/task")) == threads, "no thread was started or ended"
assert finishes_in_a_child(), "after the import"
with ThreadPoolExecutor(3) as pool:
    assert set(pool.map(step, range(9))) == {step()}
assert torch.get_num_threads() == 3
"""


def test_same_bits_no_new_threads_and_no_hang_after_a_fork():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
