"""Finding inputs at which a formula, as it stands, misses the accuracy bound."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from symloss import interpret
from symloss.accuracy.bound import ULPS, certified, is_target, measure, near_kink, sensitive_inputs
from symloss.accuracy.points import Points
from symloss.ir import ops
from symloss.ir.float_types import FORMATS
from symloss.ir.formula import Formula
from symloss.ir.graph import Node, Type, walk
from symloss.ir.scans import any_in_sample
from symloss.passes.precision.term_sizes import term_sizes
from symloss.passes.precision.values import Values

# The share of the bound that unguarded samples may use, leaving room for those not drawn.
MARGIN = 0.6
_RELATIVE_STEP = 2.0**-28


class Failures(NamedTuple):
    points: Points
    # Those that must be caught. The rest have an infinite input or result.
    required: np.ndarray


@functools.lru_cache(maxsize=16)
def _lowered(nodes: tuple[Node, ...], type: Type) -> list[Node]:
    lowered = Values(nodes, type)
    return [lowered[node] for node in nodes]


def values(nodes: Sequence[Node], points: Points, rough: bool = False) -> list[np.ndarray]:
    results = interpret.evaluate(_lowered(tuple(nodes), points.type), points.inputs, rough=rough)
    return [x + np.zeros((len(points), 1)) for x in results]


def find_failures(
    formula: Formula, names: Sequence[str], points: Points, margin: float = MARGIN
) -> dict[str, Failures]:
    """For each named output, the points at which it is wrong, by certified arithmetic."""
    nodes = [node for name in names for node in formula.outputs[name]]
    found, expected = values(nodes, points), certified(nodes, points, formula.signature.wrt)
    errors = iter(measure(formula.signature, nodes, points, found, expected, margin))
    failures = {}
    for name in names:
        inaccurate, not_a_limit = np.zeros((2, len(points)), bool)
        for error in itertools.islice(errors, len(formula.outputs[name])):
            inaccurate |= error.exceeds(margin).any(axis=1)
            # What overflows should do so with the right sign, and not become NaN.
            signed = np.where(error.expected > 0, error.found, -error.found)
            lost = ~(signed > FORMATS[points.type].eps ** -2)
            not_a_limit |= (np.isinf(error.expected) & lost).any(axis=1)
        inaccurate[inaccurate] = ~near_kink(formula.signature, nodes, points[inaccurate])
        failing = inaccurate | not_a_limit
        required = inaccurate & np.isfinite(points.magnitude)
        failures[name] = Failures(points[failing], required[failing])
    return failures


def suspects(formula: Formula, name: str, pool: Points, margin: float = MARGIN) -> Points:
    """The float32 points at which an output strays from its float64 value by more than is allowed.

    This screens a hundred times as many points as certified arithmetic could.
    """
    nodes, limits = formula.outputs[name], FORMATS[pool.type]
    wide = replace(pool, type=Type.FLOAT64)
    with np.errstate(all="ignore"):
        narrow = values(nodes, pool)
        found, expected = np.hstack(narrow), np.hstack(values(nodes, wide, rough=True))
        excess = abs(found - expected) / (margin * ULPS) - limits.smallest_normal
        excess = np.where(np.isnan(found), np.inf, excess) - limits.eps * abs(expected)
        if ops.has_second_index(nodes):
            sizes = values(term_sizes(nodes), wide, rough=True)
            sizes = [x + np.zeros_like(y) for x, y in zip(sizes, narrow, strict=True)]
            excess -= limits.eps * np.nan_to_num(np.hstack(sizes))
        strays = ((excess > 0) & (abs(expected) < 2.0 ** (limits.max_power - 3))).any(axis=1)
        wide, expected, excess = wide[strays], expected[strays], excess[strays]
        for moved in _moved(formula, wide) if strays.any() else ():
            change = abs(np.hstack(values(nodes, moved, rough=True)) - expected)
            excess -= np.nan_to_num(change * (limits.eps / _RELATIVE_STEP))
    return pool[strays][(excess > 0).any(axis=1)]


def tips(nodes: Sequence[Node], points: Points) -> np.ndarray:
    """The float32 points at which a comparison comes out otherwise in float64: those at a kink."""
    comparisons = [node for node in walk(nodes) if node.op in (ops.less, ops.less_equal)]
    narrow, wide = (
        values(comparisons, x, rough=True) for x in (points, replace(points, type=Type.FLOAT64))
    )
    differences = [any_in_sample(a != b) for a, b in zip(narrow, wide, strict=True)]
    return np.any([np.zeros(len(points), bool), *differences], axis=0)


def _moved(formula: Formula, points: Points) -> Iterator[Points]:
    """The points with one input element after another moved a little."""
    for argument in sensitive_inputs(formula.signature):
        array = points.inputs[argument.name]
        movable = (array != 1) | (not is_target(argument, formula.signature))
        for column in range(array.shape[1]):
            step = _RELATIVE_STEP * (movable & (np.arange(array.shape[1]) == column))
            yield replace(points, inputs={**points.inputs, argument.name: array * (1 - step)})
