"""What a loss's scores stand for, which decides who can read them without a link."""

import numpy as np

from symloss.integrations.scores.loss import PROBED_ROWS, Samples, ScoreLoss, spread_rows

# Far enough for a sigmoid's tail, and not as far as losses clip their probabilities.
_TAIL = 12.0


def predicts_label(loss: ScoreLoss, samples: Samples, count: int) -> bool:
    """Whether the one score is on the label's scale: most labels are near their own best score."""
    if count > 1 or samples.arrays[0].ndim > 1 or loss.is_grouped:
        return False
    few = _distinct(samples)
    label = few.arrays[0].astype(np.float64)[:, None]
    near = abs(label) / 4 + few.fine_length()
    below, above = loss.gradient(label - near, few), loss.gradient(label + near, few)
    return bool(np.mean((below <= 0) & (above >= 0)) > 0.5)


def predicts_class(loss: ScoreLoss, samples: Samples, count: int) -> bool:
    """Whether the largest score names the class, or the sign does where there is just one."""
    if count > 1 or loss.is_grouped:
        return loss.has_classes
    few = _distinct(samples)
    gradient = loss.gradient(np.zeros((len(few), 1)), few)
    return bool(gradient.min() < 0 < gradient.max())


def predicts_logits(loss: ScoreLoss, samples: Samples, count: int) -> bool:
    """Whether the loss reads its scores through a sigmoid or a softmax.

    Then, far on a sample's wrong side, its curvature falls by a factor of e per unit of score.
    That of a probit, a margin or a scaled logit does not.
    """
    if not predicts_class(loss, samples, count):
        return False
    if count > 1 and not loss.is_shift_invariant(samples, count):
        return False
    few = _distinct(samples)
    gradient = loss.gradient(np.zeros((len(few), count)), few)
    wrong = np.sign(gradient) if count == 1 else -np.eye(count)[gradient.argmin(axis=1)]
    near, far = (
        abs(loss.gradient_and_diagonal(wrong * x, few)[1] * wrong).sum() for x in (_TAIL, _TAIL + 1)
    )
    return bool(2 * far < near < 3.5 * far)


def _distinct(samples: Samples) -> Samples:
    """A few samples with different labels, so that a rare class counts like a common one."""
    labels = samples.arrays[0]
    rows = np.unique(labels, return_index=True)[1] if labels.ndim == 1 else np.arange(len(labels))
    return samples[rows[spread_rows(len(rows), PROBED_ROWS)]].unweighted()
