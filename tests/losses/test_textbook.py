import runpy
from pathlib import Path

import pytest

import symloss as sl

NAMES = runpy.run_path(str(Path(__file__).with_name("textbook.py")))
LOSSES = {name: loss for name, loss in NAMES.items() if isinstance(loss, sl.Loss)}
QUICK = ("linex",)


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.slow] * (x not in QUICK)) for x in LOSSES]
)
def test_a_naive_formula_becomes_a_full_kernel(name):
    assert LOSSES[name].checks.grade == "full", LOSSES[name].checks.message
