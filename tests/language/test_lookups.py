import collections
import contextlib
import cProfile
import functools
import sys
import types

import pandas as pd
import pytest
import sympy as sp

import symloss as sl

WEIGHTS = {0: 1, 1: 5}
CLASSES = {1, 2}
CONFIG = types.SimpleNamespace(
    weights=WEIGHTS, nested={"weights": collections.defaultdict(int, WEIGHTS)}
)
SERIES = pd.Series(WEIGHTS)


def define(weight):
    def loss(x: sl.Real, y: sl.Count):
        return x**2 * weight(x, y)

    return sl.loss(loss)


def caught(x, y):
    try:
        return {1: 5}[y]
    except KeyError:
        return 1


def swallowed(x, y):
    with contextlib.suppress(BaseException):
        return WEIGHTS.get(y, 1)
    return 1


def aliased(x, y):
    weight_of = WEIGHTS.get
    return weight_of(y, 1)


@pytest.mark.parametrize(
    "weight",
    [
        lambda x, y: {1: 5}.get(y, 1),
        lambda x, y: WEIGHTS.get(y + 1, 1),
        lambda x, y: CONFIG.weights.get(y, 1),
        lambda x, y: dict(WEIGHTS).pop(y, 1),
        lambda x, y: {(0, 1): 5}.get((y, y), 1),
        lambda x, y: {True: 5}.get(x > 0, 1),
        lambda x, y: sum(map(WEIGHTS.get, [y], [1])),
        lambda x, y: WEIGHTS[y],
        lambda x, y: {1: 5}[y],
        lambda x, y: 1 + CONFIG.nested["weights"][y],
        lambda x, y: 1 + collections.Counter([1, 1])[y],
        lambda x, y: collections.ChainMap(WEIGHTS).get(y, 1),
        lambda x, y: SERIES.get(y, 1),
        lambda x, y: 5 if y in {1, 2} else 1,
        lambda x, y: 5 if y not in CLASSES else 1,
        lambda x, y: 5 if y in WEIGHTS else 1,
        lambda x, y: 5 if y in set(range(3)) else 1,
        lambda x, y: 5 if y in (1, 2) else 1,
        lambda x, y: 5 if CLASSES.isdisjoint([y]) else 1,
        lambda x, y: 5 if {y} & CLASSES else 1,
        lambda x, y: 1 + [1, 2].count(y),
        caught,
        swallowed,
        aliased,
    ],
)
def test_looking_a_symbol_up_among_numbers_is_refused(weight):
    with pytest.raises(sl.DefinitionError, match=r"test_lookups\.py.*sp\.Piecewise"):
        define(weight)


@functools.cache
def cached(y, weight):
    return y + weight


def by_symbol(x, y):
    table = {x: 2, y: 5}
    return table[x] + table.get(y) + table.get(x + y, 0) + y - 2


def memoised(x, y):
    memo = {}
    for key in (y + 5, x, y + 5):
        if key not in memo:
            memo[key] = key
    return memo[y + 5]


@pytest.mark.parametrize(
    "weight",
    [
        lambda x, y: (x + y).subs({x: WEIGHTS[1]}),
        lambda x, y: (x + y).subs({x: WEIGHTS.get(1)}),
        lambda x, y: (x + y).xreplace(dict(zip([x], [WEIGHTS.get(1)], strict=True))),
        lambda x, y: (x + y).subs({z: 5 for z in [x]}),  # noqa: C420
        lambda x, y: y + 5 if x in (x + y).free_symbols else 0,
        lambda x, y: y + 5 if (x + y).free_symbols <= {x, y} else 0,
        lambda x, y: sp.solve([x - y - 5], [x])[x],
        lambda x, y: cached(y, WEIGHTS.get(1)),
        by_symbol,
        memoised,
    ],
)
def test_symbols_may_be_keys(weight):
    definition = define(weight).definition
    x, y = definition.symbols.values()
    assert definition.expression == x**2 * (y + 5)


@pytest.mark.parametrize("profiled", [False, True])
def test_mistakes_are_caught_under_a_profiler_and_a_tracer(profiled):
    seen, before = set(), sys.gettrace()

    def afterwards(): ...

    sys.settrace(lambda frame, event, _: seen.add(frame.f_code))
    try:
        with cProfile.Profile() if profiled else contextlib.nullcontext() as profile:
            for weight in (lambda x, y: {1: 5}.get(y, 1), lambda x, y: 5 if y == 1 else 1):
                with pytest.raises(sl.DefinitionError, match="Piecewise"):
                    define(weight)
            afterwards()
    finally:
        sys.settrace(before)
    assert afterwards.__code__ in seen
    assert not profiled or afterwards.__code__ in {x.code for x in profile.getstats()}
