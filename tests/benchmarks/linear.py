"""`fit_linear` against its peers, on 500,000 x 50: python tests/benchmarks/linear.py [ROWS]

symloss runs with its defaults, which give standard errors and leave about eight digits. The peers
run with theirs: only statsmodels gives errors, and the others stop sooner. "ratio" is the fastest
peer's time over ours, and "apart" the largest difference of any peer's coefficients from ours.
"""

import sys
import time

import numpy as np
import statsmodels.api as sm
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, PoissonRegressor

from symloss.errors import SeparationError
from symloss.integrations.scipy import fit_linear
from symloss_kernels import bce_with_logits, negative_binomial, poisson

try:
    from glum import GeneralizedLinearRegressor
except ImportError:
    GeneralizedLinearRegressor = None

COLUMNS, REPEATS = 50, 3
PEERS = ("lbfgs", "newton-cholesky", "glum", "statsmodels")


def best_time(function):
    """The least of several times, and the result. What takes seconds is run once."""
    times = []
    while len(times) <= REPEATS and min(times, default=0) < 1.5:
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return min(times), result


def peers(kernel, X, y):
    """By name, functions that fit and give the coefficients."""
    with_ones = np.c_[X, np.ones(len(X))]
    model, estimator, family = {
        bce_with_logits: (sm.Logit, LogisticRegression, "binomial"),
        poisson: (sm.Poisson, PoissonRegressor, "poisson"),
        negative_binomial: (sm.NegativeBinomial, None, None),
    }[kernel]
    fits = {"statsmodels": lambda: model(y, with_ones).fit(disp=0, maxiter=200).params[:COLUMNS]}
    for solver in PEERS[:2] if estimator else ():
        options = {"alpha": 0, "solver": solver, "max_iter": 1000}
        fits[solver] = lambda options=options: estimator(**options).fit(X, y).coef_.ravel()
    if family and GeneralizedLinearRegressor:
        fits["glum"] = lambda: GeneralizedLinearRegressor(alpha=0, family=family).fit(X, y).coef_
    return fits


def problems(rows):
    rng = np.random.default_rng(1)
    independent = rng.normal(size=(rows, COLUMNS))
    correlated = independent @ (np.eye(COLUMNS) + rng.normal(size=(COLUMNS, COLUMNS)) / 10)
    for design, X in (("independent", independent), ("correlated", correlated)):
        scores = X @ rng.normal(size=COLUMNS)
        scores /= scores.std()
        mean = np.exp(scores / 2)
        yield design, X, bce_with_logits, 1.0 * (rng.random(rows) < expit(2 * scores))
        yield design, X, poisson, 1.0 * rng.poisson(mean)
        if design == "independent":
            yield design, X, negative_binomial, 1.0 * rng.negative_binomial(2, 2 / (2 + mean))


def time_to_refuse(X):
    """Counts that vary less than a Poisson's have no negative binomial."""
    counts = np.random.default_rng(2).binomial(8, expit(X[:, 0] / 2))

    def refuse():
        try:
            fit_linear(negative_binomial, X, counts)
        except SeparationError:
            return
        raise AssertionError("underdispersed counts were fitted")

    fit_linear(negative_binomial, X[:2000], counts[:2000] ** 2)
    return best_time(refuse)[0]


def main(rows=500_000):
    print(f"{'loss':18}{'columns':12}{'symloss':>9}", end="")
    print("".join(f"{name:>{max(9, len(name) + 2)}}" for name in PEERS), end="")
    print(f"{'ratio':>8}{'apart':>8}")
    for design, X, kernel, y in problems(rows):
        fit_linear(kernel, X, y)
        ours, fit = best_time(lambda kernel=kernel, X=X, y=y: fit_linear(kernel, X, y))
        assert fit.covariance is not None
        theirs = {name: best_time(function) for name, function in peers(kernel, X, y).items()}
        line = f"{kernel.signature.name:18}{design:12}{1e3 * ours:7.0f}ms"
        for name in PEERS:
            cell = f"{1e3 * theirs[name][0]:.0f}ms" if name in theirs else "-"
            line += cell.rjust(max(9, len(name) + 2))
        ratio = min(seconds for seconds, _ in theirs.values()) / ours
        apart = max(abs(coef - fit.coef).max() for _, coef in theirs.values())
        print(f"{line}{ratio:7.1f}x{apart:8.0e}", flush=True)
        if kernel is negative_binomial:
            refusal = time_to_refuse(X) / ours
    print(f"Refusing underdispersed counts takes {refusal:.1f}x the negative binomial's fit.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
