"""What the solvers, the diagnoses and the standard errors ask of a model."""

from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from symloss.integrations.linear.bounded import Link


class NoCovariance(Exception):
    """Its text says why there are no standard errors."""


@dataclass(frozen=True)
class Point:
    """The objective at `x`. `hessian` is None unless it was asked for."""

    x: np.ndarray
    value: float
    gradient: np.ndarray
    hessian: Any
    scores: np.ndarray
    at_kink: bool = False
    # The gradient in the scores, which is kept only where the loss couples the samples.
    slopes: Any = None

    @property
    def is_finite(self) -> bool:
        parts = (self.value, self.gradient, 0 if self.hessian is None else self.hessian)
        return all(np.isfinite(part).all() for part in parts)

    def after(self, step: np.ndarray) -> Point:
        """The point after a last Newton step, so short that the quadratic model is exact."""
        value = self.value + self.gradient @ step / 2
        return replace(self, x=self.x + step, value=value, gradient=np.zeros_like(step))


@dataclass(frozen=True)
class Term:
    """One estimate of a result."""

    name: str
    # What it multiplies, as an error names it.
    column: str
    # From the real number that is fitted to the value that is reported, if that is bounded.
    link: Link | None = None
    # Another name that `start` may call it by.
    alias: str | None = None


class Objective(Protocol):
    """A loss of scores that are linear in a vector `x`, plus `penalty @ x**2 / 2`."""

    name: str
    size: int
    penalty: np.ndarray
    terms: list[Term]
    # Whether the loss has several parameters, of which one might undo another.
    may_confound: bool

    def starts(self, given: np.ndarray | None = None) -> list[np.ndarray]:
        """Points to search from, best first. `given` is like `reported(x)`, with NaN for gaps."""

    def at(self, x: np.ndarray, *, hessian: bool = False) -> Point:
        """Outside the loss's support the point is not finite."""

    def hessp(self, x: np.ndarray, vector: np.ndarray) -> np.ndarray: ...

    def reported(self, x: np.ndarray) -> np.ndarray:
        """A number for each of `terms`, before its link. It is linear in `x`."""

    def score_changes(self, step: np.ndarray) -> np.ndarray:
        """What a step in `x` adds to `Point.scores`."""

    def score_units(self, point: Point) -> np.ndarray:
        """A typical sample's own Newton step, which stands for the size of a score near 0."""

    def flat_scores(self, point: Point) -> np.ndarray:
        """The columns of the scores in which no sample has any curvature."""

    def gram(self) -> np.ndarray:
        """G such that `step @ G @ step` is the weighted sum of squares of `score_changes(step)`."""

    def gradient_products(self, x: np.ndarray, clusters: np.ndarray | None = None) -> np.ndarray:
        """Σ g gᵀ over the gradients of the samples, or of clusters that are numbered from 0."""

    def require_finite(self) -> None:
        """Name an entry of the data that is not finite. It is asked only after a failure."""
