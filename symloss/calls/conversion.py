"""What users pass, as NumPy arrays and Python numbers."""

import numbers
import sys
from typing import Any

import numpy as np

from symloss.errors import InputError, InputTypeError
from symloss.ir.signature import IGNORED_LABEL, Parameter

_KINDS = {"c": "complex numbers", "S": "text", "U": "text", "T": "text", "M": "dates", "m": "times"}


def as_array(name: str, data: Any) -> np.ndarray:
    """An array of booleans, integers or floats. It is a view wherever NumPy can make one."""
    if type(data) is not np.ndarray:
        refuse_masked(name, data)
        if getattr(data, "free_symbols", None):
            raise InputTypeError(
                f"`{name}` is a formula, and a generated kernel takes arrays. Inside a definition, "
                "call the other definition itself: the catalogue's are in symloss.catalog"
            )
        try:
            data = _from_table(data) if hasattr(data, "iloc") else np.asarray(data)
        except (ValueError, TypeError, RuntimeError) as error:
            if getattr(data, "requires_grad", False):
                raise InputTypeError(
                    f"`{name}` requires grad, but a kernel is not part of autograd: detach it, or "
                    "pass the kernel to `symloss.integrations.torch.as_function`"
                ) from None
            raise InputTypeError(f"`{name}` cannot be read as an array: {error}") from error
    kind = data.dtype.kind
    if kind in "biuf":
        return data if data.itemsize <= 8 else data.astype(np.float64)
    if kind != "O":
        holds = _KINDS.get(kind, f"values of dtype {data.dtype}")
        raise InputTypeError(f"`{name}` takes real numbers, not {holds}")
    for index, item in np.ndenumerate(data):
        if not _is_real(item):
            place = f"{name}[{', '.join(map(str, index))}]" if index else "it"
            what = "text" if isinstance(item, str | bytes) else type(item).__name__
            raise InputTypeError(f"`{name}` takes real numbers, but {place} is {item!r} ({what})")
    whole = all(isinstance(x, numbers.Integral) and abs(int(x)) < 2**63 for x in data.flat)
    return data.astype(np.int64 if whole else np.float64)


def is_on_gpu(data: Any) -> bool:
    # A tensor's interface is slow to make, and raises where the tensor requires grad.
    return getattr(data, "is_cuda", None) is True or hasattr(data, "__cuda_array_interface__")


def refuse_masked(name: str, data: Any) -> None:
    # Importing numpy.ma is slow, and nobody can hold a masked array before it is imported.
    rows = data if isinstance(data, list | tuple) and data and not np.isscalar(data[0]) else [data]
    if "numpy.ma" in sys.modules and any(isinstance(row, np.ma.MaskedArray) for row in rows):
        raise InputTypeError(
            f"`{name}` is a masked array, whose mask would be lost: "
            "fill it, and give the masked samples a `sample_weight` of 0"
        )


def _from_table(table: Any) -> np.ndarray:
    """NumPy alone reads some of pandas' nullable dtypes, and mixed columns, as objects."""
    array = np.asarray(table)
    if array.dtype != object:
        return array
    dtypes = [getattr(x, "numpy_dtype", x) for x in np.atleast_1d(table.dtypes)]
    if not all(isinstance(x, np.dtype) and x.kind in "biuf" for x in dtypes):
        return array
    dtype = np.result_type(*dtypes)
    if np.any(table.isna().to_numpy()):
        return table.to_numpy(dtype if dtype.kind == "f" else np.float64, na_value=np.nan)
    return table.to_numpy(dtype)


def _is_real(item: Any) -> bool:
    # A Decimal is a Number and nothing narrower.
    plain = isinstance(item, numbers.Number) and not isinstance(item, numbers.Complex)
    return plain or isinstance(item, numbers.Real | np.bool_)


def as_parameter(parameter: Parameter, data: Any) -> float | np.ndarray | None:
    """A Python number, a vector parameter's array, or None where that is allowed."""
    if type(data) in (float, int):
        return data
    if data is None and (parameter.vector or parameter.domain == IGNORED_LABEL):
        return None
    array = as_array(parameter.name, data)
    if array.ndim == 0:
        return float(array) if array.dtype.kind == "f" else int(array)
    if not parameter.vector:
        raise InputError(f"`{parameter.name}` takes one number, but has shape {array.shape}")
    return array
