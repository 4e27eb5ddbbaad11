"""Why a Hessian is singular: a dependent design, or a direction in which the loss never rises."""

import numpy as np

from symloss.errors import SeparationError, SingularDesignError
from symloss.integrations.linear.design import weighted_gram
from symloss.integrations.linear.objective import LinearObjective, Point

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


def design_gram(objective: LinearObjective) -> np.ndarray:
    """The weighted Gram matrix of X and a last column of ones."""
    weight = objective.samples.weight
    weight = np.ones(objective.design.length) if weight is None else weight.astype(np.float64)
    return objective.design.total(lambda rows, block: [weighted_gram(block, weight[rows])])[0]


def flat_scores(objective: LinearObjective, point: Point) -> np.ndarray:
    """The columns of the scores in which no sample has any curvature."""
    diagonal = objective.loss.gradient_and_diagonal(point.scores, objective.samples)[1]
    return np.flatnonzero(~diagonal.any(axis=0))


def require_independent_columns(objective: LinearObjective) -> None:
    """A penalty determines the coefficients of any design."""
    if objective.l2:
        return
    used = np.flatnonzero(objective.free[np.argmax(objective.is_linear)])
    spectrum = Spectrum(design_gram(objective)[np.ix_(used, used)])
    if spectrum.is_positive:
        return
    involved = used[abs(spectrum.vectors[:, spectrum.is_null]).max(axis=1) > 1e-5]
    names = ["the intercept" if i == objective.design.width else f"X[:, {i}]" for i in involved]
    listed = ", ".join(names[:10]) + ", ..." * (len(names) > 10)
    fault = "are linearly dependent" if len(names) > 1 else "does not vary"
    raise SingularDesignError(
        f"the design is singular: {listed} {fault}. Drop a column, or give a penalty with `l2`"
    )


def require_bounded(objective: LinearObjective, point: Point) -> None:
    """Going on outwards, wholly or in the flat directions alone, must raise the loss."""
    squares = np.broadcast_to(design_gram(objective).diagonal(), objective.free.shape)
    spectrum = Spectrum(point.hessian, squares[objective.free])
    for limit in (1, 1e-4, 1e-8, _SINGULAR):
        direction = spectrum.flat_part(point.x, limit)
        moves = abs(objective.score_changes(direction)).max() > 1e-6 * abs(point.scores).max()
        farther = objective.at(point.x + 100 * direction).value
        if moves and farther <= point.value + 1e-9 * abs(point.value):
            raise separation(objective)


def separation(objective: LinearObjective) -> SeparationError:
    return SeparationError(
        f"{objective.loss.name} has no minimum at finite coefficients: it never rises as some "
        "scores go to infinity. That happens when X separates the classes, wholly or in part, "
        "when a class or a group has no events, or when the best value of a parameter is a limit. "
        "A penalty (`l2`) bounds the coefficients, but not the intercepts"
    )
