"""The process around a kernel: its floating-point mode, its signals, its home and its imports."""

import contextlib
import ctypes
import os
import platform
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import symloss
import symloss_kernels
from symloss.build import build_cache, workers
from symloss.errors import InputError
from symloss.interpret.floats import evaluate
from symloss.ir import signature as s
from symloss.ir.graph import Type, Varies, variable
from symloss.ir.signature import Array, Parameter
from symloss.system import cache, internals


@contextlib.contextmanager
def flushing():
    import torch

    if not torch.set_flush_denormal(True):
        pytest.skip("this CPU cannot flush subnormals")
    try:
        yield
        assert sys.float_info.min / 2 == 0
    finally:
        torch.set_flush_denormal(False)


@contextlib.contextmanager
def rounding_upward():
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        pytest.skip("needs the value of FE_UPWARD")
    library = ctypes.CDLL(None)
    library.fesetround(0x800)
    try:
        yield
        assert library.fegetround() == 0x800
    finally:
        library.fesetround(0)


@pytest.mark.parametrize("mode", [flushing, rounding_upward])
def test_the_floating_point_mode_changes_no_result(make_kernel, mode):
    # A formula of its own, so that it is compiled and checked in this mode.
    factor = 3 + (mode is flushing)
    functions = [lambda x, p: x * p * factor, *[lambda *inputs: [0]] * 3]
    fresh = make_kernel("f", [Array("x", s.POSITIVE)], [Parameter("p", s.POSITIVE)], functions)
    half, tiny, wide = np.float16([3e-5]), np.full(2_000_000, 1e-41, np.float32), np.array([1e-310])
    node = variable("x", Varies.BY_SAMPLE, Type.FLOAT32) * 0.3
    calls = [
        lambda: fresh(tiny[:3], p=0.3, reduction="none"),
        lambda: fresh(tiny, p=0.3, n_threads=2),
        lambda: fresh(wide, p=0.3),
        lambda: fresh.denominator(tiny[:2], p=1, sample_weight=tiny[:2]),
        lambda: symloss_kernels.bce(half, np.float16([1])),
        lambda: evaluate([node], {"x": tiny[:2]}),
    ]
    with mode():
        found = [call() for call in calls * 2]
        with pytest.raises(InputError, match="above 0"):
            symloss_kernels.gamma([1.0], [0.0])
    np.testing.assert_equal(found, [call() for call in calls * 2])
    assert found[0].all() and found[4] == pytest.approx(10.41, abs=0.01)


def test_a_build_has_the_default_mode(monkeypatch, tmp_path):
    class Reached(Exception):
        pass

    def build(definition, progress):
        raise Reached(sys.float_info.min / 2)

    monkeypatch.setenv("SYMLOSS_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(build_cache, "build", build)
    monkeypatch.setattr(build_cache, "build_key", lambda definition: "key")
    with flushing(), pytest.raises(Reached) as reached:
        build_cache.build_cached(None)
    assert reached.value.args[0] > 0


def test_ctrl_c_inside_llvm_is_a_keyboard_interrupt(make_kernel, square, monkeypatch):
    square(1, 1)
    # LLVM hands its machine code to a callback, from which no exception can escape.
    library = type(internals.numba_codegen().create_library("any"))
    pending = [signal.SIGINT]

    def read_by_the_callback(library):
        while pending:
            signal.raise_signal(pending.pop())
        return True

    interrupting = property(read_by_the_callback, lambda *_: None)
    functions = [lambda x: x * 1234, *[lambda *inputs: [0]] * 3]
    kernel = make_kernel("interrupted", [Array("x", s.REAL)], (), functions)
    with monkeypatch.context() as patch:
        patch.setattr(library, "_object_caching_enabled", interrupting)
        with pytest.raises(KeyboardInterrupt):
            kernel(1)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert kernel(1) == 1234


@pytest.mark.parametrize("afterwards", [None, RuntimeError])
def test_a_swallowed_ctrl_c_still_ends_a_run(afterwards):
    class Entry:
        name = location = "loss"

    started = []

    def task(entry, tell):
        started.append(entry)
        with contextlib.suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        if afterwards:
            raise afterwards

    with pytest.raises(KeyboardInterrupt):
        list(workers.run(task, [Entry(), Entry()], lambda *progress: None))
    assert len(started) == 1


def test_the_digest_in_a_zip(tmp_path):
    root = Path(symloss.__file__).parents[1]
    archive = shutil.make_archive(tmp_path / "packed", "zip", root, "symloss")
    script = "from symloss.system import cache as c; print(c.__file__, c.source_digest(*PARTS))"
    parts = "runtime", "build/pipeline.py"
    command = [sys.executable, "-c", script.replace("PARTS", repr(parts))]
    environment = os.environ | {"PYTHONPATH": archive}
    file, digest = subprocess.check_output(
        command, env=environment, cwd=tmp_path, text=True
    ).split()
    assert file.startswith(archive) and digest == cache.source_digest(*parts)


def test_without_sources_no_digest_is_used_twice(monkeypatch, tmp_path):
    monkeypatch.setattr(cache.resources, "files", lambda package: tmp_path)
    assert len({cache.source_digest.__wrapped__("runtime") for _ in range(2)}) == 2


def test_a_tilde_is_the_home_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("SYMLOSS_CACHE_DIR", "~/x")
    cache.cached("key", lambda: b"code")
    assert [x.name for x in tmp_path.iterdir()] == ["home"]
    assert (tmp_path / "home" / "x" / "machine-code" / "key").exists()


@pytest.mark.parametrize("setting", ["", "~/x"])
def test_no_home_folder(monkeypatch, tmp_path, setting):
    pwd = pytest.importorskip("pwd")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    monkeypatch.setenv("SYMLOSS_CACHE_DIR", setting)
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    assert cache.cached("key", lambda: b"code") == b"code"
    assert not list(tmp_path.iterdir())


def test_plans_are_forgotten_while_other_threads_look_them_up(square):
    """It takes a Python without the GIL to crash here."""
    x, plans, wrong = np.ones(3), square._routes["value"].plans, []

    def call():
        for turn in range(3000):
            wrong.extend([turn] * (square(x, x + x) != 1).item())
            if turn % 7 == 0:
                plans.clear()

    threads = [threading.Thread(target=call) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not wrong
