"""Whether a kernel, with the parameters given, is the negative log of a true distribution."""

from __future__ import annotations

import math

import numpy as np
from scipy.special import gammaln, logsumexp

from symloss.integrations.scores.loss import Samples, ScoreLoss
from symloss.runtime.signature import LABEL, PROBABILITY, Array, Parameter

_LARGEST_COUNT = 20_000


def is_normalised(loss: ScoreLoss, count: int) -> bool:
    """A likelihood is taken at its word at its defaults. Other parameters have to pass a test.

    Summed or integrated over the observation, exp(-loss) must not depend on the scores. Class
    weights and smoothing fail that, and a shape parameter passes. Where the test cannot be made,
    the answer is no.
    """
    if not loss.signature.likelihood:
        return False
    read = [x for x in loss.signature.inputs if isinstance(x, Parameter)]
    if all(_is_default(x, loss.parameters.get(x.name)) for x in read):
        return True
    if len(loss.observed) > 1:
        return False
    outcomes, log_measures = _outcomes(loss.observed[0], count)
    probes = np.random.default_rng(0).uniform(-1, 1, (4, count))
    tables = (np.tile(probe, (len(outcomes), 1)) for probe in probes)
    losses = np.array([loss.value(x, Samples((outcomes,)), reduction="none") for x in tables])
    masses = (logsumexp(log_measure - losses, axis=1) for log_measure in log_measures)
    return any(np.isfinite(mass).all() and np.ptp(mass) < 1e-6 for mass in masses)


def _is_default(parameter: Parameter, value: object) -> bool:
    return value is None or bool(np.all(np.asarray(value) == parameter.default))


def _outcomes(array: Array, count: int) -> tuple[np.ndarray, list[np.ndarray]]:
    """A grid of observations, and its log-weights with each usual term that a loss may drop."""
    domain = array.domain
    if array.vector:
        # Of all rows, only those of class probabilities have a known set of outcomes.
        return np.eye(count), [np.zeros(count)] * (domain == PROBABILITY)
    if domain == LABEL:
        return np.arange(count), [np.zeros(count)]
    if domain.two_valued or domain == PROBABILITY:
        return np.array([domain.low, domain.high], dtype=np.float64), [np.zeros(2)]
    if domain.whole:
        counts = np.arange(max(domain.low, 0), min(domain.high, _LARGEST_COUNT) + 1.0)
        return counts, [np.zeros_like(counts), -gammaln(counts + 1)]
    t = np.linspace(-30, 30, 60_001)
    if domain.low == -math.inf and domain.high == math.inf:
        return np.sinh(t), [np.log(np.cosh(t))]
    if domain.high == math.inf:
        return domain.low + np.exp(t), [t, np.zeros_like(t)]
    return np.array([(max(domain.low, domain.high - 1) + domain.high) / 2]), []
