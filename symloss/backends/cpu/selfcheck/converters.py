"""Checks a converter against NumPy's own conversion."""

import ctypes

import numpy as np

from symloss.backends.cpu.converters import Converter, Pattern
from symloss.backends.decoding import BAD_LABEL
from symloss.backends.selfcheck.expected import require_same

# More than two vectors of any dtype, and a part of a third.
_LENGTH = 37


def check_converter(converter: Converter, address: int) -> None:
    _check(converter, address, None)
    if converter.source.kind == converter.target.kind == "f" and converter.source.itemsize == 8:
        for value in (0, -1e-60, 1e-40, 1e-37, 3e38, 1e60, np.inf, np.nan):
            _check(converter, address, value)


def _check(converter: Converter, address: int, only: float | None) -> None:
    """Convert random values, or with `only` an array of ones that holds that value once."""
    move = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 9)(address)
    shape, rng = (_LENGTH, converter.packed_columns or _LENGTH + 2), np.random.default_rng(0)
    # Random bit patterns, and in every other row small whole numbers, like labels.
    values = rng.integers(256, size=(*shape, converter.source.itemsize), dtype=np.uint8)
    values = values.view(converter.source)[..., 0]
    values[::2] = rng.integers(100, size=values[::2].shape) * rng.integers(2, size=shape[1])
    if only is not None:
        values[...], values[1, 1 % shape[1]] = 1, only

    inner = "F" if converter.samples_are_inner else "C"
    orders = {Pattern.SPLIT: "CF", Pattern.JOIN: "FC"}.get(converter.pattern, 2 * inner)
    source = np.array(values, order=orders[0])  # type: ignore[call-overload]
    target = np.full(shape, 7, converter.target, orders[1])  # type: ignore[call-overload]
    if converter.pattern is Pattern.REPEAT:
        source = np.broadcast_to(source[1:2] if inner == "F" else source[:, 1:2], shape)
    elif converter.pattern is Pattern.SCATTERED:
        source, target = source[1::2, ::-1], target[1::2]
    ends = source.ctypes.data, *source.strides, target.ctypes.data, *target.strides
    reported = move(*ends, *source.shape)
    what = f"the copy from {converter.source} to {converter.target}"
    with np.errstate(all="ignore"):
        right = _right(source, converter)
        require_same(what, target, right)
        is_lost = np.isinf(right) != np.isinf(source)
        is_lost |= (np.abs(right) < np.finfo(np.float32).tiny) & (source != 0)
    narrows = converter.source.kind == "f" and converter.source.itemsize > converter.target.itemsize
    require_same(f"the report of {what}", reported != 0, narrows and is_lost.any())


def _right(source: np.ndarray, converter: Converter) -> np.ndarray:
    if source.dtype.kind == "b":
        source = source.view(np.uint8) != 0
    if converter.target.kind == "f" or source.dtype.kind in "bi":
        return source.astype(converter.target)
    source = source.astype(np.float64 if source.dtype.kind == "f" else np.uint64)
    is_label = (np.abs(source) < 2**63) & (source % 1 == 0)
    return np.where(is_label, source.astype(np.int64), BAD_LABEL)
