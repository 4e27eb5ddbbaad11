"""Why there is no fit: a dependent design, confounded parameters, or a loss that never rises."""

import itertools

import numpy as np

from symloss.errors import SeparationError, SingularDesignError
from symloss.integrations.linear.problem import Objective, Point, Term

# Below this, an eigenvalue of a matrix with a unit diagonal is lost in its rounding.
_SINGULAR = 1e-12


class Spectrum:
    """A symmetric matrix, scaled by a diagonal (its own) so that the units of X do not matter."""

    def __init__(self, matrix: np.ndarray, diagonal: np.ndarray | None = None) -> None:
        size = np.sqrt(abs(matrix.diagonal() if diagonal is None else diagonal))
        self.scale = np.where(size > 0, size, 1)
        self.values, self.vectors = np.linalg.eigh(matrix / self.scale / self.scale[:, None])
        self.is_null = abs(self.values) <= _SINGULAR * max(abs(self.values).max(), 1)
        self.is_positive = not self.is_null.any() and self.values[0] > 0

    @property
    def whitening(self) -> np.ndarray:
        """W such that W Wᵀ is the inverse, if the matrix is positive; else a stand-in for that."""
        sizes = np.where(self.is_null, _SINGULAR, abs(self.values))
        return self.vectors / np.sqrt(sizes) / self.scale[:, None]

    def solve(self, vector: np.ndarray) -> np.ndarray:
        whitening = self.whitening
        return whitening @ (vector @ whitening)

    def flat_part(self, vector: np.ndarray, limit: float) -> np.ndarray:
        """The part of the vector along the eigenvalues up to this share of the largest."""
        flat = self.vectors[:, abs(self.values) <= limit * abs(self.values).max()]
        return flat @ (flat.T @ (vector * self.scale)) / self.scale


def require_independent_columns(objective: Objective) -> None:
    """A penalty determines the coefficients of any design."""
    if objective.penalty.any():
        return
    spectrum = Spectrum(objective.gram())
    if spectrum.is_positive:
        return
    names = list(dict.fromkeys(term.column for term in _undetermined(objective, spectrum)))
    fault = "are linearly dependent" if len(names) > 1 else "does not vary"
    raise SingularDesignError(
        f"the design is singular: {_listed(names)} {fault}. Drop a column, or give a penalty "
        "with `l2`"
    )


def require_identified(objective: Objective, x: np.ndarray) -> None:
    """Parameters are confounded if some change of them, at any point, leaves every sample's loss.

    The samples' gradients are then linearly dependent. The Hessian would show that only where the
    ridge is straight, and it is also singular where the classes are separated.
    """
    penalty, products = np.diag(objective.penalty), objective.gradient_products(x)
    if not np.isfinite(products).all() or Spectrum(products + penalty).is_positive:
        return
    require_independent_columns(objective)
    # A start is a special point, so look beside it, by a little of a typical sample's own step.
    point = objective.at(x, hessian=True)
    curvature = abs(point.hessian.diagonal())
    squares = np.where(products.diagonal() > 0, products.diagonal(), curvature)
    units = np.sqrt(squares * len(point.scores)) / np.where(curvature > 0, curvature, np.inf)
    shift = units * np.random.default_rng(0).uniform(-1, 1, len(x)) / np.sqrt(len(x))
    for share in (0.1, 0.01):
        beside = x + share * shift
        if not objective.at(beside).is_finite:
            return
        spectrum = Spectrum(objective.gradient_products(beside) + penalty)
        if spectrum.is_positive:
            return
    names = [f"`{term.name}`" for term in _undetermined(objective, spectrum)]
    fault = (
        "are confounded: a change in one can be undone by the others, so the data do not "
        "determine them. Fix one in the loss, or if it is an intercept give `fit_intercept=False`"
        if len(names) > 1
        else "does not change the loss on these data"
    )
    raise SingularDesignError(f"in {objective.name}, {_listed(names)} {fault}")


def require_bounded(objective: Objective, point: Point) -> None:
    """Going on outwards, in the flat directions alone or wholly, must raise the loss."""
    spectrum = Spectrum(point.hessian, objective.gram().diagonal())
    for limit in (_SINGULAR, 1e-8, 1e-4, 1):
        direction = spectrum.flat_part(point.x, limit)
        if abs(objective.score_changes(direction)).max() <= 1e-6 * abs(point.scores).max():
            continue
        if objective.at(point.x + 100 * direction).value <= point.value + 1e-9 * abs(point.value):
            raise separation(objective, direction)


def separation(objective: Objective, direction: np.ndarray) -> SeparationError:
    """The error for a loss that never rises in this direction."""
    scale = Spectrum(objective.gram()).scale
    shares = _shares(objective, scale, (direction * scale)[:, None])[:, 0]
    runs = []
    for term, share in zip(objective.terms, shares, strict=True):
        if abs(share) > 0.01 * abs(shares).max():
            ends = (term.link.low, term.link.high) if term.link else (-np.inf, np.inf)
            end = f"{ends[int(share > 0)]:g}".replace("inf", "infinity")
            runs.append(f"`{term.name}` runs to {end}")
    return SeparationError(
        f"{objective.name} has no minimum at finite coefficients: it never rises as "
        f"{_listed(runs)}. That happens when X separates the classes, wholly or in part, when a "
        "class or a group has no events, or when the best value of a parameter is a limit, so "
        "that a model without it fits as well. A penalty (`l2`) bounds the coefficients, but not "
        "the intercepts"
    )


def _undetermined(objective: Objective, spectrum: Spectrum) -> list[Term]:
    shares = _shares(objective, spectrum.scale, spectrum.vectors[:, spectrum.is_null])
    return list(itertools.compress(objective.terms, abs(shares).max(axis=1, initial=0) > 1e-5))


def _shares(objective: Objective, scale: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """How far each term moves, free of its units, along each column of `directions / scale`."""
    moves = np.array([objective.reported(x) for x in np.diag(1 / scale)]).T
    return moves @ directions / np.linalg.norm(moves, axis=1, keepdims=True)


def _listed(names: list[str]) -> str:
    return ", ".join(names[:10]) + ", ..." * (len(names) > 10)
