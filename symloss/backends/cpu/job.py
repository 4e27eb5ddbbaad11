"""How one program runs on arrays of one layout: chunks, tasks, threads and staging buffers."""

import ctypes
import math
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from symloss.backends.cpu import converters
from symloss.backends.cpu.block import Block
from symloss.backends.cpu.converters import Converter, Pattern
from symloss.backends.cpu.layouts import longest_alike
from symloss.backends.cpu.reading import Reading
from symloss.backends.cpu.records import CACHE_LINE, MAX_THREADS, Axis, Job, Operand
from symloss.backends.cpu.row_loops import Direction, group_size, scanned
from symloss.backends.cpu.threads import POOL
from symloss.backends.strides import axis_order, merged_axes
from symloss.calls.argument_checks import Call
from symloss.passes.program import Program
from symloss.passes.schedule import schedule
from symloss.system.cores import Team, core_count

# These fix the order of a sum, so they depend on nothing but the shape and the dtype.
_CHUNK_ELEMENTS = 4096
_CHUNK_BYTES = 16384
_TILE_BYTES = 8192
_MAX_CHUNK_ELEMENTS = 1 << 20
_TASK_ELEMENTS = 4096
_MAX_TASKS = 512

# Work is counted in operations on one byte of an element; a core does some 600,000 a microsecond.
_MEMORY_OPERATIONS = 8
_FOLD_OPERATIONS = 12
_SCAN_OPERATIONS = 100
_TRANSPOSING_OPERATIONS = 16
# Calling on a second thread takes two microseconds.
_WORK_PER_THREAD = 1_400_000
_WORK_WITH_GIL = 400_000

# A tile of rows up to this length is transposed in the registers, all at once.
_LONGEST_PACKED = 36
# So many transposed arrays, of more than these bytes in all, outrun the block's own prefetching.
_CACHED_BYTES = 24 << 20
_MANY_STREAMS = 4

# As many as the longest chunk has samples.
_ONES = {np.dtype(dtype): np.ones(_CHUNK_BYTES // 4, dtype) for dtype in (np.float32, np.float64)}


class Placed(NamedTuple):
    """An array of a call, without its data. Its last axis runs along a row where `is_row`."""

    name: str
    source: int
    dtype: np.dtype
    strides: tuple[int, ...]
    is_row: bool
    is_label: bool = False
    is_output: bool = False


def fixed(address: int = 0, source: int = -1, column_step: int = 0) -> Operand:
    """An operand that all samples share. At address 0 it is an output that nobody wants."""
    blank = Operand(*[0] * len(Operand._fields))
    return blank._replace(source=source, address=address, column_step=column_step)


def unit_weights(dtype: np.dtype) -> Operand:
    return fixed(_ONES[dtype].ctypes.data)


class JobMaker:
    """`order` is that in which samples are counted, "C" or "F"."""

    def __init__(
        self,
        program: Program,
        call: Call,
        order: str,
        reading: Reading,
        operands: Sequence[Placed | Operand],
        compiled: Callable[[Program, Reading], Block],
    ) -> None:
        self.compiled = compiled
        self.program, self.dtype, self.columns = program, call.dtype, max(call.columns, 1)
        self.shape, self.order, self.operands = call.samples, order, operands
        self.count = math.prod(call.samples)
        # Enough for all batches that share the plan.
        self.capacity = math.prod((*map(longest_alike, call.samples[:1]), *call.samples[1:]))
        self.reading = reading
        self.across = self.reading.direction is not Direction.ALONG
        self.width = compiled(program, self.reading).width
        self.group = group_size(program.type, self.columns ** (1 + bool(program.size_of_pair)))
        has_rows = any(isinstance(x, Placed) and x.is_row for x in operands)
        self.chunk = self._chunk(self.columns if has_rows else 1)
        scans = scanned(program) or any(program.fills_row) or program.always_wide
        per_sample = self.columns if scans else 1
        self.elements = self.count * per_sample
        per_sample *= self.columns if program.size_of_pair else 1
        least = max(_TASK_ELEMENTS // per_sample, -(-self.capacity // _MAX_TASKS), 1)
        self.task = _round_up(least, self.chunk)
        self.n_threads = call.n_threads

    def _chunk(self, elements: int) -> int:
        if self.program.size_of_pair:
            return _round_up(max(_CHUNK_ELEMENTS // elements**2, 1), self.group)
        if elements == 1:
            return _CHUNK_BYTES // self.dtype.itemsize
        # A staged tile stays in the first-level cache.
        if self.across:
            return _round_up(_TILE_BYTES // (self.dtype.itemsize * elements), self.width)
        if elements * self.width <= _CHUNK_ELEMENTS:
            return _CHUNK_ELEMENTS // elements // self.width * self.width
        # A vector of rows transposes best, but few long rows must be shared out among threads.
        return max(
            min(self.width, self.capacity // 16, _MAX_CHUNK_ELEMENTS // elements), self.group
        )

    def pack(
        self,
        general: Program | None = None,
        wides: Sequence[Program] = (),
        wide_paths: int = 1,
        samples: range | None = None,
    ) -> bytes:
        """The job, with its operands and their axes. `wides` are the wide paths needed so far."""
        samples = range(self.count) if samples is None else samples
        wide, second, *_ = *wides, None, None
        programs = self.program, general, wide, second
        blocks = [x and self.compiled(x, self.reading) for x in programs]
        size = wide.size if wide and self.program.always_wide else self.program.size
        size += _MEMORY_OPERATIONS + _TRANSPOSING_OPERATIONS * self.across
        size += _FOLD_OPERATIONS * sum(bool(x.folds) for x in schedule(self.program))
        size += self.program.size_of_pair * self.columns
        size += _SCAN_OPERATIONS * sum(len(x.over_j) for x in schedule(self.program))
        work = self.elements * self.dtype.itemsize * size
        useful = min(work // _WORK_PER_THREAD, -(-self.count // self.task), MAX_THREADS)
        memory = _Memory()
        memory.reserve(max(x.scratch * self._group_elements(x.width) for x in blocks if x))
        flagged = memory.reserve(2 * 8 * self.chunk * (general or self.program).may_flag)
        words: list[int] = []
        axes: list[int] = []
        tables = len(Job._fields) + len(self.operands) * len(Operand._fields)
        for operand in self.operands:
            if isinstance(operand, Placed):
                own = self._axes(operand)
                operand = self._operand(operand, own, memory, wide)
                operand = operand._replace(axes=8 * (tables + len(axes)))
                axes += (word for axis in own for word in axis)
            words += operand
        addresses = [x.address if x else 0 for x in blocks]
        job = Job(
            block=addresses[0],
            general=addresses[1],
            wide=addresses[2],
            second_wide=addresses[3],
            wide_paths=wide_paths,
            start=samples.start,
            stop=samples.stop,
            task=self.task,
            chunk=self.chunk,
            columns=self.columns,
            group=self.group,
            **self._threads(useful),
            row_threads=self._row_threads(work) if useful < 2 else 1,
            pool=ctypes.addressof(POOL),
            releases_gil=work > _WORK_WITH_GIL,
            memory=memory.size,
            flagged=flagged,
            operands=len(self.operands),
        )
        return struct.pack(f"{tables + len(axes)}q", *job, *words, *axes)

    def _threads(self, useful: int) -> dict[str, int]:
        wanted = 1 if useful < 2 else self.n_threads or core_count()
        if isinstance(wanted, Team):
            return {"threads": min(useful, wanted.team_size), **wanted._asdict()}
        return {"threads": min(max(useful, 1), wanted), **dict.fromkeys(Team._fields, 0)}

    def _row_threads(self, work: int) -> int:
        if not self.program.has_second_index:
            return 1
        useful = min(work // max(self.count, 1) // _WORK_PER_THREAD, MAX_THREADS)
        return self._threads(useful)["threads"]

    def _group_elements(self, width: int) -> int:
        return self.columns * width if self.across else self.group * _round_up(self.columns, width)

    def _axes(self, array: Placed) -> list[Axis]:
        """The sample axes, fastest first, with those merged that continue one another."""
        steps = array.strides or [0] * len(self.shape)
        merged = merged_axes(self.shape, [steps], axis_order(len(self.shape), self.order))
        axes = [Axis(length, steps[axis]) for axis, length in merged.items()]
        if axes and self.count:
            # The slowest never wraps round, however long the batch is.
            return [*axes[:-1], Axis(self.capacity, axes[-1].step)]
        return [Axis(1, array.dtype.itemsize * (self.columns if array.is_row else 1))]

    def _operand(
        self, array: Placed, axes: list[Axis], memory: _Memory, wide: Program | None
    ) -> Operand:
        dtype = np.dtype(np.int64) if array.is_label else self.dtype
        dtype = dtype if array.is_output else dict(self.reading.converts).get(array.name, dtype)
        size, columns = dtype.itemsize, self.columns if array.is_row else 1
        column_step = array.strides[-1] if columns > 1 and array.strides else 0
        theirs = axes[0].step, column_step if columns > 1 else array.dtype.itemsize
        samples_are_inner = self.across or not array.is_row
        rows = min(self.chunk, max(self.capacity, 1))
        if samples_are_inner:
            # An odd number of cache lines between columns spreads them over the cache's sets.
            ours = size, _round_up(rows * size, CACHE_LINE) | CACHE_LINE
            room = columns * ours[1]
        else:
            ours = _round_up(columns * size, CACHE_LINE), size
            room = rows * ours[0]
        is_scanned = any(array.name in scanned(x) for x in (self.program, wide) if x)
        only_picked = array.is_row and not (array.is_output or is_scanned)
        readable = only_picked or theirs[not samples_are_inner] == size
        direct = readable and array.dtype == dtype and len(axes) == 1
        converter = (
            0
            if direct
            else converters.compiled(self._converter(array, dtype, theirs, samples_are_inner))
        )
        sample_step, column_step = theirs if direct else ours
        return Operand(
            source=array.source,
            address=0,
            is_output=array.is_output,
            itemsize=size,
            columns=columns,
            sample_step=sample_step,
            column_step=column_step,
            converter=converter,
            buffer=memory.reserve(0 if direct else room),
            array_column_step=theirs[1],
            rank=len(axes),
            axes=0,
            spare=memory.reserve(room if wide else 0),
            spare_sample_step=ours[0],
            spare_column_step=ours[1],
        )

    def _converter(
        self, array: Placed, dtype: np.dtype, steps: tuple[int, int], samples_are_inner: bool
    ) -> Converter:
        ends = (dtype, array.dtype) if array.is_output else (array.dtype, dtype)
        inner, outer = steps if samples_are_inner else steps[::-1]
        size = array.dtype.itemsize
        if inner == size:
            return Converter(*ends, Pattern.COPY, samples_are_inner)
        if inner == 0:
            return Converter(*ends, Pattern.REPEAT, samples_are_inner)
        if outer != size or not array.is_row:
            return Converter(*ends, Pattern.SCATTERED, samples_are_inner)
        pattern = Pattern.SPLIT if samples_are_inner != array.is_output else Pattern.JOIN
        adjacent = self.across and inner == self.columns * size
        packed = adjacent and self.columns <= _LONGEST_PACKED
        prefetches = adjacent and self._outruns_prefetching()
        return Converter(*ends, pattern, True, self.columns if packed else 0, prefetches)

    def _outruns_prefetching(self) -> bool:
        """A core drops prefetches that come faster than main memory, so converters repeat them."""
        streams = sum(isinstance(x, Placed) and x.is_row for x in self.operands)
        is_large = streams * self.elements * self.dtype.itemsize > _CACHED_BYTES
        return is_large and streams >= _MANY_STREAMS


class _Memory:
    """Hands out offsets into a thread's memory."""

    def __init__(self) -> None:
        self.size = 0

    def reserve(self, size: int) -> int:
        offset, self.size = self.size, self.size + _round_up(size, CACHE_LINE)
        return offset


def _round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple
