"""A kernel's method as one JAX primitive, with its rules for differentiation and `vmap`."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax import numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, xla

from symloss.errors import DeviceError, InputError
from symloss.integrations.jax import ffi, handover
from symloss.integrations.jax.handover import Call
from symloss.ir.methods import METHODS

_TARGET = "symloss"
ffi.register(_TARGET, handover.run)

primitive = Primitive("symloss")
primitive.multiple_results = True
primitive.def_impl(functools.partial(xla.apply_primitive, primitive))


@primitive.def_abstract_eval
def _result_types(*operands: Any, call: Call) -> list[Any]:
    method, first = METHODS[call.method], operands[call.wrt[0]]
    shapes = [call.samples(operands) * (call.reduction == "none")] * method.has_value
    shapes += [operands[i].shape[call.depth :] for i in call.wrt] * len(method.derivatives)
    whole = first.sharding.update(spec=jax.P())
    return [first.update(call.batch(operands) + x, weak_type=False, sharding=whole) for x in shapes]


def _on_the_cpu(context: Any, *operands: Any, call: Call) -> Any:
    return jax.ffi.ffi_lowering(_TARGET)(context, *operands, key=np.int64(handover.key_of(call)))


def _elsewhere(context: Any, *operands: Any, call: Call) -> Any:
    names = ", ".join(
        x for x in context.platforms or context.module_context.platforms if x != "cpu"
    )
    raise DeviceError(
        f"in JAX, {call.kernel.signature.name} runs only on the CPU, not on {names}: "
        'move its arrays there with `jax.device_put(x, jax.devices("cpu")[0])`'
    )


mlir.register_lowering(primitive, _on_the_cpu, platform="cpu")
mlir.register_lowering(primitive, _elsewhere)


def _batched(operands: Any, axes: Any, *, call: Call) -> tuple[Sequence[jax.Array], list[int]]:
    moved = [
        x[None] if axis is None else jnp.moveaxis(x, axis, 0)
        for x, axis in zip(operands, axes, strict=True)
    ]
    results = primitive.bind(*moved, call=replace(call, depth=call.depth + 1))
    return results, [0] * len(results)


def _is_zero(tangent: Any) -> bool:
    return type(tangent) is ad.Zero or tangent.dtype == jax.dtypes.float0


def _product(call: Call, arguments: Any, vector: Any) -> Sequence[jax.Array]:
    """The Hessian times a tangent or a cotangent for each differentiated array."""
    return primitive.bind(
        *arguments, *map(ad.instantiate_zeros, vector), call=replace(call, method="hvp")
    )


def _forward(operands: Any, tangents: Any, *, call: Call) -> tuple[Any, Any]:
    name, count = call.kernel.signature.name, len(call.names)
    for index in range(count):
        if _is_zero(tangents[index]):
            continue
        if index not in call.wrt:
            raise InputError(
                f"{name} has no gradient for `{call.names[index]}`: pass it through "
                "`jax.lax.stop_gradient`, or name it in the definition's `wrt`"
            )
        if call.method == "hvp":
            raise NotImplementedError(f"{name} has two derivatives, and a third was asked for")
    if call.method == "hvp":
        return primitive.bind(*operands, call=call), _product(
            call, operands[:count], tangents[count:]
        )

    value, *gradients = primitive.bind(*operands, call=replace(call, method="value_and_grad"))
    vector = [tangents[i] for i in call.wrt]
    terms = [g * t for g, t in zip(gradients, vector, strict=True) if not _is_zero(t)]
    sums = [x.sum(range(value.ndim, x.ndim)) for x in terms] or [jnp.zeros_like(value)]
    slope = sum(sums[1:], sums[0])
    if call.method == "value":
        return [value], [slope]
    return [value, *gradients], [slope, *_product(call, operands, vector)]


def _transposed(cotangents: Any, *operands: Any, call: Call) -> list[Any]:
    """Only `hvp` is linear, in its vector. The Hessian is symmetric, so it is its own transpose."""
    count = len(call.names)
    results: list[Any] = [None] * len(operands)
    for index, product in enumerate(_product(call, operands[:count], cotangents), count):
        if ad.is_undefined_primal(part := operands[index]):
            shared = [i for i in range(call.depth) if part.aval.shape[i] != product.shape[i]]
            results[index] = product.sum(shared, keepdims=True)
    return results


batching.primitive_batchers[primitive] = _batched
ad.primitive_jvps[primitive] = _forward
ad.primitive_transposes[primitive] = _transposed
