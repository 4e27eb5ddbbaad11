"""All that the CPU backend assumes of the insides of CPython, NumPy and Numba, and its tests.

Machine code cannot include C headers, so it reads arrays by offset, as NumPy's macros do. Numba has
no public way to turn LLVM IR into an object file. Each assumption is tested before its first use in
a process, and a false one raises `PlatformError`.
"""

import contextlib
import ctypes
import functools
import importlib
import platform
import sys
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from symloss.errors import PlatformError

# The size of a PyObject, whose last word is its type.
OBJECT_HEAD = object.__basicsize__
TYPE_OFFSET = OBJECT_HEAD - 8
# What the macro PyBytes_AS_STRING adds. A tiny call would notice calls of PyBytes_AsString.
BYTES_OFFSET = bytes.__basicsize__ - 1


class ArrayFields(NamedTuple):
    """The words of NumPy's PyArrayObject that follow the PyObject."""

    data: int
    # A C int, so only the bits of `NDIM_MASK` are meaningful.
    ndim: int
    shape: int
    strides: int
    base: int
    dtype: int
    flags: int


NDIM_MASK = 0xFF
MAX_AXES = 64
# Among an array's flags: contiguous in either order, and writable.
CONTIGUOUS, WRITEABLE = 0x3, 0x400
# The word of a PyArray_Descr that holds its kind, character, byte order and type number.
DTYPE_CODE_OFFSET = OBJECT_HEAD + 8

# NumPy keeps the slots of its C API table in place for as long as its ABI version stays the same.
_NUMPY_ABI = 0x2000000
_ABI_VERSION_SLOT, _ARRAY_TYPE_SLOT, _SCALAR_SLOT, _NEW_FROM_DESCR_SLOT = 0, 2, 60, 94
_METH_FASTCALL = 0x80

_CODEGEN_METHODS = ("create_library", "magic_tuple")
_LIBRARY_METHODS = (
    *("enable_object_caching", "create_ir_module", "add_ir_module", "finalize"),
    *("serialize_using_object_code", "get_asm_str"),
)


def require(holds: object, library: str, assumption: str) -> None:
    """Raise unless an assumption about the insides of this package, or of "python", holds."""
    if not holds:
        from importlib import metadata

        version = platform.python_version() if library == "python" else metadata.version(library)
        raise PlatformError(
            f"symloss cannot work with {library} {version} on {platform.machine()}: it assumes "
            f"that {assumption}. Upgrade symloss, or use a version and platform that its "
            'docs/kernels.md lists under "Platforms"'
        )


def require_members(library: str, owner: Any, *names: str) -> None:
    """Raise unless a library's object has these private or undocumented members."""
    label = getattr(owner, "__name__", type(owner).__name__)
    for name in names:
        require(hasattr(owner, name), library, f"`{label}` has `{name}`")


def _private(module: str, name: str) -> Any:
    library = module.partition(".")[0]
    importlib.import_module(library)
    found = None
    with contextlib.suppress(ModuleNotFoundError):
        found = getattr(importlib.import_module(module), name, None)
    require(found is not None, library, f"`{module}` has `{name}`")
    return found


# CPython and NumPy


def check_object_layouts() -> None:
    """Read known objects as machine code will. No pointer is followed before it is vouched for."""
    is_cpython = sys.implementation.name == "cpython"
    is_usual = is_cpython and sys.maxsize == 2**63 - 1 and sys.byteorder == "little"
    require(is_usual, "python", "the interpreter is a 64-bit, little-endian CPython")
    has_type = all(_words(id(x) + TYPE_OFFSET, 1) == [id(type(x))] for x in (1.5, "", None))
    require(has_type, "python", "an object's head ends with its type")
    text = b"symloss"
    is_inline = ctypes.string_at(id(text) + BYTES_OFFSET, len(text)) == text
    require(is_inline, "python", "the data of `bytes` follow its fields")

    whole = np.empty((3, 5, 7), np.float32)
    for array in (whole, whole.T, whole[1:, ::2, 0], np.broadcast_to(np.array(1, ">i2"), 4)):
        require(_is_laid_out(array), "numpy", "arrays have the fields of NumPy 2's PyArrayObject")
        dtype = array.dtype
        code = ctypes.string_at(id(dtype) + DTYPE_CODE_OFFSET, 8)
        letters = (dtype.kind + dtype.char + dtype.byteorder).encode()
        is_known = code[:3] == letters and code[4:] == dtype.num.to_bytes(4, "little")
        require(is_known, "numpy", "dtypes have the fields of NumPy 2's PyArray_Descr")


def _is_laid_out(array: np.ndarray) -> bool:
    fields = ArrayFields(*_words(id(array) + OBJECT_HEAD, len(ArrayFields._fields)))
    flags = array.flags
    return (
        (fields.data, fields.dtype) == (array.ctypes.data, id(array.dtype))
        and fields.ndim & NDIM_MASK == array.ndim
        and bool(fields.flags & CONTIGUOUS) == (flags.c_contiguous or flags.f_contiguous)
        and bool(fields.flags & WRITEABLE) == flags.writeable
        and _words(fields.shape, array.ndim) == list(array.shape)
        and _words(fields.strides, array.ndim) == list(array.strides)
    )


def _words(address: int, count: int) -> list[int]:
    return list((ctypes.c_int64 * count).from_address(address))


def numpy_constructors() -> tuple[int, int]:
    """The addresses of PyArray_NewFromDescr and PyArray_Scalar, found as `import_array` does."""
    pointer_in = _python_function(
        "PyCapsule_GetPointer", ctypes.POINTER(ctypes.c_int64), ctypes.py_object, ctypes.c_char_p
    )
    table = pointer_in(_private("numpy._core._multiarray_umath", "_ARRAY_API"), None)
    is_known = table[_ARRAY_TYPE_SLOT] == id(np.ndarray)
    is_known = (
        is_known and ctypes.PYFUNCTYPE(ctypes.c_uint)(table[_ABI_VERSION_SLOT])() == _NUMPY_ABI
    )
    require(is_known, "numpy", "its C API has the binary interface of NumPy 2")
    return table[_NEW_FROM_DESCR_SLOT], table[_SCALAR_SLOT]


class _MethodDef(ctypes.Structure):
    """CPython's PyMethodDef, which is part of its stable ABI."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def new_builtin(name: str, address: int, bound: object) -> Callable[..., Any]:
    """A built-in function that calls the machine code `address(bound, arguments, count)`."""
    new = _python_function(
        "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    definition = immortal(_MethodDef(name.encode(), address, _METH_FASTCALL, None))
    return new(ctypes.addressof(definition), bound, None)


def immortal(thing: Any) -> Any:
    """Never free this object, not even at exit: workers and daemon threads may still use it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
    return thing


def _python_function(name: str, *types: Any) -> Callable[..., Any]:
    return ctypes.PYFUNCTYPE(*types)((name, ctypes.pythonapi))


# Numba

# Of Numba's environment variables, those that change what its code generator makes of our IR.
NUMBA_CODEGEN_SETTINGS = (
    *("NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES", "NUMBA_ENABLE_AVX"),
    *("NUMBA_OPT", "NUMBA_LOOP_VECTORIZE", "NUMBA_SLP_VECTORIZE"),
)


def numba_version() -> bytes:
    """Text that identifies Numba's build, as importing it or its metadata would slow a start."""
    numba = find_spec("numba")
    assert numba is not None and numba.origin is not None
    path = Path(numba.origin).with_name("_version.py")
    require(path.is_file(), "numba", "`numba/_version.py` holds its version")
    return path.read_bytes()


@functools.cache
def numba_codegen() -> Any:
    """Numba's optimiser and code generator. Its front end would take half a second to set up."""
    codegen = _private("numba.core.codegen", "JITCPUCodegen")("symloss")
    require_members("numba", codegen, *_CODEGEN_METHODS)
    require_members("numba", codegen.create_library("symloss"), *_LIBRARY_METHODS)
    return codegen


def numba_cpu_features() -> set[str]:
    """What Numba compiles for, in LLVM's notation, such as "+avx2" or "-avx512f"."""
    target = numba_codegen().magic_tuple()
    is_known = len(target) == 3 and isinstance(target[2], str)
    require(is_known, "numba", "`magic_tuple` gives a triple, a CPU's name and its features")
    return set(target[2].split(","))


def numba_object_code(name: str, fill: Callable[[Any], None]) -> bytes:
    """The object file of the LLVM module that `fill` writes."""
    with _numba_library(name, fill) as library:
        match library.serialize_using_object_code():
            case (_, "object", (bytes(machine_code), _)):
                pass
            case _:
                machine_code = b""
    require(machine_code, "numba", "`serialize_using_object_code` gives an object file")
    return machine_code


def numba_assembly(name: str, fill: Callable[[Any], None]) -> str:
    with _numba_library(name, fill) as library:
        return library.get_asm_str()


@contextlib.contextmanager
def _numba_library(name: str, fill: Callable[[Any], None]) -> Iterator[Any]:
    with _private("numba.core.compiler_lock", "global_compiler_lock"):
        library = numba_codegen().create_library(name)
        library.enable_object_caching()
        module = library.create_ir_module(name)
        fill(module)
        library.add_ir_module(module)
        library.finalize()
        yield library
