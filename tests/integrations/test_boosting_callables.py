"""An Objective or a Metric inside the libraries' own interfaces, whose settings it must check."""

import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from scipy.special import expit

import symloss_kernels as kernels
from symloss.errors import InputError
from symloss.integrations import lightgbm as symloss_lgb
from symloss.integrations import xgboost as symloss_xgb

rng = np.random.default_rng(0)
X = rng.normal(size=(400, 3))
BINARY = 1 * (rng.random(400) < expit(2 * X[:, 0]))
CLASSES = np.argmax(2 * X + rng.gumbel(size=X.shape), axis=1)
COUNTS = rng.poisson(np.exp(1 + X[:, 0] / 2))
LGB, XGB = {"verbose": -1, "n_jobs": 1}, {"n_jobs": 1}


@pytest.mark.parametrize("held", [X, X.copy()], ids=["training", "held"])
@pytest.mark.parametrize(
    ("estimator", "name", "y", "metric"),
    [
        (lgb.LGBMClassifier, "focal", BINARY, "binary_logloss"),
        (lgb.LGBMClassifier, "cross_entropy", CLASSES, "multi_logloss"),
        (lgb.LGBMRegressor, "poisson", COUNTS, "l2"),
    ],
)
def test_lightgbms_default_metric_may_not_misread_the_scores(estimator, name, y, metric, held):
    model = estimator(objective=symloss_lgb.Objective(getattr(kernels, name)), **LGB)
    model.set_params(n_estimators=2).fit(X, y)
    with pytest.raises(InputError, match=f'{metric}. would misread.*metric="None"'):
        model.fit(X, y, eval_X=held, eval_y=y)
    model.set_params(metric="auc_mu" if y is CLASSES else "None").fit(X, y, eval_X=held, eval_y=y)


def test_cv_refuses_a_metric_that_would_misread_the_scores():
    params = LGB | {"objective": symloss_lgb.Objective(kernels.focal)}
    with pytest.raises(InputError, match="misread"):
        lgb.cv(params, lgb.Dataset(X, BINARY), 2, metrics="binary_error")
    objective = symloss_xgb.Objective(kernels.focal)
    with pytest.raises(InputError, match="misread"):
        xgb.cv(XGB, xgb.DMatrix(X, BINARY), 2, obj=objective, metrics="logloss")


def test_xgboosts_default_metric_is_reported_only_where_it_is_right():
    def fit(kernel, **options):
        model = xgb.XGBRegressor(objective=symloss_xgb.Objective(kernel), n_estimators=2, **XGB)
        return model.set_params(**options).fit(X, COUNTS, eval_set=[(X, COUNTS)], verbose=False)

    model = fit(kernels.mse)
    rmse = np.sqrt(np.mean((model.predict(X) - COUNTS) ** 2))
    assert model.evals_result_["validation_0"]["rmse"][-1] == pytest.approx(rmse)
    model = fit(kernels.poisson, eval_metric=symloss_xgb.Metric(kernels.poisson))
    assert list(model.evals_result_["validation_0"]) == ["poisson"]
    with pytest.raises(InputError, match="'rmse' would misread"):
        fit(kernels.poisson)


@pytest.mark.parametrize(
    ("setting", "neutral", "value"),
    [("scale_pos_weight", 1.0, 5), ("is_unbalance", "false", True), ("neg_bagging", 1, 0.2)],
)
def test_lightgbm_may_not_ignore_a_setting(setting, neutral, value):
    model = lgb.LGBMClassifier(objective=symloss_lgb.Objective(kernels.focal), **LGB)
    model.set_params(n_estimators=2, **{setting: neutral}).fit(X, BINARY)
    with pytest.raises(InputError, match=f"{setting}.*ignored.*pos_weight"):
        model.set_params(**{setting: value}).fit(X, BINARY)


@pytest.mark.filterwarnings("ignore:(?s).*are not used")
@pytest.mark.parametrize("setting", ["scale_pos_weight", "huber_slope"])
def test_xgboost_may_not_ignore_a_setting(setting):
    model = xgb.XGBClassifier(objective=symloss_xgb.Objective(kernels.focal), **XGB)
    model.set_params(n_estimators=2).fit(X, BINARY)
    with pytest.raises(InputError, match=f"{setting}.*ignored"):
        model.set_params(**{setting: 5}).fit(X, BINARY)


def test_a_loop_of_the_users_own_is_checked_too():
    data, weighted = xgb.DMatrix(X, BINARY), {"scale_pos_weight": 5}
    with pytest.raises(InputError, match="ignored"):
        # Only this kind of objective keeps the setting. With any other, XGBoost itself objects.
        booster = xgb.Booster(XGB | weighted | {"objective": "binary:logitraw"}, [data])
        booster.update(data, 0, symloss_xgb.Objective(kernels.focal))
    booster = lgb.Booster(LGB | weighted, lgb.Dataset(X, BINARY, params=LGB))
    with pytest.raises(InputError, match="ignored"):
        booster.update(fobj=symloss_lgb.Objective(kernels.focal))


def test_xgboost_takes_several_scores_as_targets_and_never_predicts_labels():
    kernel, data, log = kernels.cross_entropy, xgb.DMatrix(X, CLASSES), {}
    options = {"obj": symloss_xgb.Objective(kernel), "custom_metric": symloss_xgb.Metric(kernel)}
    options |= {"evals": [(data, "all")], "evals_result": log, "verbose_eval": False}
    with pytest.raises(InputError, match=r"predict labels.*`num_target` to 3"):
        xgb.train(XGB | {"num_class": 3}, data, 2, **options)
    scores = xgb.train(XGB | {"num_target": 3}, data, 2, **options).predict(data)
    assert log["all"]["cross_entropy"][-1] == pytest.approx(kernel(scores, CLASSES), abs=1e-5)


@pytest.mark.parametrize("name", ["probit", "mse", "log_cosh", "poisson"])
def test_xgbclassifier_may_not_take_other_scores_for_logits(name):
    model = xgb.XGBClassifier(objective=symloss_xgb.Objective(getattr(kernels, name)), **XGB)
    with pytest.raises(InputError, match=r"not logits.*Classifier"):
        model.fit(X, BINARY)


def test_an_objective_may_not_continue_a_model_with_another_link():
    earlier = xgb.XGBRegressor(objective="count:poisson", n_estimators=2, **XGB).fit(X, COUNTS)
    model = xgb.XGBRegressor(objective=symloss_xgb.Objective(kernels.poisson), **XGB)
    with pytest.raises(InputError, match=r"intercept.*xgboost\.train"):
        model.fit(X, COUNTS, xgb_model=earlier)


def lightgbm_metric(objective, kernel, y):
    model = lgb.LGBMRegressor(objective=objective, n_estimators=2, **LGB)
    model.fit(X, y, eval_X=X[:99], eval_y=y[:99], eval_metric=symloss_lgb.Metric(kernel))
    return model.evals_result_["valid_0"][kernel.signature.name][-1], model.predict(X[:99])


def xgboost_metric(objective, kernel, y):
    model = xgb.XGBRegressor(objective=objective, eval_metric=symloss_xgb.Metric(kernel), **XGB)
    model.set_params(n_estimators=2).fit(X, y, eval_set=[(X[:99], y[:99])], verbose=False)
    return model.evals_result_["validation_0"][kernel.signature.name][-1], model.predict(X[:99])


@pytest.mark.parametrize(
    ("evaluate", "plain", "logistic", "poisson"),
    [
        (lightgbm_metric, "l1", "binary", "poisson"),
        (xgboost_metric, "reg:absoluteerror", "binary:logistic", "count:poisson"),
    ],
)
def test_a_metric_is_never_given_scores_that_passed_a_link(evaluate, plain, logistic, poisson):
    value, scores = evaluate(plain, kernels.huber, COUNTS)
    assert value == pytest.approx(kernels.huber(scores, COUNTS[:99]), 1e-5)
    for objective, kernel, y in (
        (logistic, kernels.focal, BINARY),
        (poisson, kernels.poisson, COUNTS),
    ):
        with pytest.raises(InputError, match=f"raw scores.*{objective}"):
            evaluate(objective, kernel, y)
