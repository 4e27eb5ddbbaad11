"""Real `symloss generate` processes: watching, interrupted, racing and under other hash seeds."""

import concurrent.futures
import os
import queue
import signal
import threading
import uuid

import pytest

from symloss.build.folder import LOCK, locked
from symloss.system.cores import core_count

PATIENCE = 120
NOISE = b"""
@sl.likelihood(wrt=("mean", "log_scale"))
def noise(mean: sl.Real, log_scale: sl.Real, target: sl.Real):
    "%s"
    return sp.exp(-((target - mean) / sp.exp(log_scale)) ** 2) / sp.exp(log_scale)
"""


class Running:
    def __init__(self, process):
        self.process, self.lines = process, queue.Queue()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        for line in self.process.stdout:
            self.lines.put(line)
        self.lines.put(None)

    def until(self, word=None):
        """The output up to a line with `word`, or until every process that shares it has ended."""
        text = ""
        while (line := self.lines.get(timeout=PATIENCE)) is not None:
            text += line
            if word and word in line:
                return text
        assert word is None, text
        return text

    def press_ctrl_c(self):
        if not hasattr(os, "killpg"):
            pytest.skip("needs process groups")
        os.killpg(self.process.pid, signal.SIGINT)


@pytest.fixture
def start(workspace):
    processes = []

    def start(*arguments, **variables):
        env = os.environ | variables
        processes.append(workspace.start(*arguments, env=env, start_new_session=True))
        return Running(processes[-1])

    yield start
    for process in processes:
        process.kill()
        process.wait()


@pytest.mark.slow
def test_watch_follows_an_edit_a_broken_edit_and_a_repair(workspace, start):
    workspace.define(first=2)
    watcher = start("--watch")
    assert "built kernel first in " in watcher.until("watching")

    # Saved by renaming, and in need of a helper that is not there yet.
    workspace.define("losses.tmp", "from helper import SCALE", first="SCALE")
    (workspace.root / "losses.tmp").replace("losses.py")
    assert "error: losses.py:3: ModuleNotFoundError" in watcher.until("watching")
    assert workspace.value("first") == 2

    workspace.write("helper.py", "SCALE = 4")
    watcher.until("built kernel first")
    watcher.until("watching")
    assert workspace.value("first") == 4

    workspace.write("helper.py", "SCALE = 2")
    watcher.until("built kernel first")
    watcher.until("watching")
    assert workspace.value("first") == 2

    watcher.press_ctrl_c()
    assert "Traceback" not in watcher.until()
    assert watcher.process.wait() == 130


def test_runs_take_turns_and_the_later_sees_the_later_code(generated, start):
    # The second run shares only the folder with the others, and knows it by another name.
    (elsewhere := generated.root / "elsewhere").mkdir()
    (elsewhere / "link").symlink_to(generated.out)
    variables = {"TMPDIR": str(elsewhere), "HOME": str(elsewhere)}
    with locked(generated.out, on_wait=pytest.fail):
        runs = [start(), start("--out", "elsewhere/link", **variables)]
        for run in runs:
            run.until("waiting for another run")
        generated.define(first=4, second=3)
    assert "".join(run.until() for run in runs).count("built kernel first") == 1
    assert [run.process.wait() for run in runs] == [0, 0]
    assert generated.check() == ""
    assert LOCK not in generated.snapshot()


def test_deleting_the_lock_lets_no_two_runs_in_at_once(tmp_path):
    counter = tmp_path / "counter"
    counter.write_text("0")

    def count(_):
        with locked(tmp_path, on_wait=lambda: None):
            counter.write_text(str(int(counter.read_text()) + 1))

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        list(pool.map(count, range(200)))
    assert counter.read_text() == "200" and list(tmp_path.iterdir()) == [counter]


@pytest.mark.skipif(core_count() < 2, reason="one core needs no workers")
@pytest.mark.parametrize("stop", [Running.press_ctrl_c, lambda run: run.process.kill()])
def test_a_stopped_run_leaves_no_worker_and_the_last_good_output(generated, start, stop):
    before = generated.snapshot()
    stall = "import multiprocessing, time\nif multiprocessing.parent_process():\n"
    stall += "    print('stalled', flush=True); time.sleep(1000)"
    generated.define(preamble=stall, first=4, second=4, third=4, fourth=4)
    run = start()
    run.until("stalled")
    stop(run)
    run.until()
    assert run.process.wait() != 0
    after = generated.snapshot()
    if stop is not Running.press_ctrl_c:
        del after[LOCK]
    assert after == before
    generated.define(first=2, second=3)
    assert generated.generate() == ""
    assert generated.snapshot() == before


@pytest.mark.slow
def test_output_is_the_same_under_any_hash_seed_and_with_workers(workspace, start):
    outputs = []
    # Only the first run has enough to do for workers.
    for seed, others in (("1", {"first": 2, "second": 3, "third": 4}), ("2", {})):
        # A docstring that no cache has seen makes each run derive the loss itself.
        unique = uuid.uuid4().hex[:12].encode()
        workspace.write("losses.py", workspace.source(**others).encode() + NOISE % unique)
        arguments = "losses.py", "--out", f"{seed}/kernels", "--reports", f"{seed}/reports"
        run = start(*arguments, PYTHONHASHSEED=seed)
        text = run.until()
        assert run.process.wait() == 0, text
        files = workspace.contents(workspace.root / seed).items()
        outputs.append({name: x.replace(unique, b"") for name, x in files if "noise" in name})
    assert len(outputs[0]) == 4
    assert outputs[0] == outputs[1]
