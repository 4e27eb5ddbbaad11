"""scikit-learn estimators over an adapter's `train`."""

import abc
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.metrics import ndcg_score
from sklearn.utils import _safe_indexing, indexable
from sklearn.utils.validation import check_is_fitted, validate_data

from symloss.errors import InputError
from symloss.integrations.boosting.host import split_arguments
from symloss.integrations.scores.estimators import BaseRegressor, ScoreEstimator
from symloss.integrations.scores.frames import require_same_rows
from symloss.integrations.scores.grouped import GroupedSamples, with_samples
from symloss.integrations.scores.loss import ScoreLoss


class Rows(NamedTuple):
    """What a library's data set is made from."""

    X: Any
    label: tuple[np.ndarray, ...]
    weight: np.ndarray | None
    offset: np.ndarray | None
    # The groups' sizes, where the rows are in the order of their groups.
    sizes: np.ndarray | None = None


class Boosted(ScoreEstimator):
    """As in `train`, `params` go to the library and other keywords to the loss."""

    def __init__(
        self,
        kernel: Any,
        params: Mapping[str, Any] | None = None,
        num_boost_round: int = 100,
        *,
        early_stopping_rounds: int | None = None,
        **loss_parameters: Any,
    ) -> None:
        self.kernel, self.params, self.num_boost_round = kernel, params, num_boost_round
        self.early_stopping_rounds, self._loss_parameters = early_stopping_rounds, loss_parameters

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        nested = {f"params__{name}": x for name, x in (self.params or {}).items() if deep}
        return super().get_params() | nested

    def set_params(self, **changes: Any) -> Self:
        """`params__name` sets one entry of `params`, so that a search can vary it."""
        nested = {name: x for name, x in changes.items() if name.startswith("params__")}
        super().set_params(**{name: x for name, x in changes.items() if name not in nested})
        for name, value in nested.items():
            self.params = {**(self.params or {}), name.removeprefix("params__"): value}
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        groups: Any = None,
        eval_set: Sequence[tuple[Any, ...]] = (),
    ) -> Self:
        """Each entry of `eval_set` is `(X, y)`, and may go on with its weights and its offset.

        Where there are `groups`, an entry is `(X, y, groups)`, and may go on in the same way.
        """
        if self.early_stopping_rounds and not eval_set:
            raise InputError("`early_stopping_rounds` needs an `eval_set` in `fit`")
        self._loss, unknown = split_arguments(self.kernel, self._loss_parameters)
        # It names a keyword that is no parameter of the loss.
        ScoreLoss(self.kernel, self._loss.parameters | unknown, self._loss.held)
        validate_data(self, X, skip_check_array=True)
        self._count, self._has_groups = self._read_targets(y, groups), groups is not None
        if self._has_groups and any(len(x) < 3 or x[2] is None for x in eval_set):
            raise InputError("with `groups`, each entry of `eval_set` is `(X, y, groups)`")
        entries = (x if self._has_groups else (*x[:2], None, *x[2:]) for x in eval_set)
        rows, *held = (self._rows(*x) for x in ((X, y, groups, sample_weight, offset), *entries))
        self.evals_result_: dict[str, Any] = {}
        params = {**(self.params or {}), "num_class": self._count}
        self.booster_ = self._train(params, rows, {f"valid_{i}": x for i, x in enumerate(held)})
        self.constants_ = getattr(self.booster_, "constants", {})
        self._loss.held.update(self.constants_)
        return self

    def _rows(self, X: Any, y: Any, groups: Any, weight: Any = None, offset: Any = None) -> Rows:
        ys = {f"y[{i}]": x for i, x in enumerate(y)} if isinstance(y, tuple) else {"y": y}
        require_same_rows(
            {"X": X, **ys, "sample_weight": weight, "offset": offset, "groups": groups}
        )
        loss, samples = with_samples(self._loss, self._observations(y), weight, groups)
        X, offset = self._features(X), self._offset(X, offset)
        if not isinstance(samples, GroupedSamples):
            return Rows(X, samples.arrays, samples.weight, offset)
        # While errors still give the caller's rows.
        loss.require_valid(samples, self._count)
        if X.shape[0] != len(samples):
            raise InputError(f"`X` has {X.shape[0]} rows, but `y` has {len(samples)}")
        codes, sizes = samples.groups.codes, None if groups is None else samples.groups.sizes
        if np.any(codes[1:] < codes[:-1]):
            order = np.argsort(codes, kind="stable")
            X, samples = _safe_indexing(indexable(X)[0], order), samples[order]
            offset = None if offset is None else offset[order]
        return Rows(X, samples.arrays, samples.weight, offset, sizes)

    def _features(self, X: Any) -> Any:
        validate_data(self, X, skip_check_array=True, reset=False)
        return X if hasattr(X, "shape") else np.asarray(X)

    def _offset(self, X: Any, offset: Any) -> np.ndarray | None:
        if offset is None:
            return None
        is_grouped = self._loss.has_classes and self._count == 1
        loss = self._loss.over_groups() if is_grouped else self._loss
        return loss.offset_table(offset, np.shape(X)[0], self._count)

    def _scores(self, X: Any, offset: Any) -> np.ndarray:
        check_is_fitted(self, "booster_")
        scores = self._predict(self._features(X), self._offset(X, offset))
        return np.asarray(scores, np.float64).reshape(-1, self._count)

    @abc.abstractmethod
    def _train(self, params: dict[str, Any], rows: Rows, held: Mapping[str, Rows]) -> Any:
        """The library's Booster. The metrics go into `evals_result_`."""

    @abc.abstractmethod
    def _predict(self, X: Any, offset: np.ndarray | None) -> np.ndarray:
        """The raw scores of the best round, with the offset."""


class BaseRanker(BaseRegressor):
    def score(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, groups: Any = None
    ) -> float:
        """The mean NDCG, with gains of 2**grade - 1, of the groups whose grades differ."""
        scores, (_, samples) = self._scores(X, offset), self._held_out(X, y, sample_weight, groups)
        assert isinstance(samples, GroupedSamples)
        by_group, weight = samples.groups, samples.group_weight()
        weight = np.ones(len(by_group)) if weight is None else weight
        gains = np.exp2(samples.arrays[0], dtype=np.float64) - 1
        tables = zip(by_group.buckets, by_group.rows(gains), by_group.rows(scores), strict=True)
        total = counted = 0.0
        for bucket, gain, score in tables:
            weights = weight[bucket.groups] * (np.ptp(gain, axis=1) > 0)
            if weights.any():
                total += weights.sum() * ndcg_score(gain, score, sample_weight=weights)
                counted += weights.sum()
        return float(total / counted) if counted else np.nan

    def _read_targets(self, y: Any, groups: Any = None) -> int:
        if groups is None:
            raise InputError("a Ranker needs `groups`: the id of each sample's query")
        return super()._read_targets(y, groups)
