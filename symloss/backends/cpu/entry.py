"""The machine code that Python calls, wrapped as built-in functions, as ctypes calls are slow."""

import ctypes
import functools
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from symloss.backends.cpu import layouts, team, threads
from symloss.backends.cpu.code import DOUBLE, WORD, Code
from symloss.backends.cpu.compile import Addresses, load
from symloss.backends.cpu.launch import Completion, write_launch, write_run
from symloss.backends.cpu.objects import Process
from symloss.backends.cpu.task_loop import write_work
from symloss.system import internals
from symloss.system.cores import Team
from symloss.system.float_mode import default_environment


class EntryPoints(NamedTuple):
    # describe(*arguments): a key for their dtypes, shapes, strides and options; b"" if it has none.
    describe: Callable[..., bytes]
    # The same, but batches of nearly equal length get the same key.
    describe_loosely: Callable[..., bytes]
    # dispatch(plans, prepare, *arguments): call the plan under their key, or else `prepare`.
    dispatch: Callable[..., Any]
    # apart(count, *arguments): whether the last `count` are writable and overlap no other array.
    apart: Callable[..., bool]
    # run(job, numbers, *arrays): the sum of the terms, or a `Report` as bytes.
    run: Callable[..., Any]
    # complete(recipe, keep_alive, *arguments): allocate, run, and return the method's result.
    complete: Callable[..., Any]


@functools.cache
def entry_points() -> EntryPoints:
    internals.check_object_layouts()
    return _builtins(load("entry points", _write, _check))


def _check(addresses: Addresses) -> None:
    from symloss.backends.cpu.selfcheck.whole_calls import check_whole_calls

    check_whole_calls(_builtins(addresses))


def _builtins(addresses: Addresses) -> EntryPoints:
    process = struct.pack(f"{len(Process._fields)}q", *_process())
    return EntryPoints(
        *(internals.new_builtin(name, addresses(name), process) for name in EntryPoints._fields)
    )


def _process() -> Process:
    new_array, new_scalar = internals.numpy_constructors()
    return Process(
        array_type=id(np.ndarray),
        float_type=id(float),
        int_type=id(int),
        str_type=id(str),
        none_type=id(type(None)),
        team_type=id(Team),
        none=id(None),
        new_array=new_array,
        new_scalar=new_scalar,
        pool=ctypes.addressof(threads.POOL),
        default_environment=default_environment(),
    )


def _write(module: ir.Module, prefix: str, avx512: bool) -> None:
    describe, describe_loosely, dispatch, apart, run, complete = (
        Code(module, prefix + name, 3, WORD) for name in EntryPoints._fields
    )
    layouts.write_describe(describe, loosely=False)
    layouts.write_describe(describe_loosely, loosely=True)
    layouts.write_dispatch(dispatch, describe, describe_loosely)
    layouts.write_apart(apart)
    work = write_work(module, prefix)
    launch = Code(module, prefix + "launch", 6, DOUBLE)
    worker, member = (
        threads.write_worker(module, prefix),
        team.write_member(module, prefix, work),
    )
    write_launch(launch, work, worker, member)
    write_run(run, launch)
    Completion(complete, launch).write()
