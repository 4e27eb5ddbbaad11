"""Getting a formula's results at some points: from a compiled kernel, or from the interpreter."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from symloss import interpret
from symloss.accuracy.points import DTYPES, Points, is_flagged
from symloss.check.references import Expected
from symloss.ir.formula import OUTPUTS, Formula, directions
from symloss.ir.graph import Type
from symloss.ir.methods import METHODS
from symloss.ir.ops import has_second_index
from symloss.ir.signature import Array, Signature
from symloss.passes.precision import lower, lower_blunt, lower_wide
from symloss.passes.precision.tolerance import tolerances
from symloss.runtime.kernel import Kernel

# So many samples also get a call of their own.
_ALONE = 200

# For each output and each of its nodes, what the methods that return it gave: (versions, N, K).
Found = dict[str, list[np.ndarray]]


def interpreted(formula: Formula, points: Points, exact: Expected) -> Found:
    """What kernels would give for the outputs in `exact`, which has their results in Arb."""
    nodes = [node for name in exact for node in formula.outputs[name]]
    values = interpret.evaluate(lower(nodes, points.type).outputs, points.inputs)
    last_resort = list(itertools.chain(*exact.values()))
    results = [x + np.zeros_like(y) for x, y in zip(values, last_resort, strict=True)]
    flags = {name: is_flagged(formula.outputs[name], points)[:, None] for name in exact}
    masks = [flags[name] for name in exact for _ in exact[name]]
    if (some := np.any(masks, axis=0)[:, 0]).any():
        allowed = [x for name in exact for x in tolerances(formula, name, points.type)]
        outputs, flag = lower_wide(nodes, points.type, allowed)
        unresolved, *wide = interpret.evaluate([flag, *outputs], points[some].inputs)
        if points.type is Type.FLOAT32 and not has_second_index(nodes):
            outputs, flag = lower_blunt(nodes)
            is_left, *blunt = interpret.evaluate([flag, *outputs], points[some].inputs)
            wide = [np.where(is_left, *pair) for pair in zip(wide, blunt, strict=True)]
            unresolved = unresolved & is_left
        for result, mask, second, third in zip(results, masks, wide, last_resort, strict=True):
            with np.errstate(over="ignore"):
                refined = np.where(unresolved, third[some].astype(DTYPES[points.type]), second)
            result[some] = np.where(mask[some], refined, result[some])
    parts = iter(results)
    return {name: [next(parts)[None] for _ in exact[name]] for name in exact}


def compiled(kernel: Kernel, points: Points) -> Found:
    """Every method's results, on the general path and on the fast one."""
    general = _run(kernel, points, beside_nan=True)
    # A hostile neighbour would send a whole chunk to the general path.
    plain = ~is_flagged([x for name in OUTPUTS for x in kernel.formula.outputs[name]], points)
    hostile = np.flatnonzero(plain & ~points.ordinary)
    alone = hostile[:: 1 + len(hostile) // _ALONE]
    fast = {name: [x.copy() for x in parts] for name, parts in general.items()}
    for samples, is_alone in ((np.flatnonzero(points.ordinary), False), (alone, True)):
        for name, parts in _run(kernel, points[samples], alone=is_alone).items():
            for stored, part in zip(fast[name], parts, strict=True):
                stored[:, samples] = part
    return {
        name: list(map(np.vstack, zip(general[name], fast[name], strict=True))) for name in fast
    }


def calls(
    signature: Signature, points: Points, alone: bool = False
) -> Iterator[tuple[np.ndarray, list[Any], dict[str, Any]]]:
    """For each setting of the parameters: its samples, their arrays, and the parameters."""
    groups = np.arange(len(points)) if alone else points.group
    for group in np.unique(groups):
        samples = np.flatnonzero(groups == group)
        parameters: dict[str, Any] = {}
        for parameter in signature.inputs[len(signature.arrays) :]:
            row = points.inputs[parameter.name][samples[0]]
            parameters[parameter.name] = row if len(set(row)) > 1 else float(row[0])
        yield samples, [argument(x, points, samples) for x in signature.arrays], parameters


def argument(array: Array, points: Points, samples: np.ndarray) -> np.ndarray:
    values = points.inputs[array.name][samples].astype(DTYPES[points.type])
    return values if array.vector else values[:, 0]


def call(
    kernel: Kernel, method: str, arrays: Sequence[Any], vector: Sequence[Any], **options: Any
) -> list[Any]:
    """A method's results, as one flat list."""
    if METHODS[method].takes_vector:
        options["vector"] = tuple(vector) if len(vector) > 1 else vector[0]
    return _flat(getattr(kernel, method)(*arrays, **options))


def _flat(results: Any) -> list[Any]:
    return [x for part in results for x in _flat(part)] if isinstance(results, tuple) else [results]


def _run(kernel: Kernel, points: Points, beside_nan: bool = False, alone: bool = False) -> Found:
    signature = kernel.signature
    shapes = {name: [points.inputs[x].shape for x in signature.wrt] for name in OUTPUTS}
    shapes["value"] = [(len(points), 1)]
    returns = {
        method.name: {name: [np.empty(shape) for shape in shapes[name]] for name in method.outputs}
        for method in METHODS.values()
    }
    first = [array.name for array in signature.arrays].index(signature.wrt[0])
    for samples, arrays, options in calls(signature, points, alone):
        vector = [argument(part, points, samples) for part in directions(signature)]
        if beside_nan:
            arrays, vector = ([np.concatenate([x[:1], x]) for x in xs] for xs in (arrays, vector))
            arrays[first][0] = np.nan
        for method, outputs in returns.items():
            results = call(kernel, method, arrays, vector, reduction="none", n_threads=1, **options)
            for stored, result in zip(itertools.chain(*outputs.values()), results, strict=True):
                stored[samples] = result[beside_nan:].reshape(len(samples), -1)
    return {
        name: list(
            map(np.stack, zip(*(x[name] for x in returns.values() if name in x), strict=True))
        )
        for name in OUTPUTS
    }
