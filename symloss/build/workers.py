"""Doing one task for many entries, in worker processes where that pays."""

import contextlib
import functools
import multiprocessing
import os
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, as_completed
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from symloss.build.importing import Source
from symloss.build.inputs import Inputs
from symloss.build.mistakes import CommandError
from symloss.errors import SymlossError
from symloss.system.cores import core_count
from symloss.system.float_mode import default_float_mode

if TYPE_CHECKING:
    from symloss.build.sources import Contents, Entry

# A picklable function of an entry and of a callback, which it tells each stage that it reaches.
type Task[T] = Callable[["Entry", Callable[[str], None]], T]
# Is told how many entries are done, out of how many, and what is going on.
Progress = Callable[[int, int, str], None]

# A worker costs a second and some hundred megabytes.
_MAX_WORKERS = 8
_MIN_TASKS_PER_WORKER = 2


@dataclass(frozen=True)
class Done[T]:
    result: T
    seconds: float


@dataclass(frozen=True)
class Failed:
    message: str


def run[T](
    task: Task[T], entries: Sequence[Entry], progress: Progress
) -> Iterator[tuple[Entry, Done[T] | Failed]]:
    """Each entry with its outcome, as it becomes ready. One failure does not stop the others."""
    total = len(entries)
    workers = min(core_count(), _MAX_WORKERS, total // _MIN_TASKS_PER_WORKER)
    if workers < 2:
        for done, entry in enumerate(entries):
            with _interruptible():
                outcome = _attempt(task, entry, functools.partial(progress, done, total))
            yield entry, outcome
        return
    with processes(workers) as pool:
        futures = {
            pool.submit(_attempt_in_worker, task, x.source, x.name, x.fingerprint): x
            for x in entries
        }
        progress(0, total, f"starting {workers} processes")
        for done, future in enumerate(as_completed(futures), start=1):
            progress(done, total, futures[future].name)
            yield futures[future], future.result()


@contextlib.contextmanager
def processes(count: int) -> Iterator[ProcessPoolExecutor]:
    """New interpreters that end with this block or this process, however either ends."""
    others = set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _follow_parent)
    try:
        yield pool
    except BrokenExecutor:
        raise CommandError("a worker process died, perhaps for lack of memory") from None
    finally:
        for process in set(multiprocessing.active_children()) - others:
            process.terminate()
        pool.shutdown()


@contextlib.contextmanager
def _interruptible() -> Iterator[None]:
    """Ctrl-C ends the run, even where a library swallows its exception or turns it into another."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    interrupted = False

    def interrupt(number: int, frame: Any) -> None:
        nonlocal interrupted
        interrupted = True
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if interrupted:
        raise KeyboardInterrupt


def _follow_parent() -> None:
    def exit_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()


@default_float_mode()
def _attempt[T](task: Task[T], entry: Entry, tell: Callable[[str], None]) -> Done[T] | Failed:
    start = time.perf_counter()
    try:
        result = task(entry, lambda stage: tell(f"{entry.name}: {stage}"))
    except SymlossError as error:
        return Failed(str(error))
    except Exception:
        return Failed(
            f"{entry.location}: {entry.name} met a bug in symloss:\n{traceback.format_exc()}"
        )
    return Done(result, time.perf_counter() - start)


def _attempt_in_worker(
    task: Task[Any], source: Source, name: str, fingerprint: str
) -> Done[Any] | Failed:
    # Definitions may hold classes that cannot be pickled, so each worker loads their source.
    try:
        entries = _load(source).named.values()
    except SymlossError as error:
        return Failed(str(error))
    for entry in entries:
        if entry.name == name and entry.fingerprint == fingerprint:
            return _attempt(task, entry, lambda stage: None)
    return Failed(f"{source}: {name} changed while it was being built; run the command again")


@functools.cache
def _load(source: Source) -> Contents:
    # Imported late, so that a worker is following its parent before it spends time on SymPy.
    from symloss.build.sources import load

    return load(source, Inputs())
