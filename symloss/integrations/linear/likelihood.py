"""The log-likelihood of a fit, with the terms that its kernel leaves out."""

import functools
import math
from typing import Any

import numpy as np

from symloss.integrations.linear.normalised import has_whole_events, is_discrete, is_normalised
from symloss.integrations.scores.loss import Samples, ScoreLoss
from symloss.ir.graph import Type, is_constant
from symloss.ir.methods import METHODS
from symloss.runtime.kernel import Kernel


class LogLikelihood:
    """It is worked out when first asked for, since the constants take a kernel of their own."""

    def __init__(self, loss: ScoreLoss, samples: Samples, count: int, value: float) -> None:
        # A copy, because the caller may change its arrays in the meantime.
        self._fit = loss, samples[np.arange(len(samples))], count, value

    @functools.cached_property
    def outcome(self) -> float | str:
        """The number, or why there is none."""
        loss, samples, count, value = self._fit
        if not loss.signature.likelihood:
            return f"{loss.name} is not a likelihood"
        counted = samples[slice(None) if samples.weight is None else samples.weight > 0]
        if is_discrete(loss, count) and not has_whole_events(counted.unweighted()):
            return f"{loss.name} is a distribution of whole numbers, and the data are not"
        if not is_normalised(loss, counted.unweighted(), count):
            return f"with these parameters, {loss.name} is not known to be a distribution"
        formula = loss.kernel.formula_for(METHODS["value"], Type.FLOAT64)
        if formula.dropped is None:
            return (
                f"{loss.name} was stored by an earlier symloss, without its constant terms: fit "
                "its definition, or a kernel that is generated anew"
            )
        if not is_constant(formula.dropped, 0):
            # No dropped term reads the predictions, which need only be of the right shape.
            scores = np.zeros((len(counted), count))
            terms = loss.through(Kernel(formula.of_dropped()), {})
            value += ScoreLoss.value(terms, scores, counted)
        return -float(value) if math.isfinite(value) else "its constant terms are not finite"

    def __getstate__(self) -> dict[str, Any]:
        return {"outcome": self.outcome}
