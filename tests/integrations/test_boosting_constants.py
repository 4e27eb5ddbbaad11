"""Parameters that boosters fit as one constant: those left out of `boosted`, and learned ones."""

import pickle
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import sympy as sp

import symloss as sl
from symloss.errors import InputError, InputTypeError
from symloss_kernels import gaussian, laplace, negative_binomial, ordered_logit

with mock.patch.object(sys, "path", [str(Path(__file__).parent), *sys.path]):
    from boosters import LightGBM, XGBoost

rng = np.random.default_rng(0)
X = rng.normal(size=(3000, 2)).astype(np.float32)
SIGNAL = np.sin(2 * X[:, 0], dtype=float) + (X[:, 1] > 0)
COUNTS = rng.negative_binomial(3, 3 / (3 + np.exp(1 + SIGNAL)))
hosts = pytest.mark.parametrize("host", [LightGBM(), XGBoost()], ids=["lightgbm", "xgboost"])


@pytest.mark.slow
@hosts
def test_a_dispersion_is_one_constant(host):
    booster = host.train(negative_binomial, host.data(X, COUNTS), boosted="log_mean")
    scores, constant = host.predict(booster, X), booster.constants["log_size"]
    assert np.std(scores - 1 - SIGNAL) < 0.15
    assert np.exp(constant) == pytest.approx(3, rel=0.15)
    slope = negative_binomial.grad(scores, constant, COUNTS)[1]
    assert abs(slope) < 2e-3
    assert pickle.loads(pickle.dumps(booster)).constants == {"log_size": constant}


@hosts
def test_the_constants_are_those_of_the_best_round(host):
    y, log = SIGNAL + rng.normal(size=len(X)), {}
    fit, held = host.data(X[:300], y[:300]), host.data(X[300:], y[300:])
    booster = host.train(gaussian, fit, 200, valid=held, log=log, stop=10, boosted="location")
    loss = gaussian(host.predict(booster, X[300:]), booster.constants["log_scale"], y[300:])
    assert len(log["held"]["gaussian"]) < 200
    assert loss == pytest.approx(min(log["held"]["gaussian"]), rel=1e-5)


@hosts
@pytest.mark.parametrize("kernel", [gaussian, laplace], ids=["gaussian", "laplace"])
def test_a_constant_scale_serves_any_units(host, kernel):
    noise = rng.normal(size=len(X)) if kernel is gaussian else rng.laplace(size=len(X))
    y, offset = 1e4 * (SIGNAL + 0.3 * noise), 1e4 * (X[:, 1] > 0)
    booster = host.train(kernel, host.data(X, y, offset=offset), boosted="location")
    assert np.std(host.predict(booster, X, offset) / 1e4 - SIGNAL) < 0.12
    assert np.exp(booster.constants["log_scale"]) == pytest.approx(3e3, rel=0.1)


@hosts
def test_the_regressor_keeps_its_constants(host):
    model = host.adapter.Regressor(gaussian, host.params, 20, boosted="location")
    model = pickle.loads(pickle.dumps(model.fit(X, COUNTS)))
    expected = gaussian(model.predict(X), model.constants_["log_scale"], COUNTS)
    assert model.score(X, COUNTS) == pytest.approx(-expected)
    with pytest.raises(InputTypeError, match="no parameter `boost`"):
        host.adapter.Regressor(negative_binomial, boost="log_mean").fit(X, COUNTS)


@hosts
def test_what_cannot_be_constant_is_refused(host):
    with pytest.raises(InputError, match="`boosted` takes one or more of log_mean, log_size"):
        host.train(negative_binomial, host.data(X, COUNTS), boosted="mean")
    with pytest.raises(InputError, match="`cuts` is learned"):
        host.adapter.Objective(ordered_logit)


@pytest.mark.slow
@hosts
def test_cut_points_are_learned(host):
    level = np.digitize(2 * SIGNAL + rng.logistic(size=len(X)), [-1, 0, 2, 3.5])
    booster = host.train(ordered_logit, host.data(X, level), 60, {"learning_rate": 0.15})
    assert np.diff(booster.constants["cuts"]) == pytest.approx([1, 2, 1.5], rel=0.15)
    assert np.std(host.predict(booster, X) - 2 * SIGNAL) < 0.4


@sl.likelihood(wrt=("mean", "sigma"))
def normal(mean: sl.Real, y: sl.Real, *, sigma: sl.Positive = 1.0):
    return sp.exp(-(((y - mean) / sigma) ** 2) / 2) / sigma


@pytest.mark.slow
@hosts
def test_a_learned_number_stays_in_its_domain(host):
    y = SIGNAL + 0.2 * rng.normal(size=len(X))
    booster = host.train(normal, host.data(X, y))
    residuals = y - host.predict(booster, X)
    assert booster.constants["sigma"] == pytest.approx(residuals.std(), rel=0.03)
    assert residuals.std() < 0.25


@pytest.mark.slow
def test_a_learned_number_beside_groups():
    @sl.loss(wrt=("score", "spread"))
    def centred(score: sl.Vector[sl.Real], y: sl.Vector[sl.Real], *, spread: sl.Positive = 1.0):
        residual = y - score
        return sl.sum((residual - sl.mean(residual)) ** 2 / spread + sp.log(spread))

    host, ids = LightGBM(), np.arange(len(X)) % 30
    y = SIGNAL + 10 * ids + rng.normal(size=len(X)) / 2
    booster = host.train(centred, host.adapter.Dataset(X, (y,), groups=ids))
    assert booster.constants["spread"] == pytest.approx(0.25, rel=0.15)
    assert np.std(host.predict(booster, X) - SIGNAL) < 0.15
