"""Any loss in XGBoost: `train`, and an `Objective` and a `Metric` for its own interfaces."""

from __future__ import annotations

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

from symloss.integrations.boosting.callables import BaseMetric, BaseObjective
from symloss.integrations.boosting.host import Host, rows_of, split_arguments, split_label
from symloss.integrations.boosting.training import Training
from symloss.integrations.scores.loss import Samples, ScoreLoss

__all__ = ["DMatrix", "Metric", "Objective", "train"]


class DMatrix(xgb.DMatrix):
    """A DMatrix whose label may be a tuple of all the loss's observations. Its slices keep them."""

    def __init__(self, data: Any, label: Any = None, **keywords: Any) -> None:
        label, self.observations = split_label(label)
        super().__init__(data, label, **keywords)

    def slice(self, rindex: Any, allow_groups: bool = False) -> DMatrix:
        part: Any = super().slice(rindex, allow_groups)
        part.__class__, part.observations = DMatrix, rows_of(self.observations, rindex)
        return part


class _XGBoost(Host):
    module, data_name, count_argument = __name__, "DMatrix", "num_target"
    start_argument = "`base_score`"
    linked_metrics = (
        *("logloss", "mlogloss", "error", "poisson-nloglik", "gamma-nloglik", "gamma-deviance"),
        "tweedie-nloglik",
    )
    objective_settings: ClassVar[Mapping[str, Any]] = {
        "scale_pos_weight": 1,
        "quantile_alpha": None,
        "huber_slope": None,
        "tweedie_variance_power": None,
        "aft_loss_distribution": None,
        "aft_loss_distribution_scale": None,
    }

    def is_data(self, thing: Any) -> bool:
        return isinstance(thing, xgb.DMatrix)

    def samples(self, loss: ScoreLoss, data: Any) -> Samples:
        observations = getattr(data, "observations", (None,))
        weight = data.get_weight()
        arrays = [data.get_label() if x is None else x for x in observations]
        return self.checked_samples(loss, arrays, weight if weight.size else None)

    def class_factor(self, count: int) -> float:
        return 2.0

    def metric_name(self, loss: ScoreLoss) -> str:
        """Early stopping would maximise a metric whose name starts like one of these."""
        return "mean_" * loss.name.startswith(("auc", "map", "ndcg", "pre")) + loss.name

    def metric_result(self, name: str, value: float, is_native: bool) -> Any:
        return (name, value) if is_native else value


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
    """
    loss, arguments = split_arguments(kernel, arguments)
    settings, evals, callbacks = _settings(params), list(evals or ()), list(callbacks or ())
    conflicts = {"`objective` in `params`": "objective" in settings, "`obj`": "obj" in arguments}
    _HOST.refuse(conflicts, "set the loss")
    _HOST.require_no_objective_settings(settings.get)
    count = max(int(settings.pop(name, 0)) for name in ("num_class", "num_target"))
    threads = int(settings.get("nthread") or settings.get("n_jobs") or 0)
    run = Training(_HOST, loss, dtrain, dict(evals), count, threads if threads > 0 else None)
    margins = {data: data.get_base_margin() for data in run.samples}
    offsets = {x: run.table(m, x).astype(np.float64) for x, m in margins.items() if m.size}
    edits = _obstacles_to_edits(settings, callbacks)
    obstacles = edits | _obstacles_to_refits(settings)
    start = run.plan(offsets.get(dtrain), settings["eval_metric"], obstacles)

    has_start = arguments.get("xgb_model") is not None or "base_score" in settings
    # A `base_margin` replaces `base_score`, so beside one the start has to go into the leaves.
    in_leaves = bool(offsets) and not has_start
    if not has_start:
        settings["base_score"] = json.dumps((start * (not in_leaves)).tolist())
    if in_leaves:
        _HOST.refuse(edits, "keep the starting score beside a `base_margin`")
    settings |= {"objective": "reg:squarederror", "num_target": run.count}
    settings["disable_default_eval_metric"] = True
    rounds = _Rounds(run, evals, custom_metric)
    with _shifted(run, offsets, start) if in_leaves else contextlib.nullcontext():
        arguments |= {"obj": run.derivatives, "evals": evals, "callbacks": [rounds, *callbacks]}
        booster = xgb.train(settings, dtrain, num_boost_round, **arguments)
    if in_leaves or rounds.refitted:
        _edit_leaves(booster, rounds.refitted, start * in_leaves)
    return booster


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
def _shifted(run: Training, offsets: Mapping[Any, np.ndarray], start: np.ndarray) -> Iterator[None]:
    """The data sets with the start added to their margins, for a while."""
    try:
        for data, samples in run.samples.items():
            data.set_base_margin(offsets.get(data, np.zeros((len(samples), run.count))) + start)
        yield
    finally:
        for data in run.samples:
            data.set_base_margin(offsets.get(data, np.empty(0)))


class _Rounds(xgb.callback.TrainingCallback):
    """Refits each round's leaves if need be, and logs the metrics, ahead of other callbacks.

    XGBoost would round a custom metric to six decimals, too few to stop early on a small loss.
    """

    def __init__(self, run: Training, evals: Sequence[tuple[Any, str]], metric: Any) -> None:
        super().__init__()
        self.run, self.evals, self.metric = run, evals, metric
        # For each refitted tree's number, the values of its nodes.
        self.refitted: dict[int, np.ndarray] = {}

    def before_training(self, model: Any) -> Any:
        if self.run.curvature.is_flat:
            scores = {x: model.predict(x, output_margin=True) for x in self.run.samples}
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
            for metric, value in results if isinstance(results, list) else [results]:
                log.setdefault(metric + "_2" * (metric == own), []).append(float(value))
        return False

    def _refit(self, model: Any) -> None:
        if self.run.refit is None:
            return
        rate = float(re.findall(r'"eta":"([^"]*)"', model.save_config())[0])
        number = model.num_boosted_rounds() - 1
        trees = model[number]
        leaves = {x: trees.predict(x, pred_leaf=True) for x in self.run.samples}
        for column in range(self.run.count):
            nodes = {x: table.reshape(len(table), -1)[:, column] for x, table in leaves.items()}
            count = 1 + int(max(x.max() for x in nodes.values()))
            values = self.run.refit.add_tree(column, nodes, count, rate)
            self.refitted[number * self.run.count + column] = values


def _edit_leaves(booster: Any, refitted: Mapping[int, np.ndarray], start: np.ndarray) -> None:
    """Write the refitted values, and add the start to each score's first tree."""
    saved = json.loads(booster.save_raw("json"))
    model = saved["learner"]["gradient_booster"]["model"]
    for number, (tree, column) in enumerate(zip(model["trees"], model["tree_info"], strict=True)):
        is_first = model["tree_info"].index(column) == number
        values = dict(enumerate(refitted[number])) if number in refitted else None
        for node, child in enumerate(tree["left_children"]):
            if child == -1:
                value = tree["split_conditions"][node] if values is None else values.get(node, 0)
                value = float(value + start[column] * is_first)
                tree["split_conditions"][node] = tree["base_weights"][node] = value
    booster.load_model(bytearray(json.dumps(saved), "utf-8"))
