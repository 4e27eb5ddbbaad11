"""The inputs that people are likely to hold. A guard that flags them costs time."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from symloss.accuracy.bound import is_target
from symloss.accuracy.draws import Draws
from symloss.accuracy.feasible import satisfying
from symloss.accuracy.points import Points, joined, typical_points, with_open_bounds
from symloss.guards.failures import values as values_at
from symloss.ir import ops
from symloss.ir.formula import Formula, directions, input_node
from symloss.ir.graph import Type, walk
from symloss.ir.scans import any_in_sample
from symloss.ir.signature import REAL, Array, Parameter

# (row length, typical samples, samples of each other kind, weight). Counts are multiples of 8.
# Short rows weigh less, since much of their time goes to moving data and not to the formula.
_ELEMENTWISE = ((1, 4000, 1000, 1.0),)
_ROWS = (
    (2, 800, 200, 0.05),
    (4, 400, 104, 0.1),
    (10, 160, 40, 0.2),
    (48, 128, 16, 0.3),
    (1000, 8, 8, 0.35),
)
_ROWS_OF_PAIRS = (*_ROWS[:3], (32, 32, 8, 0.65))
_LARGEST_SCALE = 2.0**40
_SATURATING = ("sigmoid", "softplus", "log_softplus", "tanh", "logcosh")

Argument = Array | Parameter
Change = Callable[[Argument, np.ndarray], np.ndarray]


class Typical(NamedTuple):
    """Samples of one row length. The weights of all lengths add up to about 1."""

    points: Points
    weights: np.ndarray
    is_typical: np.ndarray


@functools.lru_cache(maxsize=2)
def typical_batches(formula: Formula) -> list[Typical]:
    signature, draws = formula.signature, Draws(np.float32, 0)
    sizes: Sequence[tuple[int, int, int, float]] = _ROWS if signature.has_rows else _ELEMENTWISE
    sizes = _ROWS_OF_PAIRS if ops.has_second_index(formula.nodes) else sizes
    arguments = (*signature.inputs, *directions(signature))
    batches = []
    for columns, count, fewer, share in sizes:
        typical = typical_points(signature, Type.FLOAT32, columns, count)
        if not len(typical):
            continue
        typical = with_open_bounds(formula, typical, draws, 0.2)
        few, kinds = typical[:fewer], [(0.35, typical)]
        for weight, change, may_underflow in _changes(formula, few, draws):
            inputs = dict(few.inputs)
            for x in (x for x in arguments if not x.domain.whole):
                inputs[x.name] = draws.within(x.domain, change(x, inputs[x.name]), inputs[x.name])
            sane = may_underflow | _is_sane(formula, replace(few, inputs=inputs))
            inputs = {name: np.where(sane, x, few.inputs[name]) for name, x in inputs.items()}
            changed = satisfying(signature, replace(few, inputs=inputs), same_count=True)
            kinds.append((weight, changed if len(changed) else few))
        weights = np.hstack([np.full(len(x), share * w / len(x)) for w, x in kinds])
        points = joined([x for _, x in kinds])
        batches.append(Typical(points, weights, np.arange(len(points)) < count))
    return batches


def _is_sane(formula: Formula, points: Points) -> np.ndarray:
    """Whether a sample's exponentials, such as a scale from its logarithm, are of usual size."""
    scales = [
        x for x in walk([formula.value]) if x.data == "exp" and x.args[0].op is not ops.below_max
    ]
    sane = np.ones((len(points), 1), bool)
    for size in values_at(scales, points):
        sane &= ~any_in_sample(~((size > 1 / _LARGEST_SCALE) & (size < _LARGEST_SCALE)))[:, None]
    return sane


def _changes(
    formula: Formula, typical: Points, draws: Draws
) -> Iterator[tuple[float, Change, bool]]:
    """How often data differ from the typical, in which way, and whether that may underflow."""
    nodes = walk([formula.value])
    saturating = [x for x in nodes if x.op is ops.below_max or x.data in _SATURATING]
    logits = set(walk(x for x in saturating if x.op is not ops.INPUT))

    def scale(values: np.ndarray, low: int, high: int) -> np.ndarray:
        rows = (len(values), 1)
        return values * np.where(draws.chance(0.5, rows), abs(draws.spread(low, high, rows)), 1)

    def shrink(x: Argument, values: np.ndarray) -> np.ndarray:
        return 0.4 * values if x.name in formula.signature.wrt and x.domain == REAL else values

    def saturate(x: Argument, values: np.ndarray) -> np.ndarray:
        is_logit = x.name in formula.signature.wrt and input_node(x) in logits
        return 30 * values if is_logit and x.domain == REAL else values

    def set_parameters(x: Argument, values: np.ndarray) -> np.ndarray:
        if not isinstance(x, Parameter):
            return values
        values = np.where(values == 0, 1, values)
        is_tiny = draws.chance(0.3, (len(values), 1))
        return np.where(is_tiny, scale(values, -20, -2), scale(values, -2, 6))

    def change_units(x: Argument, values: np.ndarray) -> np.ndarray:
        return scale(values, -12, 18 if x in formula.signature.inputs else 8)

    def round_targets(x: Argument, values: np.ndarray) -> np.ndarray:
        return np.round(values) if is_target(x, formula.signature) else values

    def thin_out(x: Argument, values: np.ndarray) -> np.ndarray:
        return np.where(draws.chance(0.7, (len(values), values.shape[1])), values, 0)

    def fit(x: Argument, values: np.ndarray) -> np.ndarray:
        return typical.inputs[targets[x.name]] if x.name in targets else values

    def zero(x: Argument, values: np.ndarray) -> np.ndarray:
        return np.zeros_like(values) if x.name in signature.wrt else values

    # Predictions and their targets are taken to be listed in the same order.
    signature = formula.signature
    targets: dict[str, str] = {}
    for is_row in (False, True):
        arrays = [x.name for x in signature.arrays if x.vector == is_row and not x.domain.whole]
        data = [name for name in arrays if name not in signature.wrt]
        targets |= dict(zip((name for name in arrays if name not in data), data, strict=False))

    yield 0.04, fit, False
    yield 0.02, zero, False
    yield 0.22, shrink, False
    yield 0.08, saturate, True
    yield 0.15, set_parameters, False
    yield 0.08, change_units, False
    yield 0.1, round_targets, False
    yield 0.02, thin_out, False
