"""The summed loss of a linear predictor, with its derivatives in the coefficients."""

import copy
import math
from collections.abc import Sequence, Set
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import helmert

from symloss.errors import InputError
from symloss.integrations.linear.design import Design, weighted_gram
from symloss.integrations.scores.constant import best_constant
from symloss.integrations.scores.frames import require_same_rows
from symloss.integrations.scores.loss import ScoreLoss


@dataclass(frozen=True)
class Point:
    """The objective at `x`. `hessian` is None unless it was asked for."""

    x: np.ndarray
    value: float
    gradient: np.ndarray
    hessian: Any
    scores: np.ndarray
    at_kink: bool = False

    @property
    def is_finite(self) -> bool:
        parts = (self.value, self.gradient, 0 if self.hessian is None else self.hessian)
        return all(np.isfinite(part).all() for part in parts)

    def after(self, step: np.ndarray) -> Point:
        """The point after a last Newton step, so short that the quadratic model is exact."""
        value = self.value + self.gradient @ step / 2
        return Point(self.x + step, value, np.zeros_like(step), self.hessian, self.scores)


class LinearObjective:
    """The function that `fit_linear` minimises, for `scipy.optimize.minimize`.

        minimize(objective, objective.x0, jac=True, hess=objective.hess, method="trust-exact")

    Calling it gives the value and the gradient at a flat vector `x`, and `unpack(x)` gives the
    coefficients and the intercept. The arguments are those of `fit_linear`.
    """

    def __init__(
        self,
        kernel: Any,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        offset: Any = None,
        l2: float = 0.0,
        fit_intercept: bool = True,
        linear: str | Sequence[str] | None = None,
        **loss_parameters: Any,
    ) -> None:
        if not 0 <= l2 < math.inf:
            raise InputError(f"`l2` takes a finite number that is 0 or more, but it is {l2}")
        self.loss, self.l2 = ScoreLoss(kernel, loss_parameters), float(l2)
        self.samples = self.loss.samples(y, sample_weight)
        self.design = Design.of(X, may_centre=fit_intercept)
        if self.design.length != len(self.samples):
            raise InputError(f"`X` has {self.design.length} rows, but `y` has {len(self.samples)}")
        self.count = self.loss.count_scores(self.samples)
        self.loss.require_valid(self.samples, self.count)
        length = len(self.samples)
        self.offset = None if offset is None else self.loss.offset_table(offset, length, self.count)
        ys = {f"y[{i}]": x for i, x in enumerate(y)} if isinstance(y, tuple) else {"y": y}
        require_same_rows({"X": X, **ys, "sample_weight": sample_weight, "offset": offset})
        self.is_linear = self._linear_scores(linear)

        # Scores are `mix.T @ table @ (row of X, 1)`, and `x` holds the table's free entries.
        # Where only differences of scores count, the rows of `mix` span those that sum to 0.
        invariant = self.loss.is_shift_invariant(self.samples, self.count)
        self.mix = helmert(self.count) if invariant else np.eye(self.count)
        linear_rows = self.is_linear[: len(self.mix)]
        self.free = np.repeat(linear_rows[:, None], self.design.width + 1, axis=1)
        self.free[:, -1] = ~linear_rows | bool(fit_intercept)
        self.size = int(self.free.sum())
        if not self.size:
            raise InputError("there is nothing to fit: `X` has no column and there is no intercept")
        self.penalty = np.where(np.nonzero(self.free)[1] < self.design.width, self.l2, 0.0)

    def _linear_scores(self, names: str | Sequence[str] | None) -> np.ndarray:
        wrt = self.loss.signature.wrt
        names = wrt[:1] if names is None else [names] if isinstance(names, str) else names
        if not names or not set(names) <= set(wrt):
            raise InputError(f"`linear` takes one or more of {', '.join(wrt)}, not {names!r}")
        ordered = tuple(name for name in wrt if name in names)
        # Scores and intercepts are in the kernel's order, and `coef` has to agree with both.
        if not isinstance(names, Set) and tuple(names) != ordered:
            raise InputError(
                f"`linear` is {names!r}, but every result is in the order of {self.loss.name}'s "
                f"parameters: write linear={ordered!r}"
            )
        return np.broadcast_to([name in names for name in wrt], self.count)

    @property
    def x0(self) -> np.ndarray:
        """The best intercept, with all coefficients 0."""
        table = np.zeros(self.free.shape)
        if self.free[:, -1].any():
            constant = best_constant(self.loss, self.samples, self.count, self.offset)
            table[:, -1] = self.mix @ constant
        return table[self.free]

    def __call__(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        point = self.at(x)
        return point.value, point.gradient

    def hess(self, x: np.ndarray) -> np.ndarray:
        return self.at(x, hessian=True).hessian

    def hessp(self, x: np.ndarray, vector: np.ndarray) -> np.ndarray:
        weights, direction = self.weights(x), self.weights(vector)

        def terms(rows: slice, block: Any) -> list[np.ndarray]:
            scores, change = self._scores(weights, rows, block), _product(block, direction)
            product = self.loss.hessian_product(scores, self.samples[rows], change, n_threads=1)
            return [_transposed_product(block, product)]

        return (self.mix @ self.design.total(terms)[0])[self.free] + self.penalty * vector

    def unpack(self, x: np.ndarray) -> tuple[np.ndarray, Any]:
        """`coef` and `intercept`, shaped as in the result of `fit_linear`."""
        return self.split(self.uncentred(x))

    def split(self, weights: np.ndarray) -> tuple[np.ndarray, Any]:
        coef, intercept = weights[self.is_linear, :-1], weights[:, -1]
        coef = coef[0] if len(coef) == 1 else coef
        return coef, intercept if self.count > 1 else intercept.item()

    def weights(self, x: np.ndarray) -> np.ndarray:
        """For each score, its coefficients and then its intercept, in the centred design."""
        table = np.zeros(self.free.shape)
        table[self.free] = x
        return self.mix.T @ table

    def uncentred(self, x: np.ndarray) -> np.ndarray:
        weights = self.weights(x)
        weights[:, -1] -= weights[:, :-1] @ self.design.centre
        return weights

    def score_changes(self, step: np.ndarray) -> np.ndarray:
        """What a step in `x` adds to the scores."""
        weights, changes = self.weights(step), np.empty((self.design.length, self.count))

        def write(rows: slice, block: Any) -> list[Any]:
            changes[rows] = _product(block, weights)
            return []

        self.design.total(write)
        return changes

    def at(self, x: np.ndarray, *, hessian: bool = False) -> Point:
        """Each block of X is read once, for the scores, the gradient and the Hessian."""
        weights, scores = self.weights(x), np.empty((self.design.length, self.count))

        def terms(rows: slice, block: Any) -> list[Any]:
            scores[rows] = self._scores(weights, rows, block)
            arguments = scores[rows], self.samples[rows]
            value, slopes = self.loss.value_and_gradient(*arguments, n_threads=1)
            sums = [value, _transposed_product(block, slopes)]
            return [*sums, self._block_hessian(block, *arguments)] if hessian else sums

        value, slopes, *blocks = self.design.total(terms)
        with np.errstate(all="ignore"):
            value += self.penalty @ x**2 / 2
            gradient = (self.mix @ slopes)[self.free] + self.penalty * x
        matrix = blocks[0] + np.diag(self.penalty) if hessian else None
        return Point(np.array(x), float(value), gradient, matrix, scores)

    def _scores(self, weights: np.ndarray, rows: slice, block: Any) -> np.ndarray:
        scores = _product(block, weights)
        return scores if self.offset is None else scores + self.offset[rows]

    def _block_hessian(self, block: Any, scores: np.ndarray, samples: Any) -> np.ndarray:
        ends = np.cumsum(self.free.sum(axis=1))
        places = list(map(slice, [0, *ends], ends))
        hessian = np.empty((self.size, self.size))
        for a, direction in enumerate(self.mix):
            products = self.loss.hessian_product(scores, samples, direction, n_threads=1)
            for b in range(a + 1):
                gram = weighted_gram(block, products.dot(self.mix[b]))
                part = gram[self.free[a]][:, self.free[b]]
                hessian[places[a], places[b]], hessian[places[b], places[a]] = part, part.T
        return hessian

    def on_rows(self, rows: np.ndarray) -> LinearObjective:
        """The objective of these rows alone, with their share of the penalty."""
        part = copy.copy(self)
        part.design, part.samples = self.design[rows], self.samples[rows]
        part.offset = None if self.offset is None else self.offset[rows]
        part.penalty = self.penalty * len(rows) / self.design.length
        return part


def _product(block: Any, weights: np.ndarray) -> np.ndarray:
    scores = block @ weights[:, :-1].T
    scores += weights[:, -1]
    return scores


def _transposed_product(block: Any, columns: np.ndarray) -> np.ndarray:
    result = np.empty((columns.shape[1], block.shape[1] + 1))
    result[:, :-1], result[:, -1] = columns.T @ block, columns.sum(axis=0)
    return result
