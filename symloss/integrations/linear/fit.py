"""`fit_linear` and its result."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from symloss.errors import ConvergenceError, InputError
from symloss.integrations.linear import newton
from symloss.integrations.linear.covariance import ModelCovariance
from symloss.integrations.linear.design import as_matrix
from symloss.integrations.linear.objective import LinearObjective, Point
from symloss.integrations.linear.pilot import solve_tall
from symloss.integrations.linear.smoothing import solve_smoothed

# Beyond this many coefficients the Hessian is never formed.
MAX_DENSE = 2000


@dataclass(frozen=True, eq=False)
class LinearFit:
    """A minimum that has been checked.

    Attributes:
        coef: Shape (p,), or one such row for each score where several are linear in X.
        intercept: A number, or one for each score. It is the whole of a constant parameter.
        loss: The summed, weighted loss, without the penalty.
        coef_stderr: Standard errors under the loss's own model, with an estimated dispersion where
            that leaves it open, or None where they would not be valid. The same goes for
            `intercept_stderr`.
    """

    coef: np.ndarray
    intercept: Any
    loss: float
    coef_stderr: np.ndarray | None
    intercept_stderr: Any
    _weights: np.ndarray = field(repr=False)
    _columns: list[Any] = field(repr=False)

    def predict(self, X: Any) -> np.ndarray:
        """Raw scores without any offset: shape (n,), or (n, K) where the loss takes several."""
        if self._columns and _column_names(X) not in ([], self._columns):
            raise InputError(f"`X` has the columns {_column_names(X)}, but the fit {self._columns}")
        matrix, coef = as_matrix(X), self._weights[:, :-1]
        if matrix.shape[1] != coef.shape[1]:
            raise InputError(f"`X` has {matrix.shape[1]} columns, but the fit has {coef.shape[1]}")
        scores = matrix @ coef.T + self._weights[:, -1]
        return scores[:, 0] if len(coef) == 1 else scores


def fit_linear(
    kernel: Any,
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    offset: Any = None,
    l2: float = 0.0,
    fit_intercept: bool = True,
    linear: str | Sequence[str] | None = None,
    tol: float = 1e-8,
    stderr: bool = True,
    **loss_parameters: Any,
) -> LinearFit:
    """Minimise the summed loss of `X @ coef + intercept + offset`, plus `l2 / 2 * sum(coef**2)`.

    Args:
        kernel: A generated kernel or a decorated loss, of raw scores.
        X: Shape (n, p): an array, a DataFrame or a SciPy sparse matrix.
        y: The observations; a tuple where the kernel has several arrays of them.
        sample_weight: How many times each sample counts.
        offset: Shape (n,), for the first predicted parameter, or (n, K).
        l2: The penalty, which spares the intercept. It is 1 / C of scikit-learn.
        fit_intercept: Whether the scores that are linear in X have an intercept.
        linear: The predicted parameters that are linear in X, in the kernel's order; by default
            the first. The others are constants.
        tol: The error that may be left in the scores, as a share of their typical size.
        stderr: False spares a tall design the full Hessian that standard errors need.
        **loss_parameters: The kernel's own parameters.

    Raises:
        SingularDesignError, SeparationError, ConvergenceError: There is no fit to return.
    """
    if not 0 < tol < 1:
        raise InputError(f"`tol` takes a number between 0 and 1, but it is {tol}")
    objective = LinearObjective(
        kernel,
        X,
        y,
        sample_weight=sample_weight,
        offset=offset,
        l2=l2,
        fit_intercept=fit_intercept,
        linear=linear,
        **loss_parameters,
    )
    covariance = ModelCovariance(objective) if stderr else None
    point = _minimum(objective, tol, hessian=covariance is not None and covariance.needs_hessian)
    loss = point.value - objective.penalty @ point.x**2 / 2
    weights = objective.uncentred(point.x)
    errors: tuple[Any, Any] = None, None
    if covariance and (factor := covariance.factor(point)) is not None:
        variance = sum(objective.uncentred(x) ** 2 for x in factor.T)
        errors = objective.split(np.sqrt(variance))
    return LinearFit(*objective.split(weights), float(loss), *errors, weights, _column_names(X))


def _column_names(X: Any) -> list[Any]:
    return list(getattr(X, "columns", ()))


def _minimum(objective: LinearObjective, tol: float, *, hessian: bool) -> Point:
    if objective.size <= MAX_DENSE:
        point = (
            solve_tall(objective, tol, hessian=hessian)
            or newton.solve(objective, tol)
            or solve_smoothed(objective)
        )
    elif objective.l2:
        point = newton.solve_wide(objective, tol)
    else:
        raise InputError(
            f"{objective.size} coefficients are too many to test for a singular design or "
            f"separation: beyond {MAX_DENSE}, give a penalty with `l2`"
        )
    if point is None:
        raise ConvergenceError(
            f"the fit of {objective.loss.name} did not converge. The loss may have no minimum on "
            "these data, or kinks in several scores; LinearObjective gives the same problem to "
            "any optimiser"
        )
    return point
