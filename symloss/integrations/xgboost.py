"""Any loss in XGBoost: `train`, estimators, and an `Objective` and a `Metric`."""

import collections
import contextlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from symloss.integrations._optional import require

if TYPE_CHECKING:
    import xgboost as xgb
else:
    xgb = require("xgboost", "xgboost")
    require("sklearn", "xgboost")

from symloss.errors import InputError
from symloss.integrations.boosting import xgboost_models as models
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
from symloss.integrations.boosting.training import Training
from symloss.integrations.scores.estimators import BaseClassifier, BaseRegressor
from symloss.integrations.scores.links import predicts_logits
from symloss.integrations.scores.loss import Samples, ScoreLoss

__all__ = ["Classifier", "DMatrix", "Metric", "Objective", "Ranker", "Regressor", "train"]


class DMatrix(xgb.DMatrix):
    """A DMatrix whose label may be a tuple of all the loss's observations. Its slices keep them.

    `groups` has an id for each sample, in any order. It serves the loss, as `qid` would.
    """

    observations: tuple[np.ndarray, ...] | None = None
    ids: np.ndarray | None = None

    def __init__(self, *arguments: Any, groups: Any = None, **keywords: Any) -> None:
        self.ids = group_codes(groups)
        super().__init__(*arguments, **keywords)

    def set_label(self, label: Any) -> None:
        label, self.observations = split_label(label)
        super().set_label(label)

    def slice(self, rindex: Any, allow_groups: bool = False) -> DMatrix:
        part: Any = super().slice(rindex, allow_groups)
        part.__class__, part.observations = DMatrix, rows_of(self.observations, rindex)
        part.ids = None if self.ids is None else self.ids[rindex]
        return part


class _XGBoost(Host):
    module, data_name, count_argument = __name__, "DMatrix", "num_target"
    offset_argument = "base_margin"
    no_metric = "`disable_default_eval_metric=True`, and leave it out of `eval_metric`"
    linked_metrics = (
        *("logloss", "mlogloss", "error", "poisson-nloglik", "gamma-nloglik", "gamma-deviance"),
        *("tweedie-nloglik", "cox-nloglik"),
    )
    label_metrics = ("rmse", "rmsle", "mae", "mape", "mphe", "quantile")
    objective_settings: ClassVar[Mapping[str, float | None]] = {
        "scale_pos_weight": 1,
        "quantile_alpha": None,
        "huber_slope": None,
        "tweedie_variance_power": None,
        "aft_loss_distribution": None,
        "aft_loss_distribution_scale": None,
        "lambdarank_pair_method": None,
        "lambdarank_num_pair_per_sample": None,
        "lambdarank_unbiased": False,
    }
    metric_settings: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "quantile_alpha": ("quantile",),
        "huber_slope": ("mphe",),
        "aft_loss_distribution": ("aft-nloglik",),
        "aft_loss_distribution_scale": ("aft-nloglik",),
    }

    def is_data(self, thing: Any) -> bool:
        return isinstance(thing, xgb.DMatrix)

    def contents(self, data: Any) -> Contents:
        arrays = getattr(data, "observations", None) or [data.get_label()]
        weight, sizes = data.get_weight(), data.get_group().astype(np.intp)
        # Where there are groups, XGBoost has one weight for each of them.
        if weight.size and weight.size == sizes.size:
            weight = np.repeat(weight, sizes)
        weight, sizes = (x if x.size else None for x in (weight, sizes))
        return Contents(arrays, weight, sizes, getattr(data, "ids", None))

    def class_curvature(self, count: int) -> ClassCurvature:
        return ClassCurvature(slope_share=1.0)

    def metric_name(self, loss: ScoreLoss) -> str:
        """Early stopping would maximise a metric whose name starts like one of these."""
        return "mean_" * loss.name.startswith(("auc", "map", "ndcg", "pre")) + loss.name

    def metric_result(self, name: str, value: float, is_native: bool) -> Any:
        return (name, value) if is_native else value

    def boosting(self) -> Any:
        return arguments_of(xgb.Booster.update, xgb.Booster.boost).get("self")

    def require_suitable(self, booster: Any, loss: ScoreLoss, samples: Samples, count: int) -> None:
        run, config = arguments_of(xgb.train, xgb.cv), models.configuration(booster)
        metrics, link = [metric["name"] for metric in config["metrics"]], models.link(booster)
        settings = config["objective"].get("reg_loss_param", {}) | _settings(run.get("params", {}))
        self.require_no_objective_settings(settings.get, metrics)
        earlier = run.get("xgb_model")
        if earlier is not None and models.link(xgb.Booster(model_file=earlier)) != link:
            raise InputError(
                "XGBoost would misread the intercept of `xgb_model`, whose objective has another "
                f"link. Continue it with {self.train_name}"
            )
        if link:
            self._require_link(link, loss, samples, count)
        elif run.get("evals", True):
            if not metrics and config["learner_train_param"]["disable_default_eval_metric"] == "0":
                metrics = ["rmse"]
                # Nobody asked for this metric, and the user's own can stand alone.
                if run.get("custom_metric", True) and self.misreads("rmse", loss, samples, count):
                    booster.set_param("disable_default_eval_metric", True)
                    return
            self.require_raw_metrics(metrics, loss, samples, count)

    def _require_link(self, link: str, loss: ScoreLoss, samples: Samples, count: int) -> None:
        """XGBoost sets these objectives itself: for `num_class`, and in `XGBClassifier`."""
        if link == "multi:softmax":
            raise InputError(
                "with `num_class`, XGBoost would predict labels in place of the scores of "
                f"{loss.name}: set `num_target` to {count} instead, or use {self.train_name}"
            )
        is_logistic = link in ("binary:logistic", "reg:logistic", "multi:softprob")
        if is_logistic and not predicts_logits(loss, samples, count):
            raise InputError(
                f"the scores of {loss.name} are not logits, but {link!r}, which `XGBClassifier` "
                f"sets, would predict as if they were. Use {self.module}.Classifier or Regressor"
            )

    def metric_link(self) -> str | None:
        call = arguments_of(xgb.Booster.eval_set)
        return models.link(call["self"]) if call and not call["output_margin"] else None


_HOST = _XGBoost()


class Objective(BaseObjective):
    """`obj` of `xgboost.train` and `cv`, or `objective` of an estimator."""

    host = _HOST


class Metric(BaseMetric):
    """The mean loss of raw scores: `custom_metric` of `train` and `cv`, or `eval_metric`."""

    host = _HOST


def train(
    kernel: Any,
    params: Mapping[str, Any] | Sequence[tuple[str, Any]],
    dtrain: xgb.DMatrix,
    num_boost_round: int = 10,
    *,
    evals: Sequence[tuple[xgb.DMatrix, str]] | None = None,
    custom_metric: Any = None,
    callbacks: Sequence[xgb.callback.TrainingCallback] | None = None,
    **arguments: Any,
) -> xgb.Booster:
    """`xgboost.train` with this loss as its objective and its first metric.

    Keywords that name a parameter of the loss go to it, and the others to `xgboost.train`. The
    Booster predicts raw scores, with the starting score and any `base_margin` of the data.
    Learned parameters, and the names in `wrt` that `boosted` leaves out, are in its `constants`.
    """
    loss, arguments = split_arguments(kernel, arguments)
    settings, evals, callbacks = _settings(params), list(evals or ()), list(callbacks or ())
    conflicts = {"`objective` in `params`": "objective" in settings, "`obj`": "obj" in arguments}
    _HOST.refuse(conflicts, "set the loss")
    _HOST.require_no_objective_settings(settings.get, settings["eval_metric"])
    count = max(int(settings.pop(name, 0)) for name in ("num_class", "num_target"))
    run = Training(_HOST, loss, dtrain, dict(evals), count, _threads(settings))
    margins = {data: data.get_base_margin() for data in run.samples}
    offsets = {x: run.offset_table(margin, x) for x, margin in margins.items() if margin.size}
    effective = settings
    if (earlier := arguments.get("xgb_model")) is not None:
        arguments["xgb_model"], settings["base_score"] = models.without_objective(earlier)
        settings["num_class"], inherited = 0, models.tree_settings(arguments["xgb_model"])
        # A model's structure outlasts the parameters.
        fixed = {name: inherited.get(name, 1) for name in ("booster", "num_parallel_tree")}
        effective = inherited | settings | fixed
    edits = _obstacles_to_edits(effective, callbacks)
    obstacles = edits | _obstacles_to_refits(effective)
    start = run.plan(offsets.get(dtrain), settings["eval_metric"], obstacles)

    has_start = "base_score" in settings
    # A `base_margin` replaces `base_score`, so beside one the start has to go into the leaves.
    in_leaves = bool(offsets) and not has_start
    if not has_start:
        settings["base_score"] = json.dumps((start * (not in_leaves)).tolist())
    if in_leaves:
        _HOST.refuse(edits, "keep the starting score beside a `base_margin`")
    settings |= {"objective": "reg:squarederror", "num_target": run.count}
    settings["disable_default_eval_metric"] = True
    rounds = _Rounds(run, evals, custom_metric, settings)
    if run.curvature.is_flat:
        of_metrics = ("eval_metric", *_HOST.metric_settings)
        settings = {name: x for name, x in settings.items() if name not in of_metrics}
    if in_leaves:
        shapes = {data: (len(samples), run.count) for data, samples in run.samples.items()}
        offsets = {x: offsets.get(x, np.zeros(shape)) + start for x, shape in shapes.items()}
    with _margins(offsets):
        arguments |= {"obj": run.derivatives, "evals": evals, "callbacks": [rounds, *callbacks]}
        booster = xgb.train(settings, dtrain, num_boost_round, **arguments)
    if in_leaves or rounds.refitted:
        models.edit_leaves(booster, rounds.refitted, start * in_leaves)
    if run.constants:
        kept = booster.num_boosted_rounds() - rounds.earlier
        vars(booster)["constants"] = run.fitted_constants(kept)
    return booster


def _threads(settings: Mapping[str, Any]) -> int | None:
    threads = int(settings.get("nthread") or settings.get("n_jobs") or 0)
    return threads if threads > 0 else None


def _settings(params: Any) -> dict[str, Any]:
    """A dictionary, with a list of all the metrics: XGBoost also takes pairs that repeat a key."""
    pairs = params.items() if isinstance(params, Mapping) else params
    pairs = [(name, value) for name, value in pairs if value is not None]
    metrics = [str(x) for name, v in pairs if name == "eval_metric" for x in np.atleast_1d(v)]
    return dict(pairs) | {"eval_metric": metrics}


def _obstacles_to_edits(settings: Mapping[str, Any], callbacks: Sequence[Any]) -> dict[str, bool]:
    """The leaves are edited after the last round, and each tree must count just once."""
    return {
        "a `booster` other than gbtree": settings.get("booster", "gbtree") != "gbtree",
        "dropout": any(float(settings.get(name, 0)) for name in ("rate_drop", "one_drop")),
        "multi-output trees": settings.get("multi_strategy") == "multi_output_tree",
        "checkpoints": any(isinstance(x, xgb.callback.TrainingCheckPoint) for x in callbacks),
    }


def _obstacles_to_refits(settings: Mapping[str, Any]) -> dict[str, bool]:
    constraints = settings.get("monotone_constraints", "")
    constraints = [*constraints.values()] if isinstance(constraints, Mapping) else constraints
    return {
        "`num_parallel_tree`": int(settings.get("num_parallel_tree", 1)) > 1,
        "monotone constraints": "1" in str(constraints),
    }


@contextlib.contextmanager
def _margins(margins: Mapping[Any, np.ndarray]) -> Iterator[None]:
    """The data sets with these margins, for a while."""
    before = {data: data.get_base_margin().copy() for data in margins}
    try:
        for data, margin in margins.items():
            data.set_base_margin(margin)
        yield
    finally:
        for data, margin in before.items():
            data.set_base_margin(margin)


class _Rounds(xgb.callback.TrainingCallback):
    """Refits each round's leaves if need be, and logs the metrics, ahead of other callbacks.

    XGBoost would round a custom metric to six decimals, too few to stop early on a small loss.
    """

    def __init__(
        self,
        run: Training,
        evals: Sequence[tuple[Any, str]],
        metric: Any,
        settings: Mapping[str, Any],
    ) -> None:
        super().__init__()
        self.run, self.evals, self.metric, self.settings = run, evals, metric, settings
        # For each refitted tree's number, the values of its nodes.
        self.refitted: dict[int, np.ndarray] = {}

    def before_training(self, model: Any) -> Any:
        self.earlier = model.num_boosted_rounds()
        if self.run.curvature.is_flat:
            scores = {x: models.first_scores(model, x) for x in self.run.samples}
            self.run.start_refitting({x: self.run.table(z, x) for x, z in scores.items()})
        return model

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        self._refit(model)
        for data, name in self.evals:
            scores = self.run.true_scores(model.predict(data, output_margin=True), data)
            log = evals_log.setdefault(name, collections.OrderedDict())
            own = _HOST.metric_name(self.run.loss)
            log.setdefault(own, []).append(self.run.mean_loss(scores, data))
            # Early stopping follows the last metric, which stays the user's if there is one.
            log.move_to_end(own, last=False)
            results = self.metric(scores, data) if self.metric else []
            results = results if isinstance(results, list) else [results]
            for metric, value in (*self._built_in_metrics(scores, data), *results):
                log.setdefault(metric + "_2" * (metric == own), []).append(float(value))
        return False

    def _built_in_metrics(self, scores: np.ndarray, data: Any) -> list[tuple[str, str]]:
        """The booster's scores miss the refitted leaves, so one without trees evaluates these."""
        if self.run.refit is None or not self.settings["eval_metric"]:
            return []
        with _margins({data: scores}):
            booster = xgb.Booster({**self.settings, "validate_parameters": False}, [data])
            models.first_scores(booster, data)
            line = booster.eval(data)
        return re.findall(r"\teval-(\S+):(\S+)", line)

    def _refit(self, model: Any) -> None:
        if self.run.refit is None:
            return
        settings = models.tree_settings(model)
        rate, first = float(settings["eta"]), int(settings["num_trees"]) - self.run.count
        trees = model[model.num_boosted_rounds() - 1]
        leaves = {x: trees.predict(x, pred_leaf=True) for x in self.run.samples}
        for column in range(self.run.count):
            nodes = {x: table.reshape(len(table), -1)[:, column] for x, table in leaves.items()}
            count = 1 + int(max(x.max() for x in nodes.values()))
            values = self.run.refit.add_tree(column, nodes, count, rate)
            self.refitted[first + column] = values


class _Estimator(Boosted):
    def _train(self, params: dict[str, Any], rows: Rows, held: Mapping[str, Rows]) -> xgb.Booster:
        data, *others = map(self._data_set, (rows, *held.values()))
        rounds, self._has_offset = self.early_stopping_rounds, rows.offset is not None
        return train(
            self.kernel,
            params,
            data,
            self.num_boost_round,
            evals=list(zip(others, held, strict=True)),
            callbacks=[xgb.callback.EarlyStopping(rounds=rounds, save_best=True)] if rounds else [],
            evals_result=self.evals_result_,
            verbose_eval=False,
            **self._loss_parameters,
        )

    def _data_set(self, rows: Rows) -> DMatrix:
        X, label, weight, offset, sizes = rows
        if weight is not None and sizes is not None:
            weight = weight[np.cumsum(sizes) - 1]
        return self._matrix(X, label=label, weight=weight, base_margin=offset, group=sizes)

    def _predict(self, X: Any, offset: np.ndarray | None) -> np.ndarray:
        booster = self.booster_
        if offset is not None and not self._has_offset:
            # A `base_margin` would replace the `base_score`, which holds the start.
            return booster.predict(self._matrix(X)).reshape(offset.shape) + offset
        return booster.predict(self._matrix(X, base_margin=offset))

    def _matrix(self, X: Any, **keywords: Any) -> DMatrix:
        threads = _threads(_settings(self.params or {}))
        return DMatrix(X, nthread=threads, enable_categorical=True, **keywords)


class Regressor(_Estimator, BaseRegressor):
    """A scikit-learn estimator over `train`, which predicts raw scores."""


class Ranker(_Estimator, BaseRanker):
    """A `Regressor` that needs `groups`, and whose `score` is NDCG."""


class Classifier(_Estimator, BaseClassifier):
    """A scikit-learn estimator over `train`, which predicts classes and their probabilities."""
