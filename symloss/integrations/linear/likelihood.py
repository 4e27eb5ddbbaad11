"""The log-likelihood of a fit, with the terms that its kernel leaves out."""

import functools
import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from symloss.integrations.linear.normalised import has_whole_events, is_discrete, is_normalised
from symloss.integrations.scores.loss import Samples, ScoreLoss
from symloss.ir.formula import Formula
from symloss.ir.graph import constant
from symloss.ir.signature import REAL
from symloss.runtime.kernel import Kernel

if TYPE_CHECKING:
    from symloss.language.definition import Definition


class LogLikelihood:
    """It is worked out when first asked for, since the constants need SymPy and a fit does not."""

    def __init__(
        self, source: Any, loss: ScoreLoss, samples: Samples, count: int, value: float
    ) -> None:
        # A copy, because the caller may change its arrays in the meantime.
        self._fit = source, loss, samples[np.arange(len(samples))], count, value

    @functools.cached_property
    def outcome(self) -> float | str:
        """The number, or why there is none."""
        source, loss, samples, count, value = self._fit
        if not loss.signature.likelihood:
            return f"{loss.name} is not a likelihood"
        counted = samples[slice(None) if samples.weight is None else samples.weight > 0]
        if is_discrete(loss, count) and not has_whole_events(counted.unweighted()):
            return f"{loss.name} is a distribution of whole numbers, and the data are not"
        if not is_normalised(loss, counted.unweighted(), count):
            return f"with these parameters, {loss.name} is not known to be a distribution"
        definition = getattr(source, "definition", None) or _catalogued(loss.kernel)
        if definition is None:
            return (
                f"a generated or unpickled kernel lacks the constants of {loss.name}: fit its "
                "decorated definition"
            )
        dropped = _dropped_terms(definition)
        if dropped is not None:
            # No dropped term reads the predictions, which need only be of the right shape.
            scores = np.zeros((len(counted), count))
            value += ScoreLoss.value(loss.through(dropped, {}), scores, counted)
        return -float(value) if math.isfinite(value) else "its constant terms are not finite"

    def __getstate__(self) -> dict[str, Any]:
        return {"outcome": self.outcome}


def _catalogued(kernel: Kernel) -> Definition | None:
    """The definition from which a kernel of symloss's own was generated."""
    import symloss_kernels
    from symloss import catalog

    name = kernel.signature.name
    if name in catalog.__all__ and getattr(symloss_kernels, name).fingerprint == kernel.fingerprint:
        return getattr(catalog, name).definition
    return None


@functools.lru_cache(maxsize=64)
def _dropped_terms(definition: Definition) -> Kernel | None:
    """A kernel whose value is what the derivation dropped, if that is anything."""
    from symloss.derive.derivation import derive, translated
    from symloss.derive.lowering.expressions import Lowering

    derivation = derive(definition)
    if derivation.dropped == 0:
        return None
    signature = definition.signature
    arrays = [replace(x, domain=REAL) if x.name in signature.wrt else x for x in signature.arrays]
    value = Lowering(derivation)(translated(derivation.dropped, derivation.facts))
    derivatives = [constant(0)] * (3 * len(signature.wrt))
    nodes = [value, *derivatives, constant(1)]
    return Kernel(Formula.from_nodes(replace(signature, arrays=tuple(arrays)), nodes))
