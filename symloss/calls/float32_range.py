"""Float32 calls with a weight, scalar or parameter beyond float32's range. They run in float64."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from symloss.calls import argument_checks
from symloss.ir.float_types import FORMATS
from symloss.ir.graph import Type
from symloss.ir.methods import Method
from symloss.ir.signature import Signature

_SMALLEST = FORMATS[Type.FLOAT32].smallest_normal


class NeedsFloat64(Exception):
    """A plan raises it, and the kernel's method catches it."""


def underflows(x: Any) -> Any:
    """Whether float32 would lose the digits of a number, a node, or each element of an array."""
    return (abs(x) < _SMALLEST) & (abs(x) > 0)


def overflows(x: Any) -> Any:
    return (abs(x) > FORMATS[Type.FLOAT32].largest) & (abs(x) < math.inf)


def widened(converted: Sequence[Any]) -> list[Any]:
    return [x.astype(np.float64) if _is_floating(x) else x for x in converted]


def _is_floating(x: Any) -> bool:
    return isinstance(x, np.ndarray) and x.dtype.kind == "f"


def call_in_float64(
    signature: Signature, method: Method, run: Callable[..., Any], arguments: Sequence[Any]
) -> Any:
    """What `run` returns for these arguments in float64, rounded to float32."""
    converted = argument_checks.convert(signature, method, arguments)
    inputs, out = converted[: len(arguments) - 1], converted[len(arguments) - 1 :]
    wide = [*widened(inputs), None]
    call = replace(argument_checks.Call.of(signature, method, wide), dtype=np.dtype(np.float32))
    out = [x for x in out if x is not None]
    targets = [None] * (method.has_value and not call.keeps_values) + call.checked_out(out)
    argument_checks.check_writable(out, {name: inputs[i] for name, i in call.positions.items()})
    results = []
    with np.errstate(all="ignore"):
        for result, target in zip(argument_checks.flattened(run(*wide)), targets, strict=True):
            if target is not None:
                target[...] = result
            results.append(result.astype(np.float32) if target is None else target)
    return method.pack(results, len(signature.wrt))
