"""Checking derivatives that someone wrote by hand in NumPy, and naming the slip."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from symloss.accuracy.points import Points, sample_points
from symloss.check.references import Expected, References
from symloss.check.running import calls
from symloss.check.verify import compare
from symloss.errors import InputError
from symloss.ir.graph import Type
from symloss.ir.signature import PROBABILITY, REAL, Array, Signature

# Hand-written code may lose this many times what a kernel may, which is about four more digits.
_LENIENCY = 1e4
_AGREEMENT = 1e-7
_OUTPUTS = {"value": "value", "gradient": "gradient", "hessian": "hessian_diagonal"}


@dataclass(frozen=True)
class Finding:
    # "value", "gradient" or "hessian".
    output: str
    # "sign", "factor", "variable", "tails" or "wrong".
    slip: str
    message: str


@dataclass(frozen=True)
class Diagnosis:
    """What is wrong with some hand-written functions. It is true where nothing is."""

    findings: tuple[Finding, ...]

    @property
    def ok(self) -> bool:
        return not self.findings

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return "\n".join(x.message for x in self.findings) or "All agree with the definition."


def diagnose(
    references: References,
    functions: Mapping[str, Callable[..., Any]],
    parameters: Mapping[str, Any],
) -> Diagnosis:
    signature = references.signature
    points = _points(references, parameters)
    expected = references.definition(points).expected
    defined = ~np.isnan(expected["value"][0][:, 0])
    points = points[defined]
    expected = {name: [x[defined] for x in parts] for name, parts in expected.items()}
    arrays = {array.name: array for array in signature.arrays}
    findings = []
    for output, function in functions.items():
        name = _OUTPUTS[output]
        found = _run(function, output, signature, points, expected[name])
        errors = compare(references, points, {name: [x[None] for x in found]}, expected)[name]
        for index, error in enumerate(errors):
            array = arrays[signature.wrt[index]]
            subject = f"The {output.replace('h', 'H')}" + f" for `{array.name}`" * (len(errors) > 1)
            readings = _readings(output, array, points, expected, index)
            lost = error.error > _LENIENCY * error.allowed
            slip = _name_slip(points, error.found, error.expected, lost, readings)
            if slip:
                findings.append(Finding(output, slip[0], f"{subject} {slip[1]}"))
    return Diagnosis(tuple(findings))


def _points(references: References, parameters: Mapping[str, Any]) -> Points:
    """The graded points of one row length, all at the caller's parameters."""
    signature = references.signature
    declared = [x for x in signature.parameters if x in signature.inputs]
    for name in parameters.keys() - {parameter.name for parameter in declared}:
        raise InputError(f"{signature.name} has no parameter `{name}`")
    batches = sample_points(references.stable, Type.FLOAT64, seed=0, long_rows=False)
    # Rows of three tell a softmax from a sigmoid.
    points = batches[2 if signature.has_rows else 0]
    for parameter in declared:
        value = parameters.get(parameter.name, parameter.default)
        if value is None or np.ndim(value):
            raise InputError(f"give one number for the parameter `{parameter.name}`")
        points.inputs[parameter.name][:] = value
    return replace(points, group=np.zeros(len(points), int))[points.graded]


def _run(
    function: Callable[..., Any],
    output: str,
    signature: Signature,
    points: Points,
    expected: list[np.ndarray],
) -> list[np.ndarray]:
    ((_, arrays, parameters),) = calls(signature, points)
    arrays = [
        x.astype(int) if a.domain.whole else x
        for a, x in zip(signature.arrays, arrays, strict=True)
    ]
    accepted = {} if isinstance(function, np.ufunc) else inspect.signature(function).parameters
    with np.errstate(all="ignore"):
        result = function(*arrays, **{k: x for k, x in parameters.items() if k in accepted})
    parts = result if isinstance(result, tuple) else (result,)
    shapes = [x.shape if x.shape[1] > 1 else x.shape[:1] for x in expected]
    # A constant Hessian is often written as one number.
    fits = [
        np.shape(x) == shape or (output == "hessian" and np.ndim(x) == 0)
        for x, shape in zip(parts, shapes, strict=False)
    ]
    if len(parts) != len(shapes) or not all(fits):
        raise InputError(
            f"`{output}` must return one result per sample, in the shapes {shapes}, "
            f"and it returned {[np.shape(x) for x in parts]}"
        )
    pairs = zip(parts, shapes, expected, strict=True)
    return [
        np.broadcast_to(np.asarray(x, float), shape).reshape(like.shape) for x, shape, like in pairs
    ]


# What a slip is called, and whether some values show it.
Reading = tuple[str, Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]]


def _readings(
    output: str, array: Array, points: Points, expected: Expected, index: int
) -> Iterator[Reading]:
    """The other variables that a derivative is often taken in, by the chain rule."""
    x = points.inputs[array.name]
    gradient, hessian = expected["gradient"][index], expected["hessian_diagonal"][index]

    def in_variable(slope: np.ndarray, bend: np.ndarray) -> Any:
        """For a variable u with du/dx = slope and d²u/dx² = bend * slope."""
        true = gradient / slope if output == "gradient" else (hessian - gradient * bend) / slope**2
        return lambda found: (found, true)

    if output == "value":
        return
    if array.domain == REAL:
        p = 1 / (1 + np.exp(-x))
        yield f"the probability sigmoid({array.name})", in_variable(p * (1 - p), 1 - 2 * p)
        yield f"exp({array.name})", in_variable(np.exp(x), np.ones_like(x))
    if array.domain == REAL and array.vector and output == "gradient":
        q = np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)
        yield (
            f"the probabilities softmax({array.name})",
            lambda found: (q * (found - (q * found).sum(axis=1, keepdims=True)), gradient),
        )
    if array.domain == PROBABILITY:
        spread = x * (1 - x)
        yield f"the logit of {array.name}", in_variable(1 / spread, (2 * x - 1) / spread)


def _name_slip(
    points: Points,
    found: np.ndarray,
    true: np.ndarray,
    lost: np.ndarray,
    readings: Iterator[Reading],
) -> tuple[str, str] | None:
    def example(wrong: np.ndarray) -> str:
        sample = min(np.flatnonzero(wrong.any(axis=1)).tolist(), key=lambda i: points.magnitude[i])
        column = wrong[sample].argmax()
        values = f"{found[sample, column]:.9g}, and should be {true[sample, column]:.9g}"
        return f"At {points.describe(sample)} it is {values}."

    ordinary = points.ordinary[:, None] & np.ones_like(lost)
    with np.errstate(all="ignore"):
        factor = _factor(found[ordinary], true[ordinary])
        if factor == 1:
            if not lost.any():
                return None
            broken = lost & ~np.isfinite(found)
            fault = "overflows or is NaN" if broken.any() else "loses its digits"
            where = example(broken if broken.any() else lost & _worst(found, true, lost))
            return "tails", f"is right on ordinary inputs, but {fault} in the tails. {where}"
        where = example(ordinary & (found != true) & _worst(found, true, ordinary))
        if factor == -1:
            return "sign", f"has a flipped sign. {where}"
        if factor is not None:
            is_mean = np.isclose(factor * len(points), 1)
            hint = " It divides by the number of samples; return each sample's own." * bool(is_mean)
            return "factor", f"is off by a constant factor of {factor:.6g}.{hint} {where}"
        for variable, read in readings:
            if _factor(*(x[ordinary] for x in read(found))) is not None:
                return (
                    "variable",
                    f"is taken with respect to {variable}: a chain rule is missing. {where}",
                )
    return "wrong", f"differs from the definition's. {where}"


def _worst(found: np.ndarray, true: np.ndarray, among: np.ndarray) -> np.ndarray:
    """The plainly wrong values: those with at least a tenth of the largest relative error."""
    relative = np.nan_to_num(abs(found - true) / np.fmax(abs(found), abs(true)), nan=1)
    return relative >= relative[among & (found != true)].max() / 10


def _factor(found: np.ndarray, true: np.ndarray) -> float | None:
    """The non-zero constant by which `found` is a multiple of `true`, if there is one."""
    factor = float(np.median(found[true != 0] / true[true != 0])) if true.any() else 1.0
    tolerance = _AGREEMENT * abs(factor) * (abs(true) + abs(true).mean())
    if factor == 0 or not (abs(found - factor * true) <= tolerance).all():
        return None
    return float(f"{factor:.7g}")
