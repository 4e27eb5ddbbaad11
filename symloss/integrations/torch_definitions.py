"""The losses that the PyTorch drop-ins need beyond the catalogue.

They are generated into `symloss_kernels`, and live outside the `torch` package so that generating
them needs no PyTorch. Those named `_both` are also differentiated in the target. Unlike the
catalogue, PyTorch allows weights of either sign.
"""

import sympy as sp

import symloss as sl
from symloss.catalog.binary import sigmoid
from symloss.catalog.multiclass import smoothed, softmax, weight_of_label

LOG_FLOOR = -100
VARIANCE_FLOOR = sp.Rational(1, 10**12)


def _clamped_bce(probability: sp.Expr, held: sp.Expr, target: sp.Expr) -> sp.Expr:
    """`held` is the probability again, but is not differentiated.

    Next to 0 and 1, BCELoss has the value of the clamped logarithms but the slope of a squared
    error, so that its gradient neither overflows nor vanishes.
    """
    exact = -target * sp.log(probability) - (1 - target) * sp.log(1 - probability)
    logs = sp.Max(sp.log(held), LOG_FLOOR), sp.Max(sp.log(1 - held), LOG_FLOOR)
    clamped = -target * logs[0] - (1 - target) * logs[1]
    rise_of_square = (probability - held) * (probability + held - 2 * target)
    saturated = clamped + rise_of_square / (2 * VARIANCE_FLOOR)
    return sp.Piecewise((saturated, held * (1 - held) < VARIANCE_FLOOR), (exact, True))


def _bce_with_logits(logit: sp.Expr, target: sp.Expr, pos_weight: sp.Expr) -> sp.Expr:
    p = sigmoid(logit)
    return -pos_weight * target * sp.log(p) - (1 - target) * sp.log(1 - p)


@sl.loss
def torch_bce(
    input: sl.Probability, held: sl.Probability, target: sl.Probability, weight: sl.Real
) -> sp.Expr:
    """Binary cross-entropy with the clamps of PyTorch's BCELoss. Pass the input again as held."""
    return weight * _clamped_bce(input, held, target)


@sl.loss(wrt=("input", "target"))
def torch_bce_both(
    input: sl.Probability, held: sl.Probability, target: sl.Probability, weight: sl.Real
) -> sp.Expr:
    """Binary cross-entropy with the clamps of PyTorch's BCELoss. Pass the input again as held."""
    return weight * _clamped_bce(input, held, target)


@sl.loss
def torch_bce_with_logits(
    input: sl.Real, target: sl.Probability, weight: sl.Real, pos_weight: sl.Real
) -> sp.Expr:
    """Binary cross-entropy of a logit, with both weights given for each element."""
    return weight * _bce_with_logits(input, target, pos_weight)


@sl.loss(wrt=("input", "target"))
def torch_bce_with_logits_both(
    input: sl.Real, target: sl.Probability, weight: sl.Real, pos_weight: sl.Real
) -> sp.Expr:
    """Binary cross-entropy of a logit, with both weights given for each element."""
    return weight * _bce_with_logits(input, target, pos_weight)


@sl.loss(mean_weight=weight_of_label)
def torch_nll(
    input: sl.Vector[sl.Real],
    label: sl.Label,
    *,
    class_weight: sl.Vector[sl.Real] = 1.0,
    ignore_index: sl.IgnoredLabel = None,
) -> sp.Expr:
    """Minus the log-probability of the label, with class weights of either sign."""
    return -sl.pick(class_weight * input, label)


@sl.loss(mean_weight=weight_of_label)
def torch_cross_entropy(
    input: sl.Vector[sl.Real],
    label: sl.Label,
    *,
    class_weight: sl.Vector[sl.Real] = 1.0,
    ignore_index: sl.IgnoredLabel = None,
) -> sp.Expr:
    """Cross-entropy of logits against a class label, with class weights of either sign."""
    return -sl.pick(class_weight, label) * sp.log(sl.pick(softmax(input), label))


# A definition of its own, as terms of both signs need a guard, which makes a call on a GPU wait.
@sl.loss(mean_weight=weight_of_label)
def torch_smoothed_cross_entropy(
    input: sl.Vector[sl.Real],
    label: sl.Label,
    *,
    class_weight: sl.Vector[sl.Real] = 1.0,
    label_smoothing: sl.Probability = 0.0,
    ignore_index: sl.IgnoredLabel = None,
) -> sp.Expr:
    """Cross-entropy of logits against a smoothed label, with class weights of either sign."""
    log_p = sp.log(softmax(input))
    observed = (1 - label_smoothing) * sl.pick(class_weight, label) * sl.pick(log_p, label)
    return -observed - label_smoothing / sl.size(input) * sl.sum(class_weight * log_p)


@sl.loss
def torch_soft_cross_entropy(
    input: sl.Vector[sl.Real],
    target: sl.Vector[sl.Probability],
    *,
    class_weight: sl.Vector[sl.Real] = 1.0,
    label_smoothing: sl.Probability = 0.0,
) -> sp.Expr:
    """Cross-entropy of logits against class probabilities, with class weights of either sign."""
    return -sl.sum(smoothed(target, class_weight, label_smoothing) * sp.log(softmax(input)))


@sl.loss(wrt=("input", "target"))
def torch_soft_cross_entropy_both(
    input: sl.Vector[sl.Real],
    target: sl.Vector[sl.Probability],
    *,
    class_weight: sl.Vector[sl.Real] = 1.0,
    label_smoothing: sl.Probability = 0.0,
) -> sp.Expr:
    """Cross-entropy of logits against class probabilities."""
    return -sl.sum(smoothed(target, class_weight, label_smoothing) * sp.log(softmax(input)))


@sl.loss
def torch_kl_div(input: sl.Real, target: sl.NonNegative) -> sp.Expr:
    """One term of the Kullback-Leibler divergence. The input is a logarithm."""
    return target * (sp.log(target) - input)


@sl.loss(wrt=("input", "target"))
def torch_kl_div_both(input: sl.Real, target: sl.NonNegative) -> sp.Expr:
    """One term of the Kullback-Leibler divergence. A target of 0 has gradient 0."""
    return sp.Piecewise((target * (sp.log(target) - input), target > 0), (0, True))


@sl.loss
def torch_log_kl_div(input: sl.Real, target: sl.Real) -> sp.Expr:
    """One term of the Kullback-Leibler divergence. Input and target are logarithms."""
    return sp.exp(target) * (target - input)


@sl.loss(wrt=("input", "target"))
def torch_log_kl_div_both(input: sl.Real, target: sl.Real) -> sp.Expr:
    """One term of the Kullback-Leibler divergence. Input and target are logarithms."""
    return sp.exp(target) * (target - input)


@sl.loss
def torch_soft_margin(input: sl.Real, label: sl.Sign) -> sp.Expr:
    """The logistic loss of a label that is -1 or +1."""
    return sp.log(1 + sp.exp(-label * input))


@sl.loss
def torch_multi_margin(
    input: sl.Vector[sl.Real],
    label: sl.Label,
    *,
    margin: sl.Real = 1.0,
    squared: sl.Binary = 0,
    class_weight: sl.Vector[sl.Real] = 1.0,
) -> sp.Expr:
    """The mean hinge, or its square, between the label's score and each of the others."""
    gap = margin - sl.pick(input, label) + input
    hinge = sp.Piecewise((0, gap <= 0), (gap**2, squared > 0), (gap, True))
    return sl.pick(class_weight, label) * sl.sum((1 - sl.one_hot(label)) * hinge) / sl.size(input)


@sl.loss
def torch_multilabel_margin(input: sl.Vector[sl.Real], count: sl.Vector[sl.Count]) -> sp.Expr:
    """The hinge between each label, as often as it is listed, and each class that is not."""
    j = sl.Index()
    gap = 1 - input + input[j]
    hinges = sl.sum(gap, over=j, where=sp.Eq(count[j], 0) & (gap > 0))
    return sl.sum(count * hinges, where=count > 0) / sl.size(input)


@sl.loss(wrt=("input", "var"))
def torch_gaussian_nll(
    input: sl.Real,
    target: sl.Real,
    var: sl.NonNegative,
    held: sl.NonNegative,
    *,
    eps: sl.NonNegative = 1e-6,
    is_full: sl.Binary = 0,
) -> sp.Expr:
    """Normal noise of a variance that is raised to eps, yet keeps its slope. Pass var as held."""
    variance = sp.Piecewise((var - held + eps, held < eps), (var, True))
    return (sp.log(variance) + (input - target) ** 2 / variance + is_full * sp.log(2 * sp.pi)) / 2


def _stirling(count: sp.Expr, is_full: sp.Expr) -> sp.Expr:
    """What PyTorch takes for the logarithm of a factorial."""
    approximation = count * sp.log(count) - count + sp.log(2 * sp.pi * count) / 2
    return sp.Piecewise((approximation, (is_full > 0) & (count > 1)), (0, True))


@sl.loss(wrt=("input", "target"))
def torch_poisson_nll_both(
    input: sl.NonNegative,
    target: sl.NonNegative,
    *,
    eps: sl.NonNegative = 1e-8,
    is_full: sl.Binary = 0,
) -> sp.Expr:
    """The Poisson loss of a mean."""
    return input - target * sp.log(input + eps) + _stirling(target, is_full)


@sl.loss(wrt=("input", "target"))
def torch_log_poisson_nll_both(
    input: sl.Real, target: sl.NonNegative, *, is_full: sl.Binary = 0
) -> sp.Expr:
    """The Poisson loss of the logarithm of a mean."""
    return sp.exp(input) - target * input + _stirling(target, is_full)
