"""A library that is not as symloss assumes gives an error, and not a crash or a wrong result."""

import functools
import re

import numba.core.codegen
import numpy as np
import pytest

from symloss.backends.cpu import compile, entry
from symloss.errors import PlatformError
from symloss.system import internals


@pytest.mark.parametrize(
    ("name", "value", "blamed"),
    [
        ("TYPE_OFFSET", 0, "python 3.*its type"),
        ("BYTES_OFFSET", internals.OBJECT_HEAD, "python 3.*bytes"),
        ("OBJECT_HEAD", internals.OBJECT_HEAD + 8, "numpy.*PyArrayObject"),
        ("CONTIGUOUS", 0x1, "numpy.*PyArrayObject"),
        ("WRITEABLE", 0x100, "numpy.*PyArrayObject"),
        ("DTYPE_CODE_OFFSET", internals.OBJECT_HEAD, "numpy.*PyArray_Descr"),
        ("_ARRAY_TYPE_SLOT", 3, "numpy.*binary interface"),
        ("_NUMPY_ABI", 0x3000000, f"numpy {re.escape(np.__version__)} .*binary interface"),
    ],
)
def test_other_layouts_are_refused_even_with_cached_code(monkeypatch, name, value, blamed):
    entry.entry_points()
    monkeypatch.setattr(internals, name, value)
    with pytest.raises(PlatformError, match=blamed):
        entry.entry_points.__wrapped__()


@pytest.mark.parametrize(
    ("name", "replacement"),
    [
        ("JITCPUCodegen", None),
        ("CPUCodeLibrary.get_asm_str", None),
        ("CPUCodegen.magic_tuple", lambda self: ("triple", "name")),
        ("CPUCodeLibrary.serialize_using_object_code", lambda self: (self.name, "bitcode", b"")),
    ],
)
def test_another_numba_is_refused(monkeypatch, name, replacement):
    fresh = functools.cache(internals.numba_codegen.__wrapped__)
    monkeypatch.setattr(internals, "numba_codegen", fresh)
    target = f"numba.core.codegen.{name}"
    if replacement:
        monkeypatch.setattr(target, replacement)
    elif "." in name:
        monkeypatch.setattr(target, property(lambda self: self.no_such_member))
    else:
        monkeypatch.delattr(target)
    message = f"numba {re.escape(numba.__version__)} .*{name.split('.')[-1]}"
    with pytest.raises(PlatformError, match=message):
        compile.load(name, lambda *arguments: None, pytest.fail)


@pytest.mark.parametrize(
    ("name", "changes_code"),
    [
        *(("CPU_NAME", True), ("CPU_FEATURES", True), ("ENABLE_AVX", True), ("OPT", True)),
        *(("NUM_THREADS", False), ("CACHE_DIR", False), ("ENABLE_CUDASIM", False)),
    ],
)
def test_the_cache_key_has_only_the_settings_that_change_code(monkeypatch, name, changes_code):
    monkeypatch.delenv(f"NUMBA_{name}", raising=False)
    before = compile._toolchain.__wrapped__()
    monkeypatch.setenv(f"NUMBA_{name}", "1")
    assert (compile._toolchain.__wrapped__() != before) == changes_code
