"""A kernel's method on XLA's buffers, with the leading axes that `vmap` has added."""

import functools
import hashlib
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from symloss.errors import InputError
from symloss.ir.graph import Type, is_constant
from symloss.ir.methods import METHODS
from symloss.passes.specialise import defaults_of, specialise
from symloss.passes.validation import WEIGHT
from symloss.runtime.kernel import Kernel
from symloss.system.cache import BUILDING

_CALLS: dict[int, Call] = {}


@dataclass(frozen=True)
class Call:
    """What is fixed when JAX traces. The operands are the arrays, the keywords, and `vector`."""

    kernel: Kernel = field(repr=False)
    method: str
    keywords: tuple[str, ...]
    reduction: str
    # How many axes lead each operand and result. An operand that is not mapped has length 1 there.
    depth: int = 0

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        return (*(x.name for x in self.kernel.signature.arrays), *self.keywords)

    @functools.cached_property
    def wrt(self) -> tuple[int, ...]:
        return tuple(map(self.names.index, self.kernel.signature.wrt))

    def samples(self, operands: Any) -> tuple[int, ...]:
        """The shape of a per-sample array of one member of the batch."""
        shape, is_row = (
            operands[self.wrt[0]].shape,
            self.kernel.signature.arrays[self.wrt[0]].vector,
        )
        return shape[self.depth : len(shape) - is_row]

    def batch(self, operands: Any) -> tuple[int, ...]:
        return np.broadcast_shapes(*(x.shape[: self.depth] for x in operands))

    @functools.cached_property
    def divides_by_count(self) -> bool:
        """Whether a mean with these keywords is a plain one."""
        signature = self.kernel.signature
        defaults = defaults_of(signature, Type.FLOAT64)
        inputs = {x.name for x in signature.inputs}
        if not inputs.issuperset(self.keywords):
            return False
        with BUILDING:
            formula = self.kernel.formula_for(METHODS[self.method])
            fixed = {name: x for name, x in defaults.items() if name not in self.keywords}
            return is_constant(specialise(formula, fixed).mean_weight, 1)


@functools.cache
def key_of(call: Call) -> int:
    """It follows from the formula, as JAX may keep compiled programs on disk."""
    digest = hashlib.sha256(f"{call.kernel.fingerprint} {call}".encode()).digest()
    _CALLS[key := int.from_bytes(digest[:7])] = call
    return key


def run(key: int, operands: list[np.ndarray], results: list[np.ndarray]) -> None:
    if (call := _CALLS.get(key)) is None:
        raise InputError("this program calls a kernel that this process has not traced in that way")
    if not call.depth:
        _run(call, operands, results, call.reduction)
        return
    batch, depth = call.batch(operands), call.depth
    parameters = (operands[call.names.index(x)] for x in call.keywords if x != WEIGHT.name)
    is_shared = all(math.prod(x.shape[:depth]) == 1 for x in parameters)
    has_samples = math.prod(call.samples(operands)) > 0
    if is_shared and has_samples and (call.reduction != "mean" or call.divides_by_count):
        _run_together(call, operands, results)
        return
    spread = [np.broadcast_to(x, batch + x.shape[depth:]) for x in operands]
    for index in np.ndindex(batch):
        given, wanted = ([x[*index, ...] for x in arrays] for arrays in (spread, results))
        _run(call, given, wanted, call.reduction)


def _run(
    call: Call, operands: list[np.ndarray], results: list[np.ndarray], reduction: str, **more: Any
) -> None:
    method, signature = METHODS[call.method], call.kernel.signature
    options: dict[str, Any] = dict(zip(call.names, operands, strict=False)) | more
    # A kernel finds its plan faster by a Python number.
    options |= {x: options[x].item() for x in call.keywords if not options[x].ndim}
    if method.takes_vector:
        vector = operands[len(call.names) :]
        options["vector"] = tuple(vector) if len(signature.wrt) > 1 else vector[0]
    has_total = method.has_value and reduction != "none"
    out = tuple(results[has_total:]) or None
    returned = getattr(call.kernel, call.method)(**options, reduction=reduction, out=out)
    if has_total:
        results[0][...] = returned[0] if out else returned


def _run_together(call: Call, operands: list[np.ndarray], results: list[np.ndarray]) -> None:
    """The whole batch as one unreduced call, whose values are then added up for each member."""
    method, depth, signature = METHODS[call.method], call.depth, call.kernel.signature
    shape = call.batch(operands) + call.samples(operands)
    arrays = {x.name: x for x in (*signature.arrays, WEIGHT)}
    row = next(
        (
            x.shape[-1:]
            for x, y in zip(operands, signature.arrays, strict=False)
            if y.vector and x.ndim > depth
        ),
        (),
    )

    def spread(name: str, operand: np.ndarray) -> np.ndarray:
        if name not in arrays:
            return operand.reshape(operand.shape[depth:])
        whole = shape + row * arrays[name].vector
        return np.broadcast_to(operand[..., *[None] * (len(whole) - operand.ndim)], whole)

    spread_out = list(map(spread, (*call.names, *signature.wrt), operands))
    count = math.prod(call.samples(operands))
    scale = {WEIGHT.name: 1 / count} if call.reduction == "mean" and count > 1 else {}
    if not method.has_value or call.reduction == "none":
        _run(call, spread_out, results, "none", **scale)
        return
    values = np.empty(shape, results[0].dtype)
    _run(call, spread_out, [values, *results[1:]], "none", **scale)
    with np.errstate(all="ignore"):
        results[0][...] = values.sum(tuple(range(depth, len(shape))), np.float64)
