"""Any loss in LightGBM: `train`, and an `Objective` and a `Metric` for its own interfaces."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from symloss.integrations._optional import require

if TYPE_CHECKING:
    import lightgbm as lgb
else:
    lgb = require("lightgbm", "lightgbm")

from symloss.integrations.boosting.callables import BaseMetric, BaseObjective
from symloss.integrations.boosting.host import Host, rows_of, split_arguments, split_label
from symloss.integrations.boosting.refit import gained_levels
from symloss.integrations.boosting.training import Training
from symloss.integrations.scores.loss import Samples, ScoreLoss

__all__ = ["Dataset", "Metric", "Objective", "train"]


class Dataset(lgb.Dataset):
    """A Dataset whose label may be a tuple of all the loss's observations, or rows of targets."""

    def __init__(self, data: Any, label: Any = None, *arguments: Any, **keywords: Any) -> None:
        label, self.observations = split_label(label)
        super().__init__(data, label, *arguments, **keywords)


def _observations(data: Any) -> Sequence[np.ndarray | None]:
    """A fold is a plain Dataset, but it knows its rows in the whole."""
    if data.used_indices is not None:
        return rows_of(_observations(data.reference), data.used_indices)
    return getattr(data, "observations", (None,))


class _LightGBM(Host):
    module, data_name, count_argument = __name__, "Dataset", "num_class"
    start_argument = "`init_score`, and add it to the predictions"
    linked_metrics = (
        *("binary", "binary_logloss", "binary_error", "cross_entropy", "xentropy"),
        *("cross_entropy_lambda", "xentlambda", "kullback_leibler", "kldiv", "multi_logloss"),
        *("multiclass", "softmax", "multiclassova", "multiclass_ova", "ova", "ovr"),
        *("poisson", "gamma", "gamma_deviance", "tweedie"),
    )
    objective_settings: ClassVar[Mapping[str, Any]] = {
        "scale_pos_weight": 1,
        "is_unbalance": False,
        "sigmoid": 1,
        "reg_sqrt": False,
        "alpha": None,
        "fair_c": None,
        "poisson_max_delta_step": None,
        "tweedie_variance_power": None,
    }

    def is_data(self, thing: Any) -> bool:
        return isinstance(thing, lgb.Dataset)

    def samples(self, loss: ScoreLoss, data: Any) -> Samples:
        arrays = [data.get_label() if x is None else x for x in _observations(data)]
        return self.checked_samples(loss, arrays, data.get_weight())

    def class_factor(self, count: int) -> float:
        return count / max(count - 1, 1)

    def metric_result(self, name: str, value: float, is_native: bool) -> Any:
        return name, value, False

    def starting_score(
        self, loss: ScoreLoss, samples: Samples, count: int, offset: np.ndarray | None
    ) -> np.ndarray:
        """LightGBM starts softmax from the logarithms of the classes' shares."""
        start = super().starting_score(loss, samples, count, offset)
        return start - np.logaddexp.reduce(start) * loss.is_shift_invariant(samples, count)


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
    """
    loss, arguments = split_arguments(kernel, arguments)
    settings = _Settings(params)
    valid_sets = [valid_sets] if _HOST.is_data(valid_sets) else list(valid_sets or ())
    continues = arguments.get("init_model") is not None
    _HOST.refuse({"`objective` in `params`": settings["objective"]}, "set the loss")
    _HOST.require_no_objective_settings(settings.__getitem__)
    lose_start = {
        "`linear_tree`": settings.is_on("linear_tree"),
        "a random forest": settings.is_forest,
    }
    _HOST.refuse(lose_start, "keep the starting score")
    with _constructed(train_set, valid_sets, params, continues=continues) as offsets:
        threads = int(settings["num_threads"] or 0)
        count = settings["num_class"] and int(settings["num_class"])
        run = Training(_HOST, loss, train_set, valid_sets, count, threads if threads > 0 else None)
        offsets = {x: run.table(offset, x) for x, offset in offsets.items() if np.any(offset)}
        _HOST.refuse({"`init_score`, which it drops": continues and offsets}, "continue a model")
        obstacles = {"DART": settings.is_dart, "monotone constraints": settings.is_monotone}
        start = run.plan(offsets.get(train_set), settings.metrics, obstacles)
        if continues or not settings.is_on("boost_from_average", default=True):
            start = np.zeros_like(start)
        else:
            for data, samples in run.samples.items():
                scores = offsets.get(data, np.zeros((len(samples), run.count))) + start
                data.set_init_score(scores.ravel(order="F"))
        arguments |= {"num_boost_round": num_boost_round, "valid_sets": valid_sets or None}
        return _boost(run, start, settings, **arguments)


def _boost(
    run: Training,
    start: np.ndarray,
    settings: _Settings,
    feval: Any = None,
    callbacks: Sequence[Callable[..., Any]] | None = None,
    **arguments: Any,
) -> lgb.Booster:
    def loss_metric(scores: np.ndarray, data: Any) -> Any:
        return run.loss.name, run.mean_loss(scores, data), False

    def add_start(env: Any) -> None:
        if env.iteration == 0:
            _add(env.model, start)

    metrics = [loss_metric, *([feval] if callable(feval) else feval or ())]
    objective: Any = run.derivatives
    own: list[Any] = []
    if run.curvature.is_flat:
        refitter = _Refitter(run, metrics, run.data in (arguments["valid_sets"] or ()))
        objective, metrics = refitter.derivatives, []
        own += [_Early(refitter.begin, before=True), _Early(refitter.refit, order=-2000)]
    # DART rescales its trees as it goes, so there the start has to wait for the last round.
    if not settings.is_dart:
        own.append(_Early(add_start))
    params = settings.without("num_class", "objective") | {"num_class": run.count}
    # `lightgbm.train` copies its parameters deeply, which spares a function but not a method.
    params["objective"] = lambda scores, data: objective(scores, data)
    callbacks = [*own, *(callbacks or ())]
    booster = lgb.train(params, run.data, feval=metrics, callbacks=callbacks, **arguments)
    if settings.is_dart:
        _add(booster, start)
    return booster


class _Settings:
    """LightGBM's parameters by their main names, whichever alias was used."""

    def __init__(self, params: Mapping[str, Any]) -> None:
        self.params = dict(params)

    def __getitem__(self, name: str) -> Any:
        return lgb.basic._choose_param_value(name, self.params, None)[name]

    def without(self, *names: str) -> dict[str, Any]:
        aliases = lgb.basic._ConfigAliases.get(*names)
        return {name: x for name, x in self.params.items() if name not in aliases}

    def is_on(self, name: str, default: bool = False) -> bool:
        return default if self[name] is None else str(self[name]).lower() in ("true", "+", "1")

    def _words(self, name: str) -> list[str]:
        return re.findall(r"[\w@]+", lgb.basic._param_dict_to_str({"": self[name]}).lower())

    @property
    def metrics(self) -> list[str]:
        return [x for x in self._words("metric") if x not in ("none", "na", "null", "custom")]

    @property
    def is_dart(self) -> bool:
        return "dart" in self._words("boosting")

    @property
    def is_forest(self) -> bool:
        return bool({"rf", "random_forest"} & {*self._words("boosting")})

    @property
    def is_monotone(self) -> bool:
        return "1" in self._words("monotone_constraints")


@contextlib.contextmanager
def _constructed(
    train_set: Any, valid_sets: Sequence[Any], params: Mapping[str, Any], *, continues: bool
) -> Iterator[dict[Any, Any]]:
    """Bin the data sets as `lightgbm.train` would. Yields their offsets, and puts those back."""
    offsets = {}
    for data in dict.fromkeys((train_set, *valid_sets)):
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
                data.set_field("init_score", offset).init_score = offset


class _Early:
    """A callback that runs ahead of the user's."""

    def __init__(self, act: Callable[[Any], Any], before: bool = False, order: int = -1000) -> None:
        self.act, self.before_iteration, self.order = act, before, order

    def __call__(self, env: Any) -> None:
        self.act(env)


def _trees(booster: Any, iteration: int) -> list[tuple[np.ndarray, float]]:
    """The leaf values and the learning rate of each tree of one round."""
    text = booster.model_to_string(start_iteration=iteration, num_iteration=1)
    values, rates = (re.findall(rf"^{x}=(.*)$", text, re.M) for x in ("leaf_value", "shrinkage"))
    return [(np.array(x.split(), float), float(r)) for x, r in zip(values, rates, strict=True)]


def _add(booster: Any, start: np.ndarray) -> None:
    """Add the starting score to the first round's leaves, so that the model holds it."""
    for tree, (values, _) in enumerate(_trees(booster, 0)):
        for leaf, value in enumerate(values):
            booster.set_leaf_output(tree, leaf, value + start[tree])


class _Refitter:
    """A Dataset has freed its raw data, so a sample's leaf is known by what its score gained.

    A slight jitter of the gradients makes sure that no two leaves have the same value.
    """

    def __init__(self, run: Training, metrics: Sequence[Any], reports_training: bool) -> None:
        self.run, self.metrics, self.reports_training = run, metrics, reports_training

    def begin(self, env: Any) -> None:
        if self.run.refit is None:
            self.rounds = env.model.current_iteration()
            self.seen = {x: table.copy(order="F") for x, table in self._scores(env.model).items()}
            self.leaves = self.run.start_refitting(self.seen)
            scores = self.seen[self.run.data]
            # Beside large scores, only large gains keep their digits.
            size = max(1, 1e-4 * abs(scores).max())
            jitter = np.random.default_rng(0).uniform(0.999, 1.001, scores.shape)
            self.jitter = np.asfortranarray(size * jitter, np.float32).squeeze()

    def derivatives(self, scores: np.ndarray, data: Any) -> tuple[np.ndarray, np.ndarray]:
        gradient, curvature = self.run.derivatives(scores, data)
        return gradient * self.jitter, curvature

    def refit(self, env: Any) -> None:
        booster = env.model
        # LightGBM drops a round in which nothing splits.
        if booster.current_iteration() > self.rounds:
            scores = self._scores(booster)
            for column, (values, rate) in enumerate(_trees(booster, self.rounds)):
                levels, level_of_leaf = np.unique(values, return_inverse=True)
                groups = {
                    x: gained_levels(levels, scores[x][:, column], seen[:, column])
                    for x, seen in self.seen.items()
                }
                values = self.leaves.add_tree(column, groups, len(levels), rate)[level_of_leaf]
                for leaf, value in enumerate(values):
                    booster.set_leaf_output(self.rounds * self.run.count + column, leaf, value)
            self.rounds += 1
        metrics = [lambda z, x, f=f: f(self.run.true_scores(z, x), x) for f in self.metrics]
        if self.reports_training:
            env.evaluation_result_list.extend(booster.eval_train(metrics))
        env.evaluation_result_list.extend(booster.eval_valid(metrics))

    def _scores(self, booster: Any) -> dict[Any, np.ndarray]:
        """LightGBM's own scores, which it shows only to a metric and overwrites each round."""
        found = {}

        def keep(scores: np.ndarray, data: Any) -> list[Any]:
            found[data] = self.run.table(scores, data)
            return []

        booster.eval_train(keep)
        booster.eval_valid(keep)
        return found
