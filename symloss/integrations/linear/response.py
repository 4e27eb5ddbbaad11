"""From a model's first score to the scale of its observations, found from the loss's slopes."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit, logit

from symloss.integrations.scores.loss import Samples, ScoreLoss
from symloss.passes.validation import contains

_PROBES = np.array([0.2, 0.4, 0.9, 1, 2, 3, 7])
_NEAR = 1e-6
# Each link with its inverse.
_LINKS = ((np.positive, np.positive), (np.log, np.exp), (logit, expit))


def inverse_link(loss: ScoreLoss, constants: np.ndarray) -> Callable[..., np.ndarray] | None:
    """The function that takes a first score to the observation whose loss is least there.

    `constants` has a value for each score. It is None where no usual link fits.
    """
    if loss.has_classes or loss.learned_vector or len(loss.observed) > 1 or loss.observed[0].vector:
        return None
    domain = loss.observed[0].domain

    def slopes(first: np.ndarray | float, observed: np.ndarray) -> np.ndarray:
        scores = np.tile(constants, (len(observed), 1))
        scores[:, 0] = first
        return loss.gradient(scores, Samples((observed,)))[:, 0]

    for link, inverse in _LINKS:
        with np.errstate(all="ignore"):
            observed = _PROBES[contains(domain, _PROBES) & np.isfinite(link(_PROBES))]
        if len(observed) < 2:
            continue
        below, above = (slopes(link(observed) + step, observed) for step in (-_NEAR, _NEAR))
        if not np.all((below <= 0) & (above >= 0) & (below < above)):
            continue
        if len(constants) == 1 or link is np.positive:
            return inverse
        # Another parameter may move the mean too, as a share of zeros does, unless the slope is
        # affine in the observation.
        observed = np.r_[0, observed] if contains(domain, np.zeros(1)).all() else observed
        rates = np.diff(slopes(0.0, observed)) / np.diff(observed)
        return inverse if np.allclose(rates, rates[0], rtol=1e-8, atol=0) else None
    return None
