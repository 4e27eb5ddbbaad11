"""All that the commands print. Text is never read as markup, since much of it is the user's."""

import contextlib
import functools
import io
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

_STYLES = {"error": "bold red", "stale": "yellow", "kept": "yellow", "note": "yellow"}
# Where output goes to a file or a pipe, there is no window for it to fit.
_PIPED_WIDTH = 120


@functools.cache
def console(*, stderr: bool = False) -> Console:
    if stderr and _is_interactive():
        return console()  # Only the console that draws the progress bar can print above it.
    stream = sys.stderr if stderr else sys.stdout
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")
    width = None if stream.isatty() or "COLUMNS" in os.environ else _PIPED_WIDTH
    return Console(stderr=stderr, width=width, markup=False, highlight=False, emoji=False)


def say(kind: str, text: str) -> None:
    """One message, headed by a word. Paths under the working folder are shortened."""
    if Path.cwd().name:
        text = f" {text}".replace(f" {Path.cwd()}{os.sep}", " ")[1:]
    heading = f"{kind}:" if kind in ("error", "note") else kind
    line = Text.assemble((heading, _STYLES.get(kind, "green")), " ", text)
    console(stderr=kind == "error").print(line, soft_wrap=True)


@contextlib.contextmanager
def progress() -> Iterator[Callable[[int, int, str], None]]:
    """Gives a callback for (done, total, activity): a bar on a terminal, else a line for each."""
    output = console(stderr=True)
    if not _is_interactive():
        yield lambda done, total, activity: output.print(
            f"[{done}/{total}] {activity}" if total else activity, soft_wrap=True
        )
        return
    columns = [BarColumn(20), MofNCompleteColumn(), TimeElapsedColumn()]
    with Progress(
        *columns, TextColumn("{task.description}", markup=False), console=output, transient=True
    ) as bar:
        task = bar.add_task("", visible=False)
        yield lambda done, total, activity: bar.update(
            task, completed=done, total=total, description=activity, visible=True
        )


def _is_interactive() -> bool:
    return sys.stdout.isatty() and sys.stderr.isatty()
