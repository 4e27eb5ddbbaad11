"""From a kernel's source to machine code, through numba-cuda, NVVM and nvJitLink.

Numba is imported only to compile.
"""

import functools
from importlib import metadata

from symloss.backends.cuda.source import KernelCode
from symloss.system.cache import cached, key_of

_REGISTER_FILE = 65536
_MOST_RESIDENT_BLOCKS = 16
_EMPTY_PTX = ".version 8.0\n.target sm_90\n.address_size 64\n.visible .entry empty() { ret; }\n"


def cache_key(code: KernelCode, capability: tuple[int, int]) -> str:
    description = code.text, code.primitives, list(code.parameters.values()), code.block
    return key_of(repr((description, capability, _toolchain())))


def ptx_of(code: KernelCode, capability: tuple[int, int]) -> str:
    from numba import cuda

    from symloss.backends.cuda.intrinsics import as_intrinsic

    types = (getattr(cuda.types, x.value if x else "int64") for x in code.parameters.values())
    threads, registers = code.block.threads, code.block.registers
    bounds = (threads, min(_REGISTER_FILE // (threads * registers), _MOST_RESIDENT_BLOCKS))
    function = code.function(cuda, as_intrinsic)
    ptx, _ = cuda.compile_ptx(
        function, tuple(types), cc=capability, debug=False, opt=True, launch_bounds=bounds
    )
    return ptx


def assemble(ptx: str, capability: tuple[int, int]) -> bytes:
    """PTX to machine code. The driver could not assemble that of a toolkit newer than itself."""
    from cuda.bindings import nvjitlink

    linker, text = (nvjitlink.create(1, ["-arch=sm_{}{}".format(*capability)]), ptx.encode())
    try:
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, text, len(text), "kernel.ptx")
        nvjitlink.complete(linker)
        cubin = bytearray(nvjitlink.get_linked_cubin_size(linker))
        nvjitlink.get_linked_cubin(linker, cubin)
    finally:
        nvjitlink.destroy(linker)
    return bytes(cubin)


def empty_kernel(capability: tuple[int, int]) -> bytes:
    """A kernel to ask the driver about, since it gives cluster limits only for a kernel."""
    key = key_of(repr((_EMPTY_PTX, capability, _toolchain())))
    return cached(key, lambda: assemble(_EMPTY_PTX, capability))


def toolkit_version() -> tuple[int, int]:
    from cuda.bindings import nvjitlink

    return nvjitlink.version()


@functools.cache
def _toolchain() -> tuple[object, ...]:
    return metadata.version("numba-cuda"), toolkit_version()
