"""What scikit-learn estimators of raw scores share, whichever model gives the scores."""

import abc
from typing import Any, Self

import numpy as np
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.preprocessing import LabelEncoder
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets

from symloss.errors import InputError
from symloss.integrations.scores.frames import column_or_table, in_order, require_same_rows
from symloss.integrations.scores.grouped import with_samples
from symloss.integrations.scores.links import predicts_class, predicts_logits
from symloss.integrations.scores.loss import Samples, ScoreLoss
from symloss.ir.signature import SIGN


class ScoreEstimator(BaseEstimator, abc.ABC):
    """Keywords that are not the estimator's own are parameters of the loss."""

    _loss_parameters: dict[str, Any]
    # `fit` sets the loss, and the number of its scores.
    _loss: ScoreLoss
    _count: int

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return super().get_params(deep=False) | self._loss_parameters

    def set_params(self, **changes: Any) -> Self:
        own = super().get_params(deep=False)
        for name, value in changes.items():
            if name in own:
                setattr(self, name, value)
            else:
                self._loss_parameters = self._loss_parameters | {name: value}
        return self

    @abc.abstractmethod
    def _read_targets(self, y: Any, groups: Any = None) -> int:
        """Learn what `_observations` needs, and return the number of scores."""

    @abc.abstractmethod
    def _observations(self, y: Any) -> Any:
        """`y` as the kernel takes it."""

    @abc.abstractmethod
    def _scores(self, X: Any, offset: Any) -> np.ndarray:
        """The fitted model's, of shape (n, K)."""


class BaseRegressor(RegressorMixin, ScoreEstimator):
    def predict(self, X: Any, offset: Any = None) -> np.ndarray:
        """Raw scores: shape (n,), or (n, K) where the loss takes several."""
        return column_or_table("scores", self._scores(X, offset))

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, groups: Any = None
    ) -> float:
        """Minus the mean loss. R² would compare the labels with what may be their logarithms."""
        scores = self._scores(X, offset)
        loss, samples = self._held_out(X, y, sample_weight, groups)
        return -float(loss.value(scores, samples, reduction="mean"))

    def _held_out(self, X: Any, y: Any, weight: Any, groups: Any) -> tuple[ScoreLoss, Samples]:
        # Estimators that were pickled before there were groups lack the attribute.
        if groups is None and getattr(self, "_has_groups", False):
            raise InputError(
                "`score` needs `groups`, as `fit` had them. In a search, turn on scikit-learn's "
                "metadata routing, and call `set_fit_request` and `set_score_request`"
            )
        require_same_rows({"X": X, "groups": groups})
        return with_samples(self._loss, self._observations(y), weight, groups)

    def _read_targets(self, y: Any, groups: Any = None) -> int:
        loss, samples = with_samples(self._loss, self._observations(y), None, groups)
        return loss.count_scores(samples)

    def _observations(self, y: Any) -> Any:
        """Several arrays may be the columns of a table, since scikit-learn cannot split a tuple."""
        names = [array.name for array in self._loss.observed]
        if len(names) > 1 and isinstance(y, tuple):
            return y
        y = column_or_table("y", in_order(y, names))
        return tuple(y.T) if len(names) > 1 and y.ndim == 2 else y


class BaseClassifier(ClassifierMixin, ScoreEstimator):
    def decision_function(self, X: Any, offset: Any = None) -> np.ndarray:
        """Raw scores. For two classes there is one, which is above 0 for the second."""
        scores = self._scores(X, offset)
        return column_or_table("scores", np.diff(scores) if self._count == 2 else scores)

    def predict(self, X: Any, offset: Any = None) -> np.ndarray:
        scores = self.decision_function(X, offset)
        return self.classes_[scores.argmax(axis=1) if scores.ndim > 1 else 1 * (scores > 0)]

    def _require_logits(self) -> bool:
        if not getattr(self, "_has_logits", True):
            raise AttributeError(
                f"the scores of {self._loss.name} are not logits, so a sigmoid or a softmax would "
                "not give probabilities: apply the loss's own link to `decision_function`"
            )
        return True

    @available_if(_require_logits)
    def predict_proba(self, X: Any, offset: Any = None) -> np.ndarray:
        scores = self.decision_function(X, offset)
        return softmax(scores, axis=1) if scores.ndim > 1 else expit(np.outer(scores, [-1, 1]))

    def _read_targets(self, y: Any, groups: Any = None) -> int:
        loss = self._loss
        if groups is not None:
            raise InputError("a Classifier takes no `groups`: use the Ranker or the Regressor")
        check_classification_targets(y)
        self._encoder = LabelEncoder().fit(y)
        self.classes_ = self._encoder.classes_
        count = len(self.classes_) if loss.has_classes else 1
        has_vector = any(x.learned and x.vector for x in loss.signature.arrays)
        if len(loss.observed) > 1 or len(loss.predicted) > 1 or has_vector:
            raise InputError(f"{loss.name} takes more than scores and a class: use the Regressor")
        if len(self.classes_) != max(count, 2):
            needs = "two or more" if loss.has_classes else "two; for more, use a loss of K scores"
            raise InputError(
                f"`y` has {len(self.classes_)} class(es), but {loss.name} takes {needs}"
            )
        samples = loss.samples(self._observations(self.classes_))
        if not predicts_class(loss, samples, count):
            raise InputError(
                f"the sign of the score of {loss.name} does not tell the class: use a loss of "
                "logits or of margins, or the Regressor"
            )
        self._has_logits = predicts_logits(loss, samples, count)
        return count

    def _observations(self, y: Any) -> Any:
        index, (label,) = self._encoder.transform(y), self._loss.observed
        if label.vector:
            return np.eye(len(self.classes_))[index]
        return 2 * index - 1 if label.domain == SIGN else index
