"""LightGBM's parameters, which have aliases and may be text."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import lightgbm as lgb


class Settings:
    """LightGBM's parameters by their main names, whichever alias was used."""

    def __init__(self, params: Mapping[str, Any]) -> None:
        self.params = dict(params)

    def __getitem__(self, name: str) -> Any:
        return lgb.basic._choose_param_value(name, self.params, None)[name]

    def without(self, *names: str) -> dict[str, Any]:
        aliases = lgb.basic._ConfigAliases.get(*names)
        return {name: x for name, x in self.params.items() if name not in aliases}

    def only(self, *names: str) -> dict[str, Any]:
        return {name: self[name] for name in names if self[name] is not None}

    def is_on(self, name: str, default: bool = False) -> bool:
        return default if self[name] is None else str(self[name]).lower() in ("true", "+", "1")

    def words(self, name: str) -> list[str]:
        return re.findall(r"[\w@]+", lgb.basic._param_dict_to_str({"": self[name]}).lower())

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
