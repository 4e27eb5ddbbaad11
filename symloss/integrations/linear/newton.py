"""SciPy's optimisers, run in coordinates that suit them, and the test of what they find."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.sparse.linalg import LinearOperator, cg

from symloss.errors import FitError, SeparationError
from symloss.integrations.linear import diagnosis
from symloss.integrations.linear.diagnosis import Spectrum
from symloss.integrations.linear.problem import Objective, Point

# A gain below this share of the loss cannot be told from rounding by comparing values.
_NEGLIGIBLE = 1e-11
# SciPy squares what it is given, so anything larger counts as infinite.
_HUGE = 1e100
_RESTARTS = 6
_PLAIN_STEPS = 50
# Near a minimum, even one as flat as x⁴, each step is a good part shorter than the last.
_UNSHRINKING_STEPS = 3


def best_minimum(objective: Objective, starts: Sequence[np.ndarray], tol: float) -> Point | None:
    """The lowest minimum from any start. If there is none, the first start's failure stands."""
    first = finite_start(objective, starts[0], hessian=True)
    if objective.may_confound:
        diagnosis.require_identified(objective, first.x)
    minima, failure = [], None
    for x in starts:
        start = first if x is starts[0] else objective.at(x, hessian=True)
        try:
            found = _solve(objective, start, tol) if start.is_finite else None
        except SeparationError as error:
            found, failure = None, error if start is first else failure
        if found and (start is first or found.value <= first.value):
            minima.append(found)
    if failure and not minima:
        raise failure
    return min(minima, key=lambda point: point.value, default=None)


def _magnitude(start: Point) -> float:
    """The loss at a poor start is no measure of what is negligible, so it is capped."""
    return min(abs(start.value), len(start.scores))


def _solve(objective: Objective, point: Point, tol: float) -> Point | None:
    """The minimum with its Hessian, or None where curvature does not lead to one."""
    magnitude = _magnitude(point)
    if not Spectrum(point.hessian).is_positive:
        diagnosis.require_independent_columns(objective)
        if objective.flat_scores(point).size:
            return None
    is_last = _step_test(objective, point, tol)
    restarts, unshrinking, last_length = 0, 0, np.inf
    for _ in range(_PLAIN_STEPS):
        spectrum = Spectrum(point.hessian)
        step = -spectrum.solve(point.gradient)
        if spectrum.is_positive and is_last(step, point):
            return point.after(step)
        negligible = _NEGLIGIBLE * max(magnitude, abs(point.value))
        is_level = -point.gradient @ step <= negligible
        if is_level and spectrum.is_positive:
            length = abs(objective.score_changes(step)).max()
            unshrinking, last_length = (unshrinking + 1) * (length > 0.9 * last_length), length
            if unshrinking == _UNSHRINKING_STEPS:
                break
            point = objective.at(point.x + step, hessian=True)
            if not point.is_finite:
                return None
        elif is_level or restarts == _RESTARTS:
            diagnosis.require_bounded(objective, point)
            return None
        else:
            point = _trust_region(objective, point, spectrum.whitening, negligible)
            restarts += 1
    # Steps that stay long while they gain nothing are following an asymptote.
    raise diagnosis.separation(objective, step)


def solve_wide(objective: Objective, x: np.ndarray, tol: float) -> Point | None:
    """For more coefficients than a Hessian has room for. It needs a penalty."""
    point = finite_start(objective, x, hessian=False)
    is_last = _step_test(objective, point, tol)
    options = {"gtol": 1e-6 * np.linalg.norm(point.gradient), "maxiter": 200}

    def value_and_gradient(x: np.ndarray) -> tuple[float, np.ndarray]:
        trial = objective.at(x)
        return trial.value, trial.gradient

    x = minimize(
        value_and_gradient, x, jac=True, hessp=objective.hessp, method="trust-ncg", options=options
    ).x
    for _ in range(_RESTARTS):
        point = objective.at(x)
        hessian = LinearOperator((len(x),) * 2, functools.partial(objective.hessp, x))
        with np.errstate(all="ignore"):
            step, failed = cg(hessian, -point.gradient, rtol=1e-4, maxiter=2000)
        if failed or not np.isfinite(step).all():
            break
        if is_last(step, point):
            return point.after(step)
        x = x + step
    return None


def _step_test(
    objective: Objective, start: Point, tol: float
) -> Callable[[np.ndarray, Point], bool]:
    """Whether a Newton step is short enough to be the last.

    A small gradient proves nothing, for it also vanishes as coefficients run off to infinity. But
    then the steps stay long, so the test is that no score moves by more than a share of its size.
    """
    units = objective.score_units(start)
    # The step leaves an error far smaller than itself.
    share = min(100 * tol, 1e-4)

    def is_last(step: np.ndarray, point: Point) -> bool:
        changes = abs(objective.score_changes(step))
        return bool(np.all(changes <= share * (abs(point.scores) + units)))

    return is_last


def finite_start(objective: Objective, x: np.ndarray, *, hessian: bool) -> Point:
    point = objective.at(x, hessian=hessian)
    if not point.is_finite:
        objective.require_finite()
        raise FitError(
            f"{objective.name} or a derivative is not finite at the starting point: give a "
            "`start` at which every observation lies inside the support and nothing overflows"
        )
    return point


def _asymptote_watch(objective: Objective, origin: Point) -> Callable[[Point], None]:
    """A function to show each point to. It raises if they follow an exponential tail for good.

    There every Newton step is the same and divides the gain by e, so dozens would pass before the
    gain is negligible. One look at where they would end shows whether the tail reaches so far.
    """
    last, tried, negligible = origin, np.inf, _NEGLIGIBLE * _magnitude(origin)

    def watch(point: Point) -> None:
        nonlocal last, tried
        if not point.value < last.value:
            return
        taken, last = point.x - last.x, point
        slope = -point.gradient @ taken
        # A tail that has been seen to end is not looked along again at every step.
        if 0 < negligible < slope < tried / 100 and _is_about(taken @ point.hessian @ taken, slope):
            tried = slope
            _require_end(objective, point, np.log(slope / negligible) + _UNSHRINKING_STEPS + 1)

    return watch


def _require_end(objective: Objective, point: Point, steps: float) -> None:
    """So many steps on, the loss must not have the height and the Newton step of the same tail."""
    spectrum = Spectrum(point.hessian)
    if not spectrum.is_positive:
        return
    step = -spectrum.solve(point.gradient)
    far = objective.at(point.x + steps * step, hessian=True)
    if far.is_finite and (spectrum := Spectrum(far.hessian)).is_positive:
        gain, onward = -point.gradient @ step, -spectrum.solve(far.gradient)
        fall = point.value - far.after(onward).value
        if _is_about(fall, gain) and _is_about(-point.gradient @ onward, gain):
            raise diagnosis.separation(objective, onward)


def _is_about(value: float, positive: float) -> bool:
    return abs(value - positive) < 0.05 * positive


def _trust_region(
    objective: Objective, origin: Point, whitening: np.ndarray, negligible: float
) -> Point:
    """A trust region is a ball, so it runs in coordinates where the Hessian starts as 1."""
    watch = _asymptote_watch(objective, origin)

    @functools.lru_cache(maxsize=1)
    def evaluate(u: tuple[float, ...]) -> tuple[float, np.ndarray, np.ndarray, Point]:
        point = objective.at(origin.x + whitening @ u, hessian=True) if any(u) else origin
        parts = point.value, whitening.T @ point.gradient, whitening.T @ point.hessian @ whitening
        if all(np.max(np.abs(part)) < _HUGE for part in parts):
            watch(point)
            return *parts, point
        return np.inf, np.ones(len(u)), np.eye(len(u)), point

    options = {
        "gtol": np.sqrt(negligible) / 2,
        "maxiter": 30,
        "initial_trust_radius": 1.01 * np.linalg.norm(whitening.T @ origin.gradient),
        "max_trust_radius": np.inf,
    }
    with np.errstate(all="ignore"):
        found = minimize(
            lambda u: evaluate(tuple(u))[:2],
            np.zeros_like(origin.x),
            jac=True,
            hess=lambda u: evaluate(tuple(u))[2],
            method="trust-exact",
            options=options,
        )
    return evaluate(tuple(found.x))[3]
