"""Editing LightGBM's leaves: adding the start, and refitting them."""

import re
from collections.abc import Sequence
from typing import Any

import lightgbm as lgb
import numpy as np

from symloss.integrations.boosting.lightgbm_settings import Settings
from symloss.integrations.boosting.refit import gained_levels
from symloss.integrations.boosting.training import Training

_READ_BY_METRICS = (
    *("metric", "alpha", "fair_c", "eval_at", "label_gain", "multi_error_top_k"),
    *("auc_mu_weights", "num_threads"),
)


def _trees(booster: Any, iteration: int) -> list[tuple[np.ndarray, float]]:
    """The leaf values and the learning rate of each tree of one round."""
    text = booster.model_to_string(start_iteration=iteration, num_iteration=1)
    values, rates = (re.findall(rf"^{x}=(.*)$", text, re.M) for x in ("leaf_value", "shrinkage"))
    return [(np.array(x.split(), float), float(r)) for x, r in zip(values, rates, strict=True)]


def add_start(booster: Any, start: np.ndarray) -> None:
    """Add the starting score to the first round's leaves, so that the model holds it."""
    for tree, (values, _) in enumerate(_trees(booster, 0)):
        for leaf, value in enumerate(values):
            booster.set_leaf_output(tree, leaf, value + start[tree])


class Refitter:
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


class BuiltInMetrics:
    """As a metric function, since a booster's own scores do not follow its refitted leaves.

    A booster without trees or features evaluates them, with the scores as its `init_score`.
    """

    def __init__(self, run: Training, settings: Settings) -> None:
        self.params = settings.only(*_READ_BY_METRICS)
        self.params |= {"objective": "none", "num_class": run.count, "verbosity": -1}
        self.featureless = {
            data: lgb.Dataset(
                np.zeros((len(samples), 1)),
                data.get_label(),
                weight=samples.weight,
                group=data.get_group(),
                params=self.params,
            )
            for data, samples in run.samples.items()
        }

    def __call__(self, scores: np.ndarray, data: Any) -> list[Any]:
        booster = lgb.Booster(self.params, self.featureless[data].set_init_score(scores))
        return [tuple(result)[1:4] for result in booster.eval_train()]
