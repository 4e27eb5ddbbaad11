import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import symloss_kernels as kernels
from symloss.errors import InputError, InputTypeError
from symloss.integrations.sklearn import LinearClassifier, LinearRegressor

rng = np.random.default_rng(0)
X = rng.normal(size=(300, 3))
SIGNAL = X @ [1.0, -0.5, 0.25]
REAL = SIGNAL + rng.normal(size=300)
COUNTS = rng.negative_binomial(2, 2 / (2 + np.exp(SIGNAL)))
CLASSES = np.array(["a", "b", "c"])[np.argmax(X + rng.gumbel(size=X.shape) + [1, 0, 0], axis=1)]


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    "estimator",
    [
        LinearRegressor(kernels.mse),
        LinearClassifier(kernels.bce_with_logits),
        pytest.param(LinearRegressor(kernels.poisson), marks=pytest.mark.slow),
        pytest.param(
            LinearClassifier(kernels.cross_entropy, class_weight=None), marks=pytest.mark.slow
        ),
    ],
    ids=lambda estimator: estimator.kernel.signature.name,
)
def test_scikit_learns_own_checks(estimator):
    results = check_estimator(estimator, on_skip=None, on_fail=None)
    assert {x["check_name"]: x["exception"] for x in results if x["status"] == "failed"} == {}
    assert sum(x["status"] == "passed" for x in results) > 50


def test_regressors_predict_on_the_scale_of_y():
    ours = LinearRegressor(kernels.poisson, l2=30).fit(X, COUNTS)
    close(ours.predict(X), PoissonRegressor(alpha=0.1, tol=1e-10).fit(X, COUNTS).predict(X))
    ours = LinearRegressor(kernels.mse, l2=6).fit(X, REAL)
    close(ours.score(X, REAL), Ridge(3).fit(X, REAL).score(X, REAL))
    for name, y, inverse in [
        ("negative_binomial", COUNTS, np.exp),
        ("gaussian", REAL, np.positive),
        ("pinball", REAL, np.positive),
        ("bce_with_logits", expit(REAL), expit),
    ]:
        model = LinearRegressor(getattr(kernels, name)).fit(X, y)
        close(model.predict(X), inverse(X @ model.coef_ + np.ravel(model.intercept_)[0]))


def test_an_unknown_link_is_asked_for():
    y = pd.DataFrame({"event": REAL < 1, "time": np.exp(np.fmin(REAL, 1))})
    model = LinearRegressor(kernels.weibull_aft, l2=0).fit(X, y)
    close(model.negative_loss(X, y), model.result_.log_likelihood / 300)
    with pytest.raises(InputError, match="give `inverse_link`"):
        model.predict(X)
    model.set_params(inverse_link=lambda scores: np.exp(scores[:, 0]))
    close(np.log(model.predict(X)), model.predict_scores(X)[:, 0])


@pytest.mark.parametrize("class_weight", [None, "balanced", {"b": 3}])
def test_the_classifier_is_logistic_regression(class_weight):
    ours = LinearClassifier(kernels.cross_entropy, class_weight=class_weight).fit(X, CLASSES)
    theirs = LogisticRegression(tol=1e-10, class_weight=class_weight).fit(X, CLASSES)
    close(ours.predict_proba(X), theirs.predict_proba(X))
    close(ours.coef_, theirs.coef_)


def test_a_search_varies_the_losss_parameters_and_pickles():
    pipeline = make_pipeline(StandardScaler(), LinearRegressor(kernels.huber))
    wild = np.where(np.arange(300) % 10, REAL, 100)
    grid = {"linearregressor__delta": [100.0, 1.0]}
    search = GridSearchCV(pipeline, grid, cv=2, scoring="neg_median_absolute_error").fit(X, wild)
    assert search.best_params_ == {"linearregressor__delta": 1.0}
    close(pickle.loads(pickle.dumps(search)).predict(X), search.predict(X))
    with pytest.raises(InputTypeError, match="no parameter `gamma`"):
        LinearRegressor(kernels.huber, gamma=1).fit(X, REAL)
