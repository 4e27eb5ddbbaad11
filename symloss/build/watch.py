"""Running a job again whenever a file that it read changes."""

from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import watchfiles

from symloss.build.inputs import Inputs
from symloss.build.mistakes import CommandError
from symloss.build.workers import processes

# Catches what no event tells of: a save made before watching began, a new folder under a glob.
_RECHECK_MS = 500


def watch(job: Callable[[], Inputs], on_crash: Callable[[str], None]) -> NoReturn:
    """Each run has a new interpreter, which loads the libraries while it waits for the change."""
    inputs = None
    while True:
        generator = _generator()
        try:
            with processes(1) as pool:
                pool.submit(_warm_up)
                if inputs:
                    _wait_for_change(inputs)
                    if _generator() != generator:
                        continue  # symloss was upgraded meanwhile, and this worker has the old one.
                    inputs = inputs.as_of_now()
                inputs = pool.submit(job).result()
        except CommandError as error:
            if inputs is None:
                raise
            on_crash(str(error))


def _wait_for_change(inputs: Inputs) -> None:
    # Folders, not files: many editors save by putting a new file in the old one's place.
    for _ in watchfiles.watch(
        *inputs.folders,
        watch_filter=None,
        recursive=False,
        rust_timeout=_RECHECK_MS,
        yield_on_timeout=True,
    ):
        if inputs.as_of_now() != inputs:
            return


def _generator() -> Inputs:
    files = Inputs()
    for path in Path(__file__).parents[1].rglob("*.py"):
        files.note(path)
    return files


def _warm_up() -> None:
    import symloss.backends.cpu
    import symloss.build.generate

    symloss.backends.cpu.entry_points()
