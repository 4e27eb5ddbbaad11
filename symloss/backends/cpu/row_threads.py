"""Sharing the loops over one long row among threads.

Each such loop is a function of its own, which claims tasks until none is left. Results do not
depend on who runs which.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from llvmlite import ir

from symloss.backends.cpu import threads
from symloss.backends.cpu.code import INT, VOID, Code, Record, Word, WordLike, raw
from symloss.backends.cpu.records import Share
from symloss.system.float_mode import ENVIRONMENT_WORDS

# The room for the widest vector.
VECTOR_WORDS = 16


class _Tasks(NamedTuple):
    """Its arguments follow it."""

    total: int
    # The first that no thread has claimed.
    unclaimed: int


# Writes one task, given the function, the task's number, and the arguments.
type Body = Callable[[Code, Word, list[Any]], None]


class RowThreads:
    def __init__(self, code: Code, chunk: Record) -> None:
        self._code, self._chunk = code, chunk
        self._together = _write_together(code.function.module, code.function.name)

    def run(
        self, seats: Word, tasks: WordLike, arguments: Sequence[Word | ir.Value], body: Body
    ) -> None:
        code = self._code
        address = code.words(len(_Tasks._fields) + VECTOR_WORDS * len(arguments))
        record = Record(_Tasks, address)
        record.total, record.unclaimed = tasks, 0
        for index, argument in enumerate(arguments):
            _place(address, index).store(argument)
        function, shared = self._function(arguments, body), code.words(len(Share._fields))
        share = Record(Share, shared)
        share.work, share.job = code.address_of(function.function), address
        with code.either(seats > 1) as (several, one):
            with several:
                code.call(self._together, shared, self._chunk.pool, seats, result=VOID)
            with one:
                code.call(function, shared, 0, result=VOID)

    def _function(self, like: Sequence[Word | ir.Value], body: Body) -> Code:
        module = self._code.function.module
        code = Code(module, module.get_unique_name(self._code.function.name + "_task"), 2, VOID)
        address = Record(Share, code.arguments[0]).job
        record = Record(_Tasks, address)
        loaded = (_place(address, i).load(raw(x).type) for i, x in enumerate(like))
        arguments = [
            Word(code, value) if isinstance(x, Word) else value
            for x, value in zip(like, loaded, strict=True)
        ]
        task = code.variable(record.place("unclaimed").atomic("add", 1))
        with code.repeat(lambda: task.value < record.total):
            body(code, task.value, arguments)
            task.value = record.place("unclaimed").atomic("add", 1)
        code.leave()
        return code


def _write_together(module: ir.Module, prefix: str) -> Code:
    """`together(share, pool, seats)` runs the share's work on so many threads."""
    worker, code = threads.write_worker(module, prefix), Code(module, prefix + "together", 3, VOID)
    address, pool, seats = code.arguments
    share = Record(Share, address)
    share.environment = code.words(ENVIRONMENT_WORDS)
    code.call("fegetenv", share.environment, result=INT)
    threads.work_together(code, pool, address, threads.start_workers(code, pool, worker, seats))
    code.leave()
    return code


def _place(address: Word, index: int) -> Word:
    return address + 8 * (len(_Tasks._fields) + VECTOR_WORDS * index)
