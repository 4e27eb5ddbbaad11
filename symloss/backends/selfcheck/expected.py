"""What machine code must give for some samples: the general program's interpreted results."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from symloss.backends.selfcheck.samples import Samples
from symloss.errors import SelfCheckError
from symloss.interpret.floats import FoldOrder, evaluate
from symloss.passes.program import SCALES, Program
from symloss.passes.runtime_checks import RuntimeCheck, Test, surely_passes
from symloss.passes.validation import WEIGHT

type State = list[np.ndarray]
type Merge = Callable[[State, State], State]


@dataclass(frozen=True)
class Expected:
    # The terms, if the program has them, then the derivatives: each of shape (N, 1) or (N, K).
    results: list[np.ndarray]
    # The rest have one truth value for each sample.
    valid: np.ndarray
    flag: np.ndarray
    # The fast path must take these samples. The general one takes all that are valid.
    accepted: np.ndarray
    # These are accepted, and a fault would show in them: no tiny weight or NaN hides it.
    telling: np.ndarray


def expected(program: Program, samples: Samples, order: FoldOrder | None = None) -> Expected:
    general = program.general or program
    checks = list(program.checks)
    if program.general and program.term is not None:
        checks.append(RuntimeCheck(program.term, Test.FINITE))
    # The fast path's own results are left out: it must have those of the general one.
    nodes = [*general.outputs, *general.unweighted, *(x.node for x in checks)]
    known = dict(zip(nodes, evaluate(nodes, samples.inputs, order), strict=True))

    def everywhere(test: np.ndarray) -> np.ndarray:
        return np.broadcast_to(np.atleast_2d(test).all(axis=1), samples.count)

    *outputs, valid, flag = (known[x] for x in general.outputs)
    fills_row = [False] * (program.term is not None) + list(program.fills_row)
    results = [
        np.broadcast_to(x, (samples.count, samples.columns if is_row else 1))
        for x, is_row in zip(outputs, fills_row, strict=True)
    ]
    accepted = valid = everywhere(valid)
    flag = everywhere(flag)
    for check in checks:
        accepted = accepted & everywhere(surely_passes(check, known[check.node]))
    if program.general:
        # Targets differ in what they pick at a label outside the row.
        for label in (samples.arrays[name] for name in samples.labels):
            accepted = accepted & everywhere((label >= 0) & (label < samples.columns))

    weight, unweighted = _weight(samples, results[0].dtype), [known[x] for x in general.unweighted]
    is_plain = valid & ~flag
    for array in samples.arrays.values():
        is_plain &= everywhere(np.isfinite(array))
    _check_weighting(program, samples, weight, unweighted, results, is_plain & samples.ordinary)
    is_finite = functools.reduce(np.logical_or, (everywhere(np.isfinite(x)) for x in results))
    telling = accepted & (flag | is_finite) & everywhere(weight > 0.25)
    return Expected(results, valid, flag, accepted, telling)


def _weight(samples: Samples, dtype: np.dtype) -> np.ndarray:
    weight = samples.arrays[WEIGHT.name].astype(dtype)
    for name in samples.labels:
        weight = np.where(samples.arrays[name] == samples.ignored, 0, weight)
    return weight


def _check_weighting(
    program: Program,
    samples: Samples,
    weight: np.ndarray,
    unweighted: list[np.ndarray],
    results: list[np.ndarray],
    chosen: np.ndarray,
) -> None:
    """Say again what weights and scales mean, as the interpreter shares a program's mistakes."""
    prescale, of_value, of_derivatives = (samples.numbers[name] for name in SCALES)
    scales = [of_value] * (program.term is not None) + [of_derivatives] * len(program.derivatives)
    limits = np.finfo(weight.dtype)
    for plain, scale, result in zip(unweighted, scales, results, strict=True):
        with np.errstate(all="ignore"):
            right = np.where(weight == 0, 0, plain * (weight * prescale * scale))
            is_close = np.isclose(result, right, 4 * limits.eps, limits.tiny, equal_nan=True)
        found, wanted = np.where(is_close, right, result), np.broadcast_to(right, result.shape)
        require_same(f"the weighting in {program.signature.name}", found[chosen], wanted[chosen])


def require_same(what: str, found: Any, wanted: Any) -> None:
    """The same bits, but for the sign of a zero and the payload of a NaN."""
    found, wanted = np.asarray(found), np.asarray(wanted)
    if found.shape != wanted.shape:
        raise failure(f"{what} has shape {found.shape}, not {wanted.shape}")
    differs = (found != wanted) & ((found == found) | (wanted == wanted))
    if differs.any():
        raise failure(f"{what} gave {found[differs][0]!s} where {wanted[differs][0]!s} is right")


def failure(reason: str) -> SelfCheckError:
    return SelfCheckError(
        f"new machine code failed its self-check, and was neither used nor cached: {reason}. "
        "This is a fault in symloss or in its compiler. Please report it with your CPU or GPU and "
        "your version of Numba; another version of Numba may avoid it"
    )
