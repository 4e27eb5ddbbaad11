"""Many line searches at once, and those that find each sample's own minimum."""

from collections.abc import Callable

import numpy as np

from symloss.errors import InputError
from symloss.integrations.scores.loss import Samples, ScoreLoss

_EXPANSIONS = 60
_HALVINGS = 100
_NOTHING = 1e-6
# A slope that has fallen to this share of itself is about to underflow, not to change sign.
_FADED = 1e-100


def line_minima(
    slopes: Callable[[np.ndarray], np.ndarray],
    first: np.ndarray,
    guess: float | np.ndarray,
    precision: float,
    name: str,
) -> np.ndarray:
    """For each line, the shortest step after which the loss stops falling.

    It is infinite where the loss only levels off. `slopes` gives the slopes after some steps,
    `first` holds those before any, and `guess` is about the size of a step. Each step that is tried
    lies within the bracket that the earlier ones left, until its line is solved.
    """
    direction, nothing = np.where(first > 0, -1.0, 1.0), _NOTHING * guess
    near, far = np.zeros(len(first)), np.where(first != 0, np.inf, 0)
    last, unsolved = np.ones(len(first)), first != 0
    for turn in range(1, _EXPANSIONS + _HALVINGS):
        if not unsolved.any():
            break
        trial = np.where(far == np.inf, np.maximum(guess, 4 * near), (near + far) / 2)
        found = slopes(direction * trial * unsolved)
        with np.errstate(all="ignore"):
            share = found / first
        falls = unsolved & (share > 0)
        near, last = np.where(falls, trial, near), np.where(falls, share, last)
        far = np.where(unsolved ^ falls, trial, far)
        # A line that starts on a kink has a slope but no step.
        far[far < nothing] = 0
        unsolved = np.where(far == np.inf, turn < _EXPANSIONS, far - near > precision * far)
        unsolved &= last > _FADED
    if np.any(np.isinf(far) & (last > 0.5)):
        raise InputError(f"{name} falls without end, so boosting would never settle")
    return direction * np.where(last > _FADED, far, np.inf)


def sample_minima(
    loss: ScoreLoss, scores: np.ndarray, samples: Samples, guess: float, precision: float
) -> np.ndarray:
    """The step from each sample's one score to its own minimum."""

    def slopes(steps: np.ndarray) -> np.ndarray:
        return loss.gradient(scores + steps[:, None], samples)[:, 0]

    return line_minima(slopes, slopes(np.zeros(len(samples))), guess, precision, loss.name)
