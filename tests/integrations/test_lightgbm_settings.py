"""Parameters are read as LightGBM's own private helpers read them."""

import re

import lightgbm as lgb
import numpy as np
import pytest

from symloss.errors import PlatformError
from symloss.integrations import lightgbm as adapter
from symloss.integrations.boosting.lightgbm_leaves import _READ_BY_METRICS
from symloss.integrations.boosting.lightgbm_settings import ALIASES, Settings, spellings
from symloss_kernels import mse


def test_aliases_and_their_precedence():
    names = {*ALIASES, *_READ_BY_METRICS, *adapter._HOST.objective_settings, "boost_from_average"}
    for name in names:
        assert list(spellings(name)) == lgb.basic._ConfigAliases.get_sorted(name)
    assert Settings({"nthread": 1, "n_jobs": 2})["num_threads"] == 2


@pytest.mark.parametrize(
    "value", [None, "L1, ndcg@3", ["auc", "None"], ("l2",), {"l1"}, np.array([0, -1]), 1, [None]]
)
def test_words(value):
    text = lgb.basic._param_dict_to_str({"": value}).lower()
    assert Settings({"metrics": value}).words("metric") == re.findall(r"[\w@]+", text)


def test_a_lightgbm_with_other_insides_is_refused(monkeypatch):
    monkeypatch.delattr(lgb.Dataset, "_set_predictor")
    with pytest.raises(PlatformError, match=r"lightgbm 4.*_set_predictor"):
        adapter.train(mse, {}, lgb.Dataset(np.eye(3), np.ones(3)))
