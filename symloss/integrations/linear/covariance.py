"""The covariance of the coefficients: that of the loss's own model, or the sandwich."""

import math
from typing import Any, NamedTuple

import numpy as np

from symloss.integrations.linear.design import weighted_gram
from symloss.integrations.linear.diagnosis import Spectrum
from symloss.integrations.linear.normalised import has_whole_events, is_discrete, is_normalised
from symloss.integrations.linear.objective import LinearObjective
from symloss.integrations.linear.problem import NoCovariance, Objective, Point
from symloss.integrations.scores.loss import Samples, ScoreLoss, spread_rows

_FEW = 256
_USE_SANDWICH = ': give `stderr="sandwich"` for errors that need no model'


class Covariance(NamedTuple):
    # F such that F Fᵀ is the covariance of `x`.
    factor: np.ndarray
    method: str
    # Of Student's t, for tests and intervals.
    freedom: float = math.inf


def require_smooth_minimum(objective: Objective, minimum: Point) -> None:
    if objective.penalty.any():
        raise NoCovariance("the penalty `l2` biases the estimates, so intervals would not cover")
    if minimum.at_kink:
        raise NoCovariance("the minimum is at a kink, where the loss has no Hessian")


def sandwich(
    objective: Objective, minimum: Point, units: int, clusters: np.ndarray | None
) -> Covariance:
    """H⁻¹ (Σ g gᵀ) H⁻¹ over `units` independent samples, or over clusters of them."""
    require_smooth_minimum(objective, minimum)
    if units <= objective.size:
        raise NoCovariance("there are no more samples than coefficients")
    root = _inverse_root(_hessian(objective, minimum))
    values, vectors = np.linalg.eigh(
        root.T @ objective.gradient_products(minimum.x, clusters) @ root
    )
    factor = root @ vectors * np.sqrt(np.fmax(values, 0))
    if clusters is None:
        return Covariance(factor, "sandwich")
    count = int(clusters.max()) + 1
    correction = count / (count - 1) * (units - 1) / (units - objective.size)
    return Covariance(factor * np.sqrt(correction), f"sandwich over {count:,} clusters", count - 1)


class ModelCovariance:
    """The inverse information, times a dispersion where the loss leaves that open.

    A loss of one score and one amount may be an exponential family's, whose best coefficients are
    the same at any dispersion. Such a loss says nothing of the noise, even if it is normalised.
    """

    def __init__(self, objective: LinearObjective) -> None:
        self.objective = objective
        loss, samples, count = objective.loss, objective.samples, objective.count
        self.are_counted = samples.weight is None or np.all(samples.weight % 1 == 0)
        applies = bool(self.are_counted) and not objective.penalty.any()
        of_amounts = applies and _takes_amounts(loss) and not is_discrete(loss, count)
        is_row = loss.observed[0].vector
        self.may_lack_dispersion = of_amounts and count == 1 and not is_row
        # K scores for K amounts leave no room for a dispersion, and it is estimated only for one.
        if of_amounts and is_row:
            applies = loss.observed[0].domain.low >= 0 and has_whole_events(samples)
        self.is_likelihood = applies and is_normalised(loss, samples, count)

    @property
    def needs_hessian(self) -> bool:
        """Whether the fit should end on a Hessian, which costs less than one taken afterwards."""
        return self.is_likelihood and not self.may_lack_dispersion

    def at(self, minimum: Point) -> Covariance:
        objective = self.objective
        require_smooth_minimum(objective, minimum)
        if not self.are_counted:
            raise NoCovariance(f"a weight is not a whole number of samples{_USE_SANDWICH}")
        if self.may_lack_dispersion:
            scores, samples = objective.score_changes(minimum.x), objective.samples
            scores = scores if objective.offset is None else scores + objective.offset
            rows = slice(None) if samples.weight is None else np.flatnonzero(samples.weight)
            if family := _exponential_family(objective.loss, scores[rows], samples.arrays[0][rows]):
                return self._with_dispersion(rows, *family)
        if self.is_likelihood:
            return Covariance(_inverse_root(_hessian(objective, minimum)), "inverse Hessian")
        if not objective.loss.signature.likelihood:
            raise NoCovariance(f"{objective.name} is not a likelihood{_USE_SANDWICH}")
        raise NoCovariance(
            f"with these parameters, {objective.name} is not known to be the whole distribution "
            f"of such data{_USE_SANDWICH}"
        )

    def _with_dispersion(
        self, rows: Any, slopes: np.ndarray, information: np.ndarray
    ) -> Covariance:
        """Pearson's estimate, and the expected information, as in any generalised linear model."""
        objective = self.objective
        weight = objective.samples.weight
        weight = np.ones(len(slopes)) if weight is None else weight[rows].astype(np.float64)
        freedom = weight.sum() - objective.size
        if freedom <= 0 or not np.all(information > 0):
            raise NoCovariance(
                "the dispersion cannot be estimated: `y` is constant, or there are no more "
                "samples than coefficients"
            )
        dispersion = weight @ (slopes / np.sqrt(information)) ** 2 / freedom
        weighted = np.zeros(objective.design.length)
        weighted[rows] = weight * information
        (gram,) = objective.design.total(lambda part, block: [weighted_gram(block, weighted[part])])
        (free,) = objective.free
        factor = np.sqrt(dispersion) * _inverse_root(gram[np.ix_(free, free)])
        return Covariance(factor, f"expected information, dispersion {dispersion:.4g}", freedom)


def _takes_amounts(loss: ScoreLoss) -> bool:
    """Whether the one observation is continuous, with room for any variance."""
    domain = loss.observed[0].domain
    is_single = len(loss.observed) == 1 and not loss.is_grouped
    return is_single and not domain.whole and domain.high - domain.low == math.inf


def _exponential_family(
    loss: ScoreLoss, scores: np.ndarray, observed: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """Each sample's slope and expected curvature, or None if the loss is of no such family.

    There slope and curvature are both affine in one statistic of the observation, such as y or
    log y. So as the observation varies they stay on a line, whose height where the slope has its
    mean of 0 is the mean curvature. If the observations do not vary, that height is NaN.
    """
    # A few samples rule out most losses.
    few = spread_rows(len(observed), _FEW)
    if len(few) < len(observed) and _exponential_family(loss, scores[few], observed[few]) is None:
        return None

    def derivatives(values: Any) -> tuple[np.ndarray, np.ndarray]:
        samples = Samples((np.broadcast_to(values, observed.shape),))
        slope, curvature = loss.gradient_and_diagonal(scores, samples)
        return slope[:, 0], curvature[:, 0]

    low, high = float(observed.min()), float(observed.max())
    (left, at_left), (right, at_right), own = map(derivatives, (low, high, observed))
    with np.errstate(all="ignore"):

        def terms(slope: Any) -> tuple[np.ndarray, np.ndarray]:
            span = right - left
            return (right - slope) / span * at_left, (slope - left) / span * at_right

        for slope, curvature in (own, derivatives(low + (high - low) / 3)):
            a, b = terms(slope)
            # Slopes that nearly agree fix the line to fewer digits.
            conditioning = (abs(left) + abs(right)) / abs(right - left)
            allowed = 1e-9 * conditioning * (abs(at_left) + abs(at_right))
            if np.any(abs(a + b - curvature) > allowed):
                return None
        return own[0], np.add(*terms(0.0))


def _hessian(objective: Objective, minimum: Point) -> np.ndarray:
    has_one = minimum.hessian is not None
    return (minimum if has_one else objective.at(minimum.x, hessian=True)).hessian


def _inverse_root(information: np.ndarray) -> np.ndarray:
    spectrum = Spectrum(information)
    if not spectrum.is_positive:
        raise NoCovariance("the information matrix is singular at the minimum")
    return spectrum.whitening
