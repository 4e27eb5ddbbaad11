"""From functions that write LLVM IR to addresses in this process, by way of Numba and the cache.

Numba is imported only to compile. Cached machine code is loaded by its LLVM binding alone.
"""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeAlias

import llvmlite
from llvmlite import binding as llvm
from llvmlite import ir

from symloss.runtime.cache import BUILDING, cached, key_of

# Adds functions to the module, with names that start as given; told whether there is AVX-512.
Writer: TypeAlias = Callable[[ir.Module, str, bool], None]

_ENGINES: dict[str, Any] = {}


def load(description: str, write: Writer) -> Callable[[str], int]:
    """The addresses of the functions that `write` adds, which `description` must determine."""
    with BUILDING:
        key = key_of(description + _toolchain())
        prefix = f"symloss_{key[:16]}_"
        if key not in _ENGINES:
            machine_code = cached(key, lambda: _machine_code(write, prefix))
            _ENGINES[key] = _engine(machine_code)

    def address(name: str) -> int:
        with BUILDING:
            return _ENGINES[key].get_function_address(prefix + name)

    return address


def assembly_of(write: Writer) -> str:
    with BUILDING:
        return _library(write, "symloss_").get_asm_str()


def _toolchain() -> str:
    numba = find_spec("numba")
    assert numba is not None and numba.origin is not None
    # Numba's version, without importing it or searching every installed package's metadata.
    version = Path(numba.origin).with_name("_version.py").read_bytes()
    settings = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_"))
    host = llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features()
    python = sys.version, object.__basicsize__
    return repr((version, llvmlite.__version__, llvm.llvm_version_info, settings, host, python))


def _library(write: Writer, prefix: str) -> Any:
    import numba
    from numba.core.registry import CPUDispatcher
    from numba.extending import intrinsic

    @intrinsic
    def functions(typing_context: Any) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
            features = set(context.codegen().magic_tuple()[2].split(","))
            write(builder.module, prefix, {"+avx512f", "+avx512bw", "+avx512vl"} <= features)
            return context.get_dummy_value()

        return numba.void(), generate

    # Not `njit`, which NUMBA_DISABLE_JIT would turn into plain Python.
    options = {
        "nopython": True,
        "no_cpython_wrapper": True,
        "no_cfunc_wrapper": True,
        "_nrt": False,
    }
    emit: Any = functions
    dispatcher: Any = CPUDispatcher(lambda: emit(), targetoptions=options)
    dispatcher.compile(())
    return dispatcher.overloads[()].library


def _machine_code(write: Writer, prefix: str) -> bytes:
    _name, _kind, (machine_code, _bitcode) = _library(write, prefix).serialize_using_object_code()
    return machine_code


def _engine(machine_code: bytes) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(machine_code))
    engine.finalize_object()
    return immortal(engine)


def immortal(thing: Any) -> Any:
    """Never free this, not even at exit: workers and daemon threads may still be using it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
    return thing
