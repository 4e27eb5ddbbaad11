"""Any loss in LightGBM: `train`, estimators, and an `Objective` and a `Metric`."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from symloss.integrations._optional import require

if TYPE_CHECKING:
    import lightgbm as lgb
else:
    lgb = require("lightgbm", "lightgbm")
    require("sklearn", "lightgbm")

from symloss.integrations.boosting.callables import BaseMetric, BaseObjective
from symloss.integrations.boosting.callers import arguments_of
from symloss.integrations.boosting.curvature import ClassCurvature
from symloss.integrations.boosting.estimators import BaseRanker, Boosted, Rows
from symloss.integrations.boosting.host import (
    Contents,
    Host,
    group_codes,
    rows_of,
    split_arguments,
    split_label,
)
from symloss.integrations.boosting.lightgbm_leaves import BuiltInMetrics, Refitter, add_start
from symloss.integrations.boosting.lightgbm_settings import Settings
from symloss.integrations.boosting.training import Training
from symloss.integrations.scores.estimators import BaseClassifier, BaseRegressor
from symloss.integrations.scores.frames import column_or_table
from symloss.integrations.scores.loss import Samples, ScoreLoss
from symloss.system.internals import require_members

__all__ = ["Classifier", "Dataset", "Metric", "Objective", "Ranker", "Regressor", "train"]


class Dataset(lgb.Dataset):
    """A Dataset whose label may be a tuple of all the loss's observations, or rows of targets.

    `groups` has an id for each sample, in any order. It serves the loss, as `group` would.
    """

    def __init__(
        self, data: Any, label: Any = None, *arguments: Any, groups: Any = None, **keywords: Any
    ) -> None:
        self.ids = group_codes(groups)
        super().__init__(data, self._held(label), *arguments, **keywords)

    def set_label(self, label: Any) -> Dataset:
        # Construction sets the label that the Dataset already has.
        super().set_label(label if label is self.label else self._held(label))
        return self

    def _held(self, label: Any) -> Any:
        """LightGBM holds one number for each sample. Of a row of targets, that is its class."""
        label, self.observations = split_label(label)
        return label.argmax(axis=1) if np.ndim(label) == 2 else label


def _observations(data: Any) -> Sequence[np.ndarray] | None:
    """A fold is a plain Dataset, but it knows its rows in the whole."""
    if data.used_indices is not None:
        return rows_of(_observations(data.reference), data.used_indices)
    return getattr(data, "observations", None)


def _ids(data: Any) -> np.ndarray | None:
    if data.used_indices is None:
        return getattr(data, "ids", None)
    return None if (whole := _ids(data.reference)) is None else whole[data.used_indices]


class _LightGBM(Host):
    module, data_name, count_argument = __name__, "Dataset", "num_class"
    offset_argument = "init_score"
    no_metric = '`metric="None"`'
    linked_metrics = (
        *("binary", "binary_logloss", "binary_error", "cross_entropy", "xentropy"),
        *("cross_entropy_lambda", "xentlambda", "kullback_leibler", "kldiv", "multi_logloss"),
        *("multiclass", "softmax", "multiclassova", "multiclass_ova", "ova", "ovr"),
        *("poisson", "gamma", "gamma_deviance", "tweedie"),
    )
    label_metrics = (
        *("l1", "mae", "mean_absolute_error", "regression_l1", "quantile", "huber", "fair"),
        *("l2", "mse", "mean_squared_error", "regression_l2", "regression", "r2"),
        *("rmse", "root_mean_squared_error", "l2_root", "mape", "mean_absolute_percentage_error"),
    )
    objective_settings: ClassVar[Mapping[str, float | None]] = {
        "scale_pos_weight": 1,
        "is_unbalance": False,
        "sigmoid": 1,
        "reg_sqrt": False,
        "alpha": None,
        "fair_c": None,
        "poisson_max_delta_step": None,
        "tweedie_variance_power": None,
        "pos_bagging_fraction": 1,
        "neg_bagging_fraction": 1,
        "bagging_by_query": False,
        "label_gain": None,
        "lambdarank_truncation_level": None,
        "lambdarank_norm": None,
        "lambdarank_position_bias_regularization": 0,
    }
    metric_settings: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "alpha": ("quantile", "huber"),
        "fair_c": ("fair",),
        "label_gain": ("ndcg", "lambdarank", "rank_xendcg"),
    }

    def is_data(self, thing: Any) -> bool:
        return isinstance(thing, lgb.Dataset)

    def contents(self, data: Any) -> Contents:
        arrays = _observations(data) or [data.get_label()]
        return Contents(arrays, data.get_weight(), data.get_group(), _ids(data))

    def class_curvature(self, count: int) -> ClassCurvature:
        return ClassCurvature(factor=count / max(count - 1, 1))

    def metric_result(self, name: str, value: float, is_native: bool) -> Any:
        return name, value, False

    def boosting(self) -> Any:
        return arguments_of(lgb.Booster.update).get("self")

    def require_suitable(self, booster: Any, loss: ScoreLoss, samples: Samples, count: int) -> None:
        settings = Settings(booster.params)
        self.require_no_objective_settings(settings.__getitem__, settings.metrics)
        # An estimator always sets a metric, which does no harm unless there are data to evaluate.
        if arguments_of(lgb.train).get("valid_sets", True):
            self.require_raw_metrics([x[1] for x in booster.eval_train()], loss, samples, count)

    def metric_link(self) -> str | None:
        methods = lgb.Booster.eval, lgb.Booster.eval_train, lgb.Booster.eval_valid
        if (booster := arguments_of(*methods).get("self")) is None:
            return None
        settings = Settings(booster.params)
        objective = "".join(settings.words("objective")) or "regression"
        # The objectives that have a link share their names with their metrics.
        return objective if objective in self.linked_metrics or settings.is_on("reg_sqrt") else None

    def starting_score(
        self, loss: ScoreLoss, samples: Samples, count: int, offset: np.ndarray | None
    ) -> np.ndarray:
        """LightGBM starts softmax from the logarithms of the classes' shares."""
        start = super().starting_score(loss, samples, count, offset)
        is_softmax = loss.has_classes and loss.is_shift_invariant(samples, count)
        return start - np.logaddexp.reduce(start) * is_softmax


_HOST = _LightGBM()


class Objective(BaseObjective):
    """`params["objective"]` of `lightgbm.train` and `cv`, or `objective` of an estimator."""

    host = _HOST


class Metric(BaseMetric):
    """The mean loss of raw scores: `feval` of `train` and `cv`, or `eval_metric` of `fit`."""

    host = _HOST


def train(
    kernel: Any,
    params: Mapping[str, Any],
    train_set: lgb.Dataset,
    num_boost_round: int = 100,
    valid_sets: Any = None,
    **arguments: Any,
) -> lgb.Booster:
    """`lightgbm.train` with this loss as its objective and its metric.

    Keywords that name a parameter of the loss go to it, and the others to `lightgbm.train`. The
    Booster predicts raw scores, with the starting score but, as ever, without any `init_score`.
    Learned parameters, and the names in `wrt` that `boosted` leaves out, are in its `constants`.
    """
    loss, arguments = split_arguments(kernel, arguments)
    settings = Settings(params)
    valid_sets = [valid_sets] if _HOST.is_data(valid_sets) else list(valid_sets or ())
    continues = arguments.get("init_model") is not None
    _HOST.refuse({"`objective` in `params`": settings["objective"]}, "set the loss")
    _HOST.require_no_objective_settings(settings.__getitem__, settings.metrics)
    lose_start = {
        "`linear_tree`": settings.is_on("linear_tree"),
        "a random forest": settings.is_forest,
    }
    _HOST.refuse(lose_start, "keep the starting score")
    with _constructed(train_set, valid_sets, params, continues=continues) as offsets:
        threads = int(settings["num_threads"] or 0)
        count = settings["num_class"] and int(settings["num_class"])
        run = Training(_HOST, loss, train_set, valid_sets, count, threads if threads > 0 else None)
        offsets = {x: run.offset_table(z, x) for x, z in offsets.items() if z is not None}
        drops = continues and any(offset.any() for offset in offsets.values())
        _HOST.refuse({"`init_score`, which it drops": drops}, "continue a model")
        obstacles = {
            "DART": settings.is_dart,
            "monotone constraints": settings.is_monotone,
            "`keep_training_booster`, whose scores would be stale. Leave it out, and continue "
            "with `init_model`": arguments.get("keep_training_booster"),
        }
        start = run.plan(offsets.get(train_set), settings.metrics, obstacles)
        if continues or not settings.is_on("boost_from_average", default=True):
            start = np.zeros_like(start)
        for data, samples in run.samples.items():
            if not continues:
                scores = offsets.get(data, np.zeros((len(samples), run.count))) + start
                _set_init_score(data, scores.ravel(order="F"))
            elif data in offsets:
                _set_init_score(data, None)
        arguments |= {"num_boost_round": num_boost_round, "valid_sets": valid_sets or None}
        return _boost(run, start, settings, **arguments)


def _boost(
    run: Training,
    start: np.ndarray,
    settings: Settings,
    feval: Any = None,
    callbacks: Sequence[Callable[..., Any]] | None = None,
    **arguments: Any,
) -> lgb.Booster:
    def loss_metric(scores: np.ndarray, data: Any) -> Any:
        return run.loss.name, run.mean_loss(scores, data), False

    earlier = 0

    def after_round(env: Any) -> None:
        nonlocal earlier
        earlier = env.begin_iteration
        if env.iteration == 0 and not settings.is_dart:
            add_start(env.model, start)

    metrics = [loss_metric, *([feval] if callable(feval) else feval or ())]
    objective: Any = run.derivatives
    own: list[Any] = []
    params = settings.without("num_class", "objective")
    if run.curvature.is_flat:
        if settings.metrics:
            metrics.insert(0, BuiltInMetrics(run, settings))
            params = settings.without("num_class", "objective", "metric")
        refitter = Refitter(run, metrics, run.data in (arguments["valid_sets"] or ()))
        objective, metrics = refitter.derivatives, []
        own += [_Early(refitter.begin, before=True), _Early(refitter.refit, order=-2000)]
    own.append(_Early(after_round))
    params["num_class"] = run.count
    # `lightgbm.train` copies its parameters deeply, which spares a function but not a method.
    params["objective"] = lambda scores, data: objective(scores, data)
    callbacks = [*own, *(callbacks or ())]
    booster = lgb.train(params, run.data, feval=metrics, callbacks=callbacks, **arguments)
    # DART rescales its trees as it goes, so there the start has to wait for the last round.
    if settings.is_dart:
        add_start(booster, start)
    if run.constants:
        rounds = booster.best_iteration - earlier if booster.best_iteration else None
        vars(booster)["constants"] = run.fitted_constants(rounds)
    return booster


@contextlib.contextmanager
def _constructed(
    train_set: Any, valid_sets: Sequence[Any], params: Mapping[str, Any], *, continues: bool
) -> Iterator[dict[Any, Any]]:
    """Bin the data sets as `lightgbm.train` would. Yields their offsets, and puts those back."""
    offsets = {}
    for data in dict.fromkeys((train_set, *valid_sets)):
        # Nothing public changes a Dataset's parameters, or tells of the model that it continued.
        require_members("lightgbm", data, "_update_params", "_set_predictor", "_predictor")
        data._update_params({**params, "objective": "none"})
        if not continues:
            data._set_predictor(None)
        if data is not train_set:
            data.set_reference(train_set)
        # An earlier model is yet to predict from the raw data.
        frees, data.free_raw_data = data.free_raw_data, data.free_raw_data and not continues
        data.construct().free_raw_data = frees
        offsets[data] = None if data._predictor else data.get_field("init_score")
    try:
        yield offsets
    finally:
        for data, offset in offsets.items():
            if not continues:
                _set_init_score(data, offset)


def _set_init_score(data: Any, scores: np.ndarray | None) -> None:
    # LightGBM would write a longer array over the end of the one that it holds.
    data.set_field("init_score", None).set_field("init_score", scores).init_score = scores


class _Early:
    """A callback that runs ahead of the user's."""

    def __init__(self, act: Callable[[Any], Any], before: bool = False, order: int = -1000) -> None:
        self.act, self.before_iteration, self.order = act, before, order

    def __call__(self, env: Any) -> None:
        self.act(env)


class _Estimator(Boosted):
    def _train(self, params: dict[str, Any], rows: Rows, held: Mapping[str, Rows]) -> lgb.Booster:
        data, *valid_sets = map(self._data_set, (rows, *held.values()))
        callbacks = [lgb.record_evaluation(self.evals_result_)]
        if self.early_stopping_rounds:
            callbacks.append(lgb.early_stopping(self.early_stopping_rounds, verbose=False))
        arguments = {"valid_names": list(held), "callbacks": callbacks, **self._loss_parameters}
        return train(self.kernel, params, data, self.num_boost_round, valid_sets, **arguments)

    def _data_set(self, rows: Rows) -> Dataset:
        offset = None if rows.offset is None else column_or_table("offset", rows.offset)
        return Dataset(rows.X, rows.label, weight=rows.weight, group=rows.sizes, init_score=offset)

    def _predict(self, X: Any, offset: np.ndarray | None) -> np.ndarray:
        threads = Settings(self.params or {}).only("num_threads")
        scores = self.booster_.predict(X, **threads)
        return scores if offset is None else scores.reshape(offset.shape) + offset


class Regressor(_Estimator, BaseRegressor):
    """A scikit-learn estimator over `train`, which predicts raw scores."""


class Ranker(_Estimator, BaseRanker):
    """A `Regressor` that needs `groups`, and whose `score` is NDCG."""


class Classifier(_Estimator, BaseClassifier):
    """A scikit-learn estimator over `train`, which predicts classes and their probabilities."""
