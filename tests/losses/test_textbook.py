import runpy
from pathlib import Path

import pytest

import symloss as sl

NAMES = runpy.run_path(str(Path(__file__).with_name("textbook.py")))
LOSSES = {name: loss for name, loss in NAMES.items() if isinstance(loss, sl.Loss)}
SLOW = (
    *("interval_censored_normal", "right_censored_normal", "beta_regression", "jensen_shannon"),
    *("entropy", "brier", "zero_inflated_poisson", "geman_mcclure", "generalised_cross_entropy"),
)


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.slow] * (x in SLOW)) for x in LOSSES]
)
def test_a_naive_formula_becomes_a_full_kernel(name):
    assert LOSSES[name].checks.grade == "full", LOSSES[name].checks.message
