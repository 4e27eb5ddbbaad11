"""Losses for K classes."""

import sympy as sp

import symloss as sl


def softmax(logits: sp.Expr) -> sp.Expr:
    return sp.exp(logits) / sl.sum(sp.exp(logits))


def weight_of_label(label: sp.Expr, class_weight: sp.Expr) -> sp.Expr:
    return sl.pick(class_weight, label)


def smoothed(target: sp.Expr, class_weight: sp.Expr, smoothing: sp.Expr) -> sp.Expr:
    """How many observations of each class a sample stands for."""
    return class_weight * ((1 - smoothing) * target + smoothing / sl.size(target))


def _softmax_gradient(logits: sp.Expr, counts: sp.Expr) -> sp.Expr:
    return softmax(logits) * sl.sum(counts) - counts


@sl.likelihood(
    closed_value=lambda probabilities, target: -sl.sum(target * sp.log(probabilities)),
    closed_grad=lambda probabilities, target: -target / probabilities,
)
def cross_entropy_of_probs(
    probabilities: sl.Vector[sl.Probability], target: sl.Vector[sl.Probability]
) -> sp.Expr:
    """Cross-entropy of probabilities, from the categorical likelihood."""
    return sl.prod(probabilities**target)


@sl.likelihood(
    closed_grad=lambda logits, target, class_weight, label_smoothing: _softmax_gradient(
        logits, smoothed(target, class_weight, label_smoothing)
    )
)
def soft_cross_entropy(
    logits: sl.Vector[sl.Real],
    target: sl.Vector[sl.Probability],
    *,
    class_weight: sl.Vector[sl.NonNegative] = 1.0,
    label_smoothing: sl.Probability = 0.0,
) -> sp.Expr:
    """Cross-entropy of logits against class probabilities, from the categorical likelihood."""
    return sl.prod(softmax(logits) ** smoothed(target, class_weight, label_smoothing))


@sl.likelihood(
    mean_weight=weight_of_label,
    closed_grad=lambda logits, label, class_weight, label_smoothing: _softmax_gradient(
        logits, smoothed(sl.one_hot(label), class_weight, label_smoothing)
    ),
)
def cross_entropy(
    logits: sl.Vector[sl.Real],
    label: sl.Label,
    *,
    class_weight: sl.Vector[sl.NonNegative] = 1.0,
    label_smoothing: sl.Probability = 0.0,
    ignore_index: sl.IgnoredLabel = None,
) -> sp.Expr:
    """Cross-entropy of logits against a class label, from the categorical likelihood.

    Smoothing moves a share of each observation from its label to all classes alike.
    """
    p = softmax(logits)
    observed = sl.pick(p, label) ** ((1 - label_smoothing) * sl.pick(class_weight, label))
    return observed * sl.prod(p**class_weight) ** (label_smoothing / sl.size(logits))


@sl.loss(
    mean_weight=weight_of_label,
    closed_grad=lambda label, class_weight: -class_weight * sl.one_hot(label),
)
def nll(
    log_probabilities: sl.Vector[sl.Real],
    label: sl.Label,
    *,
    class_weight: sl.Vector[sl.NonNegative] = 1.0,
    ignore_index: sl.IgnoredLabel = None,
) -> sp.Expr:
    """Minus the log-probability of the label."""
    return -sl.pick(class_weight * log_probabilities, label)


@sl.loss(closed_grad=lambda p: -p)
def kl_div(log_q: sl.Vector[sl.LogProbability], p: sl.Vector[sl.Probability]) -> sp.Expr:
    """The Kullback-Leibler divergence of q from p. The mean is over rows."""
    return sl.sum(p * (sp.log(p) - log_q))


@sl.loss
def distillation(
    student: sl.Vector[sl.Real], teacher: sl.Vector[sl.Real], *, temperature: sl.Positive = 2.0
) -> sp.Expr:
    """The divergence of a student's softened logits from a teacher's (Hinton et al., 2015)."""
    p, q = softmax(teacher / temperature), softmax(student / temperature)
    return temperature**2 * sl.sum(p * (sp.log(p) - sp.log(q)))


@sl.loss
def softmax_focal(
    logits: sl.Vector[sl.Real], label: sl.Label, *, gamma: sl.NonNegative = 2.0
) -> sp.Expr:
    """Focal loss for K classes (Lin et al., 2017)."""
    p_true = sl.pick(softmax(logits), label)
    return -((1 - p_true) ** gamma) * sp.log(p_true)


@sl.loss
def dice(
    probabilities: sl.Vector[sl.Probability],
    target: sl.Vector[sl.Probability],
    *,
    smooth: sl.NonNegative = 1.0,
) -> sp.Expr:
    """One minus the smoothed Dice overlap of two masks."""
    overlap = 2 * sl.sum(probabilities * target) + smooth
    return 1 - overlap / (sl.sum(probabilities) + sl.sum(target) + smooth)
