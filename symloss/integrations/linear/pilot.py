"""A tall design, fitted with the Hessian of a few of its rows.

A Hessian costs several passes over X. That of the few rows is good enough to gain more than a
digit in each pass. And where those rows have one finite minimum, all the rows together have no
separation and no singular design either.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import BFGS

from symloss.errors import FitError, InputError
from symloss.integrations.linear import newton
from symloss.integrations.linear.diagnosis import Spectrum
from symloss.integrations.linear.objective import LinearObjective
from symloss.integrations.linear.problem import Point

_ROWS_PER_COEFFICIENT = 300
_PASSES = 25
# From this near, one exact Newton step is enough, and the Hessian is the minimum's to five digits.
_NEAR = 1e-5
# A difference of gradients over this share of a typical residual has about seven digits.
_DIFFERENCE = 1e-7


def solve_tall(
    objective: LinearObjective, given: np.ndarray | None, tol: float, *, hessian: bool
) -> Point | None:
    """The minimum, or None where the design is not tall or the few rows are no guide to it."""
    length, count = objective.design.length, _ROWS_PER_COEFFICIENT * max(objective.size, 20)
    if length < 4 * count:
        return None
    few = objective.on_rows(objective.samples.some_rows(count))
    try:
        pilot = newton.best_minimum(few, few.starts(given), tol=1)
    except FitError, InputError:
        # A rare class or column may be missing from the few rows. Bad input is met again.
        return None
    if pilot is None:
        return None
    whitening = Spectrum(pilot.hessian * (length / few.design.length)).whitening
    noise = _slope_of_noise(few, pilot, length)
    target = (max(tol, _NEAR) if hessian else tol) * noise
    point = _quasi_newton(objective, pilot.x, whitening, target)
    if point is None or not hessian:
        return point
    steps = _DIFFERENCE * noise * whitening.T
    found = _by_differences(objective, point.x, steps) if _can_differ(few, pilot, steps) else None
    point = found or objective.at(point.x, hessian=True)
    spectrum = Spectrum(point.hessian)
    return point.after(-spectrum.solve(point.gradient)) if spectrum.is_positive else None


def _can_differ(few: LinearObjective, pilot: Point, steps: np.ndarray) -> bool:
    """Whether differences of gradients are the cheaper way to the Hessian, and right on few rows.

    Where a loss couples the samples, each column takes a call, and a product costs two gradients.
    """
    if not few.loss.is_grouped or few.size == 1:
        return False
    return _agree(few.gradient_changes(pilot, steps) @ steps.T, steps @ pilot.hessian @ steps.T)


def _by_differences(objective: LinearObjective, x: np.ndarray, steps: np.ndarray) -> Point | None:
    """The point with its Hessian, unless a kink or a far-out row makes that asymmetric."""
    point = objective.at(x)
    products = objective.gradient_changes(point, steps) @ steps.T
    if not _agree(products, products.T):
        return None
    inverse = np.linalg.inv(steps)
    return replace(point, hessian=inverse @ (products + products.T) @ inverse.T / 2)


def _agree(a: np.ndarray, b: np.ndarray) -> bool:
    return bool(abs(a - b).max() <= _NEAR / 10 * abs(b.diagonal()).min())


def _slope_of_noise(few: LinearObjective, pilot: Point, length: int) -> float:
    """The whitened gradient's length where every score is off by a typical residual."""
    gradient, diagonal = few.loss.gradient_and_diagonal(pilot.scores, few.samples.unweighted())
    weight = np.ones(len(gradient)) if few.samples.weight is None else few.samples.weight
    dispersion = np.min(weight @ gradient**2 / (weight @ abs(diagonal)))
    return np.sqrt(dispersion * weight.mean() * length)


def _quasi_newton(
    objective: LinearObjective, x: np.ndarray, whitening: np.ndarray, target: float
) -> Point | None:
    """Whole BFGS steps: a line search would compare values that agree to all their digits."""
    inverse = BFGS(init_scale=1.0)
    inverse.initialize(len(x), "inv_hess")
    point = objective.at(x)
    if not point.is_finite:
        return None
    slope = whitening.T @ point.gradient
    step = -slope
    for _ in range(_PASSES):
        before, point = slope, objective.at(point.x + whitening @ step)
        slope = whitening.T @ point.gradient
        if not (point.is_finite and 0 < slope @ slope < before @ before):
            break
        inverse.update(step, slope - before)
        step = -inverse.dot(slope)
        # The next step shrinks the slope about as the last one did.
        if slope @ slope <= target * np.linalg.norm(before):
            return point.after(whitening @ step)
    return None
