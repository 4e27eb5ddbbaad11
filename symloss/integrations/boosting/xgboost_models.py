"""Reading and editing an XGBoost model: its link, its intercept and its leaves."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import xgboost as xgb

_WITHOUT_LINK = (
    *("reg:squarederror", "reg:squaredlogerror", "reg:pseudohubererror", "reg:absoluteerror"),
    *("reg:quantileerror", "binary:logitraw", "rank:pairwise", "rank:ndcg", "rank:map"),
)


def configuration(booster: xgb.Booster) -> dict[str, Any]:
    return json.loads(booster.save_config())["learner"]


def tree_settings(booster: xgb.Booster) -> dict[str, str]:
    """What a model hands on to the training that continues it, by the parameters' names."""

    def flat(table: Mapping[str, Any]) -> dict[str, str]:
        parts = (flat(x) if isinstance(x, dict) else {name: x} for name, x in table.items())
        return {name: x for part in parts for name, x in part.items()}

    config = configuration(booster)
    trees = config["gradient_booster"]
    return flat(trees) | config["learner_train_param"] | {"booster": trees["name"]}


def link(booster: xgb.Booster) -> str | None:
    """The name of the objective, if that turns the raw scores into other predictions."""
    name = configuration(booster)["objective"]["name"]
    return None if name in _WITHOUT_LINK else name


def first_scores(booster: xgb.Booster, data: xgb.DMatrix) -> np.ndarray:
    """Raw scores, also of a new booster. That must predict for training before anything else."""
    return booster.predict(data, output_margin=True, training=True)


def without_objective(model: Any) -> tuple[xgb.Booster, str]:
    """A copy of a model to continue, free of its objective's metrics, and its raw `base_score`.

    XGBoost stores the intercept as a prediction, which another objective would misread.
    """
    booster = xgb.Booster(model_file=model)
    config = json.loads(booster.save_config())
    intercept = config["learner"]["learner_model_param"]["base_score"]
    if link(booster):
        row = np.full((1, booster.num_features()), np.nan)
        options: dict[str, Any] = {"output_margin": True, "validate_features": False}
        whole = booster.predict(xgb.DMatrix(row), **options)
        # A `base_margin` takes the intercept's place.
        rest = booster.predict(xgb.DMatrix(row, base_margin=np.zeros_like(whole)), **options)
        intercept = json.dumps((whole - rest).ravel().tolist())
    config["learner"]["metrics"] = []
    booster.load_config(json.dumps(config))
    return booster, intercept


def edit_leaves(booster: Any, refitted: Mapping[int, np.ndarray], start: np.ndarray) -> None:
    """Write the refitted values, and add the start to each score's first tree."""
    # XGBoost and Python escape text differently, so the user's text stays out of the JSON.
    names, attributes = booster.feature_names, booster.attributes()
    booster.feature_names = None
    booster.set_attr(**dict.fromkeys(attributes))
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
    booster.feature_names = names
    booster.set_attr(**attributes)
