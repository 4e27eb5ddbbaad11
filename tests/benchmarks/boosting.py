"""Boosting with derived objectives against built-in ones: python tests/benchmarks/boosting.py

Times are of whole `train` calls on data sets that are already binned, so they include fitting the
start and choosing the curvature.
"""

import time

import lightgbm as lgb
import numpy as np
import xgboost as xgb
from scipy.special import expit

import symloss_kernels as kernels
from symloss.integrations import lightgbm as symloss_lgb
from symloss.integrations import xgboost as symloss_xgb

ROWS, COLUMNS, ROUNDS, REPEATS = 300_000, 30, 100, 2
CALL_ROWS = 1_000_000


def best_times(calls, repeats):
    """The least time of each (function, *arguments). They take turns, to share any disturbance."""
    times = np.empty((repeats, len(calls)))
    for repeat, index in np.ndindex(times.shape):
        function, *arguments = calls[index]
        start = time.perf_counter()
        function(*arguments)
        times[repeat, index] = time.perf_counter() - start
    return times.min(axis=0)


def problems(X, rng):
    """A kernel, its labels, and the built-in objectives of LightGBM and XGBoost."""
    signal = np.tanh(X[:, :10]).sum(axis=1) / 2 + X[:, 0] * X[:, 1] / 2
    real = signal + rng.normal(size=ROWS)
    classes = np.argmax(X[:, :3] * signal[:, None] + rng.gumbel(size=(ROWS, 3)), axis=1)
    yield kernels.bce_with_logits, rng.random(ROWS) < expit(signal), "binary", "binary:logistic"
    yield kernels.cross_entropy, classes, "multiclass", "multi:softprob"
    yield kernels.mse, real, "l2", "reg:squarederror"
    yield kernels.poisson, rng.poisson(np.exp(signal / 2)), "poisson", "count:poisson"
    yield kernels.l1, real, "l1", "reg:absoluteerror"


def compare_training(rng):
    X = rng.normal(size=(ROWS, COLUMNS)).astype(np.float32)
    print(f"{'loss':18}{'booster':10}{'symloss':>9}{'built-in':>10}{'ratio':>8}")
    for kernel, y, *objectives in problems(X, rng):
        params = {"num_class": 3} if kernel.signature.has_rows else {}
        hosts = (
            (symloss_lgb, lgb, lgb.Dataset(X, y), params | {"verbose": -1, "force_row_wise": True}),
            (symloss_xgb, xgb, xgb.DMatrix(X, y), params | {"eta": 0.1}),
        )
        for (adapter, host, data, settings), objective in zip(hosts, objectives, strict=True):
            adapter.train(kernel, settings, data, 2)
            calls = [
                (adapter.train, kernel, settings, data, ROUNDS),
                (host.train, settings | {"objective": objective}, data, ROUNDS),
            ]
            ours, theirs = best_times(calls, REPEATS)
            names = f"{kernel.signature.name:18}{host.__name__:10}"
            print(f"{names}{ours:8.2f}s{theirs:9.2f}s{ours / theirs:7.2f}x", flush=True)


def numpy_focal(scores, data, gamma=2.0):
    """The gradient and the Hessian, as they are usually written by hand."""
    sign = 2 * data.get_label() - 1
    p = expit(sign * scores)
    q, log_p = 1 - p, np.log(p)
    focus = q**gamma
    inner = gamma * p * log_p - q
    return sign * focus * inner, focus * p * (q * (gamma * log_p + gamma + 1) - gamma * inner)


def compare_focal(rng):
    X, y = np.zeros((CALL_ROWS, 1)), rng.random(CALL_ROWS) < 0.3
    hosts = (
        (symloss_lgb, lgb, lgb.Dataset(X, y, params={"verbose": -1}).construct(), np.float64),
        (symloss_xgb, xgb, xgb.DMatrix(X, y), np.float32),
    )
    for adapter, host, data, dtype in hosts:
        scores, objective = (
            rng.normal(size=CALL_ROWS).astype(dtype),
            adapter.Objective(kernels.focal),
        )
        np.testing.assert_allclose(
            objective(scores, data)[0], numpy_focal(scores, data)[0], atol=1e-5
        )
        # Each runs many times in a row, as in training, so that its memory stays with it.
        ours, theirs = (best_times([(f, scores, data)], 30)[0] for f in (objective, numpy_focal))
        times = f"{1e3 * ours:.2f} ms against NumPy's {1e3 * theirs:.2f} ms"
        print(f"focal objective, {host.__name__}: {times}, {theirs / ours:.1f}x")


def main():
    rng = np.random.default_rng(1)
    compare_focal(rng)
    compare_training(rng)


if __name__ == "__main__":
    main()
