"""The rules for a call's shapes, dtypes, parameters and options, whichever backend runs it."""

import ctypes
import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symloss.calls.conversion import as_array, as_parameter, refuse_masked
from symloss.errors import InputError, InputTypeError
from symloss.ir.graph import Type
from symloss.ir.methods import Method
from symloss.ir.signature import IGNORED_LABEL, LABEL, REDUCTIONS, Array, Parameter, Signature
from symloss.passes.validation import WEIGHT, contains, out_of_domain
from symloss.system.cores import Team

_WITHIN_FLOAT32 = 2.0**127


def convert(signature: Signature, method: Method, arguments: Sequence[Any]) -> list[Any]:
    """The arguments as arrays and Python numbers, with `out` spread into its arrays at the end."""
    arrays = method.arrays(signature)
    *parameters, reduction, weight, n_threads, out = arguments[len(arrays) :]
    if not isinstance(reduction, str) or reduction not in REDUCTIONS:
        raise InputError(f"`reduction` takes 'mean', 'sum' or 'none', not {reduction!r}")
    return [
        *(as_array(array.name, x) for array, x in zip(arrays, arguments, strict=False)),
        *map(as_parameter, signature.parameters, parameters),
        REDUCTIONS[REDUCTIONS.index(reduction)],
        None if weight is None else as_array(WEIGHT.name, weight),
        None if n_threads is None else _thread_count(n_threads),
        *([None] if out is None else map(_out_array, flattened(out))),
    ]


def _thread_count(n_threads: Any) -> int | Team:
    if isinstance(n_threads, Team):
        return n_threads
    if not hasattr(n_threads, "__index__") or operator.index(n_threads) < 1:
        raise InputError(f"`n_threads` takes a whole number from 1 up, or None, not {n_threads!r}")
    return operator.index(n_threads)


def flattened(nested: Any) -> list[Any]:
    """The arrays in a method's results, or in its `out`."""
    is_group = isinstance(nested, tuple) and nested
    return [x for part in nested for x in flattened(part)] if is_group else [nested]


def _out_array(out: Any) -> np.ndarray:
    refuse_masked("out", out)
    if not isinstance(out, np.ndarray):
        raise InputTypeError(f"`out` takes a NumPy array or a tuple of them, not {type(out)}")
    return np.asarray(out)


@dataclass
class Call:
    """Converted arguments whose shapes, dtypes and scalar parameters are known to be right.

    But for `inputs_at`, it reads of an array only `shape`, `ndim`, `dtype` and `itemsize`.
    """

    signature: Signature
    method: Method
    # By name, with the parts of `vector`, the weights and the vector parameters, where given.
    arrays: dict[str, Any]
    # Where each of them is among the arguments.
    positions: dict[str, int]
    # The other parameters, rounded to `dtype`.
    numbers: dict[str, float]
    ignored: int | None
    reduction: str
    n_threads: int | Team | None
    dtype: np.dtype
    # The shape of a per-sample array, and K.
    samples: tuple[int, ...]
    columns: int
    # One array or None for each of `result_shapes`.
    out: list[Any]

    @classmethod
    def of(cls, signature: Signature, method: Method, arguments: Sequence[Any]) -> Call:
        """`arguments`: the arrays, the parameters, reduction, sample_weight, n_threads, *out."""
        declared = method.arrays(signature)
        names = [x.name for x in declared] + [x.name for x in signature.parameters]
        names += ["reduction", WEIGHT.name, "n_threads"]
        given = dict(zip(names, arguments, strict=False))
        arrays = {name: x for name, x in given.items() if hasattr(x, "shape")}
        dtype = working_dtype([arrays[x.name] for x in declared if x.domain != LABEL])
        numbers, ignored = {}, None
        for parameter in signature.parameters:
            value = given[parameter.name]
            if parameter.domain == IGNORED_LABEL:
                ignored = _ignored_label(parameter.name, value)
            elif parameter.name not in arrays:
                numbers[parameter.name] = checked_number(parameter, value, dtype)
        positions = {name: names.index(name) for name in arrays}
        samples, columns = _shapes(signature, declared, arrays)
        options = given["reduction"], given["n_threads"]
        call = cls(
            *(signature, method, arrays, positions, numbers, ignored, *options),
            *(dtype, samples, columns, []),
        )
        call._check_vector()
        call.out = call.checked_out([x for x in arguments[len(names) :] if x is not None])
        return call

    @property
    def type(self) -> Type:
        return Type.FLOAT32 if self.dtype == np.float32 else Type.FLOAT64

    @property
    def labels(self) -> list[Any]:
        return [self.arrays[x.name] for x in self.signature.arrays if x.domain == LABEL]

    @property
    def keeps_values(self) -> bool:
        return self.method.has_value and self.reduction == "none"

    def shape(self, array: Array) -> tuple[int, ...]:
        """The shape that an array has, unless it is a scalar."""
        return (*self.samples, self.columns) if array.vector else self.samples

    def is_shared(self, array: Array) -> bool:
        """A scalar that all samples share has the sum of their derivatives."""
        return self.reduction != "none" and self.arrays[array.name].shape != self.shape(array)

    @property
    def result_shapes(self) -> list[tuple[int, ...]]:
        """Of the per-sample values, if those are returned, and of each array of derivatives."""
        arrays = self.method.differentiated(self.signature)
        derivatives = [() if self.is_shared(x) else self.shape(x) for x in arrays]
        return [self.samples] * self.keeps_values + derivatives

    def inputs_at(self, index: tuple[Any, ...]) -> dict[str, Any]:
        """Some samples, as the interpreters take them. `index` has a leading axis of length 1."""
        inputs: dict[str, Any] = dict(self.numbers)
        for name in (x.name for x in self.signature.parameters if x.vector):
            values = self.arrays.get(name, inputs.get(name))
            inputs[name] = np.full((1, self.columns), values, self.dtype).astype(float)
        for array in (*self.method.arrays(self.signature), WEIGHT):
            values = np.broadcast_to(self.arrays.get(array.name, 1), (1, *self.shape(array)))[index]
            values = values if array.domain == LABEL else values.astype(self.dtype)
            inputs[array.name] = values.astype(float).reshape(len(values), -1)
        return inputs

    def _check_vector(self) -> None:
        parts = self.method.arrays(self.signature)[len(self.signature.arrays) :]
        for part, name in zip(parts, self.signature.wrt, strict=False):
            if self.arrays[part.name].ndim and not self.arrays[name].ndim:
                raise _unequal(part.name, name, self.arrays)

    def checked_out(self, out: list[Any]) -> list[Any]:
        shapes = self.result_shapes
        missing = len(shapes) - len(out)
        if out and not shapes:
            raise InputError("`out` takes the per-sample values, so it needs reduction='none'")
        if out and missing not in (0, self.keeps_values):
            name = self.method.name
            raise InputError(f"`out` of {name} takes {len(shapes)} array(s), not {len(out)}")
        for array, shape in zip(out, shapes[missing:], strict=True):
            if array.shape != shape:
                raise InputError(f"`out` has shape {array.shape}, but the result has shape {shape}")
            if array.dtype != self.dtype:
                raise InputTypeError(
                    f"`out` has dtype {array.dtype}, but the result has dtype {self.dtype}"
                )
        return [None] * missing + out


def working_dtype(arrays: list[Any]) -> np.dtype:
    """Beside arrays, scalars do not count: a Python float does not widen float32 data."""
    counted = [x for x in arrays if x.ndim] or arrays
    sizes = [x.itemsize for x in counted if x.dtype.kind == "f"]
    return np.dtype(np.float32 if max(sizes, default=8) <= 4 else np.float64)


def _ignored_label(name: str, value: Any) -> int | None:
    if value is not None and not (abs(value) < 2**63 and value == int(value)):
        raise InputError(f"`{name}` takes {IGNORED_LABEL.rule}, but it is {value}")
    return None if value is None else int(value)


def checked_number(parameter: Parameter, value: Any, dtype: np.dtype) -> float:
    if value is None and parameter.default is None:
        raise InputError(f"`{parameter.name}` has no default, so it cannot be None")
    value = parameter.default if value is None else value
    if abs(value) < _WITHIN_FLOAT32:
        # Scheduled parameters pass here at every step, and NumPy is slow on single numbers.
        stored = ctypes.c_float(value).value if dtype.itemsize == 4 else float(value)
        if contains(parameter.domain, stored):
            return stored
    return float(checked_parameter(parameter, np.float64(value), dtype))


def checked_parameter(parameter: Parameter, values: Any, dtype: np.dtype) -> Any:
    """The parameter in the working dtype, if it is in its domain and does not overflow there."""
    with np.errstate(all="ignore"):
        stored = values.astype(dtype)
        allowed = contains(parameter.domain, stored) & (np.isinf(stored) == np.isinf(values))
    if allowed.all():
        return stored
    index = np.unravel_index(np.argmin(allowed), values.shape)
    raise out_of_domain(parameter.name, parameter.domain.rule, values[index], index, dtype)


def _shapes(
    signature: Signature, declared: Sequence[Array], arrays: dict[str, Any]
) -> tuple[tuple[int, ...], int]:
    shaped = [x for x in declared if arrays[x.name].ndim]
    rows = [x for x in declared if x.vector]
    scalar_rows = [x for x in rows if x not in shaped]
    for array in scalar_rows:
        if array.name in signature.wrt or scalar_rows == rows:
            raise InputError(f"`{array.name}` takes rows, along its last axis, but is a scalar")
    first = next((x for x in shaped if x.vector or not rows), declared[0])
    shape = arrays[first.name].shape
    samples, columns = (shape[:-1], shape[-1]) if rows else (shape, 1)
    if columns == 0 and math.prod(samples):
        raise InputError(f"`{first.name}` has shape {shape}, but a row needs at least one element")
    for array in (*shaped, WEIGHT):
        expected = (*samples, columns) if array.vector else samples
        if array.name in arrays and arrays[array.name].shape not in (expected, ()):
            raise _unequal(array.name, first.name, arrays, expected)
    for parameter in signature.parameters:
        if parameter.name in arrays and arrays[parameter.name].shape != (columns,):
            raise _unequal(parameter.name, first.name, arrays, (columns,))
    return samples, columns


def _unequal(name: str, other: str, arrays: dict[str, Any], expected: Any = ()) -> InputError:
    return InputError(
        f"`{name}` has shape {arrays[name].shape} and `{other}` has shape {arrays[other].shape}, "
        f"but `{name}` must have shape {expected}: only a scalar broadcasts. To repeat an array, "
        "pass a view from `np.broadcast_to` or `expand_as`, which is read in place"
    )


def check_writable(out: Sequence[np.ndarray], inputs: dict[str, np.ndarray]) -> None:
    """Refuse results that cannot be written, or whose writing would change another array."""
    for array in out:
        if not array.flags.writeable:
            raise InputError("`out` is read-only")
        if not array.flags.forc and _overlaps_itself(array):
            raise InputError("`out` has elements that overlap one another")
        for name, other in inputs.items():
            if _overlap(array, other):
                raise InputError(f"`out` overlaps `{name}`, and inputs are never written")
    if any(itertools.starmap(_overlap, itertools.combinations(out, 2))):
        raise InputError("the arrays of `out` overlap one another")


def _overlap(a: np.ndarray, b: np.ndarray) -> bool:
    try:
        return np.shares_memory(a, b, 100_000)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _overlaps_itself(array: np.ndarray) -> bool:
    extent = array.itemsize
    for step, length in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if length > 1 and step < extent:
            return True
        extent += step * (length - 1)
    return False
