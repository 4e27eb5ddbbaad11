"""LightGBM's parameters, which have aliases and may be text."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

# The documented aliases of the parameters that symloss reads, in LightGBM's order of precedence.
ALIASES = {
    "boosting": ("boost", "boosting_type"),
    "eval_at": ("map_at", "ndcg_at", "map_eval_at", "ndcg_eval_at"),
    "is_unbalance": ("unbalance", "unbalanced_sets"),
    "linear_tree": ("linear_trees",),
    "metric": ("metrics", "metric_types"),
    "monotone_constraints": ("mc", "monotonic_cst", "monotone_constraint"),
    "neg_bagging_fraction": ("neg_bagging", "neg_sub_row", "neg_subsample"),
    "num_class": ("num_classes",),
    "num_threads": ("n_jobs", "nthread", "nthreads", "num_thread"),
    "objective": ("app", "loss", "application", "objective_type"),
    "pos_bagging_fraction": ("pos_bagging", "pos_sub_row", "pos_subsample"),
}


def spellings(name: str) -> tuple[str, ...]:
    return name, *ALIASES.get(name, ())


class Settings:
    """LightGBM's parameters by their main names, whichever alias was used."""

    def __init__(self, params: Mapping[str, Any]) -> None:
        self.params = dict(params)

    def __getitem__(self, name: str) -> Any:
        return next((self.params[x] for x in spellings(name) if x in self.params), None)

    def without(self, *names: str) -> dict[str, Any]:
        aliases = {x for name in names for x in spellings(name)}
        return {name: x for name, x in self.params.items() if name not in aliases}

    def only(self, *names: str) -> dict[str, Any]:
        return {name: self[name] for name in names if self[name] is not None}

    def is_on(self, name: str, default: bool = False) -> bool:
        return default if self[name] is None else str(self[name]).lower() in ("true", "+", "1")

    def words(self, name: str) -> list[str]:
        value = self[name]
        items = value if isinstance(value, list | tuple | set | np.ndarray) else [value]
        text = ",".join(str(x) for x in items if value is not None)
        return re.findall(r"[\w@]+", text.lower())

    @property
    def metrics(self) -> list[str]:
        return [x for x in self.words("metric") if x not in ("none", "na", "null", "custom")]

    @property
    def is_dart(self) -> bool:
        return "dart" in self.words("boosting")

    @property
    def is_forest(self) -> bool:
        return bool({"rf", "random_forest"} & {*self.words("boosting")})

    @property
    def is_monotone(self) -> bool:
        return "1" in self.words("monotone_constraints")
