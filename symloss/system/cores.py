"""The cores that this process may use, and another library's threads on them."""

import ctypes
import functools
import os
import sys
from pathlib import Path
from typing import NamedTuple

_TEAM_FUNCTIONS = ("GOMP_parallel", "omp_get_thread_num", "clock_gettime")
# Among the flags that Linux keeps for a process.
_FORKED_WITHOUT_EXEC = 0x40


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Team(NamedTuple):
    """As `n_threads`: run on so many of a library's OpenMP threads.

    Those spin for milliseconds after that library's own work, and keep ours off their cores.
    """

    team_size: int
    # The addresses of `_TEAM_FUNCTIONS`.
    parallel: int
    member_number: int
    clock: int


def team_of(library: str, size: int) -> Team | None:
    """The threads of a loaded library, if it has OpenMP and they are safe to call on."""
    return _team(library, size, os.getpid())


@functools.cache
def _team(library: str, size: int, process: int) -> Team | None:
    """Cached for good, as the keys of plans hold a team's address."""
    if sys.platform != "linux" or _may_be_forked():
        return None
    loaded = ctypes.CDLL(library)
    functions = [getattr(loaded, name, None) for name in _TEAM_FUNCTIONS]
    addresses = [ctypes.cast(x, ctypes.c_void_p).value or 0 for x in functions if x]
    return Team(size, *addresses) if all(functions) else None


def _may_be_forked() -> bool:
    """OpenMP waits for ever for the threads that a fork left behind, even before our import."""
    try:
        after_name = Path("/proc/self/stat").read_bytes().rpartition(b")")[2]
    except OSError:
        return True
    return bool(int(after_name.split()[6]) & _FORKED_WITHOUT_EXEC)
