"""Any kernel as a differentiable function of JAX arrays."""

import inspect
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax import numpy as jnp

from symloss.calls import argument_checks
from symloss.calls.conversion import as_array
from symloss.calls.reshaping import shapes_by_sample
from symloss.errors import InputError, InputTypeError
from symloss.integrations._optional import as_kernel
from symloss.integrations.jax.handover import Call
from symloss.integrations.jax.primitive import primitive
from symloss.ir.methods import METHODS
from symloss.ir.signature import LABEL
from symloss.passes.validation import WEIGHT


class KernelFunction:
    """A kernel that takes JAX's arrays and works under its transformations. See `as_function`."""

    def __init__(self, kernel: Any, axis: int = -1) -> None:
        self.kernel, self._axis = as_kernel(kernel), axis
        signature = self.kernel.signature
        self.__name__, self.__doc__ = signature.name, self.kernel.__doc__
        own = dict(inspect.signature(self.kernel.value).parameters)
        del own["out"], own["n_threads"]
        if signature.takes_groups:
            del own["groups"]
        # A loss may have an argument of its own by this name.
        self._takes_axis = signature.has_rows and "axis" not in own
        if self._takes_axis:
            own["axis"] = inspect.Parameter("axis", inspect.Parameter.KEYWORD_ONLY, default=axis)
        elif axis != -1 and not signature.has_rows:
            raise InputTypeError(f"`axis` is that of the rows, but {self.__name__} has no rows")
        self.__signature__ = inspect.Signature(list(own.values()))

    def __reduce__(self) -> tuple[Any, ...]:
        return KernelFunction, (self.kernel, self._axis)

    def __repr__(self) -> str:
        return f"<differentiable {self.__name__}{self.__signature__}>"

    def __call__(self, /, *positional: Any, **keywords: Any) -> jax.Array:
        signature = self.kernel.signature
        try:
            given = self.__signature__.bind(*positional, **keywords).arguments
        except TypeError as error:
            raise InputTypeError(f"{self.__name__}{self.__signature__}: {error}") from None
        axis = given.pop("axis", self._axis) if self._takes_axis else self._axis
        reduction = given.pop("reduction", signature.reduction)
        arrays = {x.name: _as_jax(x.name, given.pop(x.name, x.default)) for x in signature.arrays}
        options = {name: _as_jax(name, x) for name, x in given.items() if x is not None}
        for name in (
            x.name for x in signature.arrays if x.vector and not x.learned and arrays[x.name].ndim
        ):
            if not -arrays[name].ndim <= axis < arrays[name].ndim:
                raise InputError(f"`axis` is {axis}, but `{name}` has shape {arrays[name].shape}")
            arrays[name] = jnp.moveaxis(arrays[name], axis, -1)
        checked = self._checked(arrays | options, reduction)

        counted = [arrays[x.name] for x in signature.arrays if x.domain != LABEL and not x.learned]
        dtype = jnp.result_type(float, *filter(_is_floating, counted))
        working = np.dtype(np.float64 if dtype.itemsize == 8 else np.float32)
        for x in signature.arrays:
            if x.name in signature.wrt:
                # JAX adds up the gradient of a scalar that all samples share.
                arrays[x.name] = jnp.broadcast_to(arrays[x.name].astype(working), checked.shape(x))
            elif x.domain != LABEL and _is_floating(arrays[x.name]):
                arrays[x.name] = arrays[x.name].astype(working)
        operands = _alike([_widened(x) for x in (*arrays.values(), *options.values())])
        (value,) = primitive.bind(
            *operands, call=Call(self.kernel, "value", (*options,), reduction)
        )
        return value.astype(dtype)

    def _checked(self, given: dict[str, jax.Array], reduction: str) -> argument_checks.Call:
        """Raise now for a wrong shape or option. Values are checked when the kernel runs."""
        signature, method = self.kernel.signature, METHODS["value"]
        blanks = {name: np.broadcast_to(0.0, x.shape) for name, x in given.items()}
        shapes = shapes_by_sample({x: given[x.name].shape for x in signature.arrays})
        blanks |= {x.name: np.broadcast_to(0.0, shape) for x, shape in shapes.items()}
        shaped = tuple(x for x in signature.parameters if np.ndim(blanks.get(x.name, 0)))
        signature = replace(signature, parameters=shaped)
        arguments: list[Any] = [blanks[x.name] for x in signature.arrays]
        arguments += (blanks[x.name] for x in shaped)
        arguments += reduction, blanks.get(WEIGHT.name), None, None
        converted = argument_checks.convert(signature, method, arguments)
        return argument_checks.Call.of(signature, method, converted)


def _as_jax(name: str, data: Any) -> jax.Array:
    is_bfloat = isinstance(data, np.ndarray) and data.dtype == jnp.bfloat16
    is_known = is_bfloat or isinstance(data, jax.Array | int | float)
    array = jnp.asarray(data if is_known else _native(as_array(name, data)))
    if not (_is_floating(array) or array.dtype == bool or jnp.issubdtype(array.dtype, jnp.integer)):
        raise InputTypeError(f"`{name}` takes real numbers, not values of dtype {array.dtype}")
    return array


def _native(array: np.ndarray) -> np.ndarray:
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _is_floating(array: jax.Array) -> bool:
    return jnp.issubdtype(array.dtype, jnp.floating)


def _widened(array: jax.Array) -> jax.Array:
    """Kernels read no bfloat16, and no numbers of less than a byte."""
    if _is_floating(array):
        return array if array.dtype.itemsize >= 4 else array.astype(np.float32)
    return array if array.dtype.kind in "biu" else array.astype(np.int8)


def _alike(operands: list[jax.Array]) -> list[jax.Array]:
    """On a mesh, a kernel takes whole arrays. In `shard_map`, all vary by device if one does."""
    types = [jax.typeof(x) for x in operands]
    varying = frozenset().union(*(x.manual_axis_type.varying for x in types))
    alike = []
    for operand, type in zip(operands, types, strict=True):
        if any(type.sharding.spec):
            operand = jax.reshard(operand, type.sharding.update(spec=jax.P()))
        missing = tuple(varying - type.manual_axis_type.varying)
        alike.append(jax.lax.pcast(operand, missing, to="varying") if missing else operand)
    return alike


def as_function(kernel: Any, *, axis: int = -1) -> KernelFunction:
    """A generated kernel or a decorated definition as a function that JAX can transform.

    It takes the kernel's arrays, and its parameters, `reduction` and `sample_weight`. `axis`, here
    or in a call, is the axis of the rows.
    """
    return KernelFunction(kernel.kernel if isinstance(kernel, KernelFunction) else kernel, axis)
