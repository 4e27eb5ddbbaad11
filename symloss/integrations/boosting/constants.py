"""Parameters that no trees are grown for: each is one constant, fitted again in every round."""

from typing import Any

import numpy as np

from symloss.integrations.linear.bounded import BoundedLoss, linked
from symloss.integrations.linear.diagnosis import Spectrum
from symloss.integrations.linear.starts import constant_starts
from symloss.integrations.scores.loss import Samples, ScoreLoss

_FIRST_STEPS = 50
_HALVINGS = 30
# A gain below this share of the loss is rounding, or an asymptote's.
_NEGLIGIBLE = 1e-10


class Constants:
    """It keeps `loss.held` at their best values for the boosted scores."""

    def __init__(self, loss: ScoreLoss, samples: Samples) -> None:
        self._held, self._samples = loss.held, samples
        whole = BoundedLoss(loss.kernel, loss.parameters | loss.given, list(loss.held))
        self._whole = whole.over_groups() if loss.is_grouped else whole
        self._owners = np.array(self._whole.owners(self._whole.count_scores(samples)))
        self._is_constant = np.isin(self._owners, list(loss.held))
        self._whole.require_valid(samples, len(self._owners))
        self.history: list[dict[str, Any]] = []
        self.start(None)

    def start(self, offset: np.ndarray | None) -> None:
        """The best constants of a model without trees, beside its best constant scores."""
        base = None if offset is None else self._table(offset, 0)
        held = self._whole.given_row(len(self._owners))
        best = constant_starts(self._whole, self._samples, base, held)[0]
        self._set(best[self._is_constant])
        scores = np.tile(best[~self._is_constant], (len(self._samples), 1))
        self._descend(scores if offset is None else scores + offset, _FIRST_STEPS)

    def follow(self, scores: np.ndarray) -> None:
        """One tree moves the scores so little that one Newton step keeps up with it."""
        self._descend(scores, 1 if self.history else _FIRST_STEPS)
        self.history.append(dict(self._held))

    def _table(self, scores: np.ndarray, constants: Any) -> np.ndarray:
        table = np.empty((len(scores), len(self._owners)), order="F")
        table[:, ~self._is_constant], table[:, self._is_constant] = scores, constants
        return table

    def _set(self, raw: np.ndarray) -> None:
        self._raw, row = raw, self._table(np.zeros((1, 1)), raw)
        values = linked(self._whole.links, row)[0]
        for array in self._whole.predicted:
            if array.name in self._held:
                own = values[self._owners == array.name]
                self._held[array.name] = own if array.vector else own.item()

    def _descend(self, scores: np.ndarray, steps: int) -> None:
        loss, samples, own = self._whole, self._samples, self._is_constant
        for _ in range(steps):
            table = self._table(scores, self._raw)
            value, slopes = loss.value_and_gradient(table, samples)
            products = (loss.hessian_product(table, samples, x) for x in np.eye(len(own))[own])
            hessian = np.array([x.sum(axis=0)[own] for x in products])
            gradient = slopes.sum(axis=0)[own]
            if not np.isfinite([*gradient, *hessian.flat]).all():
                return
            step = -Spectrum(hessian).solve(gradient)
            if -gradient @ step <= _NEGLIGIBLE * max(abs(value), len(samples)):
                return
            trials = (self._raw + step / 2**i for i in range(_HALVINGS))
            lower = (x for x in trials if loss.value(self._table(scores, x), samples) < value)
            if (raw := next(lower, None)) is None:
                return
            self._set(raw)
