"""What users stored with an earlier release opens whole. The files here were written by 0.1.0."""

import pickle
import pickletools
import runpy
from pathlib import Path

import numpy as np
import pytest
import sympy as sp
import torch

import symloss as sl
import symloss_kernels
from symloss import catalog
from symloss.cli import main
from symloss.ir import serialise

HERE = Path(__file__).parent


def test_a_pickle_of_format_1_loads():
    kernel = pickle.loads((HERE / "huber_format_1.pickle").read_bytes())
    assert kernel.signature == catalog.huber.signature
    assert kernel([0.5, 3.0], [0, 0], reduction="none").tolist() == [0.125, 2.5]


def test_a_saved_pytorch_module_of_format_1_loads():
    module = torch.load(HERE / "softmax_focal_format_1.pt", weights_only=False)
    logits, labels = torch.tensor([[1.0, 2.0, 3.0]], requires_grad=True), torch.tensor([0])
    module(logits, labels).backward()
    p = torch.softmax(logits, 1)[0, 0]
    (expected,) = torch.autograd.grad(-((1 - p) ** 1.5) * p.log(), logits)
    assert module.gamma == 1.5
    torch.testing.assert_close(logits.grad, expected)


def test_a_package_of_format_1_asks_for_generate_which_rewrites_it(tmp_path, monkeypatch):
    for file in (HERE / "package_format_1").rglob("*.txt"):
        copy = tmp_path / file.relative_to(HERE / "package_format_1").with_suffix("")
        copy.parent.mkdir(exist_ok=True)
        copy.write_bytes(file.read_bytes())
    module = str(tmp_path / "kernels" / "_squared.py")
    with pytest.raises(sl.FormatError, match=r"format 1.*run `symloss generate`"):
        runpy.run_path(module)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SYMLOSS_QUIET", "1")
    monkeypatch.setattr("sys.argv", ["symloss", "generate", "losses.py", "--out", "kernels"])
    with pytest.raises(SystemExit) as exit:
        main()
    assert not exit.value.code
    assert runpy.run_path(module)["kernel"]([3.0], [1.0]) == 4


def test_a_pickle_names_one_module_of_symloss():
    words = [x for _, x, _ in pickletools.genops(pickle.dumps(symloss_kernels.cross_entropy))]
    assert [x for x in words if isinstance(x, str) and x.startswith("symloss")] == [
        "symloss.stored"
    ]


def test_a_pickle_keeps_domains_defaults_and_relations():
    @sl.loss(requires=lambda low, y: low < y)
    def barrier(y: sl.Real, low: sl.Real, *, weight: sl.Positive = 2.0):
        return -weight * sp.log(y - low)

    copy = pickle.loads(pickle.dumps(barrier))
    assert copy.signature == barrier.kernel.signature
    assert np.isclose(copy([np.e], [0]), -2)
    with pytest.raises(sl.InputError, match="low < y"):
        copy([0.0], [1.0])


def test_a_pickle_of_a_later_format_is_refused(monkeypatch):
    kernel = symloss_kernels.mse
    with monkeypatch.context() as patch:
        patch.setattr(serialise, "FORMAT", serialise.FORMAT + 1)
        data = pickle.dumps(kernel)
    with pytest.raises(sl.FormatError, match="format 3"):
        pickle.loads(data)
