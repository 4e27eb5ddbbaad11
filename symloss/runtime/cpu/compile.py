"""From functions that write LLVM IR to addresses in this process, by way of Numba and the cache.

Numba is imported only to compile. Cached machine code is loaded by its LLVM binding alone.
"""

from __future__ import annotations

import ctypes
import functools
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
from symloss.runtime.float_mode import default_float_mode
from symloss.runtime.signals import signals_deferred

# Adds functions to the module, with names that start as given; told whether there is AVX-512.
Writer: TypeAlias = Callable[[ir.Module, str, bool], None]
# The address of each of those functions, by the rest of its name.
Addresses: TypeAlias = Callable[[str], int]

_LOADED: dict[str, Addresses] = {}


def load(description: str, write: Writer, check: Callable[[Addresses], None]) -> Addresses:
    """The functions that `write` adds, which `description` must determine.

    New machine code is neither cached nor returned if `check` raises.
    """
    with BUILDING:
        key = key_of(description + _toolchain())
        prefix = f"symloss_{key[:16]}_"

        def make() -> bytes:
            with signals_deferred(), default_float_mode():
                machine_code = _machine_code(write, prefix)
                addresses = _linked(machine_code, prefix)
                check(addresses)
            _LOADED[key] = addresses
            return machine_code

        if key not in _LOADED:
            machine_code = cached(key, make)
            _LOADED[key] = _LOADED.get(key) or _linked(machine_code, prefix)
        return _LOADED[key]


def assembly_of(write: Writer) -> str:
    with BUILDING, signals_deferred():
        return _library(write, "symloss_").get_asm_str()


@functools.cache
def _toolchain() -> str:
    numba = find_spec("numba")
    assert numba is not None and numba.origin is not None
    # Numba's version, without importing it or searching every installed package's metadata.
    version = Path(numba.origin).with_name("_version.py").read_bytes()
    settings = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_"))
    host = llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features()
    python = sys.version, object.__basicsize__
    return repr((version, llvmlite.__version__, llvm.llvm_version_info, settings, host, python))


@functools.cache
def _codegen() -> Any:
    """Numba's optimiser and code generator. Its front end would take half a second to set up."""
    from numba.core.codegen import JITCPUCodegen

    return JITCPUCodegen("symloss")


def _library(write: Writer, prefix: str) -> Any:
    from numba.core.compiler_lock import global_compiler_lock

    with global_compiler_lock:
        library = _codegen().create_library(prefix)
        library.enable_object_caching()
        module = library.create_ir_module(prefix)
        features = set(_codegen().magic_tuple()[2].split(","))
        write(module, prefix, {"+avx512f", "+avx512bw", "+avx512vl"} <= features)
        library.add_ir_module(module)
        library.finalize()
    return library


def _machine_code(write: Writer, prefix: str) -> bytes:
    _name, _kind, (machine_code, _bitcode) = _library(write, prefix).serialize_using_object_code()
    return machine_code


def _linked(machine_code: bytes, prefix: str) -> Addresses:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(machine_code))
    engine.finalize_object()
    immortal(engine)

    def address(name: str) -> int:
        with BUILDING:
            return engine.get_function_address(prefix + name)

    return address


def immortal(thing: Any) -> Any:
    """Never free this, not even at exit: workers and daemon threads may still be using it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
    return thing
