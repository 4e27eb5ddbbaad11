"""Losses for two classes."""

import sympy as sp

import symloss as sl


def sigmoid(z: sp.Expr) -> sp.Expr:
    return 1 / (1 + sp.exp(-z))


@sl.likelihood(
    closed_value=lambda probability, target: (
        -target * sp.log(probability) - (1 - target) * sp.log(1 - probability)
    ),
    closed_grad=lambda probability, target: (
        (probability - target) / (probability * (1 - probability))
    ),
)
def bce(probability: sl.Probability, target: sl.Probability) -> sp.Expr:
    """Binary cross-entropy of a probability, from the Bernoulli likelihood."""
    return probability**target * (1 - probability) ** (1 - target)


@sl.likelihood(
    closed_value=lambda logit, target, pos_weight: (
        -pos_weight * target * sp.log(sigmoid(logit)) - (1 - target) * sp.log(1 - sigmoid(logit))
    ),
    closed_grad=lambda logit, target, pos_weight: (
        (1 + (pos_weight - 1) * target) * sigmoid(logit) - pos_weight * target
    ),
)
def bce_with_logits(
    logit: sl.Real, target: sl.Probability, *, pos_weight: sl.NonNegative = 1.0
) -> sp.Expr:
    """Binary cross-entropy of a logit, from the Bernoulli likelihood.

    Each positive counts as pos_weight samples.
    """
    p = sigmoid(logit)
    return p ** (pos_weight * target) * (1 - p) ** (1 - target)


@sl.loss(
    closed_grad=lambda logit, target: (
        2 * (sigmoid(logit) - target) * sigmoid(logit) * (1 - sigmoid(logit))
    )
)
def mse_of_sigmoid(logit: sl.Real, target: sl.Probability) -> sp.Expr:
    """Squared error of a sigmoid. Its gradient vanishes where the model is confidently wrong."""
    return (sigmoid(logit) - target) ** 2


@sl.loss
def focal(
    logit: sl.Real,
    label: sl.Binary,
    *,
    gamma: sl.NonNegative = 2.0,
    pos_weight: sl.NonNegative = 1.0,
) -> sp.Expr:
    """Cross-entropy that plays down the easy samples (Lin et al., 2017)."""
    p = sigmoid(logit)
    p_true = label * p + (1 - label) * (1 - p)
    return -(label * pos_weight + 1 - label) * (1 - p_true) ** gamma * sp.log(p_true)


@sl.likelihood
def probit(score: sl.Real, label: sl.Binary) -> sp.Expr:
    """The Bernoulli likelihood, with the normal distribution function as the link."""
    p = (1 + sp.erf(score / sp.sqrt(2))) / 2
    return p**label * (1 - p) ** (1 - label)
