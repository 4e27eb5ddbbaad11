"""The objective and the metric that a booster calls, natively or through its estimators."""

import weakref
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from symloss.errors import InputError
from symloss.integrations._optional import as_kernel
from symloss.integrations.boosting.curvature import AnyCurvature, curvature_of
from symloss.integrations.boosting.host import Contents, Host
from symloss.integrations.boosting.start import is_within_reach, starting_score
from symloss.integrations.scores.grouped import with_samples
from symloss.integrations.scores.loss import Samples, ScoreLoss


class _Callable:
    """The native interface calls it with `(scores, data set)`, an estimator with `(y, scores)`."""

    host: ClassVar[Host]

    def __init__(self, kernel: Any, **loss_parameters: Any) -> None:
        if learned := [x.name for x in as_kernel(kernel).signature.arrays if x.learned]:
            raise InputError(
                f"`{learned[0]}` is learned, which an objective or a metric cannot see to. Use "
                f"{self.host.train_name} or the adapter's estimators"
            )
        self.loss = ScoreLoss(kernel, loss_parameters)
        self.__name__ = self.host.metric_name(self.loss)

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (type(self), self.loss.kernel, self.loss.parameters)

    def __repr__(self) -> str:
        parameters = "".join(f", {name}={x!r}" for name, x in self.loss.parameters.items())
        return f"{type(self).__name__}({self.loss.name}{parameters})"

    def _read(
        self, first: Any, second: Any, weight: Any, group: Any
    ) -> tuple[ScoreLoss, np.ndarray, Samples]:
        if self.host.is_data(second):
            scores, contents = first, self.host.contents(second)
        else:
            scores, contents = second, Contents((first,), weight, group)
        loss, samples = self.host.read(self.loss, contents)
        return loss, self.host.score_table(loss, scores, len(samples)), samples

    def _key(self, second: Any) -> Any:
        """The data set, as the folds of `cv` take turns. An estimator shows none."""
        return second if self.host.is_data(second) else self


def _rebuild(cls: type[_Callable], kernel: Any, parameters: Mapping[str, Any]) -> _Callable:
    return cls(kernel, **parameters)


class BaseMetric(_Callable):
    def __init__(self, kernel: Any, **loss_parameters: Any) -> None:
        super().__init__(kernel, **loss_parameters)
        self._sorted: weakref.WeakKeyDictionary[Any, Samples] = weakref.WeakKeyDictionary()

    # What the estimators pass depends on the number of these parameters and on their names.
    def __call__(
        self, first: Any, second: Any, sample_weight: Any = None, group: Any = None
    ) -> Any:
        if objective := self.host.metric_link():
            raise InputError(
                f"{self!r} takes raw scores, but the built-in objective {objective!r} hands it "
                f"probabilities, means or labels. Train with {self.host.train_name} or an "
                "Objective, or pass a function that calls a kernel of those predictions"
            )
        loss, scores, samples = self._read(first, second, sample_weight, group)
        if loss.is_grouped:
            known = self._sorted.get(self._key(second))
            samples = known if known is not None and known.equals(samples) else samples
            self._sorted[self._key(second)] = samples
            scores = scores.astype(np.float64, copy=False)
        value = loss.value(scores, samples, reduction="mean")
        return self.host.metric_result(self.__name__, float(value), self.host.is_data(second))


class BaseObjective(_Callable):
    def __init__(self, kernel: Any, **loss_parameters: Any) -> None:
        super().__init__(kernel, **loss_parameters)
        self._known: weakref.WeakKeyDictionary[Any, tuple[Samples, AnyCurvature]]
        self._known = weakref.WeakKeyDictionary()
        self._checked: weakref.WeakSet[Any] = weakref.WeakSet()

    def starting_score(self, y: Any, sample_weight: Any = None, groups: Any = None) -> Any:
        """The constant raw score with the least loss: a number, or one for each score.

        It is an `init_score` or a `base_margin`. XGBoost's `base_score` may pass through a link.
        """
        loss, samples = with_samples(self.loss, y, sample_weight, groups)
        count = loss.count_scores(samples)
        loss.require_valid(samples, count)
        start = self.host.starting_score(loss, samples, count, None)
        return start if count > 1 else start.item()

    def __call__(
        self, first: Any, second: Any, sample_weight: Any = None, group: Any = None
    ) -> Any:
        loss, scores, samples = self._read(first, second, sample_weight, group)
        key = self._key(second)
        known = self._known.get(key)
        is_first_round = np.all(scores[-1] == scores[0]) and np.all(scores == scores[0])
        if known is None or is_first_round or not known[0].equals(samples):
            known = self._known[key] = samples, self._curvature(loss, scores, samples)
        booster = self.host.boosting()
        if booster is not None and booster not in self._checked:
            self.host.require_suitable(booster, loss, samples, scores.shape[1])
            self._checked.add(booster)
        return self.host.derivatives(known[1], scores)

    def _curvature(self, loss: ScoreLoss, scores: np.ndarray, samples: Samples) -> AnyCurvature:
        host, count = self.host, scores.shape[1]
        loss.require_valid(samples, count)
        offset = None if np.all(scores == scores[0]) else scores.astype(np.float64)
        start = starting_score(loss, samples, count, offset)
        table = np.tile(start, (len(samples), 1)) if offset is None else offset + start
        curvature = curvature_of(loss, samples, table, host.class_curvature(count))
        if curvature.is_flat:
            raise InputError(
                f"{loss.name} is piecewise linear, so its leaves must be refitted, which an "
                f"objective cannot do. Use {host.train_name}, Regressor or Classifier"
            )
        if not is_within_reach(loss, samples, scores):
            raise InputError(
                f"boosting starts at {scores[0]}, too far from the best scores of {loss.name} on "
                f"these data. Use {host.train_name}, Regressor or Classifier, which fit the start. "
                f"In `cv`, give every row the objective's starting_score(y) as "
                f"`{host.offset_argument}`"
            )
        return curvature
