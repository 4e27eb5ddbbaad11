"""From functions that write LLVM IR to addresses in this process, by way of Numba and the cache.

Numba is imported only to compile. Cached machine code is loaded by its LLVM binding alone.
"""

import functools
import os
import sys
from collections.abc import Callable

import llvmlite
from llvmlite import binding as llvm
from llvmlite import ir

from symloss.system import internals, progress
from symloss.system.cache import BUILDING, cached, key_of
from symloss.system.float_mode import default_float_mode
from symloss.system.signals import signals_deferred

# `write(module, prefix, has_avx512)` adds functions whose names start with the prefix.
type Writer = Callable[[ir.Module, str, bool], None]
# Gives a compiled function's address, from its name without the prefix.
type Addresses = Callable[[str], int]

_LOADED: dict[str, Addresses] = {}


def load(description: str, write: Writer, check: Callable[[Addresses], None]) -> Addresses:
    """Compile the functions that `write` adds, or load them from the cache under `description`.

    New machine code is neither cached nor returned if `check` raises.
    """
    with BUILDING:
        key = key_of(description + _toolchain())
        prefix = f"symloss_{key[:16]}_"

        def make() -> bytes:
            with progress.stages("compiling"), signals_deferred(), default_float_mode():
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
        return internals.numba_assembly("symloss_", functools.partial(_fill, write, "symloss_"))


@functools.cache
def _toolchain() -> str:
    """All that shapes machine code, besides the IR."""
    settings = [os.environ.get(name) for name in internals.NUMBA_CODEGEN_SETTINGS]
    versions = sys.version, internals.numba_version(), llvmlite.__version__, llvm.llvm_version_info
    host = llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features()
    return repr((versions, settings, host, internals.OBJECT_HEAD))


def _fill(write: Writer, prefix: str, module: ir.Module) -> None:
    write(module, prefix, {"+avx512f", "+avx512bw", "+avx512vl"} <= internals.numba_cpu_features())


def _machine_code(write: Writer, prefix: str) -> bytes:
    return internals.numba_object_code(prefix, functools.partial(_fill, write, prefix))


def _linked(machine_code: bytes, prefix: str) -> Addresses:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(machine_code))
    engine.finalize_object()
    internals.immortal(engine)

    def address(name: str) -> int:
        with BUILDING:
            return engine.get_function_address(prefix + name)

    return address
