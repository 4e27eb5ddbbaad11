"""The adapters' own scikit-learn estimators."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.model_selection import GridSearchCV, cross_val_score

import symloss_kernels as kernels
from symloss.errors import InputError, InputTypeError
from symloss.integrations import lightgbm as symloss_lgb
from symloss.integrations import xgboost as symloss_xgb

rng = np.random.default_rng(0)
N = 600
X = rng.normal(size=(N, 3))
BINARY = 1 * (rng.random(N) < expit(4 * X[:, 0] - 2))
CLASSES = np.argmax(4 * X + rng.gumbel(size=X.shape), axis=1)
NAMES = np.array(["ant", "bee", "cat"])
TIMES = np.exp(X[:, 0]) * rng.weibull(2, N)
FIT, HELD = slice(0, 400), slice(400, N)


@pytest.fixture(params=[symloss_lgb, symloss_xgb], ids=["lightgbm", "xgboost"])
def adapter(request):
    return request.param


@pytest.fixture
def params(adapter):
    quiet = {"verbose": -1} if adapter is symloss_lgb else {}
    return quiet | {"n_jobs": 1, "max_depth": 3, "learning_rate": 0.2}


@pytest.mark.parametrize(
    ("name", "options", "y", "has_logits"),
    [
        ("bce_with_logits", {"pos_weight": 2}, BINARY, True),
        ("focal", {"gamma": 0.5}, BINARY, True),
        ("focal", {"gamma": 5}, BINARY, True),
        ("mse_of_sigmoid", {}, BINARY, True),
        ("probit", {}, BINARY, False),
        ("hinge", {}, BINARY, False),
        ("squared_hinge", {}, BINARY, False),
        ("cross_entropy", {}, BINARY, True),
        ("cross_entropy", {"label_smoothing": 0.1, "class_weight": [1, 2, 1]}, CLASSES, True),
        ("softmax_focal", {}, CLASSES, True),
        ("soft_cross_entropy", {}, CLASSES, True),
    ],
)
def test_a_classifier_predicts_classes_and_only_true_probabilities(
    adapter, params, name, options, y, has_logits
):
    model = clone(adapter.Classifier(getattr(kernels, name), params, 20, **options))
    model = pickle.loads(pickle.dumps(model.fit(X[FIT], NAMES[y[FIT]])))
    assert is_classifier(model)
    assert model.score(X[HELD], NAMES[y[HELD]]) > 0.75
    assert hasattr(model, "predict_proba") == has_logits
    if has_logits:
        scores = model.decision_function(X)
        logits = scores if y is CLASSES else np.column_stack([0 * scores, scores])
        np.testing.assert_allclose(model.predict_proba(X), softmax(logits, axis=1))


def test_early_stopping_keeps_the_best_round(adapter, params):
    model = adapter.Classifier(kernels.focal, params, 500, early_stopping_rounds=3, gamma=1)
    weight, y = rng.uniform(1, 2, 200), NAMES[BINARY]
    model.fit(X[FIT], y[FIT], eval_set=[(X[HELD], y[HELD], weight)])
    history = model.evals_result_["valid_0"]["focal"]
    assert len(history) == np.argmin(history) + 4
    loss = kernels.focal(
        model.decision_function(X[HELD]), BINARY[HELD], gamma=1, sample_weight=weight
    )
    assert min(history) == pytest.approx(loss, 1e-5)
    with pytest.raises(InputError, match="needs an `eval_set`"):
        model.fit(X, y)


def test_a_regressor_starts_anywhere_and_refits_leaves(adapter, params):
    y = 1e4 + X[:, 0] + rng.normal(size=N)
    model = adapter.Regressor(kernels.pinball, params, 20, level=0.9).fit(X, y[:, None])
    assert is_regressor(model)
    assert np.mean(y < model.predict(X)) == pytest.approx(0.9, abs=0.03)
    assert model.score(X, y) == pytest.approx(-kernels.pinball(model.predict(X), y, level=0.9))


def test_a_search_varies_the_loss_and_the_booster(adapter, params):
    grid = {"pos_weight": [1, 1000], "params__learning_rate": [1e-6, 0.2]}
    model = adapter.Classifier(kernels.bce_with_logits, params, 10)
    search = GridSearchCV(model, grid, scoring="neg_log_loss", cv=2).fit(X, BINARY)
    assert search.best_params_ == {"pos_weight": 1, "params__learning_rate": 0.2}
    assert model.params == params


def test_several_observations_are_a_tuple_or_columns(adapter, params):
    model = adapter.Regressor(kernels.weibull_aft, params, 5)
    y = np.minimum(TIMES, 2), TIMES < 2
    names = [array.name for array in kernels.weibull_aft.signature.arrays[2:]]
    frame = pd.DataFrame(dict(zip(names, y, strict=True)))[names[::-1]]
    expected = model.fit(X, y).predict(X)
    assert expected.shape == (N, 2)
    for table in (np.column_stack(y), frame):
        np.testing.assert_array_equal(model.fit(X, table).predict(X), expected)
    assert np.isfinite(cross_val_score(model, X, frame, cv=2)).all()


@pytest.mark.parametrize("is_fitted_with_it", [False, True])
def test_an_offset_is_added_to_the_predictions(adapter, params, is_fitted_with_it):
    exposure = rng.uniform(1, 50, N)
    y, offset = rng.poisson(exposure * np.exp(X[:, 0])), np.log(exposure)
    model = adapter.Regressor(kernels.poisson, params, 30)
    model.fit(X, y, offset=offset if is_fitted_with_it else None)
    np.testing.assert_allclose(model.predict(X, offset), model.predict(X) + offset, atol=1e-5)
    assert (np.median(abs(model.predict(X) - X[:, 0])) < 0.1) == is_fitted_with_it


def test_frames_keep_their_categories_and_their_order(adapter, params):
    frame = pd.DataFrame({"x": X[:, 0], "kind": pd.Categorical(NAMES[CLASSES])})
    model = adapter.Regressor(kernels.l1, params, 30).fit(frame, 10.0 * (CLASSES == 1))
    np.testing.assert_allclose(model.predict(frame), 10 * (CLASSES == 1), atol=0.1)
    recoded = frame.assign(kind=frame["kind"].cat.reorder_categories(NAMES[[1, 2, 0]]))
    np.testing.assert_array_equal(model.predict(recoded), model.predict(frame))
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame[["kind", "x"]])
    with pytest.raises(InputError, match="another index"):
        model.fit(frame, frame["x"].sort_values())


@pytest.mark.parametrize(
    ("name", "y", "settings", "message"),
    [
        ("mse", BINARY, {}, "does not tell the class"),
        ("focal", CLASSES, {}, "3 class.*takes two"),
        ("gaussian", BINARY, {}, "use the Regressor"),
        ("focal", BINARY, {"params__scale_pos_weight": 3}, "ignored"),
        ("focal", BINARY, {"max_depth": 3}, "no parameter `max_depth`"),
    ],
)
def test_a_classifier_refuses_what_would_go_wrong(adapter, params, name, y, settings, message):
    model = adapter.Classifier(getattr(kernels, name), params).set_params(**settings)
    with pytest.raises((InputError, InputTypeError), match=message):
        model.fit(X, y)
