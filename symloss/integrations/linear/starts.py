"""Constant scores to start from: inside the support, and several where the loss is not convex.

Nothing says which parameter is a location, a scale or a shape. So each is tried at values that any
of those might take, and Newton's method goes on from the best combinations, on a few rows.
"""

import itertools
from typing import Any

import numpy as np

from symloss.integrations.scores.constant import best_constant
from symloss.integrations.scores.loss import Samples, ScoreLoss, spread_rows

_GUESSING_ROWS = 32
_DESCENDING_ROWS = 400
# Beyond this a value is no logarithm or shape, and as one it would overflow.
_LARGE = 60
# Each parameter's best few values are combined at random, and the best combinations descend.
_PLAUSIBLE = 5
_COMBINATIONS = 40
_DESCENTS = 10
_STEPS = 40
_MOST_STARTS = 4
# A gain in the mean loss of this share of the samples' own spread is left to the fit itself.
_SETTLED = 1e-5


class _Constants:
    """The loss of a few rows, at many constant scores in one call."""

    def __init__(self, loss: ScoreLoss, samples: Samples, base: np.ndarray, rows: Any) -> None:
        self.loss, self.base, few = loss, base[rows], samples[rows]
        weight = None if few.weight is None else few.weight / few.weight.mean()
        self.samples = Samples(few.arrays, weight)

    def _stacked(self, points: np.ndarray) -> tuple[np.ndarray, Samples]:
        rows = np.tile(np.arange(len(self.base)), len(points))
        return (points[:, None] + self.base).reshape(len(rows), -1), self.samples[rows]

    def at(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each point the mean loss or infinity, the losses' spread, and the rows' slopes."""
        flat, slopes = self.loss.value_and_gradient(*self._stacked(points), reduction="none")
        losses = np.reshape(flat, (len(points), -1))
        slopes = slopes.reshape(len(points), *self.base.shape)
        value = losses.mean(axis=1)
        is_finite = np.isfinite(value) & np.isfinite(slopes).all(axis=(1, 2))
        return np.where(is_finite, value, np.inf), losses.std(axis=1), slopes

    def hessians(self, points: np.ndarray) -> np.ndarray:
        stacked, shape = self._stacked(points), (len(points), *self.base.shape)
        products = (self.loss.hessian_product(*stacked, x) for x in np.eye(points.shape[1]))
        return np.stack([x.reshape(shape).mean(axis=1) for x in products], axis=1)

    def derivatives(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.loss.gradient_and_diagonal(self.base + point, self.samples)


@np.errstate(all="ignore")
def constant_starts(
    loss: ScoreLoss, samples: Samples, offset: np.ndarray | None, held: np.ndarray
) -> list[np.ndarray]:
    """Best first. `held` has NaN for each score that is to be found, and the others' values."""
    if loss.learned_vector:
        held = _with_learned_vector(loss, samples, offset, held)
    count, is_free = len(held), np.isnan(held)
    origin = np.nan_to_num(held)
    if not is_free.any():
        return [origin]
    if loss.has_classes:
        return [np.where(is_free, best_constant(loss, samples, count, offset), held)]
    base = np.broadcast_to(0.0, (len(samples), count)) if offset is None else offset
    if loss.is_grouped:
        # The search below needs independent samples.
        is_plain = count > 1 or loss.is_shift_invariant(samples, count)
        return [origin if is_plain else best_constant(loss, samples, count, base)]
    counted = np.arange(len(samples)) if samples.weight is None else np.flatnonzero(samples.weight)
    rows = counted[spread_rows(len(counted), _DESCENDING_ROWS)]

    def outside(point: np.ndarray) -> np.ndarray:
        losses = loss.value(base + point, samples, reduction="none")
        return counted[~np.isfinite(losses[counted])]

    found = []
    if count == 1 and not outside(origin).size:
        best = best_constant(loss, samples, count, offset)
        if not outside(best).size:
            found.append(best)
            if not np.any(_Constants(loss, samples, base, rows).derivatives(best)[1] < 0):
                return found

    # The extreme observations are those that a support is likeliest to leave out.
    columns = [x[counted] for x in samples.arrays if x.ndim == 1]
    edges = counted[[end(x) for x in columns for end in (np.argmin, np.argmax)]]
    values = _trial_values([x[rows] for x in samples.arrays if x.ndim == 1])
    for _ in range(4):
        some = np.union1d(rows[spread_rows(len(rows), _GUESSING_ROWS)], edges)
        guesses, reach = _guesses(_Constants(loss, samples, base, some), values, origin, is_free)
        few = _Constants(loss, samples, base, np.union1d(rows, edges))
        is_curved = few.hessians(guesses).diagonal(axis1=1, axis2=2).any(axis=0)
        if not (found or is_curved.all()) and is_free.all() and not outside(origin).size:
            # Newton's method cannot follow a score that has only kinks.
            found.append(best_constant(loss, samples, count, offset))
            if not outside(found[0]).size:
                return found
            found.clear()
        ends = _descend(few, guesses, reach, is_free)
        minima = _distinct(few, [*found, ends[0], *_twins(few, ends[0], reach, is_free), *ends[1:]])
        missed = [outside(point) for point in minima]
        if not missed[0].size:
            break
        edges = np.union1d(edges, missed[0][spread_rows(len(missed[0]), _GUESSING_ROWS)])
    return [x for x, out in zip(minima, missed, strict=True) if not out.size] or minima[:1]


def _with_learned_vector(
    loss: ScoreLoss, samples: Samples, offset: np.ndarray | None, held: np.ndarray
) -> np.ndarray:
    """`held`, with the first shape of the vector at which the loss is finite."""
    assert loss.learned_vector
    is_open = np.isnan(held) & np.equal(loss.owners(len(held)), loss.learned_vector.name)
    base = np.zeros((len(samples), 1)) if offset is None else offset
    rows = [np.where(is_open, row, held) for row in loss.plain_rows(len(held))]
    finite = (x for x in rows if np.isfinite(loss.value(base + np.nan_to_num(x), samples)))
    return next(finite, rows[0])


def _trial_values(observations: list[np.ndarray]) -> np.ndarray:
    """Plain numbers, and the data's locations and sizes with their logarithms."""
    values = [0.0, -0.25, 0.25, -0.8, 0.8]
    for array in observations:
        low, *quantiles, high = np.quantile(array.astype(np.float64), [0, 0.15, 0.5, 0.85, 1])
        spread = (quantiles[2] - quantiles[0]) / 2 or high - low
        logarithms = np.log([*np.abs(quantiles), spread, spread**2])
        values += [*quantiles, low - spread, high + spread, *logarithms, *-logarithms]
    return np.unique([x for x in values if np.isfinite(x)])


def _guesses(
    few: _Constants, values: np.ndarray, point: np.ndarray, is_free: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Points of low loss, best first, and how far apart each parameter's plausible values lie."""
    rng = np.random.default_rng(0)
    is_small = is_free[:, None] & (abs(values) <= _LARGE)
    point, losses = _best_moves(few, values, point, is_small)
    if few.at(point[None])[0] == np.inf:
        # No one parameter can reach the support alone.
        drawn = np.where(is_free, rng.choice(values, (400, len(point))), point)
        point, losses = _best_moves(few, values, drawn[few.at(drawn)[0].argmin()], is_small)
    # Large values are for a parameter whose samples' own Newton steps are about as large.
    slopes, curvatures = (abs(x).sum(axis=0)[:, None] for x in few.derivatives(point))
    is_near = is_free[:, None] & ~(30 * slopes < curvatures * abs(values - point[:, None]))
    if np.any(is_near & ~is_small):
        point, losses = _best_moves(few, values, point, is_near | is_small)
    points, reach = np.tile(point, (_COMBINATIONS, 1)), np.ones(len(point))
    for column, row in enumerate(losses):
        ranked = np.argsort(row)[:_PLAUSIBLE]
        plausible = np.union1d(values[ranked[row[ranked] < np.inf]], point[column])
        points[1:, column] = rng.choice(plausible, _COMBINATIONS - 1)
        reach[column] = np.ptp(plausible) or 1
    points = np.unique(points, axis=0)
    return points[np.argsort(few.at(points)[0])[:_DESCENTS]], reach


def _best_moves(
    few: _Constants, values: np.ndarray, point: np.ndarray, is_tried: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Set one parameter at a time. Also gives the last losses, by parameter and value."""
    columns, places = np.nonzero(is_tried)
    moves, tried = np.arange(len(columns)), values[places]
    (least,) = few.at(point[None])[0]
    losses = np.full(is_tried.shape, np.inf)
    for _ in range(2 * len(point) + 2):
        points = np.tile(point, (len(moves), 1))
        points[moves, columns] = tried
        value, spread, slopes = few.at(points)
        # A parameter that is moved to where it no longer matters would stay there.
        effect = np.sqrt(np.mean(slopes[moves, :, columns] ** 2, axis=1)) * np.fmax(1, abs(tried))
        value[effect < 0.02 * np.fmin(spread, 1)] = np.inf
        losses[columns, places] = value
        if value.min() >= least:
            break
        point, least = points[value.argmin()], value.min()
    return point, losses


def _twins(few: _Constants, best: np.ndarray, reach: np.ndarray, is_free: np.ndarray) -> np.ndarray:
    """Minima as low as `best` that are reached by exchanging two of its parameters.

    A mixture's components can change places, which matters once one of them has a design.
    """
    points = [best]
    for i, j in itertools.combinations(np.flatnonzero(is_free), 2):
        if (abs(best[i]) > _LARGE) == (abs(best[j]) > _LARGE):
            points.append(best.copy())
            points[-1][[i, j]] = best[[j, i]]
    value, spread, _ = few.at(np.array(points))
    twins = np.array(points)[1:][value[1:] < value[0] + 2 * spread[0]]
    if len(twins):
        twins = _descend(few, twins, reach, is_free)
        twins = twins[few.at(twins)[0] < value[0] + 1e-3 * spread[0]]
    return twins


def _descend(
    few: _Constants, points: np.ndarray, reach: np.ndarray, is_free: np.ndarray
) -> np.ndarray:
    """The minima that Newton's method reaches, best first, or else the lowest point on the way."""
    points = points.copy()
    value, spread, slopes = few.at(points)
    gradient, radius = slopes.mean(axis=1), np.full(len(points), 0.5)
    is_settled, moving = np.zeros(len(points), bool), np.flatnonzero(value < np.inf)
    for _ in range(_STEPS):
        if not moving.size:
            break
        hessians = few.hessians(points[moving])[:, is_free][:, :, is_free]
        step = np.zeros((len(moving), len(reach)))
        step[:, is_free] = _downhill(hessians, gradient[moving][:, is_free])
        gain = -np.sum(step * gradient[moving], axis=1)
        length = np.max(abs(step) / reach, axis=1)
        share = np.fmin(1, radius[moving] / length)
        trial = points[moving] + share[:, None] * step
        lower, new_spread, slopes = few.at(trial)
        falls = lower <= value[moving] - 0.1 * share * gain
        moved = moving[falls]
        points[moved], value[moved], spread[moved] = trial[falls], lower[falls], new_spread[falls]
        gradient[moved] = slopes[falls].mean(axis=1)
        radius[moving] = share * length * np.where(falls, 3, 0.25)
        is_settled[moving] = gain <= _SETTLED * spread[moving]
        moving = moving[~is_settled[moving] & (radius[moving] > 1e-12)]
    order = np.argsort(value)
    return points[order[is_settled[order]] if is_settled.any() else order[:1]]


def _downhill(hessians: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    """Newton steps in which negative curvature counts as positive, so that they leave a saddle."""
    scale = np.sqrt(abs(hessians.diagonal(axis1=1, axis2=2)))
    scale = np.where(scale > 0, scale, 1)
    scaled = hessians / scale[:, :, None] / scale[:, None, :]
    sizes, vectors = np.linalg.eigh(np.nan_to_num(scaled, posinf=0, neginf=0))
    along = np.vecmat(gradients / scale, vectors) / np.fmax(abs(sizes), 1e-8)
    return -np.matvec(vectors, along) / scale


def _distinct(few: _Constants, points: list[np.ndarray]) -> list[np.ndarray]:
    """The first point of each valley: between two valleys the loss rises above both."""
    value, spread, _ = few.at(np.array(points))
    kept, rest = list[np.ndarray](), np.arange(len(points))
    while rest.size and len(kept) < _MOST_STARTS:
        first, rest = rest[0], rest[1:]
        kept.append(points[first])
        if rest.size:
            between = few.at((np.array(points)[rest] + points[first]) / 2)[0]
            rest = rest[between > np.fmax(value[rest], value[first]) + _SETTLED * spread[first]]
    return kept
