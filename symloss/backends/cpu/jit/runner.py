"""One sample through the blocks: the fast path, the general one, twice the precision, and Arb.

Machine code does this without the GIL. It calls Python to compile a block that is missing, for Arb,
and to word an error. An error becomes a ticket, which is left in a word called the sink.
"""

import copy
import ctypes
import enum
import functools
import itertools
import struct
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from symloss.backends.cpu import block
from symloss.backends.cpu.code import DOUBLE, POINTER, VOID, WORD, Code, Record, Word
from symloss.backends.cpu.compile import Addresses, load
from symloss.backends.cpu.reading import Reading
from symloss.backends.cpu.records import Chunk, Problem, View
from symloss.backends.cpu.row_loops import Direction, direction_for
from symloss.backends.versions import Version
from symloss.calls.argument_checks import Call
from symloss.calls.invalid_values import first_offender
from symloss.ir.signature import LABEL, Array, Parameter
from symloss.passes.fast_path import fast_path
from symloss.passes.program import IGNORING, SCALES
from symloss.passes.scaling import Scales
from symloss.passes.validation import WEIGHT
from symloss.system.cache import BUILDING
from symloss.system.float_mode import default_float_mode
from symloss.system.internals import immortal

# The tickets of errors that Python had no chance to store.
_INTERRUPTED, _NO_MEMORY = -1, -2
# Numba code may catch an error unseen, so the latest are kept whether or not they were raised.
_KEPT_ERRORS = 256
_ERRORS: dict[int, BaseException] = {}
_TICKETS = itertools.count(1)
# A lone row has no neighbours to fill a vector with, so it takes the loops of long rows.
_LONG_ROW = 1 << 30

# `help(step, addresses, columns, answer)`, where the answer is 0 or a ticket.
HELP = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)
# `run(site, first step, addresses, columns, sink)` returns whether it failed.
RUN = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 6)


class Step(enum.IntEnum):
    """What a sample needs next. The first three are blocks."""

    FAST = 0
    GENERAL = 1
    WIDE = 2
    ARB = 3
    REFUSE = 4
    DONE = 5


class Site(NamedTuple):
    """All that `run` knows of a method with its parameters. The first two are functions."""

    run: int
    help: int
    numbers: int
    # A `Slot` for each block.
    slots: int
    # A `Steps` for each operand: the program's arrays, the value, and the derivatives.
    steps: int
    operands: int


class Slot(NamedTuple):
    # The block, or 0 until it is compiled.
    address: int
    # It needs `scratch * (columns + width)` bytes.
    scratch: int
    width: int


class Steps(NamedTuple):
    """A `View`'s sample step is `fixed + for_each_column * columns`."""

    fixed: int
    for_each_column: int
    column_step: int


def error_for(ticket: int) -> BaseException:
    if ticket < 0:
        return MemoryError() if ticket == _NO_MEMORY else KeyboardInterrupt()
    lost = RuntimeError("a sample failed, and the errors of later samples have replaced its own")
    # Numba asks twice, and what it raises gains a traceback that holds the user's arrays.
    return copy.copy(_ERRORS.get(ticket, lost))


class Runner:
    """Runs samples with the dtype and the parameters of `call`. Users' code holds its address."""

    def __init__(self, version: Version, call: Call) -> None:
        self.version, self.call, program = version, call, version.program
        values = [Array("[value]", WEIGHT.domain)] * call.method.has_value
        self.outputs = values + call.method.differentiated(call.signature)
        self.operands = [*program.arrays, *self.outputs]
        self.reading = Reading(direction_for(program, _LONG_ROW))
        named = dict.fromkeys(SCALES, 1.0) | {IGNORING: call.ignored is not None} | call.numbers
        self.numbers = [float(named[name]) for name in program.numbers]
        packed = struct.pack(f"q{len(self.numbers)}d", call.ignored or 0, *self.numbers)
        self._slots = np.zeros((Step.ARB, len(Slot._fields)), np.int64)
        steps = np.array([self._steps(x) for x in self.operands], np.int64)
        self._tables = np.frombuffer(packed, np.int64), self._slots, steps
        self._callback = HELP(self._help)
        functions = _compiled_run(), address_of(self._callback)
        tables = (x.ctypes.data for x in self._tables)
        self._site = np.array([*functions, *tables, len(self.operands)], np.int64)
        self.site = immortal(self)._site.ctypes.data

    def dtype_of(self, operand: Array | Parameter) -> np.dtype:
        return np.dtype(np.int64) if operand.domain == LABEL else self.call.dtype

    def _steps(self, operand: Array | Parameter) -> Steps:
        size = self.dtype_of(operand).itemsize
        if isinstance(operand, Parameter) or operand == WEIGHT:
            return Steps(0, 0, size)
        is_along = operand.vector and self.reading.direction is Direction.ALONG
        return Steps(0, size, size) if is_along else Steps(size, 0, size)

    def _help(self, step: int, addresses: int, columns: int, answer: int) -> None:
        ticket = 0
        try:
            with BUILDING, default_float_mode():
                if step < Step.ARB:
                    self._compile(step)
                else:
                    self._finish(step, self._arrays_at(addresses, columns), columns)
        except BaseException as error:
            # Its frames hold views of the caller's stack.
            _ERRORS[ticket := next(_TICKETS)] = error.with_traceback(None)
            _ERRORS.pop(ticket - _KEPT_ERRORS, None)
        ctypes.c_int64.from_address(answer).value = ticket

    def _compile(self, step: int) -> None:
        program = self.version.wide if step == Step.WIDE else self.version.program
        compiled = block.compiled(
            fast_path(program) if step == Step.FAST else program, self.reading
        )
        lanes = 1 if self.reading.direction is Direction.ALONG else compiled.width
        # Other threads take the address to mean that the slot is ready.
        self._slots[step, 1:] = compiled.scratch * lanes, compiled.width
        self._slots[step, 0] = compiled.address

    def _arrays_at(self, addresses: int, columns: int) -> list[np.ndarray]:
        places = (ctypes.c_int64 * len(self.operands)).from_address(addresses)
        return [
            np.ctypeslib.as_array(
                ctypes.cast(place, ctypes.POINTER(np.ctypeslib.as_ctypes_type(self.dtype_of(x)))),
                (columns,) if x.vector else (),
            )
            for x, place in zip(self.operands, places, strict=True)
        ]

    def _finish(self, step: int, arrays: list[np.ndarray], columns: int) -> None:
        given = {x.name: y for x, y in zip(self.version.program.arrays, arrays, strict=False)}
        call = replace(self.call, arrays=self.call.arrays | given, columns=columns)
        if step == Step.REFUSE:
            raise first_offender(call)
        from symloss.calls.recompute import recompute_in_arb

        recompute_in_arb(self.version.formula, call, Scales(), [0], arrays[len(given) :])


def address_of(callback: Any) -> int:
    return ctypes.cast(callback, ctypes.c_void_p).value or 0


def write_call(
    builder: ir.IRBuilder,
    site: ir.Value,
    first: Step,
    operands: Sequence[ir.Value],
    columns: ir.Value,
    sink: ir.Value,
) -> ir.Value:
    """Call `run` on pointers to the operands. The result is whether it failed."""
    with builder.goto_entry_block():
        addresses = builder.alloca(WORD, len(operands))
    for index, pointer in enumerate(operands):
        builder.store(builder.ptrtoint(pointer, WORD), builder.gep(addresses, [WORD(index)]))
    signature = ir.FunctionType(WORD, [WORD] * 5).as_pointer()
    run = builder.load(builder.inttoptr(site, signature.as_pointer()))
    arguments = site, WORD(first.value), builder.ptrtoint(addresses, WORD), columns, sink
    return builder.icmp_signed("!=", builder.call(run, arguments), WORD(0))


def spilled(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    """A pointer to a copy of a number on the stack."""
    with builder.goto_entry_block():
        pointer = builder.alloca(value.type)
    builder.store(value, pointer)
    return pointer


@functools.cache
def _compiled_run() -> int:
    def check(addresses: Addresses) -> None:
        from symloss.backends.cpu.selfcheck.one_sample import check_run

        check_run(addresses("run"))

    return load("one sample", _write_run, check)("run")


def _write_run(module: ir.Module, prefix: str, avx512: bool) -> None:
    code = Code(module, prefix + "run", 5, WORD)
    site, first, addresses, columns, sink = Record(Site, code.arguments[0]), *code.arguments[1:]
    chunk_address, answer = code.words(len(Chunk._fields)), code.words(1)
    chunk = Record(Chunk, chunk_address)
    chunk.views, chunk.numbers = code.words(site.operands * len(View._fields)), site.numbers
    chunk.samples, chunk.columns, chunk.group, chunk.flagged = 1, columns, 1, code.words(1)
    chunk.row_threads = 1
    with code.loop(0, site.operands) as index:
        view, steps = Record(View, chunk.views, index), Record(Steps, site.steps, index)
        view.address, view.column_step, view.upcoming = addresses[index], steps.column_step, 0
        view.sample_step = steps.fixed + steps.for_each_column * columns

    def fail_if(failed: Word, ticket: Word | int) -> None:
        with code.when(failed, likely=False):
            sink.exchange(0, ticket)
            code.leave(1)

    def ask_python(step: Word) -> None:
        # One error is enough, and a loop may have a million more samples like it.
        fail_if(sink.atomic_load() != 0, 0)
        answer[0] = _INTERRUPTED
        code.call(site.help, step, addresses, columns, answer, result=VOID)
        fail_if(answer[0] != 0, answer[0])

    step = code.variable(first)
    with code.repeat(lambda: step.value < Step.ARB.value):
        slot = Record(Slot, site.slots, step.value)
        with code.when(slot.place("address").atomic_load() == 0, likely=False):
            ask_python(step.value)
        size, chunk.scratch = slot.scratch * (columns + slot.width), 0
        with code.when(size != 0):
            chunk.scratch = code.address_of(code.call("malloc", size, result=POINTER))
            fail_if(chunk.scratch == 0, _NO_MEMORY)
        code.call(slot.address, chunk_address, result=DOUBLE)
        with code.when(size != 0):
            code.call("free", chunk.scratch.pointer, result=VOID)
        wider = (step.value == Step.WIDE.value).choose(Step.ARB.value, Step.WIDE.value)
        if_valid = (chunk.flagged_count != 0).choose(wider, Step.DONE.value)
        if_taken = (chunk.problems != 0).choose(Step.REFUSE.value, if_valid)
        is_special = chunk.problems == Problem.NEEDS_GENERAL.value
        step.value = is_special.choose(Step.GENERAL.value, if_taken)
    with code.when(step.value != Step.DONE.value, likely=False):
        ask_python(step.value)
    code.leave(0)
