"""One thread's loop over a job.

It claims tasks. For each chunk of a task it converts the input, runs the block, recomputes the
samples that are flagged for more precision, and converts the output.
"""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator

from llvmlite import ir

from symloss.backends.cpu.code import DOUBLE, INT, POINTER, VOID, WORD, Code, Record, Variable, Word
from symloss.backends.cpu.records import (
    CACHE_LINE,
    MAX_UNRESOLVED,
    Axis,
    Chunk,
    Job,
    Operand,
    Problem,
    Report,
    Share,
    View,
)

# After a failed run-time check, this many chunks skip the fast path.
_GENERAL_CHUNKS = 7
_HUGE_PAGE, _MADV_HUGEPAGE = 1 << 21, 14


class Total:
    """A compensated sum of float64 values."""

    def __init__(self, code: Code) -> None:
        self._builder = code.builder
        self._sum, self._error = code.variable(DOUBLE(0)), code.variable(DOUBLE(0))

    def add(self, x: ir.Value) -> None:
        add, subtract, old = self._builder.fadd, self._builder.fsub, self._sum.value
        self._sum.value = new = add(old, x)
        taken = subtract(new, old)
        lost = add(subtract(old, subtract(new, taken)), subtract(x, taken))
        self._error.value = add(self._error.value, lost)

    @property
    def value(self) -> ir.Value:
        builder, total, error = self._builder, self._sum.value, self._error.value
        # The error of an infinite sum is NaN.
        usable = builder.fcmp_ordered("ord", error, error)
        return builder.select(usable, builder.fadd(total, error), total)


def first_task(share: Record, thread: Word) -> Word:
    return share.tasks * thread // Record(Job, share.job).threads


@contextlib.contextmanager
def each_operand(code: Code, job: Word) -> Iterator[tuple[Word, Record]]:
    with code.loop(0, Record(Job, job).operands) as index:
        yield index, Record(Operand, job + 8 * len(Job._fields), index)


def write_work(module: ir.Module, prefix: str) -> Code:
    """`work(share, seat)`. A thread runs its own range of tasks, then steals from the others'.

    Own ranges keep data in one core's cache between calls; stealing covers for a late thread.
    """
    stage, refine = _write_stage(module, prefix), _write_refine(module, prefix)
    code = Code(module, prefix + "work", 2, VOID)
    address, seat = code.arguments
    share = Record(Share, address)
    job = Record(Job, share.job)
    allocation = code.call("PyMem_RawMalloc", job.memory + CACHE_LINE)
    with code.when(allocation == 0):
        _report(share, Problem.NO_MEMORY.value)
        code.leave()
    if sys.platform == "linux":
        # Faulting in the scratch of a long row by small pages would take longer than its loss.
        with code.when(job.memory >= 2 * _HUGE_PAGE, likely=False):
            first = (allocation + _HUGE_PAGE) & -_HUGE_PAGE
            advice = first.pointer, job.memory - _HUGE_PAGE, INT(_MADV_HUGEPAGE)
            code.call("madvise", *advice, result=INT)
    memory = (allocation + CACHE_LINE) & -CACHE_LINE
    chunk_address = code.words(len(Chunk._fields))
    chunk = Record(Chunk, chunk_address)
    chunk.views, chunk.numbers = code.words(job.operands * len(View._fields)), share.numbers
    chunk.columns, chunk.group = job.columns, job.group
    chunk.row_threads, chunk.pool = job.row_threads, job.pool
    chunk.scratch, chunk.flagged = memory, memory + job.flagged
    general_left = code.variable(0)

    with code.loop(seat, seat + job.threads) as turn:
        owner = turn % job.threads
        cursor, end = share.cursors + owner * CACHE_LINE, first_task(share, owner + 1)
        task = code.variable(cursor.atomic("add", 1))
        with code.repeat(lambda: task.value < end):
            first = job.start + task.value * job.task
            stop = (first + job.task).at_most(share.stop)
            total, weight = Total(code), Total(code)
            with code.loop(first, stop, job.chunk) as start:
                chunk.samples = (stop - start).at_most(job.chunk)
                code.call(stage, address, chunk_address, start, 0)
                total.add(_run_block(code, job, chunk_address, general_left))
                weight.add(chunk.place("weight").load(DOUBLE))
                with code.when(chunk.problems != 0):
                    _report(share, chunk.problems)
                with code.loop(0, job.wide_paths) as path, code.when(chunk.flagged_count != 0):
                    total.add(code.call(refine, address, chunk_address, path))
                _report_unresolved(code, share, chunk, start)
                code.call(stage, address, chunk_address, start, 1)
            share.sums[2 * task.value], share.sums[2 * task.value + 1] = total.value, weight.value
            task.value = cursor.atomic("add", 1)
    code.call("PyMem_RawFree", allocation, result=VOID)
    code.leave()
    return code


def _run_block(code: Code, job: Record, chunk: Word, general_left: Variable) -> ir.Value:
    """Run a chunk on the fast path, and again on the general path if a run-time check fails.

    Special samples tend to cluster, so the next few chunks then skip the fast path. Both paths give
    the same bits, so results do not depend on which chunks a thread has seen.
    """
    block = (general_left.value > 0).choose(job.general, job.block)
    total = code.variable(code.call(block, chunk, result=DOUBLE))
    general_left.value -= 1
    refused = Record(Chunk, chunk).problems == Problem.NEEDS_GENERAL.value
    with code.when(refused & (job.general != 0), likely=False):
        total.value = code.call(job.general, chunk, result=DOUBLE)
        general_left.value = _GENERAL_CHUNKS
    return total.value


def _report(share: Record, problems: Word | int) -> None:
    Record(Report, share.report).place("problems").atomic("or", problems)


def _report_unresolved(code: Code, share: Record, chunk: Record, start: Word) -> None:
    with code.loop(0, chunk.flagged_count) as index:
        _report(share, Problem.UNRESOLVED.value)
        position = Record(Report, share.report).place("unresolved").atomic("add", 1)
        with code.when(position < MAX_UNRESOLVED):
            share.report[position + len(Report._fields)] = start + chunk.flagged[index]


def _write_stage(module: ir.Module, prefix: str) -> Code:
    """`stage(share, chunk, start, outward)`: point the views at a chunk, and run the converters.

    Those fill the inputs' buffers, or with `outward` copy the outputs' buffers to their arrays.
    """
    code = Code(module, prefix + "stage", 4, VOID)
    share, chunk = Record(Share, code.arguments[0]), Record(Chunk, code.arguments[1])
    start, outward = code.arguments[2:]
    with each_operand(code, share.job) as (index, operand):
        view, base = Record(View, chunk.views, index), share.bases[index]
        buffer, staged = chunk.scratch + operand.buffer, operand.converter != 0
        view.address = staged.choose(buffer, base + start * operand.sample_step)
        view.sample_step, view.column_step = operand.sample_step, operand.column_step
        view.upcoming = 0
        with code.when(staged):
            upcoming = start + (operand.is_output != 0).choose(0, chunk.samples)
            view.upcoming = base + upcoming * Record(Axis, share.job + operand.axes).step
        done = code.variable(0)
        wanted = staged & (operand.is_output == outward)
        # A converter takes one stride, so each call ends where the innermost sample axis does.
        with code.repeat(lambda: wanted & (done.value < chunk.samples)):
            sample, axes = start + done.value, share.job + operand.axes
            address, rest = code.variable(base), code.variable(sample)
            with code.loop(0, operand.rank) as number:
                axis = Record(Axis, axes, number)
                address.value += rest.value % axis.length * axis.step
                rest.value //= axis.length
            line = Record(Axis, axes)
            count = (line.length - sample % line.length).at_most(chunk.samples - done.value)
            theirs = address.value, line.step, operand.array_column_step
            ours = buffer + done.value * view.sample_step, view.sample_step, view.column_step
            pairs = zip((*ours, *theirs), (*theirs, *ours), strict=True)
            ends = [(outward != 0).choose(a, b) for a, b in pairs]
            with code.when(code.call(operand.converter, *ends, count, operand.columns) != 0):
                _report(share, Problem.NEEDS_FLOAT64.value)
            done.value += count
    code.leave()
    return code


def _write_refine(module: ir.Module, prefix: str) -> Code:
    """`refine(share, chunk, path)`: recompute the flagged samples in twice the precision.

    They are gathered, run and scattered back. Those that are flagged again stay on the list.
    """
    code = Code(module, prefix + "refine", 3, DOUBLE)
    share, chunk = Record(Share, code.arguments[0]), Record(Chunk, code.arguments[1])
    job, path = Record(Job, share.job), code.arguments[2]
    block = job.place("wide")[path]
    with code.when(block == 0):
        _report(
            share, (path == 0).choose(Problem.NEEDS_WIDE.value, Problem.NEEDS_SECOND_WIDE.value)
        )
        chunk.flagged_count = 0
        code.leave(DOUBLE(0))
    address = code.words(len(Chunk._fields))
    wide = Record(Chunk, address)
    for field in ("numbers", "columns", "group", "scratch", "row_threads", "pool"):
        setattr(wide, field, getattr(chunk, field))
    wide.views, wide.samples = code.words(job.operands * len(View._fields)), chunk.flagged_count
    wide.flagged = chunk.flagged + job.chunk * 8

    with each_operand(code, share.job) as (index, operand):
        view, spare = Record(View, chunk.views, index), Record(View, wide.views, index)
        in_place = (view.sample_step == 0) | (chunk.flagged_count == chunk.samples)
        spare.address = in_place.choose(view.address, chunk.scratch + operand.spare)
        spare.sample_step = in_place.choose(view.sample_step, operand.spare_sample_step)
        spare.column_step = in_place.choose(view.column_step, operand.spare_column_step)
        spare.upcoming = 0
        with code.when(~in_place & (operand.is_output == 0)):
            _copy_flagged(code, chunk, operand, view, spare)
    total = code.call(block, address, result=DOUBLE)
    with each_operand(code, share.job) as (index, operand):
        view, spare = Record(View, chunk.views, index), Record(View, wide.views, index)
        with code.when((view.address != spare.address) & (operand.is_output != 0)):
            _copy_flagged(code, chunk, operand, view, spare, back=True)

    with code.loop(0, wide.flagged_count) as index:
        chunk.flagged[index] = chunk.flagged[wide.flagged[index]]
    chunk.flagged_count = wide.flagged_count
    code.leave(total)
    return code


def _copy_flagged(
    code: Code, chunk: Record, operand: Record, view: Record, spare: Record, back: bool = False
) -> None:
    flagged, flagged_count = chunk.flagged, chunk.flagged_count

    def each_sample(column: Word | int, move: Callable[[Word, Word], None]) -> None:
        all_rows, all_step = view.address + view.column_step * column, view.sample_step
        few_rows, few_step = spare.address + spare.column_step * column, spare.sample_step
        with code.loop(0, flagged_count) as index:
            ends = all_rows + flagged[index] * all_step, few_rows + index * few_step
            move(*(ends[::-1] if back else ends))

    def move_row(source: Word, target: Word) -> None:
        code.call("memcpy", target.pointer, source.pointer, operand.columns * size, result=POINTER)

    def move_element(element: ir.Type, source: Word, target: Word) -> None:
        target.store(source.load(element))

    size = operand.itemsize
    along_rows = (view.column_step == size) & (spare.column_step == size) & (operand.columns > 1)
    with code.either(along_rows) as (by_rows, by_columns):
        with by_rows:
            each_sample(0, move_row)
        with by_columns:
            for element in (ir.IntType(8), INT, WORD):
                with code.when(size * 8 == element.width), code.loop(0, operand.columns) as column:
                    each_sample(column, functools.partial(move_element, element))
