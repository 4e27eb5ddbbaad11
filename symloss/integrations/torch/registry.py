"""Calls of kernels as lines of text, since an operator takes only tensors and plain values."""

import base64
import functools
import json
import zlib
from fractions import Fraction
from typing import Any

import torch

from symloss.errors import InputError
from symloss.integrations.torch.handover import Call
from symloss.ir import serialise
from symloss.runtime.kernel import Kernel, load_kernel

_KERNELS: dict[str, tuple[Kernel, tuple[int, ...]]] = {}
_KEYS: dict[Kernel, str] = {}


def register(kernel: Kernel, wrt: tuple[int, ...]) -> str:
    """The kernel's key. It follows from the formula, as PyTorch keeps compiled graphs on disk."""
    key = f"{kernel.signature.name}-{kernel.fingerprint[:16]}"
    _KEYS[_KERNELS.setdefault(key, (kernel, wrt))[0]] = key
    return key


def call_of(key: str, keywords: tuple[str, ...], reduction: str) -> Call:
    return Call(*_KERNELS[key], keywords, reduction)


def text_of(call: Call) -> str:
    """In an exported program, the key is followed by the formula itself."""
    key = _KEYS[call.kernel]
    if torch.compiler.is_exporting():
        key += f":{_packed(call.kernel, call.wrt)}"
    return " ".join((key, call.reduction, *call.keywords))


@functools.lru_cache(maxsize=1024)
def parse(text: str) -> Call:
    head, reduction, *keywords = text.split()
    key, _, packed = head.partition(":")
    if key not in _KERNELS:
        if not packed:
            raise InputError(
                f"this graph calls the kernel {key}, which this process has not met: first pass "
                "that kernel to `as_function`, or call the drop-in that uses it"
            )
        _KEYS[_KERNELS.setdefault(key, _unpacked(packed))[0]] = key
    return call_of(key, tuple(keywords), reduction)


@functools.cache
def _packed(kernel: Kernel, wrt: tuple[int, ...]) -> str:
    """JSON rather than a pickle, so that reading it runs no code from the file."""
    data = serialise.FORMAT, serialise.to_data(kernel.formula), wrt
    text = json.dumps(data, default=lambda x: {"ratio": x.as_integer_ratio()})
    return base64.b64encode(zlib.compress(text.encode())).decode()


def _unpacked(packed: str) -> tuple[Kernel, tuple[int, ...]]:
    number, data, wrt = _restored(json.loads(zlib.decompress(base64.b64decode(packed))))
    return load_kernel(number, data, ""), wrt


def _restored(data: Any) -> Any:
    """With the tuples and fractions that JSON lacks."""
    if isinstance(data, list):
        return tuple(map(_restored, data))
    if not isinstance(data, dict):
        return data
    if "ratio" in data:
        return Fraction(*data["ratio"])
    return {name: _restored(x) for name, x in data.items()}
