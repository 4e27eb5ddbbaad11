"""scikit-learn estimators over `fit_linear`, with the loss's parameters among their own."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from symloss.integrations._optional import as_kernel, require

require("sklearn", "sklearn")

from sklearn.base import RegressorMixin  # noqa: E402
from sklearn.utils.class_weight import compute_class_weight  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.validation import check_array, check_is_fitted, validate_data  # noqa: E402

from symloss.errors import InputError  # noqa: E402
from symloss.integrations.linear.bounded import BoundedLoss  # noqa: E402
from symloss.integrations.linear.fit import fit_linear  # noqa: E402
from symloss.integrations.linear.response import inverse_link  # noqa: E402
from symloss.integrations.scores.estimators import BaseClassifier, BaseRegressor, ScoreEstimator  # noqa: E402
from symloss.integrations.scores.frames import in_order, refuse_categories, require_same_rows  # noqa: E402
from symloss.integrations.scores.grouped import with_samples  # noqa: E402
from symloss.integrations.scores.loss import ScoreLoss  # noqa: E402

__all__ = ["LinearClassifier", "LinearRegressor"]


class _Linear(ScoreEstimator):
    def __init__(
        self,
        kernel: Any,
        *,
        l2: float = 1.0,
        fit_intercept: bool = True,
        tol: float = 1e-8,
        **loss_parameters: Any,
    ) -> None:
        self.kernel, self.l2, self.fit_intercept, self.tol = kernel, l2, fit_intercept, tol
        self._loss_parameters = loss_parameters

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _validated(self, X: Any, y: Any, weight: Any, offset: Any, **checks: Any) -> list[Any]:
        """The arguments as arrays, once pandas' labels have been looked at."""
        require_same_rows({"X": X, "y": y, "sample_weight": weight, "offset": offset})
        refuse_categories(X)
        X, y = validate_data(self, X, y, accept_sparse="csr", **checks)
        if weight is not None:
            weight = check_array(weight, ensure_2d=False, input_name="sample_weight")
            if weight.shape != (len(y),):
                raise InputError(f"`sample_weight` has shape {weight.shape}, but `y` {y.shape}")
            if not weight.any():
                raise InputError("every `sample_weight` is zero")
        return [X, y, weight]

    def _fit(self, X: Any, y: Any, weight: Any, offset: Any, **options: Any) -> Self:
        self._loss, samples = with_samples(self._loss, self._observations(y), weight)
        y = samples.arrays if len(samples.arrays) > 1 else samples.arrays[0]
        options |= {"l2": self.l2, "fit_intercept": self.fit_intercept, "tol": self.tol}
        options |= {"sample_weight": samples.weight, "offset": offset}
        options |= self._loss.parameters | self._loss.given
        self.result_ = fit_linear(self.kernel, X, y, **options)
        return self

    def _scores(self, X: Any, offset: Any) -> np.ndarray:
        check_is_fitted(self, "result_")
        require_same_rows({"X": X, "offset": offset})
        refuse_categories(X)
        X = validate_data(self, X, accept_sparse="csr", reset=False)
        return self.result_.predict(X, offset).reshape(-1, self._count)

    def negative_loss(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """Minus the mean loss. Give the class's function as `scoring=` to select by it."""
        scores = self._scores(X, offset)
        require_same_rows({"X": X, "y": y, "sample_weight": sample_weight})
        samples = self._loss.samples(self._observations(y), sample_weight)
        # Predictions have passed through the links of bounded constants already.
        options = {"reduction": "mean"}
        return -float(ScoreLoss._call(self._loss, "value", scores, samples, options))


class LinearRegressor(_Linear, BaseRegressor):
    """A linear model of any loss. `kernel` and the keywords are those of `fit_linear`.

    Args:
        inverse_link: From `predict_scores(X)` to predictions of `y`. By default it is found from
            the loss, if it is the identity, the exponential or the logistic function.
    """

    def __init__(
        self,
        kernel: Any,
        *,
        l2: float = 1.0,
        fit_intercept: bool = True,
        linear: str | Sequence[str] | None = None,
        inverse_link: Callable[[np.ndarray], np.ndarray] | None = None,
        tol: float = 1e-8,
        **loss_parameters: Any,
    ) -> None:
        super().__init__(kernel, l2=l2, fit_intercept=fit_intercept, tol=tol, **loss_parameters)
        self.linear, self.inverse_link = linear, inverse_link

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        signature = getattr(self.kernel, "signature", None)
        if signature:
            observed = (x for x in signature.arrays if x.name not in signature.wrt)
            tags.target_tags.positive_only = any(x.domain.low >= 0 for x in observed)
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> Self:
        """Several observed arrays, such as a time and an event, are the columns of `y`."""
        wrt = as_kernel(self.kernel).signature.wrt
        # `fit_linear` refuses a bounded parameter that is linear.
        self._loss = loss = BoundedLoss(self.kernel, self._loss_parameters, wrt)
        is_table = len(loss.observed) > 1 or loss.observed[0].vector
        y = in_order(y, [array.name for array in loss.observed])
        arrays = self._validated(X, y, sample_weight, offset, multi_output=is_table, y_numeric=True)
        X, y, weight = arrays
        self._count = self._read_targets(y)
        self._fit(X, y, weight, offset, linear=self.linear)
        self.coef_, self.intercept_ = self.result_.coef, self.result_.intercept
        self._inverse = inverse_link(loss, np.zeros(self._count))
        return self

    def predict_scores(self, X: Any, offset: Any = None) -> np.ndarray:
        """The kernel's predicted arguments: shape (n,), or (n, K) where it takes several."""
        return BaseRegressor.predict(self, X, offset)

    def predict(self, X: Any, offset: Any = None) -> np.ndarray:
        """On the scale of `y`, such as a Poisson model's mean."""
        if self.inverse_link is not None:
            return self.inverse_link(self.predict_scores(X, offset))
        scores = self._scores(X, offset)
        if self._inverse is None:
            raise InputError(
                f"no usual link takes the scores of {self._loss.name} to `y`: give `inverse_link`, "
                "or use `predict_scores` and `negative_loss`"
            )
        return self._inverse(scores[:, 0])

    score = RegressorMixin.score


class LinearClassifier(_Linear, BaseClassifier):
    """A linear classifier of any loss. `kernel` and the keywords are those of `fit_linear`.

    A parameter with a value for each class may also be a dict by label, or "balanced".
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        signature = getattr(self.kernel, "signature", None)
        tags.classifier_tags.multi_class = bool(signature and signature.has_rows)
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> Self:
        X, y, weight = self._validated(X, y, sample_weight, offset)
        check_classification_targets(y)
        # A class of no weight would have an intercept of minus infinity.
        counted = y if weight is None else y[weight != 0]
        classes = np.unique(counted)
        y = y if weight is None else np.where(weight != 0, y, classes[:1])
        signature = as_kernel(self.kernel).signature
        if len(classes) > 2 and not signature.has_rows:
            raise InputError(
                f"Only binary classification is supported. `y` has {len(classes)} classes, and "
                f"{signature.name} has one score: use a loss of K scores, such as cross_entropy"
            )
        by_class = {parameter.name for parameter in signature.parameters if parameter.vector}
        parameters = {
            name: compute_class_weight(x, classes=classes, y=y, sample_weight=weight)
            if name in by_class and isinstance(x, dict | str)
            else x
            for name, x in self._loss_parameters.items()
        }
        self._loss = ScoreLoss(self.kernel, parameters)
        self._count = self._read_targets(counted)
        self._fit(X, y, weight, offset)
        coef, intercept = np.atleast_2d(self.result_.coef), np.atleast_1d(self.result_.intercept)
        # Like `decision_function`, two classes have one row.
        self.coef_, self.intercept_ = (
            np.diff(x, axis=0) if self._count == 2 else x for x in (coef, intercept)
        )
        return self
