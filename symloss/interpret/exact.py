"""Formulas in Arb's ball arithmetic: the checks' reference, and the kernels' last resort.

Two working precisions can agree on a wrong answer; a ball that is narrow cannot be wrong.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from flint import arb

from symloss.interpret.balls import Approach, each, precision, run
from symloss.ir import ops
from symloss.ir.graph import Node, Type, Varies
from symloss.ir.guarding import forms_of, has_support
from symloss.ir.scans import any_in_sample

PRECISIONS = (128, 512, 1536, 4096, 16384)

# Infinities whose logarithms dwarf every float too, and nearer ones, beside which one is not lost.
_FARTHEST = [Approach(infinity=2**power, finite_logarithms=True) for power in (1100, 1101)]
# With fewer bits than its exponent has, Arb gives a number no logarithm.
_FARTHEST_BITS = (1280, 4096)
_FAR = [Approach(infinity=power) for power in (1100, 1200)]

Inputs = Mapping[str, Any]


class Resolution(NamedTuple):
    """When a ball is narrow enough: at `bits` good bits, or a radius below `floor`."""

    bits: int = 56
    # A literal would be read as 0 by a thread that flushes subnormals.
    floor: float = math.nextafter(0, 1)

    def floats(self, balls: np.ndarray) -> np.ndarray:
        """The balls' values, and NaN for those that are too wide."""
        floor, beyond_floats = arb(self.floor), arb(2) ** 1025

        def resolve(ball: arb) -> float:
            narrow = ball.rel_accuracy_bits() >= self.bits or ball.rad() < floor
            return float(ball) if narrow or ball.abs_lower() > beyond_floats else math.nan

        return each(resolve, balls).astype(np.float64)


_FLOAT64 = Resolution()


def evaluate(
    outputs: Sequence[Node],
    inputs: Inputs,
    resolution: Resolution = _FLOAT64,
    precisions: Sequence[int] = PRECISIONS,
    continuous_in: Sequence[str] = (),
) -> list[np.ndarray]:
    """The outputs as float64, NaN where they are undefined or no precision resolves them.

    Inputs broadcast as in `interpret.evaluate`. Each result is (N, 1), or (N, K) if it varies by
    column. An infinite input gives the limit. So does a 0 / 0 or 0 * inf that goes away when the
    inputs named in `continuous_in` move.
    """
    arrays = _as_rows(inputs)
    count, columns = np.broadcast_shapes(*(x.shape for x in arrays.values()))
    results = _blanks(outputs, count, columns)
    outputs, *other_forms = forms_of(outputs)

    def limit(samples: np.ndarray, approaches: Sequence[Approach], rungs: Any) -> list[np.ndarray]:
        some = _take(arrays, samples)
        near, nearer = (_escalate(outputs, some, resolution, rungs, x)[0] for x in approaches)
        return list(map(_limit, near, nearer))

    def fill(samples: np.ndarray, find: Callable[[np.ndarray], list[np.ndarray]]) -> None:
        samples = samples & np.isnan(np.hstack(results)).any(axis=1)
        for result, found in zip(results, find(samples) if samples.any() else (), strict=False):
            result[samples] = np.where(np.isnan(result[samples]), found, result[samples])

    def in_form(form: Sequence[Node], samples: np.ndarray) -> list[np.ndarray]:
        return evaluate(form, _take(arrays, samples), resolution, precisions, continuous_in)

    def from_both_sides(samples: np.ndarray) -> list[np.ndarray]:
        above, below = (
            limit(samples, [_moved(continuous_in, side, bits) for bits in (200, 400)], precisions)
            for side in (1, -1)
        )
        # A side that leaves the domain has no say.
        return [
            np.where(np.isnan(a) | np.isnan(b) | np.isclose(a, b, 1e-15, 0), np.fmax(a, b), np.nan)
            for a, b in zip(above, below, strict=True)
        ]

    infinite, singular = np.zeros((2, count), bool)
    for array in arrays.values():
        infinite |= np.isinf(array).any(axis=1)
    if not infinite.all():
        found, singular[~infinite] = _escalate(
            outputs, _take(arrays, ~infinite), resolution, precisions, Approach()
        )
        for result, part in zip(results, found, strict=True):
            result[~infinite] = part
    if continuous_in:
        fill(singular, from_both_sides)
    fill(infinite | singular, lambda samples: limit(samples, _FARTHEST, _FARTHEST_BITS))
    fill(infinite, lambda samples: limit(samples, _FAR, precisions))
    for form in other_forms:
        fill(np.ones(count, bool), functools.partial(in_form, form))
    return results


def _blanks(outputs: Sequence[Node], count: int, columns: int) -> list[np.ndarray]:
    widths = [columns if Varies.BY_COLUMN in node.varies else 1 for node in outputs]
    return [np.full((count, width), np.nan) for width in widths]


def _moved(names: Sequence[str], side: int, bits: int) -> Approach:
    # Unequal steps also move a difference of two inputs.
    steps = enumerate(names[::side], start=1)
    return Approach(offsets=tuple((name, side * step * 2.0**-bits) for step, name in steps))


def _limit(near: np.ndarray, nearer: np.ndarray) -> np.ndarray:
    """Where two values that are both very close to a limit are heading."""
    with np.errstate(all="ignore"):
        trends = [
            np.isclose(near, nearer, 1e-15, 0),
            abs(nearer) > 1.01 * abs(near),
            abs(nearer) < abs(near) / 1e3,
        ]
        return np.select(trends, [nearer, nearer * np.inf, 0], np.nan)


def first_undefined(outputs: Sequence[Node], sample: Inputs) -> Node | None:
    """The operation whose arguments leave its domain and so spoil an output of one sample."""
    with precision(PRECISIONS[1]):
        values = run(outputs, _as_rows(sample), Approach())

    def spoilt(node: Node) -> bool:
        return node.type is Type.REAL and any(x.is_nan() for x in values[node].flat)

    node = next(filter(spoilt, outputs), None)
    while node is not None:
        args = node.args
        if node.op is ops.where:
            args = tuple(
                x for x, no in zip(args[1:], values[args[0]][::-1], strict=True) if not no.all()
            )
        cause = next(filter(spoilt, args), None)
        if cause is None:
            balls = [x for arg in args if arg.type is Type.REAL for x in values[arg].flat]
            return node if all(x.is_finite() and not _is_loose(x) for x in balls) else None
        node = cause
    return None


def conditions(comparisons: Sequence[Node], inputs: Inputs) -> list[np.ndarray]:
    """Each comparison's outcome: 1 if certainly true, -1 if certainly false, else 0."""
    with precision(PRECISIONS[0]):
        values = run(comparisons, _as_rows(inputs), Approach())
    return [values[node][0].astype(int) - values[node][1] for node in comparisons]


def _as_rows(inputs: Inputs) -> dict[str, np.ndarray]:
    return {name: np.atleast_2d(np.asarray(x, np.float64)) for name, x in inputs.items()}


def _take(arrays: Mapping[str, np.ndarray], samples: np.ndarray) -> dict[str, np.ndarray]:
    return {name: x if len(x) == 1 else x[samples] for name, x in arrays.items()}


def _escalate(
    outputs: Sequence[Node],
    arrays: Mapping[str, np.ndarray],
    resolution: Resolution,
    precisions: Sequence[int],
    approach: Approach,
) -> tuple[list[np.ndarray], np.ndarray]:
    """The results, and the samples at which a NaN stands beside a pole."""
    count, columns = np.broadcast_shapes(*(x.shape for x in arrays.values()))
    results = _blanks(outputs, count, columns)
    pending, singular = np.arange(count), np.zeros(count, bool)
    for bits in precisions:
        wanted = [i for i, result in enumerate(results) if np.isnan(result[pending]).any()]
        with precision(bits):
            values = run([outputs[i] for i in wanted], _take(arrays, pending), approach)
            open_samples = np.zeros(len(pending), bool)
            for i in wanted:
                results[i][pending] = resolution.floats(values[outputs[i]])
                is_open = np.isnan(results[i][pending])
                if has_support(outputs[i]):
                    is_open &= ~values[outputs[i].args[0]][1]
                open_samples |= is_open.any(axis=1)
            if bits != precisions[0]:
                singular[pending] = _at_pole(values, open_samples)
                # More bits help only where a ball is loose. Elsewhere a NaN is outside the domain.
                open_samples = _any_ball(_is_loose, values, open_samples)
        pending = pending[open_samples]
        if not len(pending):
            break
    return results, singular


def _any_ball(
    test: Callable[[arb], bool], values: Mapping[Node, Any], samples: np.ndarray
) -> np.ndarray:
    """Those of the samples at which some intermediate value passes the test."""
    found = np.zeros(len(samples), bool)
    for node, balls in values.items():
        if node.type is Type.REAL:
            rows = np.flatnonzero(samples & ~found)
            chosen = balls if balls.shape[-2] == 1 else balls[..., rows, :]
            found[rows] = any_in_sample(each(test, chosen))
    return found


def _at_pole(values: Mapping[Node, Any], samples: np.ndarray) -> np.ndarray:
    found = _any_ball(lambda x: x.is_exact() and not (x.is_finite() or x.is_nan()), values, samples)
    divisors = {x.args[1]: values[x.args[1]] for x in values if x.op is ops.divide}
    return found | _any_ball(arb.is_zero, divisors, samples)


def _is_loose(ball: arb) -> bool:
    return bool(ball.rel_accuracy_bits() < 64 and not ball.is_nan())
