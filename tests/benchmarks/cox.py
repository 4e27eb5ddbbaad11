"""A Cox fit with Efron's ties against its peers: python tests/benchmarks/cox.py [ROWS]

It runs on a tenth of the rows and then on all. symloss and lifelines give standard errors, and the
others do not. scikit-survival and skglm take part if they are installed; one that took over
three seconds on the tenth is left out of the whole. "apart" is the largest difference of a peer's
coefficients from ours.
"""

import contextlib
import sys

import numpy as np
import pandas as pd
from lifelines import CoxPHFitter
from linear import best_time

from symloss.integrations.scipy import fit_linear
from symloss_kernels import cox

ROWS, COLUMNS, PATIENCE = 1_000_000, 10, 3


def peers(X, days, event):
    """By name, functions that fit and give the coefficients."""
    frame = pd.DataFrame(X).assign(days=days, event=event)
    fits = {"lifelines": lambda: CoxPHFitter().fit(frame, "days", "event").params_.to_numpy()}
    with contextlib.suppress(ImportError):
        from sksurv.linear_model import CoxPHSurvivalAnalysis

        y = np.rec.fromarrays([event, days])
        fits["scikit-survival"] = lambda: CoxPHSurvivalAnalysis(ties="efron").fit(X, y).coef_
    with contextlib.suppress(ImportError):
        from skglm import CoxEstimator

        model = CoxEstimator(alpha=1e-12, l1_ratio=0.0, method="efron", tol=1e-8)
        fits["skglm"] = lambda: model.fit(X, np.c_[days, event]).coef_
    return fits


def survival(rng, rows):
    X = rng.normal(size=(rows, COLUMNS))
    death = rng.exponential(np.exp(-X @ np.linspace(-0.5, 0.5, COLUMNS)))
    end = rng.uniform(0, 3, rows)
    return X, np.ceil(365 * np.minimum(death, end)), death < end


def main(rows=ROWS):
    rng, slow, own = np.random.default_rng(0), set(), []
    X, *y = survival(rng, 500)
    for warm_up in (lambda: fit_linear(cox, X, tuple(y)), *peers(X, *y).values()):
        warm_up()
    print(f"{'rows':>9}  {'fit':16}{'seconds':>9}{'ratio':>8}{'apart':>9}")
    for count in rows // 10, rows:
        X, *y = survival(rng, count)
        ours, fit = best_time(lambda X=X, y=y: fit_linear(cox, X, tuple(y)))
        own.append(ours)
        print(f"{count:9,}  {'symloss':16}{ours:9.3f}", flush=True)
        for name, peer in peers(X, *y).items():
            if name not in slow or name == "lifelines":
                theirs, coef = best_time(peer)
                slow |= {name} if theirs > PATIENCE else set()
                figures = f"{theirs:9.3f}{theirs / ours:7.1f}x{abs(coef - fit.coef).max():9.0e}"
                print(f"{count:9,}  {name:16}{figures}", flush=True)
    print(f"ten times the rows take {own[1] / own[0]:.1f} times as long")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
