"""The accuracy bound: |error| <= 16 * (eps * (|f| + sum |x df/dx|) + smallest_normal).

The terms of a sum over a second index count as inputs.

At an optimum, sum (16 eps x)² |d²f/dx²| and a floor are added. The sums cost an evaluation per
input element, so they are added only while a sample still fails.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from symloss.accuracy.points import Points
from symloss.interpret import exact
from symloss.ir import ops
from symloss.ir.float_types import FORMATS
from symloss.ir.formula import directions, input_node
from symloss.ir.graph import Node, Type, Varies, substitute, variable, walk
from symloss.ir.scans import any_in_sample
from symloss.ir.signature import Array, Parameter, Signature
from symloss.passes.precision.term_sizes import term_sizes

ULPS = 16
PRECISIONS = (192, 1280, 4096)
_STEP = Fraction(1, 2**70)
# A sample this many ulps from a kink may fall on either side of it.
_KINK_ULPS = 32


@dataclass(frozen=True)
class Errors:
    """One output at some points. Arrays are (N, 1) or (N, K)."""

    found: np.ndarray
    expected: np.ndarray
    # The bound, or as much of it as it took to pass.
    allowed: np.ndarray
    about_to_overflow: np.ndarray

    @property
    def error(self) -> np.ndarray:
        with np.errstate(all="ignore"):
            error = np.nan_to_num(abs(self.found - self.expected), nan=np.inf, posinf=np.inf)
        return np.where(np.isnan(self.expected) | self.about_to_overflow, 0, error)

    def exceeds(self, share: float = 1, slack: float = 0) -> np.ndarray:
        return self.error > share * self.allowed + slack


class Optimum(NamedTuple):
    """Each output's floor, and the samples that may use it and the second-order terms."""

    floors: Sequence[Node]
    samples: np.ndarray


def sensitive_inputs(signature: Signature) -> list[Array | Parameter]:
    """The inputs whose rounding the bound allows for: all but labels and counts."""
    return [x for x in (*signature.inputs, *directions(signature)) if not x.domain.whole]


def is_target(argument: Array | Parameter, signature: Signature) -> bool:
    """A target that is exactly 0 or 1 is not taken to have been rounded."""
    return argument in signature.arrays and argument.name not in signature.wrt


def step_input(argument: Array | Parameter) -> Node:
    return variable(f"step[{argument.name}]", input_node(argument).varies | Varies.BY_SAMPLE)


def resolution_of(type: Type) -> exact.Resolution:
    limits = FORMATS[type]
    return exact.Resolution(limits.bits + 4, limits.smallest_normal / 16)


def certified(outputs: Sequence[Node], points: Points, wrt: Sequence[str] = ()) -> list[np.ndarray]:
    return exact.evaluate(outputs, points.inputs, resolution_of(points.type), PRECISIONS, wrt)


def measure(
    signature: Signature,
    outputs: Sequence[Node],
    points: Points,
    found: Sequence[np.ndarray],
    expected: Sequence[np.ndarray],
    share: float = 1,
    optimum: Optimum | None = None,
) -> list[Errors]:
    """Compare each output's values with the expected ones, against `share` of the bound.

    Without `optimum`, the bound has its first-order terms alone.
    """
    limits = FORMATS[points.type]
    large = 2.0 ** (limits.max_power - 3)
    results = []
    for mine, true in zip(found, expected, strict=True):
        mine, true = np.broadcast_arrays(np.asarray(mine, np.float64), true)
        allowed = ULPS * (limits.eps * abs(true) + limits.smallest_normal)
        results.append(Errors(mine, true, allowed, abs(true) > large))

    arguments = sensitive_inputs(signature)
    # A limit is not held to the bound. In the search for guards, no allowance excuses a NaN.
    is_open = np.isfinite(points.magnitude)[:, None]
    if not optimum:
        is_open = is_open & np.isfinite(np.hstack([x.found for x in results])).all(axis=1)[:, None]
    if ops.has_second_index(outputs):
        _allow_terms(outputs, points, results, is_open[:, 0], share)
    for order in (1, 2) if optimum else (1,):
        if optimum and order == 2:
            is_open = is_open & optimum.samples[:, None]
            _allow_floors(optimum, points, results, signature.wrt)
        unused = {x.name: _is_rounded(x, signature, points) & is_open for x in arguments}
        for _ in range(max(x.shape[1] for x in unused.values())):
            for x in arguments:
                _allow_one_more(x, unused[x.name], outputs, points, results, share, order)
    for result in results:
        result.about_to_overflow[:] |= result.allowed > large
    return results


def _is_rounded(argument: Array | Parameter, signature: Signature, points: Points) -> np.ndarray:
    values = points.inputs[argument.name]
    return (
        np.isfinite(values) & (values != 0) & ((values != 1) | (not is_target(argument, signature)))
    )


def _allow_terms(
    outputs: Sequence[Node],
    points: Points,
    results: Sequence[Errors],
    is_open: np.ndarray,
    share: float,
) -> None:
    failing = np.hstack([x.exceeds(share) for x in results]).any(axis=1) & is_open
    if failing.any():
        inputs, limits = points[failing].inputs, FORMATS[points.type]
        resolution = exact.Resolution(8, limits.smallest_normal)
        sizes = exact.evaluate(term_sizes(outputs), inputs, resolution, PRECISIONS)
        for result, size in zip(results, sizes, strict=True):
            result.allowed[failing] += ULPS * limits.eps * np.nan_to_num(size)


def _allow_floors(
    optimum: Optimum, points: Points, results: Sequence[Errors], wrt: Sequence[str]
) -> None:
    failing = np.hstack([x.exceeds() for x in results]).any(axis=1) & optimum.samples
    if failing.any():
        inputs = points[failing].inputs
        sizes = exact.evaluate(optimum.floors, inputs, exact.Resolution(8), PRECISIONS, wrt)
        for result, size in zip(results, sizes, strict=True):
            result.allowed[failing] += np.nan_to_num(size)


def near_kink(signature: Signature, outputs: Sequence[Node], points: Points) -> np.ndarray:
    """The samples at which rounding an input could tip one of the formula's comparisons."""
    comparisons = [node for node in walk(outputs) if node.op in (ops.less, ops.less_equal)]
    tipped = np.zeros(len(points), bool)
    if not (comparisons and len(points)):
        return tipped
    before = exact.conditions(comparisons, points.inputs)
    for inputs in _nearby(signature, points):
        for old, new in zip(before, exact.conditions(comparisons, inputs), strict=True):
            tipped |= any_in_sample(old != new)
    return tipped


def _nearby(signature: Signature, points: Points) -> Iterator[dict[str, np.ndarray]]:
    distance = _KINK_ULPS * FORMATS[points.type].eps
    for argument in sensitive_inputs(signature):
        values = points.inputs[argument.name]
        alternating = 1 - 2 * (np.arange(values.shape[1]) % 2)
        for signs in (1, -1, alternating, -alternating)[: 4 if argument.vector else 2]:
            moved = np.clip(
                values * (1 + distance * signs), argument.domain.low, argument.domain.high
            )
            yield {**points.inputs, argument.name: moved}


def _allow_one_more(
    argument: Array | Parameter,
    unused: np.ndarray,
    outputs: Sequence[Node],
    points: Points,
    results: Sequence[Errors],
    share: float,
    order: int,
) -> None:
    """Add to each failing sample's bound the term of one more element of `argument`."""
    failing = {i: mask for i, x in enumerate(results) if (mask := x.exceeds(share)).any()}
    urgency = sum((mask.astype(int) for mask in failing.values()), np.zeros((len(points), 1), int))
    samples = np.flatnonzero(urgency.any(axis=1) & unused.any(axis=1))
    if not len(samples):
        return
    # An element's own input is the likeliest to excuse it, so failing columns go first.
    priority = unused[samples] * (1 + urgency[samples] if argument.vector else 1)
    step = np.arange(unused.shape[1]) == priority.argmax(axis=1)[:, None]
    unused[samples] &= ~step

    limits, x = FORMATS[points.type], input_node(argument)
    nodes = [outputs[index] for index in failing]
    once, twice = (
        substitute(nodes, {x: x - x * step_input(argument) * (n * _STEP)}) if n <= order else nodes
        for n in (1, 2)
    )
    differences = [
        b - a if order == 1 else c - 2 * b + a for a, b, c in zip(nodes, once, twice, strict=True)
    ]
    # The share of |f| gives a term of 0 a scale to be resolved against. It is taken off again.
    scale, padding = (ULPS * Fraction(limits.eps) / _STEP) ** order, limits.eps / 4
    terms = [abs(d) * scale + abs(a) * padding for d, a in zip(differences, nodes, strict=True)]
    inputs = {**points[samples].inputs, step_input(argument).data: step}
    sizes = exact.evaluate(terms, inputs, exact.Resolution(8, limits.smallest_normal), PRECISIONS)
    for index, size in zip(failing, sizes, strict=True):
        with np.errstate(all="ignore"):
            term = size - abs(results[index].expected[samples]) * padding
            results[index].allowed[samples] += np.fmax(term, 0)
