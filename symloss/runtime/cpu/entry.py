"""The functions that Python calls: built-ins in machine code, as ctypes is slow to call."""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from symloss.runtime.cpu import threads
from symloss.runtime.cpu.code import DOUBLE, VOID, WORD, Code, Record, Word
from symloss.runtime.cpu.compile import immortal, load
from symloss.runtime.cpu.driver import Total, each_operand, first_task, write_work
from symloss.runtime.cpu.records import CACHE_LINE, MAX_UNRESOLVED, Job, Problem, Report, Share

_HEAD = object.__basicsize__
_BYTES_DATA = bytes.__basicsize__ - 1
_METH_FASTCALL = 0x80
_MAX_LAYOUT_WORDS = 256
_LARGEST_ITEMSIZE = 8
# NumPy's flags.
_CONTIGUOUS, _WRITEABLE = 0x3, 0x400


class _Array(NamedTuple):
    """The fields of NumPy's PyArrayObject, after the object's head."""

    data: int
    ndim: int
    shape: int
    strides: int
    base: int
    dtype: int
    flags: int


class _Process(NamedTuple):
    """Addresses that differ from one process to the next, so cannot be in cached code."""

    array_type: int
    float_type: int
    int_type: int
    str_type: int
    none_type: int
    pool: int


class EntryPoints(NamedTuple):
    # describe(*arguments): bytes that are equal for arguments of equal layout, or else empty.
    describe: Callable[..., bytes]
    # run(job, numbers, *arrays): the sum of the terms, or a `Report` as bytes.
    run: Callable[..., Any]
    # apart(count, *arguments): whether the last `count` arrays are plainly safe to write.
    apart: Callable[..., bool]


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@functools.cache
def entry_points() -> EntryPoints:
    addresses = load("entry points", _write)
    types = (np.ndarray, float, int, str, type(None))
    words = _Process(*map(id, types), pool=ctypes.addressof(threads.POOL))  # type: ignore[misc]
    process = struct.pack(f"{len(words)}q", *words)
    prototype = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    new_builtin = prototype(("PyCFunction_NewEx", ctypes.pythonapi))

    def builtin(name: str) -> Callable[..., Any]:
        definition = immortal(_MethodDef(name.encode(), addresses(name), _METH_FASTCALL, None))
        return new_builtin(ctypes.addressof(definition), process, None)

    return EntryPoints(*map(builtin, EntryPoints._fields))


def _write(module: ir.Module, prefix: str, avx512: bool) -> None:
    _write_describe(Code(module, prefix + "describe", 3, WORD))
    _write_apart(Code(module, prefix + "apart", 3, WORD))
    work = write_work(module, prefix)
    worker = threads.write_worker(module, prefix, work)
    _write_run(Code(module, prefix + "run", 3, WORD), work, worker)


def _write_describe(code: Code) -> None:
    """Arrays count by dtype, shape and strides, numbers by value, strings and None by identity."""
    own, arguments, count = code.arguments
    process = Record(_Process, own + _BYTES_DATA)
    layout, length = code.words(_MAX_LAYOUT_WORDS), code.variable(0)
    overflow = code.words(1)

    def append(word: Any) -> None:
        layout[length.value] = word
        length.value += 1

    def give_up_when(condition: Word) -> None:
        with code.when(condition, likely=False):
            code.leave(code.call("PyBytes_FromStringAndSize", layout, 0))

    with code.loop(0, count) as index:
        argument = arguments[index]
        type = (argument + _HEAD)[-1]
        give_up_when(length.value + 2 > _MAX_LAYOUT_WORDS)
        with code.either(type == process.array_type) as (is_array, is_not):
            with is_array:
                array = Record(_Array, argument + _HEAD)
                ndim = array.ndim & 0xFF
                give_up_when(length.value + 2 + 2 * ndim > _MAX_LAYOUT_WORDS)
                append(ndim)
                # The dtype's kind, character, byte order and number.
                append((array.dtype + _HEAD)[1])
                with code.loop(0, ndim) as axis:
                    append(array.shape[axis])
                    append(array.strides[axis])
            with is_not:
                value, known = code.variable(argument), (type == process.str_type)
                known |= (type == process.none_type) | (type == process.float_type)
                give_up_when(~known & (type != process.int_type))
                with code.when(type == process.float_type):
                    value.value = (argument + _HEAD)[0]
                with code.when(type == process.int_type):
                    overflow[0] = 0
                    value.value = code.call("PyLong_AsLongLongAndOverflow", argument, overflow)
                    give_up_when(overflow[0] != 0)
                append(type)
                with code.when(type != process.none_type):
                    append(value.value)
    code.leave(code.call("PyBytes_FromStringAndSize", layout, length.value * 8))


def _write_apart(code: Code) -> None:
    """They must be contiguous and writable, and lie clear of every array before them."""
    own, arguments, count = code.arguments
    array_type = Record(_Process, own + _BYTES_DATA).array_type
    safe = code.variable(code.word(1) == 1)
    with code.loop(count - code.call("PyLong_AsLongLong", arguments[0]), count) as index:
        out = Record(_Array, arguments[index] + _HEAD)
        safe.value &= ((out.flags & _CONTIGUOUS) != 0) & ((out.flags & _WRITEABLE) != 0)
        low, high = _extent(code, out)
        with code.loop(1, index) as other, code.when((arguments[other] + _HEAD)[-1] == array_type):
            other_low, other_high = _extent(code, Record(_Array, arguments[other] + _HEAD))
            safe.value &= (high <= other_low) | (other_high <= low)
    code.leave(code.call("PyBool_FromLong", safe.value.choose(1, 0)))


def _extent(code: Code, array: Record) -> tuple[Word, Word]:
    low, high = code.variable(array.data), code.variable(array.data + _LARGEST_ITEMSIZE)
    with code.loop(0, array.ndim & 0xFF) as axis:
        span = (array.shape[axis] - 1) * array.strides[axis]
        low.value += span.at_most(0)
        high.value += (span > 0).choose(span, 0)
    return low.value, high.value


def _write_run(code: Code, work: Code, worker: Code) -> None:
    own, arguments, _ = code.arguments
    pool = Record(_Process, own + _BYTES_DATA).pool
    address = code.words(len(Share._fields))
    share = Record(Share, address)
    share.job, share.numbers = arguments[0] + _BYTES_DATA, arguments[1] + _BYTES_DATA
    job = Record(Job, share.job)
    share.tasks = (job.stop - job.start + job.task - 1) // job.task
    share.bases, share.sums = code.words(job.operands), code.words(share.tasks)
    share.cursors = code.words(job.threads * (CACHE_LINE // 8))
    share.report = code.words(len(Report._fields) + MAX_UNRESOLVED)
    report = Record(Report, share.report)
    report.problems = report.unresolved = 0
    with each_operand(code, share.job) as (index, operand):
        share.bases[index] = operand.address
        with code.when(operand.source >= 0):
            share.bases[index] = Record(_Array, arguments[operand.source + 2] + _HEAD).data
    with code.loop(0, job.threads) as thread:
        (share.cursors + thread * CACHE_LINE).store(first_task(share, thread))

    seats = threads.start_workers(code, pool, worker, job.threads)
    thread_state = code.variable(0)
    with code.when(job.releases_gil != 0):
        thread_state.value = code.call("PyEval_SaveThread")
    threads.work_together(code, pool, work, address, seats)
    with code.when(job.releases_gil != 0):
        code.call("PyEval_RestoreThread", thread_state.value, result=VOID)

    with code.when((report.problems & Problem.NO_MEMORY.value) != 0):
        code.leave(code.call("PyErr_NoMemory"))
    total = Total(code)
    with code.loop(0, share.tasks) as task:
        total.add((share.sums + task * 8).load(DOUBLE))
    with code.when(report.problems == 0):
        code.leave(code.call("PyFloat_FromDouble", total.value))
    report.total = total.value
    words = report.unresolved.at_most(MAX_UNRESOLVED) + len(Report._fields)
    code.leave(code.call("PyBytes_FromStringAndSize", share.report, words * 8))
