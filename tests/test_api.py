import inspect
import os
import pickle
import pydoc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sympy as sp

import symloss as sl
import symloss_kernels
from symloss.build.pipeline import Pipeline


def power_loss(exponent):
    @sl.loss
    def distance(prediction: sl.Real, target: sl.Real, *, scale: sl.Positive = 1.0):
        """A power of the residual."""
        return scale * (prediction - target) ** exponent

    return distance


def run(code, **options):
    return subprocess.run(
        [sys.executable, "-c", code], capture_output=True, check=True, **options
    ).stdout


def test_closures_with_one_source_are_different_kernels():
    assert (power_loss(2)([3], [1]), power_loss(4)([3], [1], scale=2)) == (4, 32)


def test_a_definition_has_every_method_and_shows_its_arguments():
    loss = power_loss(2)
    assert list(inspect.signature(loss).parameters) == ["prediction", "target", "scale"]
    assert "A power of the residual." in pydoc.render_doc(loss)
    assert loss.value_and_grad([3.0], [1.0]) == (4, [4])
    assert (loss.grad([3], [1]), loss.grad_hess([3], [1])) == ([4], ([4], [2]))
    assert loss.hvp([3], [1], vector=[5]) == [10]


def test_a_definition_is_built_once_and_then_read_from_the_cache(monkeypatch):
    builds, build = [], Pipeline.build_part
    monkeypatch.setattr(Pipeline, "build_part", lambda *args: builds.append(1) or build(*args))
    loss = power_loss(6)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda x: loss([x], [0]), [0, 1, 2, 1])) == [0, 1, 64, 1]
    assert power_loss(6)([2], [0]) == 64
    assert len(builds) == 1


def test_a_call_builds_only_the_outputs_and_the_dtype_that_it_needs(monkeypatch):
    parts, build = [], Pipeline.build_part
    monkeypatch.setattr(Pipeline, "build", lambda *args: pytest.fail("built whole"))
    monkeypatch.setattr(
        Pipeline,
        "build_part",
        lambda *args: parts.append((*args[1], args[2].value)) or build(*args),
    )
    loss = power_loss(8)
    x = np.float32([1])
    assert (loss(x, 0), loss.grad(x, 0), loss.hvp([1], 0, vector=[1])) == (1, 8, 56)
    assert parts == [("value", "gradient", "float32"), ("hessian_product", "float64")]


def test_a_definition_without_a_source_file():
    names = {"sl": sl}
    exec("@sl.loss\ndef cell(λ: sl.Real, e: sl.Real): return (λ - e) ** 2", names)
    assert names["cell"](λ=[3], e=[1]) == 4


def test_a_pickle_needs_neither_source_nor_cache_nor_sympy(tmp_path):
    code = (
        "import pickle, sys; loss = pickle.load(sys.stdin.buffer);"
        "print(loss([3], [1]), 'sympy' in sys.modules)"
    )
    env = {**os.environ, "SYMLOSS_CACHE_DIR": str(tmp_path)}
    output = run(code, input=pickle.dumps(power_loss(2)), env=env, cwd=tmp_path)
    assert output.split() == [b"4.0", b"False"]


def test_importing_a_kernel_loads_no_sympy_and_compiles_nothing():
    code = "import sys; from symloss_kernels import cross_entropy; print(*sys.modules)"
    assert not {"sympy", "numba", "llvmlite", "flint"} & set(run(code, text=True).split())
    assert "loss = " in pydoc.render_doc(symloss_kernels.cross_entropy)


def test_a_primitive_of_ones_own_is_used_and_checked():
    def angular_loss(body):
        @sl.primitive(body=body, slopes=lambda u: [sp.sin(u)], bounds=(0, 2))
        def versine(u):
            return 1 - sp.cos(u)

        @sl.loss
        def angular(angle: sl.Real):
            return versine(angle)

        return angular

    right = angular_loss(lambda u: 2 * sp.sin(u / 2) ** 2)
    assert right([1e-20]) == pytest.approx(5e-41, rel=1e-15, abs=0)
    np.testing.assert_allclose(right.grad_hess([0.5]), [[np.sin(0.5)], [np.cos(0.5)]], rtol=1e-15)
    with pytest.raises(sl.AccuracyError, match="check its body and slopes"):
        angular_loss(lambda u: sp.sin(u / 2) ** 2)([0.5])
