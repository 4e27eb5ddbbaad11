"""The structs of 64-bit words that Python, the task loop and the blocks share."""

import enum
import struct
from typing import NamedTuple

# How many flagged samples one run can report to Python, for Arb to recompute.
MAX_UNRESOLVED = 1024
MAX_THREADS = 256
CACHE_LINE = 64


class Job(NamedTuple):
    """How a program runs on arrays of one layout. Its `Operand`s follow it, then their axes."""

    # The addresses of the blocks: the fast path, the general path, and one or two paths in twice
    # the precision. All but the first are 0 until some sample needs them.
    block: int
    general: int
    wide: int
    second_wide: int
    wide_paths: int
    # The range of samples, then the samples in a task (a thread's unit of work) and in a chunk.
    start: int
    stop: int
    task: int
    chunk: int
    columns: int
    # The rows that go through each pass together, where lanes run along a row.
    group: int
    threads: int
    # Where there are too few rows for that: the threads that share a row's loops, and their pool.
    row_threads: int
    pool: int
    # The fields of `Team`, if the threads are borrowed from OpenMP, or else 0.
    team_size: int
    parallel: int
    member_number: int
    clock: int
    releases_gil: int
    # Each thread's memory, in bytes. It starts with the block's scratch.
    memory: int
    # The offset in that memory of two lists of flagged samples: the block's, then the wide block's.
    flagged: int
    operands: int


class Operand(NamedTuple):
    """An array that a block reads or writes. Steps are strides in bytes."""

    # Its position among the arguments of `run`, or -1 if it is always at `address`.
    source: int
    address: int
    is_output: int
    itemsize: int
    columns: int
    # The steps that the block sees. All samples share an operand whose `sample_step` is 0.
    sample_step: int
    column_step: int
    # The converter between the array and `buffer`, or 0 if the block uses the array in place.
    converter: int
    buffer: int
    array_column_step: int
    # The array's sample axes, fastest first: how many, and their offset from the job.
    rank: int
    axes: int
    # The buffer in which flagged samples are gathered, and its strides.
    spare: int
    spare_sample_step: int
    spare_column_step: int


class Axis(NamedTuple):
    length: int
    step: int


class View(NamedTuple):
    """Where a block finds one chunk of an operand."""

    address: int
    sample_step: int
    column_step: int
    # The address that the converter will touch next, for prefetching, or 0 if there is none.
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
    row_threads: int
    pool: int
    # The list of samples that are flagged for more precision, and its length.
    flagged: int
    flagged_count: int
    problems: int
    # The sum of the weights, if there are any and the block adds them up.
    weight: float


CHUNK = struct.Struct("".join("qd"[name == "weight"] for name in Chunk._fields))


class Problem(enum.IntEnum):
    """Bits that say why a run returned a report instead of a sum."""

    # A value is outside its domain.
    INVALID = 1
    # A sample is flagged, and the block in twice the precision is not compiled yet.
    NEEDS_WIDE = 2
    # A sample is flagged even in twice the precision.
    UNRESOLVED = 4
    NO_MEMORY = 8
    # A run-time check of the fast path failed.
    NEEDS_GENERAL = 16
    # A float64 weight or scalar is beyond the range of float32.
    NEEDS_FLOAT64 = 32
    # The first path in twice the precision flags a sample, and the second is not compiled yet.
    NEEDS_SECOND_WIDE = 64


class Report(NamedTuple):
    """The outcome of a run. The indices of the unresolved samples follow it."""

    total: float
    weight: float
    problems: int
    unresolved: int


class Share(NamedTuple):
    """What the threads of one run share."""

    # Each calls `work(share, its number)`.
    work: int
    job: int
    numbers: int
    # Replaces `Job.stop`, since a plan also runs batches of other lengths.
    stop: int
    # The data pointer of each operand.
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
    # In an OpenMP team, the nanoseconds for which the calling thread worked.
    worked: int
