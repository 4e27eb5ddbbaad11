"""`fit_linear` against scikit-learn, on 500,000 x 50: python tests/benchmarks/linear.py

Both get the same `tol`. scikit-learn stops once no entry of the mean objective's gradient is above
it, and the last column shows that symloss's is no larger. Without a penalty, symloss by default
also computes standard errors, which scikit-learn does not: "+errors" is the ratio with them.
"""

import time

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, PoissonRegressor

from symloss.integrations.scipy import fit_linear
from symloss_kernels import bce_with_logits, poisson

ROWS, COLUMNS, REPEATS = 500_000, 50, 3


def best_time(function, *arguments, **options):
    """The least of several times, after a run to warm up, and the result."""
    times = []
    for _ in range(1 + REPEATS):
        start = time.perf_counter()
        result = function(*arguments, **options)
        times.append(time.perf_counter() - start)
    return min(times[1:]), result


def logistic(l2, **options):
    return LogisticRegression(C=1 / l2 if l2 else np.inf, max_iter=1000, **options)


def poisson_regressor(l2, **options):
    return PoissonRegressor(alpha=l2 / ROWS, max_iter=1000, **options)


def problems():
    rng = np.random.default_rng(1)
    independent = rng.normal(size=(ROWS, COLUMNS))
    correlated = independent @ (np.eye(COLUMNS) + rng.normal(size=(COLUMNS, COLUMNS)) / 10)
    for design, X in (("independent", independent), ("correlated", correlated)):
        scores = X @ rng.normal(size=COLUMNS)
        scores /= scores.std()
        yield design, X, bce_with_logits, logistic, 1.0 * (rng.random(ROWS) < expit(2 * scores))
        yield design, X, poisson, poisson_regressor, 1.0 * rng.poisson(np.exp(scores / 2))


def main():
    print(f"{'loss':16}{'columns':13}{'l2':>3}{'tol':>7}", end="")
    print(f"{'symloss':>9}{'lbfgs':>9}{'newton':>9}{'ratio':>7}{'+errors':>9}{'gradient':>10}")
    for design, X, kernel, estimator, y in problems():
        for l2, tol in ((1, 1e-4), (1, 1e-8), (0, 1e-4), (0, 1e-8)):
            ours, fit = best_time(fit_linear, kernel, X, y, l2=l2, tol=tol, stderr=False)
            with_errors = ours if l2 else best_time(fit_linear, kernel, X, y, tol=tol)[0]
            gradient = abs(kernel.grad(fit.predict(X), y) @ X + l2 * fit.coef / ROWS).max()
            theirs = []
            for solver in ("lbfgs", "newton-cholesky"):
                seconds, model = best_time(estimator(l2, solver=solver, tol=tol).fit, X, y)
                np.testing.assert_allclose(model.coef_.ravel(), fit.coef, atol=0.1)
                theirs.append(seconds)
            times = "".join(f"{1e3 * seconds:7.0f}ms" for seconds in (ours, *theirs))
            print(f"{kernel.signature.name:16}{design:13}{l2:3}{tol:7.0e}{times}", end="")
            ratios = f"{min(theirs) / ours:6.1f}x{min(theirs) / with_errors:8.1f}x"
            print(f"{ratios}{gradient:10.0e}", flush=True)


if __name__ == "__main__":
    main()
