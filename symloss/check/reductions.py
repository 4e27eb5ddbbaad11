"""Checking a kernel's sums, means, weights and threads against its own per-sample results."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from symloss.accuracy.bound import ULPS
from symloss.accuracy.points import DTYPES, typical_points
from symloss.check.references import References
from symloss.check.results import Result
from symloss.check.running import argument, call, calls
from symloss.ir.float_types import FORMATS
from symloss.ir.formula import OUTPUTS, directions
from symloss.ir.graph import Type
from symloss.ir.methods import METHODS
from symloss.ir.signature import IGNORED_LABEL, LABEL
from symloss.runtime.kernel import Kernel

# Enough for several threads to take part, and no multiple of a vector or a chunk.
_ELEMENTS = 150_001
_COLUMNS = 5
_THREADS = (1, 3)


def verify_sums(kernel: Kernel, references: References) -> list[Result]:
    results = []
    for type in DTYPES:
        faults, counts = dict.fromkeys(OUTPUTS, ""), dict.fromkeys(OUTPUTS, 0)
        for output, fault in _comparisons(kernel, references, type):
            faults[output], counts[output] = faults[output] or fault, counts[output] + 1
        results += [
            Result("sums", type.value, x, "fails" if fault else "full", counts[x], 0, True, fault)
            for x, fault in faults.items()
        ]
    return results


def _comparisons(kernel: Kernel, references: References, type: Type) -> Iterator[tuple[str, str]]:
    """For each result of each call: its output, and what is wrong with it, if anything."""
    signature = kernel.signature
    points = typical_points(signature, type, _COLUMNS)
    for parameter in signature.inputs[len(signature.arrays) :]:
        # Class weights that differ make a mean's denominator depend on the labels.
        row = points.inputs[parameter.name][:1]
        varied = parameter.vector and not parameter.domain.whole and parameter.domain.low <= 0
        points.inputs[parameter.name][:] = row / 2 ** (np.arange(row.shape[1]) % 2 * varied)
    ((samples, arrays, options),) = calls(signature, points)
    vector = [argument(part, points, samples) for part in directions(signature)]
    shares = references.mean_weight(points)[:, 0]
    each = {x: call(kernel, x, arrays, vector, reduction="none", **options) for x in METHODS}
    finite = [np.isfinite(x).reshape(len(x), -1) for x in itertools.chain(*each.values())]
    usable = samples[np.hstack(finite).all(axis=1)]
    if not len(usable):
        return

    generator = np.random.default_rng(0)
    drawn = generator.choice(usable, _ELEMENTS // points.columns)
    arrays, vector = ([x[drawn] for x in xs] for xs in (arrays, vector))
    counted = np.ones(len(drawn))
    for parameter in (x for x in signature.parameters if x.domain == IGNORED_LABEL):
        (labels,) = (x for x, a in zip(arrays, signature.arrays, strict=True) if a.domain == LABEL)
        options[parameter.name], counted = 1, (labels != 1) * counted
    weights = (generator.integers(0, 9, len(drawn)) / 4).astype(DTYPES[type])

    for method, reduction, weight, threads in itertools.product(
        METHODS.values(), ("none", "sum", "mean"), (None, weights), _THREADS
    ):
        factors = counted if weight is None else counted * weight
        if reduction == "mean":
            factors = factors / (factors @ shares[drawn])
        given = options | {"reduction": reduction, "sample_weight": weight, "n_threads": threads}
        found = call(kernel, method.name, arrays, vector, **given)
        outputs = [name for name in method.outputs for _ in kernel.formula.outputs[name]]
        for output, mine, single in zip(outputs, found, each[method.name], strict=True):
            terms = (single[drawn].T * factors).T
            is_right = _agrees(mine, terms, type)
            fault = (
                f"in {type.value}, `{method.name}` with reduction={reduction!r}, "
                f"{'no' if weight is None else 'its'} sample weights and {threads} thread(s) "
                "disagrees with the results of its samples."
            )
            yield output, "" if is_right else fault


def _agrees(found: Any, terms: np.ndarray, type: Type) -> bool:
    expected, size = (terms, abs(terms)) if np.ndim(found) else (terms.sum(), abs(terms).sum())
    limits = FORMATS[type]
    return bool(
        np.all(abs(found - expected) <= ULPS * (limits.eps * size + limits.smallest_normal))
    )
