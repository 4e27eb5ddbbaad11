"""One run of `train`, less what depends on the booster."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from symloss.errors import InputError
from symloss.integrations.boosting.constants import Constants
from symloss.integrations.boosting.curvature import AnyCurvature, Curvature, curvature_of
from symloss.integrations.boosting.host import Host
from symloss.integrations.boosting.refit import Refit
from symloss.integrations.scores.loss import ScoreLoss


class Training:
    """The data sets' samples, checked once, and what is planned from those of `data`."""

    curvature: AnyCurvature

    def __init__(
        self,
        host: Host,
        loss: ScoreLoss,
        data: Any,
        others: Iterable[Any],
        count: int | None,
        n_threads: int | None,
    ) -> None:
        self.host, self.data, self.n_threads = host, data, n_threads
        read = {x: host.read(loss, host.contents(x)) for x in (data, *others)}
        self.loss = loss = read[data][0]
        self.samples = {x: samples for x, (_, samples) in read.items()}
        if any(x.is_grouped != loss.is_grouped for x, _ in read.values()):
            raise InputError(f"some data sets hold the rows of {loss.name} as groups, but not all")
        self.count = count or max(map(loss.count_scores, self.samples.values()))
        host.require_count(loss, self.count)
        self.constants = Constants(loss, self.samples[data]) if loss.held else None
        for samples in self.samples.values():
            loss.require_valid(samples, self.count)
        self.refit: Refit | None = None

    def table(self, scores: Any, data: Any) -> np.ndarray:
        return self.host.score_table(self.loss, scores, len(self.samples[data]))

    def offset_table(self, offset: Any, data: Any) -> np.ndarray:
        return self.loss.offset_table(offset, len(self.samples[data]), self.count)

    def plan(
        self, offset: np.ndarray | None, metrics: Sequence[str], obstacles: Mapping[str, Any]
    ) -> np.ndarray:
        """Choose the curvature, and return the constant that is best added to the offset.

        `metrics` are the built-in ones asked for, and `obstacles` is true for each setting that
        rules out refitting the leaves.
        """
        host, samples = self.host, self.samples[self.data]
        if self.constants and offset is not None:
            self.constants.start(offset)
        host.require_raw_metrics(metrics, self.loss, samples, self.count)
        start = host.starting_score(self.loss, samples, self.count, offset)
        scores = np.tile(start, (len(samples), 1)) if offset is None else offset + start
        of_classes, can_refit = host.class_curvature(self.count), not any(obstacles.values())
        self.curvature = curvature_of(self.loss, samples, scores, of_classes, can_refit)
        if self.curvature.is_flat:
            host.refuse(obstacles, f"refit the leaves of the piecewise-linear {self.loss.name}")
        return start

    def start_refitting(self, scores: Mapping[Any, np.ndarray]) -> Refit:
        assert isinstance(self.curvature, Curvature)
        self.refit = Refit(self.curvature.mended, self.samples[self.data], self.data, scores)
        return self.refit

    def true_scores(self, scores: Any, data: Any) -> np.ndarray:
        """Shaped as the booster gives them."""
        return scores if self.refit is None else self.refit.scores[data].reshape(scores.shape)

    def derivatives(self, scores: Any, data: Any) -> tuple[np.ndarray, np.ndarray]:
        table = self.table(self.true_scores(scores, data), data)
        if self.constants:
            self.constants.follow(table)
        gradient, curvature = self.host.derivatives(self.curvature, table, self.n_threads)
        if self.refit is not None:
            gradient = self.refit.split_gradient(gradient).reshape(gradient.shape)
        return gradient, curvature

    def fitted_constants(self, rounds: int | None) -> dict[str, Any]:
        """Those with which the metric was taken after so many of this run's rounds."""
        history = self.constants.history[:rounds] if self.constants else []
        return history[-1] if history else dict(self.loss.held)

    def mean_loss(self, scores: Any, data: Any) -> float:
        """Of scores that are true already."""
        options = {"reduction": "mean", "n_threads": self.n_threads}
        return float(self.loss.value(self.table(scores, data), self.samples[data], **options))
