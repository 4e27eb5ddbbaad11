"""What `fit_linear` returns: labelled estimates, their covariance, and the likelihood."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import stdtr, stdtrit

from symloss.errors import InputError
from symloss.integrations.linear.covariance import Covariance
from symloss.integrations.linear.likelihood import LogLikelihood
from symloss.integrations.linear.predictor import Columns, Predictor
from symloss.integrations.linear.problem import Objective, Term
from symloss.integrations.linear.summary import Summary


@dataclass(frozen=True, eq=False)
class Estimates:
    """A number for each term, and their covariance, both before the terms' links."""

    terms: list[Term]
    raw: np.ndarray
    raw_covariance: np.ndarray | None
    # How the covariance was found, or why there is none.
    note: str
    freedom: float = math.inf

    @classmethod
    def of(cls, objective: Objective, x: np.ndarray, covariance: Covariance | str) -> Estimates:
        terms, raw = objective.terms, objective.reported(x)
        if isinstance(covariance, str):
            return cls(terms, raw, None, covariance)
        factor = np.array([objective.reported(column) for column in covariance.factor.T])
        return cls(terms, raw, factor.T @ factor, covariance.method, covariance.freedom)

    def linked(self, raw: np.ndarray) -> np.ndarray:
        return np.array([t.link(x) if t.link else x for t, x in zip(self.terms, raw, strict=True)])

    @property
    def covariance(self) -> np.ndarray | None:
        """By the delta method, which at a minimum gives just the inverse Hessian in the values."""
        if self.raw_covariance is None:
            return None
        pairs = zip(self.terms, self.raw, strict=True)
        slopes = [term.link.derivatives(x)[0] if term.link else 1.0 for term, x in pairs]
        return self.raw_covariance * np.outer(slopes, slopes)

    @property
    def stderr(self) -> np.ndarray | None:
        covariance = self.covariance
        return None if covariance is None else np.sqrt(covariance.diagonal())


@dataclass(frozen=True, eq=False)
class LinearFit:
    """A minimum that has been checked.

    Attributes:
        coef: Shape (p,), or one such row for each score where several are linear in X. Where X is
            a dict, so is this.
        intercept: A number, or one for each score. It is the whole of a constant parameter.
        loss: The summed, weighted loss, without the penalty.
        coef_stderr: Standard errors, or None where they would not be valid, which `stderr_note`
            explains. The same goes for `intercept_stderr`.
    """

    coef: Any
    intercept: Any
    loss: float
    coef_stderr: Any
    intercept_stderr: Any
    _predictor: Predictor = field(repr=False)
    _estimates: Estimates = field(repr=False)
    _likelihood: LogLikelihood = field(repr=False)
    _title: str = field(repr=False)
    # The number of free coefficients, or None where a penalty makes that no measure of the model.
    _size: int | None = field(repr=False)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_weights" in state:
            # Earlier pickles have the public attributes, and what `predict` needs.
            weights = state.pop("_weights")
            columns = Columns(slice(0, weights.shape[1] - 1), state.pop("_columns"))
            state["_predictor"] = Predictor(weights, {None: columns})
        vars(self).update(state)

    @property
    def names(self) -> list[str]:
        """A label for each of `estimates`: by parameter, the intercept and then the columns."""
        return [term.name for term in self._estimates.terms]

    @property
    def estimates(self) -> np.ndarray:
        return self._estimates.linked(self._estimates.raw)

    @property
    def covariance(self) -> np.ndarray | None:
        return self._estimates.covariance

    @property
    def stderr(self) -> np.ndarray | None:
        return self._estimates.stderr

    @property
    def stderr_note(self) -> str:
        """How the standard errors were found, or why there are none."""
        return self._estimates.note

    @property
    def log_likelihood(self) -> float | None:
        """With all its constants. Where it is None, `summary()` says why."""
        outcome = self._likelihood.outcome
        return None if isinstance(outcome, str) else outcome

    @property
    def aic(self) -> float | None:
        if self._size is None or self.log_likelihood is None:
            return None
        return 2 * (self._size - self.log_likelihood)

    def intervals(self, level: float = 0.95) -> np.ndarray | None:
        """Wald intervals, a row for each of `names`. A bounded parameter's lie in its domain."""
        if not 0 < level < 1:
            raise InputError(f"`level` takes a number between 0 and 1, but it is {level}")
        found = self._estimates
        if found.raw_covariance is None:
            return None
        half = stdtrit(found.freedom, (1 + level) / 2) * np.sqrt(found.raw_covariance.diagonal())
        return np.c_[found.linked(found.raw - half), found.linked(found.raw + half)]

    def predict(self, X: Any = None, offset: Any = None) -> np.ndarray:
        """The kernel's predicted arguments: shape (n,), or (n, K) where it takes several."""
        return self._predictor(X, offset)

    def summary(self, level: float = 0.95) -> Summary:
        """A table to print, or to leave as the last line of a notebook's cell."""
        found, intervals, stderr = self._estimates, self.intervals(level), self.stderr
        columns = {"": self.names, "estimate": _figures(self.estimates)}
        if intervals is None or stderr is None:
            errors = f"No standard errors: {found.note}."
        else:
            errors = f"Standard errors: {found.note}."
            with np.errstate(all="ignore"):
                ratios = self.estimates / stderr
            chances = 2 * stdtr(found.freedom, -abs(ratios))
            # For a bounded parameter 0 is an end or outside, so it is no hypothesis to test.
            tests = [
                ("", "") if term.link else (f"{z:.2f}", "<0.001" if p < 0.001 else f"{p:.3f}")
                for term, z, p in zip(found.terms, ratios, chances, strict=True)
            ]
            columns |= {
                "std. error": _figures(stderr),
                "z" if found.freedom == math.inf else "t": [z for z, _ in tests],
                "p": [p for _, p in tests],
                f"{50 * (1 - level):.6g}%": _figures(intervals[:, 0]),
                f"{50 * (1 + level):.6g}%": _figures(intervals[:, 1]),
            }
        rows = [tuple(columns), *zip(*columns.values(), strict=True)]
        return Summary(self._title, rows, [self._likelihood_note(), errors])

    def _likelihood_note(self) -> str:
        if self.log_likelihood is None:
            return f"Loss {self.loss:.6g}. No log-likelihood: {self._likelihood.outcome}."
        aic = "No AIC, since there is a penalty" if self.aic is None else f"AIC {self.aic:.2f}"
        return f"Log-likelihood {self.log_likelihood:.2f}. {aic}."


def _figures(values: np.ndarray) -> list[str]:
    """Four decimals, so that a column lines up, unless they would hide the leading digits."""
    return [f"{x:.4f}" if 1e-3 <= abs(x) < 1e7 or x == 0 else f"{x:.3e}" for x in values]
