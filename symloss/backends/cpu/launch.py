"""The built-ins that run a job.

`run` fills arrays that it is given. `complete` also allocates them, scales a mean and builds the
method's result. Doing those in Python would make a call on 100 elements two to four times slower.
"""

import enum
import struct
from collections.abc import Sequence
from typing import NamedTuple

from llvmlite import ir

from symloss.backends.cpu import objects, team, threads
from symloss.backends.cpu.code import DOUBLE, INT, VOID, Code, Real, Record, Variable, Word
from symloss.backends.cpu.objects import as_array, builtin_arguments, contents
from symloss.backends.cpu.records import CACHE_LINE, MAX_UNRESOLVED, Job, Problem, Report, Share
from symloss.backends.cpu.task_loop import Total, each_operand, first_task
from symloss.passes.scaling import is_ordinary
from symloss.system.float_mode import ENVIRONMENT_WORDS
from symloss.system.internals import MAX_AXES

_REPORT_WORDS = len(Report._fields) + MAX_UNRESOLVED


class Divisor(enum.IntEnum):
    """What the total and the derivatives are divided by."""

    ONE = enum.auto()
    COUNT = enum.auto()
    # The result of a job of its own, which runs first.
    DENOMINATOR = enum.auto()
    # The sum of the weights, which the main job takes in the same pass.
    WEIGHT = enum.auto()


class Recipe(NamedTuple):
    """What `complete` knows of a plan. Fields up to `denominator` are Python objects' addresses."""

    # Each call reads `getattr(plan, job_name)`, as the job changes when a slower path is compiled.
    plan: int
    job_name: int
    # `resume(outcome, *arguments, *new results)` finishes in Python a call that has a problem or
    # an extreme sum. The outcome is what `run` would have returned, or None before the job has run.
    resume: int
    # `replan(*arguments)` is called instead if the batch's length is not the plan's own.
    replan: int
    dtype: int
    numbers: int
    # The job that adds up a mean's denominator, or 0.
    denominator: int
    divisor: Divisor
    # The index in `numbers` of the derivatives' scale, which is 1 / divisor.
    scale_position: int
    # The plan's number of samples. Its first axis's length, or 0 if calls cannot differ in that.
    samples: int
    length: int
    # The largest number of the dtype, and its size.
    largest: float
    itemsize: int
    returns_total: int
    # How many arrays are returned, and how many of those are allocated and not given by `out=`.
    results: int
    allocations: int
    is_fortran: int
    # The number of items in the result, each a value or a tuple of arrays. Their sizes follow the
    # recipe in memory, and then each new array's number of axes and its shape.
    groups: int

    def pack(self, sizes: Sequence[int], shapes: Sequence[Sequence[int]]) -> bytes:
        words = [*self, *sizes, *(word for shape in shapes for word in (len(shape), *shape))]
        return struct.pack("".join("qd"[isinstance(x, float)] for x in words), *words)


def write_launch(code: Code, work: Code, worker: Code, member: Code) -> None:
    """`launch(pool, job, numbers, arrays, report, stop)`: run the threads; return the sum."""
    pool, job_address, numbers, arrays, report_address, stop = code.arguments
    address = code.words(len(Share._fields))
    share, job, report = (
        Record(Share, address),
        Record(Job, job_address),
        Record(Report, report_address),
    )
    share.job, share.numbers, share.report = job_address, numbers, report_address
    share.stop, share.tasks = stop, (stop - job.start + job.task - 1) // job.task
    share.bases, share.sums = code.words(job.operands), code.words(2 * share.tasks)
    share.cursors = code.words(job.threads * (CACHE_LINE // 8))
    report.problems = report.unresolved = 0
    with each_operand(code, share.job) as (index, operand):
        share.bases[index] = operand.address
        with code.when(operand.source >= 0):
            share.bases[index] = as_array(arrays[operand.source]).data
    with code.loop(0, job.threads) as thread:
        (share.cursors + thread * CACHE_LINE).store(first_task(share, thread))

    borrows = team.is_ready(code, pool, job)
    seats = threads.start_workers(code, pool, worker, borrows.choose(1, job.threads))
    share.environment = code.words(ENVIRONMENT_WORDS)
    with code.when(borrows | (seats > 1)):
        code.call("fegetenv", share.environment, result=INT)
    thread_state = code.variable(0)
    with code.when(job.releases_gil != 0):
        thread_state.value = code.call("PyEval_SaveThread")
    with code.either(borrows) as (lent, own):
        with lent:
            team.work_together(code, pool, member, address)
        with own:
            share.work = code.address_of(work.function)
            threads.work_together(code, pool, address, seats)
    with code.when(job.releases_gil != 0):
        code.call("PyEval_RestoreThread", thread_state.value, result=VOID)

    total, weight = Total(code), Total(code)
    with code.loop(0, share.tasks) as task:
        total.add((share.sums + task * 16).load(DOUBLE))
        weight.add((share.sums + task * 16 + 8).load(DOUBLE))
    report.weight = weight.value
    code.leave(total.value)


def write_run(code: Code, launch: Code) -> None:
    process, arguments, _ = builtin_arguments(code)
    job, numbers = contents(arguments[0]), contents(arguments[1])
    report = code.words(_REPORT_WORDS)
    launched = process.pool, job, numbers, arguments + 16, report, Record(Job, job).stop
    total = code.call(launch, *launched, result=DOUBLE)
    code.leave(_outcome(code, total, report))


def _outcome(code: Code, total: ir.Value, address: Word) -> Word:
    """The total as a Python float, the `Report` as bytes if it has problems, or null on error."""
    report, outcome = Record(Report, address), code.variable(0)
    report.total = total
    with code.when(report.problems == 0):
        outcome.value = code.call("PyFloat_FromDouble", total)
    lacks_memory = (report.problems & Problem.NO_MEMORY.value) != 0
    with code.when(lacks_memory):
        code.call("PyErr_NoMemory")
    with code.when((report.problems != 0) & ~lacks_memory):
        words = report.unresolved.at_most(MAX_UNRESOLVED) + len(Report._fields)
        outcome.value = code.call("PyBytes_FromStringAndSize", address, words * 8)
    return outcome.value


class Completion:
    """Writes `complete(recipe, keep_alive, *arguments)`. `keep_alive` owns the recipe's objects."""

    def __init__(self, code: Code, launch: Code) -> None:
        self.code, self.builder, self._launch = code, code.builder, launch
        self.process, given, count = builtin_arguments(code)
        packed = contents(given[0])
        self.recipe = recipe = Record(Recipe, packed)
        self.sizes = packed + 8 * len(Recipe._fields)
        self.report = code.words(_REPORT_WORDS)
        Record(Report, self.report).problems = 0
        # Laid out as the arguments of `resume`: the outcome, the call's arguments, the new arrays.
        self.arrays = code.words(count - 1 + recipe.allocations) + 8
        self.count = count - 2 + recipe.allocations
        self.new = self.arrays + (count - 2) * 8
        with code.loop(0, self.count) as index:
            self.arrays[index] = 0
            with code.when(index < count - 2):
                self.arrays[index] = given[index + 2]
        self.length, self.samples = code.variable(recipe.length), code.variable(recipe.samples)
        with code.when(recipe.length != 0):
            self.length.value = as_array(given[2]).shape[0]
            self.samples.value = recipe.samples // recipe.length * self.length.value

    def write(self) -> None:
        code, builder, recipe = self.code, self.builder, self.recipe
        self._allocate()
        numbers, divisor = self._scales()
        job = code.call("PyObject_GetAttr", recipe.plan, recipe.job_name)
        with code.when(job == 0, likely=False):
            self._leave(job)
        total = self._run(job, numbers)
        objects.release(job)
        with code.when(recipe.divisor == Divisor.WEIGHT.value):
            divisor.value = Record(Report, self.report).place("weight").load(DOUBLE)
            self._require_usual(divisor.value)
        mean, largest = builder.fdiv(total, divisor.value), recipe.place("largest").load(DOUBLE)
        usual = Real(code, code.call("llvm.fabs.f64", mean, result=DOUBLE)) < Real(code, largest)
        with code.when(~usual | (Record(Report, self.report).problems != 0), likely=False):
            self._resume(_outcome(code, total, self.report))
        self._leave(self._returned(mean))

    def _allocate(self) -> None:
        code, recipe = self.code, self.recipe
        shape, lengths = code.variable(self.sizes + recipe.groups * 8), code.words(MAX_AXES)
        with code.loop(0, recipe.allocations) as index:
            axes = shape.value[0]
            with code.loop(0, axes) as axis:
                is_batch = (axis == 0) & (recipe.length != 0)
                lengths[axis] = is_batch.choose(self.length.value, shape.value[axis + 1])
            described = self.process.array_type, objects.retained(recipe.dtype), self._int(axes)
            options = 0, 0, self._int(recipe.is_fortran), 0
            self.new[index] = array = code.call(
                self.process.new_array, *described, lengths, *options
            )
            with code.when(array == 0, likely=False):
                self._leave(array)
            shape.value += (axes + 1) * 8

    def _scales(self) -> tuple[Word, Variable]:
        """The job's scalar inputs with the mean's scale filled in, and the total's divisor."""
        code, recipe = self.code, self.recipe
        numbers = code.variable(contents(recipe.numbers))
        divisor, has_job = code.variable(DOUBLE(1)), recipe.divisor == Divisor.DENOMINATOR.value
        with code.when(has_job | (recipe.divisor == Divisor.COUNT.value)):
            divisor.value = self._count()
            with code.when(has_job):
                divisor.value = self._run(recipe.denominator, numbers.value)
            self._require_usual(divisor.value)
            length = code.call("PyBytes_Size", recipe.numbers) // 8
            copy = code.words(length)
            with code.loop(0, length) as index:
                copy[index] = numbers.value[index]
            copy[recipe.scale_position] = self.builder.fdiv(DOUBLE(1), divisor.value)
            numbers.value = copy
        return numbers.value, divisor

    def _require_usual(self, denominator: ir.Value) -> None:
        """Leave the call to Python if the mean needs a prescale, or a problem was reported."""
        usual = is_ordinary(Real(self.code, denominator), Real(self.code, self._count()))
        with self.code.when(~usual | (Record(Report, self.report).problems != 0), likely=False):
            self._resume(objects.retained(self.process.none))

    def _count(self) -> ir.Value:
        return self.builder.sitofp(self.samples.value.value, DOUBLE)

    def _run(self, job: Word, numbers: Word) -> ir.Value:
        arguments = self.process.pool, contents(job), numbers, self.arrays, self.report
        return self.code.call(self._launch, *arguments, self.samples.value, result=DOUBLE)

    def _resume(self, outcome: Word) -> None:
        with self.code.when(outcome == 0):
            self._leave(outcome)
        with self.code.when(self.length.value != self.recipe.length):
            objects.release(outcome)
            given = self.count - self.recipe.allocations
            self._leave(objects.call(self.recipe.replan, self.arrays, given))
        self.arrays[-1] = outcome
        result = objects.call(self.recipe.resume, self.arrays - 8, self.count + 1)
        objects.release(outcome)
        self._leave(result)

    def _returned(self, mean: ir.Value) -> Word:
        """The method's result, nested as by `Method.pack`. Null after an error."""
        code, recipe = self.code, self.recipe
        parts = code.words(recipe.groups + 1)
        complete = code.variable(code.word(1) == 1)
        with code.when(recipe.returns_total != 0):
            number = code.words(1)
            number.store(mean)
            with code.when(recipe.itemsize == 4):
                number.store(self.builder.fptrunc(mean, ir.FloatType()))
            parts[0] = code.call(self.process.new_scalar, number, recipe.dtype, 0)
            complete.value = parts[0] != 0
        items = code.variable(self.arrays + (self.count - recipe.results) * 8)
        with code.loop(recipe.returns_total, recipe.groups) as index:
            parts[index] = objects.bundled(items.value, self.sizes[index])
            complete.value &= parts[index] != 0
            items.value += self.sizes[index] * 8
        returned = code.variable(0)
        with code.when(complete.value):
            returned.value = objects.bundled(parts, recipe.groups)
        with code.loop(0, recipe.groups) as index:
            objects.release(parts[index])
        return returned.value

    def _leave(self, result: Word) -> None:
        with self.code.loop(0, self.recipe.allocations) as index:
            objects.release(self.new[index])
        self.code.leave(result)

    def _int(self, word: Word) -> ir.Value:
        return self.builder.trunc(word.value, INT)
