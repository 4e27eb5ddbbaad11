"""Threads, forks, exits and the cache of machine code."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from symloss.system import cache


@pytest.mark.parametrize("shape", [(30_011, 10), (301, 1000), (5, 60_000)])
def test_any_number_of_threads_gives_the_same_bits(logistic, softmax, rng, shape):
    z, y = rng.random((2, *shape), np.float32)
    for kernel, target in ((logistic, y), (softmax, rng.integers(10, size=len(z)))):
        weights = rng.random(target.shape)
        results = [
            kernel.value_and_grad(z, target, sample_weight=weights, n_threads=n) for n in (1, 2, 7)
        ]
        np.testing.assert_equal(results[1:], [results[0]] * 2)


def test_eight_caller_threads(logistic, rng):
    inputs = rng.random((8, 100_000))

    def work(x):
        results = [logistic.value_and_grad(x, x, pos_weight=1 + n, n_threads=4) for n in range(20)]
        return [(value, gradient.sum()) for value, gradient in results]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, inputs)) == list(map(work, inputs))


def test_the_gil_is_released(logistic):
    x, events, go = np.broadcast_to(0.5, 50_000_000), [], threading.Event()
    logistic(x, x, n_threads=1)
    other = threading.Thread(target=lambda: go.wait() and events.append("other"))
    other.start()
    interval = sys.getswitchinterval()
    # Now the other thread can run only where this one lets go of its own accord.
    sys.setswitchinterval(100)
    try:
        go.set()
        logistic(x, x, n_threads=1)
        events.append("returned")
    finally:
        sys.setswitchinterval(interval)
    other.join()
    assert events == ["other", "returned"]


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_forks_and_exits_in_the_middle_of_calls(logistic, in_new_process):
    script = """
        import os, threading
        x = np.linspace(0, 1, 300_000)
        expected = kernel(x, x, n_threads=3)

        def forever():
            while True:
                kernel(x, x, n_threads=3)

        threading.Thread(target=forever, daemon=True).start()
        for _ in range(10):
            if (child := os.fork()) == 0:
                right = kernel(x, x, n_threads=3) == expected
                os._exit(0 if right and len(os.listdir("/proc/self/task")) == 3 else 1)
            assert os.waitpid(child, 0)[1] == 0
    """
    in_new_process(script, kernel=logistic)


def test_a_pickle_works_with_no_writable_cache_and_changes_no_setting(
    softmax, in_new_process, tmp_path
):
    script = """
        import os
        assert not {"numba", "llvmlite"} & set(sys.modules)
        before = dict(os.environ), np.geterr()
        print(kernel(np.zeros((4000, 100)), 0, n_threads=2))
        assert (dict(os.environ), np.geterr()) == before
        assert sys.float_info.min / 2 > 0
        assert not {"sympy", "flint"} & set(sys.modules)
        assert not sys.modules["numba.np.ufunc.parallel"]._is_initialized
    """
    # Even root cannot make a folder inside a file.
    (tmp_path / "file").touch()
    environment = {"SYMLOSS_CACHE_DIR": str(tmp_path / "file" / "cache")}
    assert float(in_new_process(script, environment, kernel=softmax)) == pytest.approx(np.log(100))


def test_the_cache_spares_compiling_and_survives_damage(square, in_new_process, tmp_path):
    def compiles():
        script = "assert kernel([3], [1]) == 4; print('numba' in sys.modules)"
        return in_new_process(script, {"SYMLOSS_CACHE_DIR": str(tmp_path)}, kernel=square) == "True"

    with ThreadPoolExecutor(2) as pool:
        assert any(pool.map(lambda _: compiles(), range(2)))
    assert not compiles()
    for entry in (tmp_path / "machine-code").iterdir():
        os.truncate(entry, entry.stat().st_size // 2)
    assert compiles()
    assert not compiles()


def test_an_edited_formula_or_runtime_gets_new_code(make_kernel, square, tmp_path, monkeypatch):
    unused = [lambda *inputs: [0]] * 3
    assert square(3, 1) == 4
    edited = make_kernel("square", square.signature.arrays, (), [lambda x, y: x - y, *unused])
    assert edited(3, 1) == 2

    (tmp_path / "runtime").mkdir()
    monkeypatch.setattr(cache.resources, "files", lambda package: tmp_path)
    monkeypatch.setattr(cache, "source_digest", cache.source_digest.__wrapped__)
    keys = set()
    for source in ("x = 1", "x = 2"):
        (tmp_path / "runtime" / "any.py").write_text(source)
        keys.add(cache.key_of("the same graph"))
    assert len(keys) == 2


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
def test_nothing_beyond_an_array_is_touched(softmax, picked, logistic, in_new_process):
    script = """
        import ctypes, mmap

        def fenced(x, order, at_end):
            "A copy that lies against a page which may be neither read nor written."
            page = mmap.PAGESIZE
            size = -(-x.nbytes // page) * page
            memory = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
            for offset in (0, page + size):
                address = ctypes.c_void_p(memory.ctypes.data + offset)
                assert ctypes.CDLL(None).mprotect(address, page, 0) == 0
            start = page + (size - x.nbytes) * at_end
            copy = np.ndarray(x.shape, x.dtype, memory, start, order=order)
            copy[...] = x
            return copy

        rng = np.random.default_rng(0)
        for trial in range(200):
            count, columns = rng.integers(1, 70), rng.choice([1, 3, 6, 15, 33, 65, 100])
            z = rng.random((count, columns), np.float32)
            labels = rng.choice([0, columns - 1, columns], count)
            options = {"class_weight": z[0], "ignore_index": columns}
            place = lambda x: fenced(x, rng.choice(["C", "F"]), trial % 2)
            cases = (softmax, labels, options), (picked, labels, options), (logistic, z, {})
            for kernel, y, own in cases:
                expected = kernel.grad(z, y, reduction="sum", **own)
                out = kernel.grad(place(z), place(y), reduction="sum", out=place(0 * z), **own)
                np.testing.assert_array_equal(out, expected)
    """
    in_new_process(script, softmax=softmax, picked=picked, logistic=logistic)
