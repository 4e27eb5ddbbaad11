"""A condition of order or equality is the same set of pairs as its stretches of the sorted row."""

import itertools
import random

import numpy as np
import pytest
import sympy as sp

from symloss.derive.lowering.orders import order_of
from symloss.ir.scans import scan
from symloss.language.pairs import AtJ
from symloss.language.rows import POSITION, Element

A, B = Element("a", real=True), Element("b", real=True)
RELATIONS = (sp.Lt, sp.Le, sp.Gt, sp.Ge, sp.Eq, sp.Ne)
COLUMNS = 9


def condition(rng, depth):
    if depth:
        return rng.choice([sp.And, sp.Or])(condition(rng, depth - 1), condition(rng, depth - 1))
    key = rng.choice([A, A, B, POSITION])
    return rng.choice(RELATIONS)(*rng.sample([key, AtJ(key)], 2))


def test_the_stretches_hold_the_pairs_that_the_condition_does():
    rng, scanned = random.Random(0), 0
    for depth in [0, 1, 2] * 25:
        holds = condition(rng, depth)
        if (order := order_of(holds)) is None or holds is sp.false:
            continue
        rows = {x: np.array([[rng.randrange(3) for _ in range(COLUMNS)]]) for x in (A, B)}
        rows[POSITION] = np.arange(COLUMNS)[None]
        # Each j has a bit of its own, so a sum says which were in it.
        bits = 2 ** rows[POSITION]
        found, keys = bits * order.has_diagonal, [rows[x] for x in order.keys]
        for stretch in order.stretches:
            found = found + scan(stretch, keys, [bits], [0], lambda a, b: [a[0] + b[0]], COLUMNS)[0]
        for i, j in itertools.product(range(COLUMNS), repeat=2):
            values = {x: int(row[0, i]) for x, row in rows.items()}
            values |= {AtJ(x): int(row[0, j]) for x, row in rows.items()}
            assert bool(holds.xreplace(values)) == bool(found[0, i] >> j & 1), holds
        scanned += 1
    assert scanned > 35


@pytest.mark.parametrize(
    "holds",
    [
        AtJ(A) < B,
        (AtJ(A) < A) & (AtJ(B) < B),
        (AtJ(A) < A) & (AtJ(POSITION) < POSITION),
        AtJ(A) < A + 1,
    ],
)
def test_what_no_sorted_order_serves_is_left_to_pairs(holds):
    assert order_of(holds) is None
