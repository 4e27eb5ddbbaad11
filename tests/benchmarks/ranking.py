"""`lambdarank` in LightGBM against the built-in objective: python tests/benchmarks/ranking.py

Times are of whole `train` calls on a data set that is already binned. An argument, if there is
one, is the number of queries.
"""

import sys

import lightgbm as lgb
import numpy as np
from boosting import best_times
from sklearn.metrics import ndcg_score

from symloss.integrations import lightgbm as symloss_lgb
from symloss_kernels import lambdarank

QUERIES, COLUMNS, ROUNDS, REPEATS = 1500, 50, 100, 2
LENGTHS = (10, 50), (20, 200)


def queries(rng, count, lengths):
    """Features, grades from 0 to 4 of which most are low, and the lengths of the lists."""
    sizes = rng.integers(*lengths, size=count)
    X = rng.normal(size=(sizes.sum(), COLUMNS)).astype(np.float32)
    merit = np.tanh(X[:, :10]).sum(axis=1) / 2 + X[:, 0] * X[:, 1] / 2
    merit += np.repeat(rng.normal(size=count) / 2, sizes) + rng.normal(size=len(X))
    return X, np.digitize(merit, [0, 1.4, 2.6, 3.4]), sizes


def ndcg_at_10(booster, X, grades, sizes):
    tables = (np.split(x, np.cumsum(sizes)[:-1]) for x in (2.0**grades - 1, booster.predict(X)))
    pairs = zip(*tables, strict=True)
    return np.mean([ndcg_score([gain], [score], k=10) for gain, score in pairs if gain.any()])


def main(count=QUERIES):
    rng, params = np.random.default_rng(1), {"verbose": -1, "force_row_wise": True}
    print(f"{'lists':12}{'symloss':>9}{'built-in':>10}{'ratio':>8}{'NDCG@10':>10}{'built-in':>10}")
    for lengths in LENGTHS:
        (X, grades, sizes), held = queries(rng, count, lengths), queries(rng, count, lengths)
        data = lgb.Dataset(X, grades, group=sizes)
        calls = [
            (symloss_lgb.train, lambdarank, params, data, ROUNDS),
            (lgb.train, params | {"objective": "lambdarank"}, data, ROUNDS),
        ]
        quality = "".join(f"{ndcg_at_10(train(*rest), *held):10.4f}" for train, *rest in calls)
        ours, theirs = best_times(calls, REPEATS)
        name = "{} to {}".format(*lengths)
        print(f"{name:12}{ours:8.2f}s{theirs:9.2f}s{ours / theirs:7.2f}x{quality}", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
