"""Losses over groups in LightGBM and XGBoost: rankings, and Cox's model."""

import sys
from pathlib import Path
from unittest import mock

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import sklearn
import xgboost as xgb
from scipy.stats import spearmanr
from sklearn.metrics import ndcg_score
from sklearn.model_selection import GroupKFold, cross_val_score

import symloss as sl
import symloss_kernels as kernels
from symloss.calls.groups import Groups
from symloss.errors import InputError
from symloss.integrations import lightgbm as symloss_lgb
from symloss.integrations import xgboost as symloss_xgb
from symloss_kernels import cox_breslow, lambdarank

with mock.patch.object(sys, "path", [str(Path(__file__).parent), *sys.path]):
    from boosters import LightGBM, XGBoost

rng = np.random.default_rng(0)
LGB, XGB = LightGBM(), XGBoost()
hosts = pytest.mark.parametrize("host", [LGB, XGB], ids=["lightgbm", "xgboost"])


def queries(sizes):
    X = rng.normal(size=(sum(sizes), 5)).astype(np.float32)
    merit = X[:, 0] + np.sin(2 * X[:, 1]) + X[:, 2] * X[:, 3] / 2 + rng.normal(size=len(X)) / 2
    return X, np.digitize(merit, [0, 1, 1.8, 2.5]), np.array(sizes)


X, GRADES, SIZES = queries([1, *rng.choice([8, 12, 20], 80)])
QUERIES = np.repeat(np.arange(len(SIZES)), SIZES)
STRATA = rng.choice(["north", "south"], len(X))
# The second feature tells only the stratum, whose baseline hazard differs.
COVARIATES = np.c_[X[:, 0], STRATA == "north"]
TIMES = rng.exponential(np.exp(-X[:, 0] - 3 * (STRATA == "north")))
EVENTS = rng.random(len(X)) < 0.7


def data_set(host, X, y, **keywords):
    return (symloss_lgb.Dataset if host is LGB else symloss_xgb.DMatrix)(X, y, **keywords)


@pytest.mark.slow
def test_lambdarank_ranks_as_well_as_the_built_in_objective():
    (X, grades, sizes), (held, truth, _) = queries([30] * 600), queries([30] * 1000)
    data, gains = lgb.Dataset(X, grades, group=sizes), 2.0 ** truth.reshape(-1, 30) - 1
    defaults = 100, {"num_leaves": 31}
    ours, theirs = (
        ndcg_score(gains, x.predict(held).reshape(-1, 30), k=10)
        for x in (LGB.train(lambdarank, data, *defaults), LGB.native("lambdarank", data, *defaults))
    )
    assert theirs > 0.85
    assert abs(ours - theirs) < 0.005


def test_lambdarank_is_the_built_in_objective_without_its_normalisation():
    data = lgb.Dataset(X, GRADES, group=SIZES)
    theirs = LGB.native("lambdarank", data, 3, {"lambdarank_norm": False})
    # LightGBM reads its sigmoid from a table.
    np.testing.assert_allclose(
        LGB.train(lambdarank, data, 3).predict(X), theirs.predict(X), atol=1e-3
    )


@hosts
def test_the_metric_is_the_mean_over_the_library_s_weighted_groups(host):
    weights = rng.uniform(0.5, 2, len(SIZES)).astype(np.float32)
    if host is LGB:
        data = lgb.Dataset(X, GRADES, group=SIZES, weight=weights[QUERIES])
        params = {"metric": "ndcg", "eval_at": 5}
    else:
        data = xgb.DMatrix(X, GRADES, qid=QUERIES, weight=weights)
        params = {"eval_metric": "ndcg@5"}
    log = {}
    scores = host.predict(host.train(lambdarank, data, 20, params, valid=data, log=log), X)
    expected = lambdarank(scores.astype(float), GRADES, groups=QUERIES, sample_weight=weights)
    assert log["held"]["lambdarank"][-1] == pytest.approx(expected, rel=1e-5)
    assert log["held"]["ndcg@5"][-1] > max(log["held"]["ndcg@5"][0], 0.85)


@hosts
def test_groups_are_sorted_once_a_run(host, monkeypatch):
    sorts, arrange = [], Groups._arrange_by
    monkeypatch.setattr(Groups, "_arrange_by", lambda *x: sorts.append(arrange(*x)))
    counts = []
    for rounds in 2, 8:
        data = data_set(host, X, GRADES, group=SIZES)
        host.train(lambdarank, data, rounds, valid=data, log={})
        counts.append(len(sorts))
        sorts.clear()
    assert counts == [1, 1]


@hosts
def test_cox_compares_subjects_only_within_their_stratum(host):
    def effects(**groups):
        data = data_set(host, COVARIATES, (TIMES, EVENTS), **groups)
        booster = host.train(cox_breslow, data, 60, {"learning_rate": 0.2})
        scores = host.predict(booster, COVARIATES)
        return np.linalg.lstsq(np.c_[COVARIATES, np.ones(len(X))], scores)[0][:2]

    assert effects() == pytest.approx([1, 3], abs=0.4)
    assert effects(groups=STRATA) == pytest.approx([1, 0], abs=0.4)


def test_cox_s_first_events_do_not_throw_their_leaves_far_out():
    order = rng.permutation(2000).astype(float)
    data = symloss_lgb.Dataset(order[:, None], (order, np.ones(2000)))
    scores = LGB.train(cox_breslow, data, 1, {"num_leaves": 63}).predict(order[:, None])
    assert spearmanr(scores, -order).statistic > 0.9
    assert abs(scores).max() < 1


def test_cox_s_gradient_gives_xgboost_s_own_model():
    times = np.argsort(np.argsort(TIMES)) + 1.0
    params = {"eta": 0.1, "max_depth": 2}
    ours = XGB.train(cox_breslow, symloss_xgb.DMatrix(COVARIATES, (times, EVENTS)), 60, params)
    signed = xgb.DMatrix(COVARIATES, np.where(EVENTS, times, -times))
    theirs = XGB.native("survival:cox", signed, 60, params).predict(signed, output_margin=True)
    assert np.std(ours.predict(signed) - theirs) < 0.1 * np.std(theirs)


@hosts
def test_strata_follow_their_rows_into_folds(host):
    rows = np.arange(len(X))
    fit, held = rows[rows % 3 > 0], rows[rows % 3 == 0]
    data = data_set(host, COVARIATES, (TIMES, EVENTS), groups=STRATA)
    frozen = {"learning_rate": 1e-9} | ({"base_score": 0} if host is XGB else {})
    expected = cox_breslow(
        np.zeros(len(held)), TIMES[held], EVENTS[held], groups=STRATA[held], reduction="mean"
    )
    assert host.cv(cox_breslow, data, [(fit, held)], frozen) == pytest.approx(expected, rel=1e-5)


def test_the_objective_serves_lightgbm_s_ranker():
    model = lgb.LGBMRanker(objective=symloss_lgb.Objective(lambdarank), n_estimators=5)
    model.set_params(**LGB.params).fit(X, GRADES, group=SIZES)
    booster = LGB.train(lambdarank, lgb.Dataset(X, GRADES, group=SIZES), 5)
    np.testing.assert_allclose(model.predict(X), booster.predict(X), atol=1e-6)


@hosts
def test_a_ranker_takes_ids_in_any_order(host):
    # The queries take turns, and each keeps the order of its own documents.
    order = np.argsort(np.concatenate([np.arange(x) for x in SIZES]), kind="stable")
    frame, ids = pd.DataFrame(X[order]), pd.Series([f"q{x:03}" for x in QUERIES[order]])
    ranker = host.adapter.Ranker(lambdarank, host.params, 10)
    weights = 1.0 + QUERIES % 2
    ranker.fit(
        frame, GRADES[order], weights[order], groups=ids, eval_set=[(frame, GRADES[order], ids)]
    )
    weight = weights if host is LGB else weights[np.cumsum(SIZES) - 1]
    booster = host.train(lambdarank, data_set(host, X, GRADES, group=SIZES, weight=weight), 10)
    scores = host.predict(booster, X)
    np.testing.assert_allclose(ranker.predict(frame), scores[order], atol=1e-5)
    lists = [(2.0 ** GRADES[x == QUERIES] - 1, scores[x == QUERIES]) for x in range(len(SIZES))]
    expected = np.mean([ndcg_score([gain], [score]) for gain, score in lists if np.ptp(gain)])
    assert ranker.score(frame, GRADES[order], groups=ids) == pytest.approx(expected)
    assert len(ranker.evals_result_["valid_0"]["lambdarank"]) == 10
    with pytest.raises(InputError, match="`score` needs `groups`"):
        ranker.score(frame, GRADES[order])


def test_a_search_routes_the_groups():
    with sklearn.config_context(enable_metadata_routing=True):
        ranker = symloss_lgb.Ranker(lambdarank, LGB.params, 10)
        ranker.set_fit_request(groups=True).set_score_request(groups=True)
        scores = cross_val_score(ranker, X, GRADES, cv=GroupKFold(2), params={"groups": QUERIES})
    assert scores.min() > 0.8


@hosts
def test_a_regressor_takes_a_table_of_times_and_events(host):
    y, offset = pd.DataFrame({"event": EVENTS, "time": TIMES}), X[:, 4] / 10
    model = host.adapter.Regressor(cox_breslow, host.params, 10).fit(COVARIATES, y, offset=offset)
    expected = cox_breslow(model.predict(COVARIATES, offset), TIMES, EVENTS)
    assert model.score(COVARIATES, y, offset=offset) == pytest.approx(-expected)
    assert expected < cox_breslow(offset, TIMES, EVENTS) - 200


@hosts
def test_a_loss_that_sees_a_shift_starts_from_the_best_constant(host):
    @sl.loss
    def total(amount: sl.Vector[sl.Real], observed: sl.Vector[sl.Real]):
        return sl.sum(amount - observed) ** 2

    amounts = (1000 + X[:, 0]).astype(float)
    data = data_set(host, X, amounts, group=SIZES)
    booster = host.train(total, data, 1, {"learning_rate": 1e-9})
    best = np.average(amounts, weights=SIZES[QUERIES])
    np.testing.assert_allclose(host.predict(booster, X), best, rtol=1e-6)


@hosts
def test_what_groups_cannot_mean_is_refused(host):
    def train(kernel, y, **keywords):
        host.train(kernel, data_set(host, X, y, **keywords), 1)

    with pytest.raises(InputError, match="`sample_weight` belongs to a whole group"):
        train(cox_breslow, (TIMES, EVENTS), weight=1 + rng.random(len(X)))
    with pytest.raises(InputError, match="mse is no loss of rows"):
        train(kernels.mse, TIMES, groups=STRATA)
    with pytest.raises(InputError, match=f"`groups` has {len(X) - 1} ids"):
        train(lambdarank, GRADES, groups=QUERIES[1:])
    with pytest.raises(InputError, match="both `group` and `groups`"):
        train(lambdarank, GRADES, groups=QUERIES, group=SIZES)
    with pytest.raises(InputError, match="a Ranker needs `groups`"):
        host.adapter.Ranker(lambdarank).fit(X, GRADES)
    metric = {"metric": "l2"} if host is LGB else {"eval_metric": "rmse"}
    with pytest.raises(InputError, match="would misread the raw scores"):
        host.train(lambdarank, data_set(host, X, GRADES, group=SIZES), 1, metric)


@hosts
def test_the_library_s_groups_leave_a_loss_of_classes_as_it_is(host):
    plain, grouped = (
        host.train(kernels.cross_entropy, data_set(host, X, GRADES, **x), 2)
        for x in ({}, {"group": SIZES})
    )
    np.testing.assert_array_equal(host.predict(plain, X), host.predict(grouped, X))
