"""The floating-point mode that all of symloss assumes: subnormals kept, and rounding to nearest.

`torch.set_flush_denormal`, or loading a library built with `-ffast-math`, changes a thread's mode.
"""

import contextlib
import ctypes
import functools
import struct
import sys
from collections.abc import Iterator

# Room for C's fenv_t.
ENVIRONMENT_WORDS = 32
# The bits of two float64s and of their sum, which all three have only in the default mode:
# twice the smallest subnormal, and ±(1 + 0.75 eps).
PROBES = (
    (1, 1, 2),
    (0x3FF0 << 48, 0x3CA8 << 48, 0x3FF0 << 48 | 1),
    (0xBFF0 << 48, 0xBCA8 << 48, 0xBFF0 << 48 | 1),
)
_OPERANDS = [struct.unpack("2d", struct.pack("2Q", a, b)) for a, b, _ in PROBES]
_SUMS = struct.pack("3Q", *(total for _, _, total in PROBES))
# What FE_DFL_ENV points to in Windows' C library.
_WINDOWS_DEFAULT = (ctypes.c_uint32 * 2)(0x3F00003F, 0)


@contextlib.contextmanager
def default_float_mode() -> Iterator[None]:
    """This thread computes in the default mode, and gets its own back. It is a decorator too."""
    if _is_default():
        yield
        return
    own = (ctypes.c_int64 * ENVIRONMENT_WORDS)()
    _c_library().fegetenv(own)
    try:
        _c_library().fesetenv(ctypes.c_void_p(default_environment()))
        yield
    finally:
        _c_library().fesetenv(own)


def default_environment() -> int:
    """C's FE_DFL_ENV."""
    if sys.platform == "darwin":
        return ctypes.addressof(ctypes.c_char.in_dll(_c_library(), "_FE_DFL_ENV"))
    return ctypes.addressof(_WINDOWS_DEFAULT) if sys.platform == "win32" else -1


def _is_default() -> bool:
    return struct.pack("3d", *[a + b for a, b in _OPERANDS]) == _SUMS


@functools.cache
def _c_library() -> ctypes.CDLL:
    return ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
