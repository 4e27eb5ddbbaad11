"""The memory floor: a call that allocates, reads and writes what a cell must, and does no more."""

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from symloss.ir.methods import METHODS

_LINE = 64
_LOOKAHEAD = 2048
# Streams advance together, as in one fused loop: this many lines of the longest at a time.
_STEP = 8


@intrinsic
def _touch(typing_context, address, write):
    """Read or write the cache line at this address, and ask for one further on."""

    def generate(context, builder, signature, arguments):
        number, pointer = ir.IntType(32), ir.PointerType()
        line = ir.VectorType(number, _LINE // 4)
        here = builder.inttoptr(arguments[0], pointer)
        ahead = builder.inttoptr(builder.add(arguments[0], arguments[0].type(_LOOKAHEAD)), pointer)
        kind = ir.FunctionType(ir.VoidType(), [pointer, number, number, number])
        prefetch = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        builder.call(prefetch, [ahead, number(0), number(3), number(1)])
        with builder.if_else(arguments[1]) as (writing, reading):
            with writing:
                builder.store(line([1] * line.count), here, align=_LINE)
            with reading:
                # Atomic, or the compiler would drop a load whose value nobody uses.
                builder.load_atomic(here, "monotonic", 4, typ=number)

    return numba.void(numba.int64, numba.boolean), generate


@numba.njit
def _move(streams, part, parts):
    """A stream is (address, bytes, whether it is written)."""
    cursors = (streams[:, 0] + streams[:, 1] * part // parts + _LINE - 1) & -_LINE
    ends = (streams[:, 0] + streams[:, 1] * (part + 1) // parts) & -_LINE
    steps = max((ends - cursors).max() // (_LINE * _STEP), 0) + 1
    strides = ((ends - cursors) // (steps * _LINE) + 1) * _LINE
    for _ in range(steps):
        for stream in range(len(streams)):
            stop = min(cursors[stream] + strides[stream], ends[stream])
            for address in range(cursors[stream], stop, _LINE):
                _touch(address, streams[stream, 2] != 0)
            cursors[stream] = stop


@numba.njit(parallel=True)
def _move_in_threads(streams, threads):
    for part in numba.prange(threads):
        _move(streams, np.int64(part), threads)


@numba.njit
def _run(streams, threads, *outputs):
    for index, output in enumerate(outputs):
        streams[index, 0], streams[index, 1] = output.ctypes.data, output.size
    if threads == 1:
        _move(streams, 0, 1)
    else:
        _move_in_threads(streams, threads)


def floor(data):
    """Of a row that is only picked from, one cache line counts."""
    arrays = [*data.arrays, *data.vector, *([] if data.weight is None else [data.weight])]
    picked = data.cell.loss == "nll"
    inputs = [
        (x.ctypes.data, min(x.nbytes, len(x) * _LINE) if picked else x.nbytes, 0) for x in arrays
    ]
    count = len(METHODS[data.cell.method].derivatives) * data.wrt
    sizes = [data.arrays[0].nbytes] * count or [0]
    streams = np.array([(0, size, 1) for size in sizes] + inputs)
    threads = data.cell.threads if streams[:, 1].sum() > 400_000 else 1
    return lambda: _run(streams, threads, *[np.empty(size, np.uint8) for size in sizes])
