"""The constant scores with the least loss, from which every fit starts."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import brentq

from symloss.errors import SeparationError
from symloss.integrations.scores.loss import Samples, ScoreLoss, spread_rows

_SWEEPS = 40
_FARTHEST = 1e150
_NOISE = 2.0**-50
# A slope that has fallen to this share of itself without changing sign is an asymptote's.
_FADED = 1e-15


def best_constant(
    loss: ScoreLoss, samples: Samples, count: int, offset: np.ndarray | None = None
) -> np.ndarray:
    """By coordinate descent on the gradient's sign, which suits every scale and every kink.

    A score that is best at infinity, such as an absent class's, stops where the loss is flat.
    """
    if offset is None:
        samples = merged(samples)
    base = np.zeros((len(samples), count), order="F") if offset is None else offset
    constant = _first_guess(loss, samples, base)
    scores = np.asfortranarray(base + constant)
    moving = set(range(count))

    def slope_along(column: int) -> Callable[[float], float]:
        def slope(step: float) -> float:
            np.add(base[:, column], constant[column] + step, out=scores[:, column])
            slopes = loss.gradient(scores, samples)[:, column]
            total = float(slopes.sum())
            # Following the noise on a flat stretch would end on the kink of one sample.
            return 0.0 if abs(total) < _NOISE * abs(slopes).sum() else total

        return slope

    for _ in range(_SWEEPS if count > 1 else 1):
        before = constant.copy()
        for column in sorted(moving):
            step, is_minimum = descend(slope_along(column), loss.name)
            constant[column] += step
            scores[:, column] = base[:, column] + constant[column]
            if not is_minimum:
                moving.remove(column)
        if np.allclose(constant, before, rtol=1e-10, atol=1e-10):
            break
    return constant


def descend(slope: Callable[[float], float], name: str, rtol: float = 1e-13) -> tuple[float, bool]:
    """The step to where a function stops falling, and whether it truly rises beyond that."""
    first = slope(0.0)
    if first == 0:
        return 0.0, True
    near, far = 0.0, -np.sign(first)
    while (share := np.clip(slope(far), -_FARTHEST, _FARTHEST) / first) > 0:
        if share < _FADED:
            return far, False
        if abs(far) > _FARTHEST:
            raise SeparationError(f"{name} has no minimum on these data: it falls without end")
        near, far = far, far * max(2, abs(far) ** 0.25)

    def bounded(step: float) -> float:
        return np.nan_to_num(slope(step), nan=-first, posinf=_FARTHEST, neginf=-_FARTHEST)

    return brentq(bounded, near, far, xtol=1e-30, rtol=rtol, maxiter=200, disp=False), True


def merged(samples: Samples) -> Samples:
    """One sample per class with the class's total weight, if the observations are classes."""
    labels = samples.arrays[0]
    if len(samples.arrays) > 1 or labels.ndim > 1 or not 0 <= labels.min() <= labels.max() < 1024:
        return samples
    whole = labels.astype(np.intp)
    if not np.array_equal(whole, labels):
        return samples
    totals = np.bincount(whole, samples.weight)
    present = np.flatnonzero(totals)
    return Samples((present,), totals[present].astype(np.float64))


def _first_guess(loss: ScoreLoss, samples: Samples, base: np.ndarray) -> np.ndarray:
    """0, or an observation's median: far from the data, a robust loss has no slope to follow."""
    guesses = [np.zeros(base.shape[1])]
    if loss.has_classes:
        return guesses[0]
    rows = spread_rows(len(samples), 1024)
    few = samples[rows]
    for array in few.arrays:
        if array.ndim == 1:
            guesses += list(np.eye(base.shape[1]) * np.median(array.astype(np.float64)))
    values = [loss.value(base[rows] + guess, few) for guess in guesses]
    return guesses[np.argmin(np.nan_to_num(values, nan=np.inf))]
