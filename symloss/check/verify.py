"""Grading a compiled kernel: every method, in both dtypes, through its public interface."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from symloss.check.blame import explain_failure, explain_undefined
from symloss.check.bound import ULPS, Errors, measure, near_kink
from symloss.check.failures import find_failures
from symloss.check.menu import doubted
from symloss.check.points import DTYPES, Points, sample_points
from symloss.check.references import Expected, References
from symloss.check.results import Checks, Result, worst
from symloss.runtime.formats import FORMATS
from symloss.runtime.formula import Formula, directions
from symloss.runtime.kernel import Kernel
from symloss.runtime.signature import Array, Signature

# Differences with a step of 2^-48 say nothing about a result that is smaller than this.
_DIFFERENCE_NOISE = 1e-22

# For each output and each of its nodes, what the methods that return it gave: (methods, N, K).
Found = dict[str, list[np.ndarray]]


def verify(kernel: Kernel, references: References, seed: int) -> Checks:
    """Compare `kernel` with the references at the points that `seed` draws."""
    parts: dict[tuple[str, str, str], list[Result]] = collections.defaultdict(list)
    for type in DTYPES:
        for points in sample_points(references.stable, type, seed, long_rows=True):
            for result in _check_batch(kernel, references, points):
                parts[result.against, result.dtype, result.output].append(result)
    return Checks(tuple(map(_merge, parts.values())))


def _check_batch(kernel: Kernel, references: References, points: Points) -> Iterator[Result]:
    found = run(kernel, points)
    ordinary = points[points.ordinary]
    # On their own they take the hopeful program, which hostile neighbours keep them from.
    found_ordinary = run(kernel, ordinary)
    for against, some, values, expected in (
        ("definition", points, found, references.definition(points)),
        ("finite differences", ordinary, found_ordinary, references.finite_differences(ordinary)),
        ("closed form", ordinary, found_ordinary, references.closed_form(ordinary)),
    ):
        for name, errors in compare(references, some, values, expected).items():
            yield _grade(against, name, errors, some, kernel, references)


def compare(
    references: References, points: Points, found: Found, expected: Expected
) -> dict[str, list[Errors]]:
    places = [(name, i) for name in expected if name in found for i in range(len(expected[name]))]
    nodes = [references.stable.outputs(name)[i] for name, i in places]
    true = [expected[name][i] for name, i in places]
    mine = [_furthest(found[name][i], x) for (name, i), x in zip(places, true, strict=True)]
    errors: dict[str, list[Errors]] = collections.defaultdict(list)
    for (name, _), error in zip(
        places, measure(references.signature, nodes, points, mine, true), strict=True
    ):
        errors[name].append(error)
    return errors


def failing(
    errors: Sequence[Errors], points: Points, references: References, slack: float = 0
) -> np.ndarray:
    """The finite samples, away from kinks, whose error is over the bound plus `slack`."""
    wrong = np.hstack([error.exceeds(slack=slack) for error in errors]).any(axis=1)
    wrong &= np.isfinite(points.magnitude)
    forms = [references.written.value, *references.written.gradient]
    wrong[wrong] = ~near_kink(references.signature, forms, points[wrong])
    return wrong


def _grade(
    against: str,
    name: str,
    errors: list[Errors],
    points: Points,
    kernel: Kernel,
    references: References,
) -> Result:
    noise = _DIFFERENCE_NOISE if against == "finite differences" else 0
    beyond_full, beyond_absolute = (
        failing(errors, points, references, noise + slack)
        for slack in (0, ULPS * FORMATS[points.type].eps)
    )
    unknown = np.isnan(np.hstack([error.expected for error in errors]))
    unresolved = unknown.all(axis=1) if noise else unknown.any(axis=1)
    counts = int((~unresolved).sum()), int(unresolved.sum())
    result = Result(against, points.type.value, name, "full", *counts, not beyond_full.any())
    if against == "definition" and beyond_full.any():
        result = replace(result, escaped=_escaped(kernel.formula, name, points[beyond_full]))
    is_defining = (against, name) == ("definition", "value")
    if is_defining and (cause := explain_undefined(references.written, points[points.ordinary])):
        return replace(result, grade="fails", message=cause)
    for grade, wrong in (("fails", beyond_absolute), ("absolute", beyond_full)):
        if samples := np.flatnonzero(wrong & points.graded).tolist():
            # The plainest failing input makes the clearest message.
            sample = min(samples, key=lambda i: (not points.ordinary[i], len(points.describe(i))))
            message = explain_failure(against, name, errors, points, sample, kernel.formula)
            return replace(result, grade=grade, message=message)
    return result


def _escaped(formula: Formula, name: str, points: Points) -> bool:
    """Whether rounding spoils the output at a sample that its guards let pass."""
    points = points[~doubted(formula.outputs(name), points)]
    return bool(len(points) and find_failures(formula, [name], points)[name].required.any())


def _merge(results: list[Result]) -> Result:
    grade = worst(result.grade for result in results)
    return replace(
        next(result for result in results if result.grade == grade),
        compared=sum(result.compared for result in results),
        unresolved=sum(result.unresolved for result in results),
        escaped=any(result.escaped for result in results),
        whole_range=all(result.whole_range for result in results),
    )


def _furthest(candidates: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Of what several methods gave for one output, the worst."""
    with np.errstate(all="ignore"):
        index = abs(candidates - expected).argmax(axis=0)
    return np.take_along_axis(candidates, index[None], axis=0)[0]


def calls(
    signature: Signature, points: Points
) -> Iterator[tuple[np.ndarray, list[Any], dict[str, Any]]]:
    """For each setting of the parameters: its samples, their arrays, and the parameters."""
    for group in np.unique(points.group):
        samples = np.flatnonzero(points.group == group)
        parameters: dict[str, Any] = {}
        for parameter in signature.inputs[len(signature.arrays) :]:
            row = points.inputs[parameter.name][samples[0]]
            parameters[parameter.name] = row if len(set(row)) > 1 else float(row[0])
        yield samples, [_argument(x, points, samples) for x in signature.arrays], parameters


def _argument(array: Array, points: Points, samples: np.ndarray) -> np.ndarray:
    values = points.inputs[array.name][samples].astype(DTYPES[points.type])
    return values if array.vector else values[:, 0]


def run(kernel: Kernel, points: Points) -> Found:
    signature = kernel.signature
    shapes = [points.inputs[name].shape for name in signature.wrt]
    found: Found = {
        "value": [np.empty((2, len(points), 1))],
        "gradient": [np.empty((3, *shape)) for shape in shapes],
        "hessian_diagonal": [np.empty((1, *shape)) for shape in shapes],
        "hessian_product": [np.empty((1, *shape)) for shape in shapes],
    }
    for samples, arrays, options in calls(signature, points):
        vector = tuple(_argument(part, points, samples) for part in directions(signature))
        options |= {"reduction": "none", "n_threads": 1}
        fused_value, fused_gradient = kernel.value_and_grad(*arrays, **options)
        gradient, diagonal = kernel.grad_hess(*arrays, **options)
        returned = {
            "value": [kernel.value(*arrays, **options), fused_value],
            "gradient": [kernel.grad(*arrays, **options), fused_gradient, gradient],
            "hessian_diagonal": [diagonal],
            "hessian_product": [
                kernel.hvp(*arrays, vector=vector if len(vector) > 1 else vector[0], **options)
            ],
        }
        for name, versions in returned.items():
            for method, parts in enumerate(versions):
                for stored, part in zip(
                    found[name], parts if isinstance(parts, tuple) else [parts], strict=True
                ):
                    stored[method, samples] = part.reshape(len(samples), -1)
    return found
