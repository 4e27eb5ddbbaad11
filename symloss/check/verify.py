"""Grading a formula's results against its definition."""

import collections
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from symloss.accuracy.bound import ULPS, Errors, Optimum, certified, measure, near_kink
from symloss.accuracy.points import DTYPES, Points, at_defaults, is_flagged, sample_points
from symloss.check import diagnosis, running
from symloss.check.references import Expected, Reference, References
from symloss.check.results import Checks, Result, worst
from symloss.check.running import Found
from symloss.ir.float_types import FORMATS
from symloss.ir.formula import Formula
from symloss.ir.graph import Type
from symloss.ir.guarding import forms_of
from symloss.passes.precision.tolerance import tolerances
from symloss.passes.specialise import defaults_of, specialise
from symloss.runtime.kernel import Kernel

# Differences with a step of 2^-48 say nothing about a result that is smaller than this.
_DIFFERENCE_NOISE = 1e-22
# The share of the points that a check in the interpreter takes.
_INTERPRETED_SHARE = 0.25


def verify(kernel: Kernel, references: References, seed: int) -> Checks:
    """Every method of the compiled kernel, in both dtypes, at the points that `seed` draws."""

    def results(points: Points) -> Iterator[Result]:
        found = running.compiled(kernel, points)
        yield from _by_definition(
            kernel.formula, references, points, found, references.definition(points)
        )
        yield from _dropped_terms(kernel.formula, references, points)
        ordinary, found = _ordinary(points, found)
        for against, expected in (
            ("finite differences", references.finite_differences(ordinary)),
            ("closed form", references.closed_form(ordinary)),
        ):
            yield from _by_other(against, kernel.formula, references, ordinary, found, expected)

    batches = (x for type in DTYPES for x in sample_points(references.stable, type, seed))
    return _merged(result for points in batches for result in results(points))


def verify_outputs(
    formula: Formula, references: References, seed: int, names: Sequence[str], type: Type
) -> Checks:
    """Some outputs in one dtype, in the interpreter. Machine code must then have its bits."""

    def results(points: Points) -> Iterator[Result]:
        reference = references.definition(points, names)
        exact = reference.rewritten
        if len(forms_of([x for name in names for x in formula.outputs[name]])) > 1:
            exact = references.exact(formula, names, points)
        found = running.interpreted(formula, points, exact)
        yield from _by_definition(formula, references, points, found, reference)
        if "value" in names:
            yield from _dropped_terms(formula, references, points)
        usual = points.ordinary & at_defaults(formula.signature, points)
        if (defaults := defaults_of(formula.signature, type)) and usual.any():
            # A call with the defaults may run a formula of its own.
            expected, exact = (_of_samples(x, usual) for x in (reference.expected, exact))
            special = running.interpreted(specialise(formula, defaults), points[usual], exact)
            yield from _by_other(
                "definition", formula, references, points[usual], special, expected
            )
        ordinary, found = _ordinary(points, found)
        expected = references.closed_form(ordinary)
        yield from _by_other("closed form", formula, references, ordinary, found, expected)

    batches = sample_points(references.stable, type, seed, _INTERPRETED_SHARE, long_rows=False)
    return _merged(result for points in batches for result in results(points))


def _ordinary(points: Points, found: Found) -> tuple[Points, Found]:
    # An infinite bound stands for a limit, which only the rewritten formula can take.
    chosen = points.ordinary & np.isfinite(np.hstack([*points.inputs.values()])).all(axis=1)
    return points[chosen], {name: [x[:, chosen] for x in parts] for name, parts in found.items()}


def _of_samples(expected: Expected, samples: np.ndarray) -> Expected:
    return {name: [x[samples] for x in parts] for name, parts in expected.items()}


def compare(
    references: References,
    points: Points,
    found: Found,
    expected: Expected,
    guarded: Formula | None = None,
) -> dict[str, list[Errors]]:
    """The terms for an optimum count only at the samples that `guarded` takes to more precision."""
    if not (names := [name for name in expected if name in found]):
        return {}
    formula = references.stable
    nodes = [node for name in names for node in formula.outputs[name]]
    true = [x for name in names for x in expected[name]]
    mine = list(map(_furthest, (x for name in names for x in found[name]), true))
    optimum = None
    if guarded is not None:
        floors = [x.floor for name in names for x in tolerances(formula, name, points.type)]
        optimum = Optimum(floors, is_flagged(guarded.nodes, points))
    errors = iter(measure(formula.signature, nodes, points, mine, true, optimum=optimum))
    return {name: [next(errors) for _ in expected[name]] for name in names}


def _by_definition(
    formula: Formula, references: References, points: Points, found: Found, reference: Reference
) -> Iterator[Result]:
    for name, errors in compare(references, points, found, reference.expected, formula).items():
        result, wrong = _grade("definition", name, errors, points, formula, references)
        lacking = np.isnan(np.hstack(reference.rewritten[name])).any(axis=1)
        unknown = np.isnan(np.hstack(reference.expected[name])).any(axis=1)
        result = replace(result, stand_ins=int((reference.stands_in[name] & ~unknown).sum()))
        if cause := _wrong_formula(name, references, points, reference):
            yield replace(result, grade="fails", message=cause)
        else:
            escaped = _escaped(formula, name, points[wrong], references)
            lacks_value = bool((wrong & lacking & points.graded).any())
            yield replace(result, escaped=escaped, lacks_value=lacks_value)


def _dropped_terms(formula: Formula, references: References, points: Points) -> Iterator[Result]:
    """The value's reference is less these terms, so the two add up to the whole likelihood."""
    stated, points = references.derivation.dropped, points[points.graded]
    if formula.dropped is None or stated == 0 or points.type is Type.FLOAT32 or not len(points):
        return
    terms = formula.of_dropped()
    exact = references.exact(terms, ["value"], points)
    (found,) = running.interpreted(terms, points, exact)["value"]
    expected = references.value_of(stated, points)
    errors = measure(terms.signature, [terms.value], points, [found[0]], [expected])
    result = _grade("definition", "value", errors, points, terms, references)[0]
    message = result.message and f"in the dropped terms, {result.message}"
    yield replace(result, output="dropped", message=message)


def _wrong_formula(
    name: str, references: References, points: Points, reference: Reference
) -> str | None:
    """A fault that no precision would mend. The bound plays no part, so it cannot excuse one."""
    if reference.differs[name].any():
        sample = _plainest(points, reference.differs[name])
        return diagnosis.explain_difference(name, references, points, reference, sample)
    if name != "value":
        return None
    ordinary = points[points.ordinary]
    weights = references.mean_weight(ordinary)
    (lowered,) = certified([references.stable.mean_weight], ordinary)
    if not np.allclose(lowered, weights, 1e-6, 0, equal_nan=True):
        return f"the mean's weight differs from the definition's. {diagnosis.BUG}"
    undefined = np.isnan(reference.expected[name][0][points.ordinary, 0])
    return diagnosis.explain_undefined(references, ordinary) if undefined.any() else None


def _by_other(
    against: str,
    formula: Formula,
    references: References,
    points: Points,
    found: Found,
    expected: Expected,
) -> Iterator[Result]:
    for name, errors in compare(references, points, found, expected, formula).items():
        yield _grade(against, name, errors, points, formula, references)[0]


def _grade(
    against: str,
    name: str,
    errors: list[Errors],
    points: Points,
    formula: Formula,
    references: References,
) -> tuple[Result, np.ndarray]:
    """The result, and the samples that miss the bound."""
    noise = _DIFFERENCE_NOISE if against == "finite differences" else 0
    beyond_full, beyond_absolute = (
        np.hstack([error.exceeds(slack=noise + slack) for error in errors]).any(axis=1)
        for slack in (0, ULPS * FORMATS[points.type].eps)
    )
    beyond_full &= np.isfinite(points.magnitude)
    forms = [references.written_value, *references.stable.gradient]
    beyond_full[beyond_full] = ~near_kink(references.signature, forms, points[beyond_full])
    unknown = np.isnan(np.hstack([error.expected for error in errors]))
    unresolved = unknown.all(axis=1) if noise else unknown.any(axis=1)
    counts = int((~unresolved).sum()), int(unresolved.sum())
    result = Result(against, points.type.value, name, "full", *counts, not beyond_full.any())
    for grade, wrong in (("fails", beyond_absolute & beyond_full), ("absolute", beyond_full)):
        if (wrong & points.graded).any():
            sample = _plainest(points, wrong & points.graded)
            message = diagnosis.explain_failure(against, name, errors, points, sample, formula)
            return replace(result, grade=grade, message=message), beyond_full
    return result, beyond_full


def _plainest(points: Points, among: np.ndarray) -> int:
    """The plainest failing input makes the clearest message."""
    samples = np.flatnonzero(among).tolist()
    return min(samples, key=lambda i: (not points.ordinary[i], len(points.describe(i))))


def _escaped(formula: Formula, name: str, wrong: Points, references: References) -> bool:
    """Whether rounding spoils the output at one of these samples that its guards let pass."""
    nodes = formula.outputs[name]
    if not len(wrong) or not len(passed := wrong[~is_flagged(nodes, wrong)]):
        return False
    exact = references.exact(formula, [name], passed)
    found = running.interpreted(formula, passed, exact)
    errors = measure(formula.signature, nodes, passed, [x[0] for x in found[name]], exact[name])
    return any((x.exceeds() | np.isnan(x.found)).any() for x in errors)


def _merged(results: Iterable[Result]) -> Checks:
    groups: dict[tuple[str, str, str], list[Result]] = collections.defaultdict(list)
    for result in results:
        groups[result.against, result.dtype, result.output].append(result)
    return Checks(tuple(map(_merge, groups.values())))


def _merge(results: list[Result]) -> Result:
    grade = worst(result.grade for result in results)
    return replace(
        next(result for result in results if result.grade == grade),
        compared=sum(result.compared for result in results),
        unresolved=sum(result.unresolved for result in results),
        stand_ins=sum(result.stand_ins for result in results),
        escaped=any(result.escaped for result in results),
        lacks_value=any(result.lacks_value for result in results),
        whole_range=all(result.whole_range for result in results),
    )


def _furthest(candidates: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Of what several methods gave for one output, the worst."""
    with np.errstate(all="ignore"):
        index = abs(candidates - expected).argmax(axis=0)
    return np.take_along_axis(candidates, index[None], axis=0)[0]
