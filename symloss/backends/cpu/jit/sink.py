"""A sink: two words on the stack of a user's function, where an error waits until it can be raised.

The first takes a ticket from the runner. The second takes an exception from a worker of `prange`,
which Numba itself would drop without a word.
"""

from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import callconv, cgutils
from numba.extending import intrinsic

from symloss.backends.cpu.code import WORD
from symloss.backends.cpu.jit.runner import error_for
from symloss.system.internals import require_members

require_members("numba", callconv, "excinfo_ptr_t", "RETCODE_USEREXC", "RETCODE_NONE")
require_members("numba", callconv.CPUCallConv, "_get_excinfo_argument", "check_try_status")

# Part of the name of each function that Numba makes of the body of a `prange`.
_WORKER = "numba_parfor_gufunc"


class Ticket(Exception):
    """Numba raises an exception by calling its class. This one answers with the stored error."""

    def __new__(cls, ticket: int) -> BaseException:  # type: ignore[misc]
        return error_for(ticket)


@numba.njit
def _raise_ticket(ticket: int) -> None:
    raise Ticket(ticket)


@intrinsic
def new_sink(typing: Any) -> Any:
    def write(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        sink = builder.ptrtoint(cgutils.alloca_once(builder, WORD, size=2), WORD)
        for index in range(2):
            builder.store_atomic(WORD(0), _word(builder, sink, index), "release", 8)
        return sink

    return types.intp(), write


@intrinsic
def raise_from(typing: Any, sink: Any) -> Any:
    """Leave the function with the sink's error, if it holds one."""

    def write(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        def leave(exception: ir.Value) -> None:
            builder.store(exception, context.call_conv._get_excinfo_argument(builder.function))
            builder.ret(callconv.RETCODE_USEREXC)

        ticket, exception = (
            builder.load_atomic(_word(builder, arguments[0], i), "acquire", 8) for i in range(2)
        )
        with builder.if_then(cgutils.is_not_null(builder, ticket), likely=False):
            status, _ = _call(context, builder, _raise_ticket, (types.intp,), [ticket])
            leave(status.excinfoptr)
        with builder.if_then(cgutils.is_not_null(builder, exception), likely=False):
            leave(builder.inttoptr(exception, callconv.excinfo_ptr_t))
        return context.get_dummy_value()

    return types.none(types.intp), write


def catching(function: numba.core.dispatcher.Dispatcher) -> Any:
    """`catching(f)(sink, *arguments)` calls `f`. A worker leaves its exception in the sink."""

    @intrinsic
    def call(typing: Any, *given: Any) -> Any:
        called = typing.resolve_function_type(types.Dispatcher(function), given[1:], {})

        def write(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
            convention = context.call_conv
            sink, *values = cgutils.unpack_tuple(builder, arguments[0])
            status, result = _call(context, builder, function, called.args, values)
            with builder.if_then(status.is_error, likely=False):
                if _WORKER in builder.function.name:
                    is_uncaught = builder.not_(convention.check_try_status(builder).in_try)
                    with builder.if_then(builder.and_(status.is_user_exc, is_uncaught)):
                        exception = builder.ptrtoint(status.excinfoptr, WORD)
                        builder.store_atomic(exception, _word(builder, sink, 1), "release", 8)
                        builder.ret(callconv.RETCODE_NONE)
                convention.return_status_propagate(builder, status)
            return result

        return called.return_type(types.StarArgTuple.from_types((types.intp, *called.args))), write

    return call


def _call(context: Any, builder: ir.IRBuilder, function: Any, given: Any, values: Any) -> Any:
    """Call a Numba function for these types. Return its status and result; raise nothing."""
    function.compile(given)
    compiled = function.overloads[given]
    context.add_linking_libs([compiled.library])
    return context.call_internal_no_propagate(builder, compiled.fndesc, compiled.signature, values)


def _word(builder: ir.IRBuilder, sink: ir.Value, index: int) -> ir.Value:
    return builder.inttoptr(builder.add(sink, WORD(8 * index)), WORD.as_pointer())
