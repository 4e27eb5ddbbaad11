"""A mean as a weighted sum, for calls that hold only a part of a batch, or several batches."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from symloss.integrations.torch.handover import Call, run, sample_shape, working_dtype
from symloss.ir.formula import OUTPUTS, Formula, input_node
from symloss.ir.graph import Type, constant, walk
from symloss.ir.methods import METHODS
from symloss.ir.signature import IGNORED_LABEL, LABEL, REAL, Array
from symloss.runtime.kernel import Kernel

WEIGHT = "sample_weight"


def denominator_kernel(call: Call, arguments: Sequence[Any]) -> Kernel:
    """A kernel whose value is what a sample adds to the denominator of this call's mean.

    Unlike `Kernel.denominator`, it runs on a GPU too, and keeps the samples apart.
    """
    type = Type.FLOAT32 if working_dtype(call, arguments) is torch.float32 else Type.FLOAT64
    return _denominator_kernel(call.kernel.formula_for(METHODS["value"], type))


@functools.cache
def _denominator_kernel(formula: Formula) -> Kernel:
    signature, share = formula.signature, formula.mean_weight
    read = set(walk([share]))
    parameters = [
        x for x in signature.parameters if input_node(x) in read or x.domain == IGNORED_LABEL
    ]
    ignores = any(x.domain == IGNORED_LABEL for x in parameters)
    arrays = [
        x for x in signature.arrays if input_node(x) in read or (ignores and x.domain == LABEL)
    ]
    # Zeros stand in for the predictions, and only give the shape.
    has_rows = signature.has_rows and bool(arrays or parameters or share.args)
    zeros = Array(signature.wrt[0], REAL, has_rows)
    signature = replace(
        signature,
        arrays=(zeros, *arrays),
        parameters=tuple(parameters),
        wrt=(zeros.name,),
        requires=(),
    )
    derivatives = [constant(0)] * (len(OUTPUTS) - 1)
    return Kernel(Formula.from_nodes(signature, [share, *derivatives, constant(1)]))


def denominators(call: Call, arguments: Sequence[Any]) -> Tensor:
    """What each sample adds to the mean's denominator, in float64."""
    kernel = denominator_kernel(call, arguments)
    given = dict(zip(call.names, arguments, strict=True))
    zeros, *arrays = kernel.signature.arrays
    shape = sample_shape(call, arguments)
    if zeros.vector:
        rows = (given[x.name] for x in call.kernel.signature.arrays if x.vector)
        shape = next((x.shape for x in rows if x.ndim), shape)
    known = (WEIGHT, *(x.name for x in kernel.signature.parameters))
    keywords = tuple(name for name in call.keywords if name in known)
    row = shape[-1:] if zeros.vector else ()
    first = given[zeros.name].new_zeros(row, dtype=torch.float64).expand(shape)
    others = [given[name] for name in (*(x.name for x in arrays), *keywords)]
    return run(Call(kernel, (0,), keywords, "none"), "value", [first, *others])[0]


def divided(call: Call, arguments: Sequence[Any], total: Tensor) -> tuple[Call, list[Any]]:
    """The call with its sample weights divided by |total|, or set to 0 where that is 0.

    The kernel then rounds each result once, after scaling it. For the mean, it remains to divide
    the value by the total's sign, and to multiply the derivatives by it.
    """
    options = dict(zip(call.keywords, arguments[call.array_count :], strict=True))
    size = total.abs()
    options[WEIGHT] = (options.get(WEIGHT, 1) / size).where(size > 0, 0)
    arrays = arguments[: call.array_count]
    return call._replace(keywords=tuple(options)), [*arrays, *options.values()]
