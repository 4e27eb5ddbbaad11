"""`fit_linear`: from the arguments to a minimum, and from that to a result."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from symloss.calls.conversion import as_array
from symloss.errors import ConvergenceError, InputError
from symloss.integrations._optional import as_kernel
from symloss.integrations.linear import newton
from symloss.integrations.linear.covariance import (
    Covariance,
    ModelCovariance,
    sandwich,
)
from symloss.integrations.linear.likelihood import LogLikelihood
from symloss.integrations.linear.objective import LinearObjective
from symloss.integrations.linear.options import cluster_numbers, given_start
from symloss.integrations.linear.pilot import solve_tall
from symloss.integrations.linear.problem import NoCovariance, Objective, Point
from symloss.integrations.linear.result import Estimates, LinearFit
from symloss.integrations.linear.smoothing import solve_smoothed
from symloss.integrations.scores.frames import require_same_rows

# Beyond this many coefficients the Hessian is never formed.
MAX_DENSE = 2000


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
    groups: Any = None,
    tol: float = 1e-8,
    stderr: bool | Literal["sandwich"] = True,
    clusters: Any = None,
    start: Any = None,
    **loss_parameters: Any,
) -> LinearFit:
    """Minimise the summed loss of `X @ coef + intercept + offset`, plus `l2 / 2 * sum(coef**2)`.

    Args:
        kernel: A generated kernel or a decorated loss, of raw scores.
        X: Shape (n, p): an array, a DataFrame or a SciPy sparse matrix. Or a dict of those by
            predicted parameter, or None to fit only constants.
        y: The observations; a tuple where the kernel has several arrays of them.
        sample_weight: How many times each sample counts.
        offset: Shape (n,), for the first predicted parameter, or (n, K).
        l2: The penalty, which spares the intercept. It is LogisticRegression's `alpha`.
        fit_intercept: Whether the scores that are linear in X have an intercept.
        linear: The predicted parameters that are linear in X, in the kernel's order; by default
            the first. The others are constants.
        groups: For a loss of rows, such as Cox's, the id of each sample's row: its stratum.
        tol: The error that may be left in the scores, as a share of their typical size.
        stderr: True for those of the loss's own model, "sandwich" for robust ones, or False, which
            spares a tall design the full Hessian.
        clusters: An id for each sample. The errors are then the sandwich's over clusters.
        start: A dict with values for some of the result's `names`, a value for each of them, or
            an earlier fit.
        **loss_parameters: The kernel's own parameters. The value of a learned one is its start.

    Raises:
        SingularDesignError, SeparationError, ConvergenceError: There is no fit to return.
    """
    if not 0 < tol < 1:
        raise InputError(f"`tol` takes a number between 0 and 1, but it is {tol}")
    if not (stderr == "sandwich" if isinstance(stderr, str) else stderr in (True, False)):
        raise InputError(f'`stderr` takes True, False or "sandwich", but it is {stderr!r}')
    own = {parameter.name for parameter in as_kernel(kernel).signature.parameters}
    if "start" in own and start is not None:
        loss_parameters["start"], start = start, None
    if "clusters" in own and clusters is not None:
        loss_parameters["clusters"], clusters = clusters, None
    objective = LinearObjective(
        kernel,
        X,
        y,
        sample_weight=sample_weight,
        offset=offset,
        l2=l2,
        fit_intercept=fit_intercept,
        linear=linear,
        groups=groups,
        **loss_parameters,
    )
    samples = objective.samples
    is_counted = (
        np.ones(len(samples), bool)
        if sample_weight is None
        else as_array("sample_weight", sample_weight) > 0
    )
    if clusters is not None:
        if not stderr:
            raise InputError("`clusters` changes only the standard errors, but `stderr` is False")
        require_same_rows(objective.arguments | {"clusters": clusters})
        stderr, clusters = "sandwich", cluster_numbers(clusters, is_counted)
    given = None if start is None else given_start(start, objective.terms)
    model = ModelCovariance(objective) if stderr and stderr != "sandwich" else None
    needs_hessian = model.needs_hessian if model else bool(stderr) and not l2
    point = _minimum(objective, given, tol, hessian=needs_hessian)

    units = int(is_counted.sum())
    covariance: Covariance | str = "`stderr` is False"
    try:
        if model:
            covariance = model.at(point)
        elif stderr:
            covariance = sandwich(objective, point, units, objective.independent_units(clusters))
    except NoCovariance as reason:
        covariance = str(reason)
    estimates = Estimates.of(objective, point.x, covariance)
    errors = estimates.stderr
    loss = float(point.value - objective.penalty @ point.x**2 / 2)
    title = f"{objective.name}, fitted to {units:,} samples"
    if samples.weight is not None:
        title += f" of total weight {samples.weight.sum(dtype=np.float64):,.8g}"
    coef, intercept = objective.unpack(point.x)
    coef_stderr, intercept_stderr = (None, None) if errors is None else objective.split(errors)
    return LinearFit(
        coef,
        intercept,
        loss,
        coef_stderr,
        intercept_stderr,
        objective.predictor(point.x),
        estimates,
        LogLikelihood(objective.loss, samples, objective.count, loss),
        title,
        None if objective.penalty.any() else objective.size,
    )


def _minimum(objective: Objective, given: np.ndarray | None, tol: float, *, hessian: bool) -> Point:
    # A pilot and smoothing need a sum over independent samples. The rest takes any objective.
    by_sample = objective if isinstance(objective, LinearObjective) else None
    if objective.size <= MAX_DENSE:
        point = solve_tall(by_sample, given, tol, hessian=hessian) if by_sample else None
        if point is None:
            starts = objective.starts(given)
            point = newton.best_minimum(objective, starts, tol)
        if point is None and by_sample and not by_sample.loss.is_grouped:
            point = solve_smoothed(by_sample, starts[0])
    elif objective.penalty.any():
        point = newton.solve_wide(objective, objective.starts(given)[0], tol)
    else:
        raise InputError(
            f"{objective.size} coefficients are too many to test for a singular design or "
            f"separation: beyond {MAX_DENSE}, give a penalty with `l2`"
        )
    if point is None:
        raise ConvergenceError(
            f"the fit of {objective.name} did not converge. The loss may have no minimum on "
            "these data, or kinks in several scores. Try another `start`; LinearObjective gives "
            "the same problem to any optimiser"
        )
    return point
