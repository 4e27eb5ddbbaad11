"""Whether a kernel, with the parameters given, is the negative log of a true distribution."""

import math

import numpy as np
from scipy.special import gammaln, logsumexp

from symloss.integrations.scores.loss import Samples, ScoreLoss
from symloss.ir.signature import LABEL, NON_NEGATIVE, PROBABILITY, Array, Parameter
from symloss.passes.validation import contains

# Observations, and their log-weights with each of the usual terms that a loss may have dropped.
Grid = tuple[np.ndarray, list[np.ndarray]]

_LARGEST_COUNT = 1000


def is_normalised(loss: ScoreLoss, samples: Samples, count: int) -> bool:
    """A likelihood is taken at its word at its defaults. Other parameters have to pass a test.

    Summed or integrated over the observation, exp(-loss) must not depend on the scores. Class
    weights and smoothing fail that, and a shape parameter passes. Where the test cannot be made,
    the answer is no. A distribution over whole numbers also needs data that it could have made.
    """
    if not loss.signature.likelihood:
        return False
    if is_discrete(loss, count):
        return has_whole_events(samples)
    read = [x for x in loss.signature.inputs if isinstance(x, Parameter)]
    if all(_is_default(x, loss.parameters.get(x.name)) for x in read):
        return True
    return _has_grid(loss) and _has_one_mass(loss, count, _continuous(loss.observed[0]))


def is_discrete(loss: ScoreLoss, count: int) -> bool:
    """Whether the loss is a likelihood that sums to 1 over counts or classes."""
    if not (loss.signature.likelihood and _has_grid(loss)):
        return False
    return _has_one_mass(loss, count, _discrete(loss.observed[0], count))


def _has_grid(loss: ScoreLoss) -> bool:
    """Whether one sample's outcomes can be listed, and tried at any scores."""
    return len(loss.observed) == 1 and not (loss.is_grouped or loss.learned_vector)


def has_whole_events(samples: Samples) -> bool:
    """Rates and proportions are whole numbers of events once they are weighted."""
    events = samples.arrays[0].T * (1.0 if samples.weight is None else samples.weight)
    return np.allclose(events, np.rint(events), rtol=1e-6, atol=0)


def _has_one_mass(loss: ScoreLoss, count: int, grid: Grid | None) -> bool:
    if grid is None:
        return False
    outcomes, log_measures = grid
    probes = np.random.default_rng(0).uniform(-1, 1, (4, count))
    tables = (np.tile(probe, (len(outcomes), 1)) for probe in probes)
    losses = np.array([loss.value(x, Samples((outcomes,)), reduction="none") for x in tables])
    with np.errstate(all="ignore"):
        masses = [logsumexp(log_measure - losses, axis=1) for log_measure in log_measures]
    return any(np.isfinite(mass).all() and np.ptp(mass) < 1e-6 for mass in masses)


def _is_default(parameter: Parameter, value: object) -> bool:
    return value is None or bool(np.all(np.asarray(value) == parameter.default))


def _discrete(array: Array, count: int) -> Grid | None:
    domain = array.domain
    if array.vector:
        return (np.eye(count), [np.zeros(count)]) if domain == PROBABILITY else None
    if domain == LABEL:
        return np.arange(count), [np.zeros(count)]
    if domain.two_valued or domain == PROBABILITY:
        return np.array([domain.low, domain.high], dtype=np.float64), [np.zeros(2)]
    if domain.low < 0 or not (domain.whole or domain == NON_NEGATIVE):
        return None
    counts = np.arange(_LARGEST_COUNT + 1.0)
    counts = counts[contains(domain, counts)]
    return counts, [np.zeros_like(counts), -gammaln(counts + 1)]


def _continuous(array: Array) -> Grid | None:
    domain, t = array.domain, np.linspace(-30, 30, 60_001)
    if array.vector or domain.whole or domain.high < math.inf:
        return None
    if domain.low == -math.inf:
        return np.sinh(t), [np.log(np.cosh(t))]
    return domain.low + max(1, abs(domain.low)) * np.exp(t), [t, np.zeros_like(t)]
