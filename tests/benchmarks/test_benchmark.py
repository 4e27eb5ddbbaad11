"""The benchmark compares like with like, and the kernels are vector code. Nothing is timed."""

import importlib
import math
import platform
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import symloss_kernels
from symloss import catalog


@pytest.fixture(scope="module")
def bench():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parent)
        names = ("cells", "formulas", "pairs", "peers")
        yield SimpleNamespace(**{name: importlib.import_module(name) for name in names})


def agree(bench, peer, loss, method="value_and_grad", variant="parameters"):
    shape = (7, 5) if bench.cells.kernel_of(loss).signature.has_rows else (35,)
    data = bench.cells.Data(bench.cells.Cell(loss, method, "float64", shape, variant, 1), seed=0)
    calls = bench.peers.symloss(data), bench.peers.PEERS[peer](data)
    return bench.peers.agrees(*map(bench.peers.results_of, calls))


def test_the_design_covers_every_level(bench):
    cells = bench.cells.draw(seed=5, cores=8)
    losses = {*(x.loss for x in cells), *bench.pairs.FORMULAS}
    assert losses == {*catalog.__all__, *bench.cells.USER_DEFINED}
    assert {x.method for x in cells} == {"value_and_grad", *bench.cells.OTHER_METHODS}
    assert {x.variant for x in cells} == set(bench.cells.VARIANTS)
    assert {(x.dtype, x.threads) for x in cells} == {
        (dtype, threads) for dtype in ("float32", "float64") for threads in (1, 8)
    }
    assert {round(math.log10(math.prod(x.shape))) for x in cells} == set(range(2, 9))
    for low, high in bench.cells.COLUMNS:
        assert any(low <= x.shape[-1] <= high for x in cells if len(x.shape) == 2)


@pytest.mark.slow
def test_pytorch_agrees_on_the_whole_catalogue(bench):
    losses = [x for x in bench.formulas.FORMULAS if x not in bench.cells.USER_DEFINED]
    assert [loss for loss in losses if not agree(bench, "torch", loss)] == []


@pytest.mark.slow
def test_pytorch_agrees_on_the_losses_with_a_second_index(bench):
    for name, formula in bench.pairs.FORMULAS.items():
        arrays = bench.pairs.draw(name, 3, 21, float)
        value, gradient = getattr(symloss_kernels, name).value_and_grad(*arrays)
        found = value, gradient[0] if name == "ordered_logit" else gradient
        for mine, theirs in zip(found, bench.pairs.in_torch(formula, arrays), strict=True):
            np.testing.assert_allclose(mine, theirs.detach(), 1e-9, 1e-13, err_msg=name)


@pytest.mark.parametrize("peer", ["torch", "jax", "sklearn"])
@pytest.mark.parametrize("method", ["value", "grad", "value_and_grad", "grad_hess"])
def test_every_peer_agrees_with_weights(bench, peer, method):
    if peer == "jax":
        pytest.importorskip("optax")
    for loss in ("mse", "cross_entropy"):
        assert agree(bench, peer, loss, method, "weights")


@pytest.mark.parametrize("peer", ["torch", "jax"])
@pytest.mark.parametrize("method", ["grad_hess", "hvp"])
def test_second_derivatives_in_two_arrays_agree(bench, peer, method):
    if peer == "jax":
        pytest.importorskip("optax")
    assert agree(bench, peer, "gaussian", method)


def test_a_wrong_peer_is_noticed(bench, monkeypatch):
    monkeypatch.setitem(bench.formulas.FORMULAS, "gamma", bench.formulas.poisson)
    assert not agree(bench, "torch", "gamma")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("loss", "columns"),
    [("bce_with_logits", 1), ("focal", 1), ("cross_entropy", 3), ("cross_entropy", 1000)],
)
def test_main_kernels_do_their_arithmetic_in_vectors(loss, columns, dtype):
    code = getattr(symloss_kernels, loss).assembly("value_and_grad", dtype, columns)
    x86 = platform.machine() in ("x86_64", "AMD64")
    vector, scalar = (r"vfmadd\d+p[sd]", r"vfmadd\d+s[sd]") if x86 else ("fmla", r"fmadd\s")
    assert len(re.findall(vector, code)) >= 8
    assert not re.search(scalar, code)
