"""The catalogue's kernels compile for real GPUs, which takes none."""

import re

import numpy as np
import pytest

import symloss as sl
import symloss_kernels as kernels
from symloss.backends.cuda import dispatch
from symloss.backends.cuda.channel import Channel
from symloss.backends.cuda.compile import assemble, ptx_of
from symloss.backends.cuda.geometry import Limits
from symloss.backends.cuda.plan import Plan
from symloss.check.references import References
from symloss.runtime.kernel import Kernel

pytestmark = pytest.mark.cuda
AMPERE, HOPPER = (8, 0), (9, 0)
# A GPU refuses these.
SORTING = ("cox", "cox_breslow", "lambdarank", "list_mle")


@pytest.fixture
def planned(simulator, monkeypatch):
    """The code of each launch that a call on a real GPU would make. Nothing is run."""

    def plan(capability, method, *arrays, **options):
        codes, device = [], dispatch._device(0)
        device.limits = Limits(cluster=8 if capability >= HOPPER else 1)
        device.launcher = lambda code, blocks: codes.append(code)
        dispatch._PLANS.clear()
        method(*simulator.put(arrays), **{name: simulator.put(x) for name, x in options.items()})
        return codes

    monkeypatch.setattr(Plan, "__call__", lambda *arguments: None)
    monkeypatch.setattr(Channel, "load", lambda *arguments: None)
    return plan


def ones(kernel, columns, dtype=np.float32):
    return [np.ones((2, columns) if x.vector else 2, dtype) for x in kernel.signature.arrays]


def compiled(code, capability):
    ptx = ptx_of(code, capability)
    assert ".target sm_{}{}".format(*capability) in ptx
    # Only a product with a rounding mode is safe from being fused with a sum.
    assert not re.search(r"\bmul\.f(32|64)|\.approx|\.ftz", ptx)
    return ptx


@pytest.mark.parametrize(
    "name", [x for x in kernels.__all__ if not x.startswith("torch_") and x not in SORTING]
)
@pytest.mark.parametrize("capability", [AMPERE, HOPPER])
def test_every_kernel_compiles(planned, name, capability):
    kernel = getattr(kernels, name)
    # Strided arrays keep the code short; the tests below have the other schedules.
    arrays = [x[::-1] for x in ones(kernel, 2)]
    sweep, _ = planned(capability, kernel.value_and_grad, *arrays, reduction="sum")
    assert "st.global" in compiled(sweep, capability)


@pytest.mark.parametrize("capability", [AMPERE, HOPPER])
@pytest.mark.parametrize(("name", "columns"), [("bce_with_logits", 1), ("cross_entropy", 131072)])
def test_large_inputs_move_16_bytes_at_a_time(planned, capability, name, columns):
    kernel = getattr(kernels, name)
    sweep, _ = planned(capability, kernel.value_and_grad, *ones(kernel, columns), reduction="sum")
    ptx = compiled(sweep, capability)
    assert re.search(r"ld\.global\.(v4\.[bfu]32|v2\.[bu]64)", ptx)
    assert re.search(r"st\.global\.(v4\.[bfu]32|v2\.[bu]64)", ptx)
    assert ("barrier.cluster" in ptx) == (capability == HOPPER and columns > 1)
    assert assemble(ptx, capability).startswith(b"\x7fELF")


def test_the_search_for_a_broken_relation_compiles(planned):
    @sl.loss(requires=lambda x, label: x * sl.one_hot(label) <= sl.sum(x))
    def related(x: sl.Vector[sl.Real], label: sl.Label):
        return sl.pick(x, label)

    kernel = Kernel(References(related.derivation).stable)
    for code in planned(AMPERE, kernel.value_and_grad, *ones(kernel, 3)):
        assert assemble(compiled(code, AMPERE), AMPERE).startswith(b"\x7fELF")


@pytest.mark.slow
def test_every_launch_of_a_weighted_mean_of_halves_compiles(planned):
    logits, labels = ones(kernels.cross_entropy, 3, np.float16)
    options = {"out": logits.copy(), "class_weight": np.ones(3), "sample_weight": np.ones(2)}
    codes = planned(AMPERE, kernels.cross_entropy.value_and_grad, logits, labels, **options)
    # A range test for each float64 array, and a pipeline for each dtype.
    assert len(codes) == 2 + 2 * 4
    for code in codes:
        assert assemble(compiled(code, AMPERE), AMPERE).startswith(b"\x7fELF")
