"""Formulas as their users type them: right at their edges, and never slow where training goes."""

import importlib
import json
from pathlib import Path

import numpy as np
import pytest

from symloss.calls import recompute

FOLDER = Path(__file__).parent
CASES = json.loads((FOLDER / "real_cases.json").read_text())
with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(FOLDER.parent / "benchmarks")
    walks = importlib.import_module("walks")
# These take ten seconds or more in both dtypes.
SLOW = (
    "generalised_pareto",
    "asymmetric",
    "learned_temperature",
    "aft_interval",
    "gev_piecewise",
    "continuous_bernoulli",
    "distillation",
    "nb2",
    "giou",
    "truncated_normal",
    "ciou",
    "mixture_density",
    "ten_components",
    "student",
    "beta_regression",
)


def parameters(names):
    return [pytest.param(x, marks=[pytest.mark.slow] * (x in SLOW)) for x in names]


def flat(result):
    return np.ravel(result).tolist()


@pytest.mark.parametrize("name", parameters(CASES))
def test_the_cases_from_mpmath(name):
    loss = walks.LOSSES[name]
    for case in CASES[name]:
        arrays = [np.array([x], case["dtype"]) for x in case["args"]]
        value, gradient = loss.value_and_grad(*arrays, **case["params"])
        found = {
            "value": value,
            "grad": gradient,
            "hess": loss.grad_hess(*arrays, **case["params"])[1],
        }
        for output, result in found.items():
            if case[output] is not None:
                tolerance = allowance(loss, output, arrays, case)
                assert (abs(np.array(flat(result)) - case[output]) <= tolerance).all(), (
                    output,
                    case,
                )


def allowance(loss, output, arrays, case):
    """The bound, with the effect of each input's rounding from a difference in float64."""
    limits, expected = np.finfo(case["dtype"]), np.array(flat(case[output]))

    def at(index, step):
        moved = [x.astype(float) * (1 - step * (i == index)) for i, x in enumerate(arrays)]
        if output == "value":
            return np.array([loss(*moved, **case["params"])])
        return np.array(flat(loss.grad_hess(*moved, **case["params"])[output == "hess"]))

    effect = sum(abs(at(i, 1e-9) - at(i, 0)) / 1e-9 for i in range(len(arrays)))
    return 16 * (limits.eps * (abs(expected) + effect) + limits.tiny) + 2**12 * limits.eps**2 * (
        expected == 0
    )


@pytest.mark.parametrize("name", parameters(walks.LOSSES))
def test_no_input_of_training_reaches_arb(name, monkeypatch):
    loss = walks.LOSSES[name]
    monkeypatch.setattr(
        recompute, "recompute_in_arb", lambda *arguments: pytest.fail(f"Arb at {point.name}")
    )
    for dtype in (np.float32, np.float64):
        for columns in walks.row_lengths(name):
            for point in walks.walk(name, dtype, 4000, columns):
                value, _ = loss.value_and_grad(*point.arrays, reduction="none", **point.parameters)
                assert np.isfinite(value).mean() > 0.9 or "xi -2" in point.name, point.name


def test_the_walk_would_notice_arb(monkeypatch):
    calls, in_arb = [], recompute.recompute_in_arb
    monkeypatch.setattr(
        recompute, "recompute_in_arb", lambda *arguments: calls.append(1) or in_arb(*arguments)
    )
    walks.LOSSES["negative_binomial"].grad([1.0], [-2000.0], [3.0])
    assert calls


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_divergence_is_never_negative_and_is_zero_at_its_minimum(dtype):
    for point in walks.walk("distillation", dtype, 4000, 4):
        values = walks.LOSSES["distillation"](*point.arrays, reduction="none")
        assert (values >= 0).all(), point.name
        assert not (point.name.endswith("noise 0") and values.any())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_size_that_runs_to_infinity_keeps_its_digits(dtype):
    # To first order in 1 / size, the derivative in its logarithm is ((y - mean)² - y) / (2 size).
    y = np.array([0, 2, 7], dtype)
    _, slope = walks.LOSSES["negative_binomial"].grad(0 * y, 0 * y + 45, y, reduction="none")
    np.testing.assert_allclose(
        slope, ((y - 1.0) ** 2 - y) / 2 / np.exp(45.0), 100 * np.finfo(dtype).eps
    )


def test_masked_logits_at_the_optimum(monkeypatch):
    logits = np.array([[0.01, -np.inf, 0.02, 0.0]])
    loss = walks.LOSSES["distillation"]
    loss.value_and_grad(np.zeros((1, 4)), np.zeros((1, 4)))
    monkeypatch.setattr(recompute, "recompute_in_arb", lambda *arguments: pytest.fail("Arb"))
    value, gradient = loss.value_and_grad(logits, logits)
    assert (value, abs(gradient).max()) == (0, 0)
