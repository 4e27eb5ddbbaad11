"""XLA's foreign function interface in ctypes, so that no C compiler is needed.

The structs are the leading fields of those in jaxlib's `xla/ffi/api/c_api.h`. XLA only ever appends
to them within a major version, and refuses a handler of another.
"""

import ctypes
import math
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import Any

import jax
import numpy as np

from symloss.errors import SymlossError
from symloss.system.internals import immortal

_VERSION = 0, 3
_METADATA = 1
_INVALID_ARGUMENT, _INTERNAL = 3, 13
_NAMES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64"
_DTYPES = dict(enumerate(map(np.dtype, _NAMES.split()), start=1))
# Any buffer fits in this, so one type serves for all.
_Memory = ctypes.c_char * (1 << 56)


def _struct(**fields: Any) -> Any:
    return type("Struct", (ctypes.Structure,), {"_fields_": list(fields.items())})


def _versioned(**fields: Any) -> Any:
    return _struct(struct_size=c_size_t, extension=c_void_p, **fields)


_Version = _versioned(major=c_int, minor=c_int)
_Metadata = _struct(struct_size=c_size_t, version=_Version, traits=ctypes.c_uint32)
_Extension = _struct(struct_size=c_size_t, type=c_int, next=c_void_p, metadata=POINTER(_Metadata))
_NewError = _versioned(message=c_char_p, code=c_int)
_Api = _versioned(
    version=_Version, internal=c_void_p, new_error=ctypes.CFUNCTYPE(c_void_p, POINTER(_NewError))
)
_Buffer = _versioned(dtype=c_int, data=c_size_t, rank=c_int64, shape=POINTER(c_int64))
_Buffers = _versioned(size=c_int64, types=c_void_p, items=POINTER(c_size_t))
_Scalar = _struct(dtype=c_int, value=POINTER(c_int64))
_Attributes = _versioned(
    size=c_int64, types=c_void_p, names=c_void_p, items=POINTER(POINTER(_Scalar))
)
_Frame = _versioned(
    api=POINTER(_Api),
    context=c_void_p,
    stage=c_int,
    arguments=_Buffers,
    results=_Buffers,
    attributes=_Attributes,
)


def register(name: str, run: Callable[[int, list[np.ndarray], list[np.ndarray]], None]) -> None:
    """Make `run(key, arguments, results)` a target, where `key` is its one attribute, an int64.

    The arrays are XLA's own buffers, and last only as long as the call.
    """

    @ctypes.CFUNCTYPE(c_void_p, c_size_t)
    def handle(address: int) -> int | None:
        frame = _Frame.from_address(address)
        try:
            if (
                frame.extension
                and (query := _Extension.from_address(frame.extension)).type == _METADATA
            ):
                metadata = query.metadata[0]
                metadata.version.major, metadata.version.minor, metadata.traits = *_VERSION, 0
            else:
                key = frame.attributes.items[0][0].value[0]
                run(key, _arrays(frame.arguments), _arrays(frame.results))
        except BaseException as error:
            # ctypes would print the exception, and XLA would go on with unwritten results.
            is_users = isinstance(error, SymlossError)
            message = (str(error) if is_users else repr(error)).encode(errors="replace")
            code = _INVALID_ARGUMENT if is_users else _INTERNAL
            return frame.api[0].new_error(_NewError(ctypes.sizeof(_NewError), None, message, code))
        return None

    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(immortal(handle)), platform="cpu")


def _arrays(buffers: Any) -> list[np.ndarray]:
    arrays = []
    for address in buffers.items[: buffers.size]:
        buffer = _Buffer.from_address(address)
        shape = buffer.shape[: buffer.rank]
        memory = _Memory.from_address(buffer.data) if math.prod(shape) else None
        arrays.append(np.ndarray(shape, _DTYPES[buffer.dtype], memory))
    return arrays
