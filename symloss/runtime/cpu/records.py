"""The tables of 64-bit words through which Python, the driver and the blocks talk."""

from __future__ import annotations

import enum
import struct
from typing import NamedTuple

# How many doubtful samples one run can hand back to Python.
MAX_UNRESOLVED = 1024
MAX_THREADS = 256
CACHE_LINE = 64


class Job(NamedTuple):
    """What is the same for all calls of one layout. Its operands follow it, then their axes."""

    # The addresses of the programs' blocks. The last two are 0 until some sample needs them.
    block: int
    careful: int
    wide: int
    # The range of samples, which is cut into tasks for threads, and those into chunks.
    start: int
    stop: int
    task: int
    chunk: int
    columns: int
    # The rows that go through each pass together, where lanes run along a row.
    group: int
    threads: int
    # The fields of the `Team` that lends them, or 0.
    team_size: int
    parallel: int
    member_number: int
    clock: int
    releases_gil: int
    # Each thread's memory, in bytes. It starts with the block's scratch.
    memory: int
    # Where in it the lists of a chunk's doubtful samples are: the block's, then the wide block's.
    doubtful: int
    operands: int


class Operand(NamedTuple):
    """An array that a block reads or writes. Steps are in bytes."""

    # Its position among the arguments of `run`, or -1 if it is always at `address`.
    source: int
    address: int
    is_output: int
    itemsize: int
    columns: int
    # The steps that the block sees. All samples share an operand whose `sample_step` is 0.
    sample_step: int
    column_step: int
    # The function that stages chunks in `buffer`, or 0 if the block uses the array itself.
    mover: int
    buffer: int
    array_column_step: int
    # The array's sample axes, fastest first: how many, and their offset from the job.
    rank: int
    axes: int
    # Where doubtful samples are gathered, and their steps there.
    spare: int
    spare_sample_step: int
    spare_column_step: int


class Axis(NamedTuple):
    length: int
    step: int


class View(NamedTuple):
    """An operand's part in one chunk."""

    address: int
    sample_step: int
    column_step: int
    # Where in the array the next move will start, for prefetching, or 0 if it is not staged.
    upcoming: int


class Chunk(NamedTuple):
    """A block's argument. The block returns the sum of the terms, and sets the last three."""

    views: int
    # The ignored label, then a float64 for each of the program's `numbers`.
    numbers: int
    samples: int
    columns: int
    group: int
    scratch: int
    doubtful: int
    doubts: int
    problems: int
    # The sum of the weights, if there are any and the block adds them up.
    weight: float


CHUNK = struct.Struct("".join("qd"[name == "weight"] for name in Chunk._fields))


class Problem(enum.IntEnum):
    """Bits that say why a run returned a report instead of a sum."""

    INVALID = 1
    NEEDS_WIDE = 2
    UNRESOLVED = 4
    NO_MEMORY = 8
    NEEDS_CAREFUL = 16
    # A float64 weight or scalar is beyond the range of float32.
    NEEDS_FLOAT64 = 32


class Report(NamedTuple):
    """The outcome of a run. The indices of the unresolved samples follow it."""

    total: float
    weight: float
    problems: int
    unresolved: int


class Share(NamedTuple):
    """What the threads of one run share."""

    job: int
    numbers: int
    # In place of the job's own, for a batch of another length.
    stop: int
    # Of each operand's array.
    bases: int
    # For each thread, the next task of its range, a cache line apart.
    cursors: int
    # Each task's sums: of its terms, then of its weights.
    sums: int
    report: int
    tasks: int
    # The caller's floating-point mode, and how many workers have finished.
    environment: int
    finished: int
    # The nanoseconds for which the caller worked, as a member of a team.
    worked: int
