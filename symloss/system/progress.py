"""Showing the stage of a slow build, on a terminal or in a notebook and nowhere else."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

# Set to anything, this keeps builds silent. The commands set it, as they show their own progress.
QUIET = "SYMLOSS_QUIET"
_DELAY = 1.0
# Stages that follow each other within so many seconds are one wait.
_PAUSE = 0.5

Show = Callable[[str], None]


class _Wait(threading.local):
    start = end = -_PAUSE
    is_shown = False


_wait = _Wait()


@contextlib.contextmanager
def stages(first: str) -> Iterator[Show]:
    """Gives a function that names the next stage. The line is erased at the end."""
    draw = None if _wait.is_shown or os.environ.get(QUIET) else _drawing()
    if draw is None:
        yield lambda stage: None
        return
    if time.monotonic() > _wait.end + _PAUSE:
        _wait.start = time.monotonic()
    lock, current, is_due = threading.Lock(), first, False

    def show(stage: str | None = None) -> None:
        nonlocal current, is_due
        with lock:
            current, is_due = stage or current, is_due or stage is None
            if is_due:
                draw(f"symloss: {current}...")

    timer = threading.Timer(_wait.start + _DELAY - time.monotonic(), show)
    _wait.is_shown = True
    timer.start()
    try:
        yield show
    finally:
        timer.cancel()
        timer.join()
        _wait.is_shown, _wait.end = False, time.monotonic()
        if is_due:
            draw("")


def _drawing() -> Show | None:
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    if hasattr(shell, "kernel"):
        return _in_notebook()
    return _on_terminal() if sys.stderr and sys.stderr.isatty() else None


def _on_terminal() -> Show:
    width = 0

    def draw(text: str) -> None:
        nonlocal width
        print(f"\r{'':{width}}\r{text}", end="", file=sys.stderr, flush=True)
        width = len(text)

    return draw


def _in_notebook() -> Show:
    from IPython.display import DisplayHandle

    handle: Any = DisplayHandle()
    # From the cell's own thread, so that the line lands under that cell.
    handle.display({"text/plain": ""}, raw=True)
    return lambda text: handle.update({"text/plain": text}, raw=True)
