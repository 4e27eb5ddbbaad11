"""Reports on several losses at once. All their mathematics is derived; only the prose is typed."""

import sympy as sp

import symloss as sl
from symloss.catalog.binary import bce, bce_with_logits, mse_of_sigmoid
from symloss.catalog.distributions import gaussian, laplace
from symloss.catalog.multiclass import cross_entropy
from symloss.catalog.regression import l1, mse, smooth_l1

__all__ = ["bce_as_cross_entropy", "coin", "noise_and_outliers", "sigmoid_with_mse_or_bce"]


@sl.likelihood
def binomial(probability: sl.Probability, heads: sl.Count, tails: sl.Count) -> sp.Expr:
    """So many heads and tails, in any order."""
    return sp.binomial(heads + tails, heads) * probability**heads * (1 - probability) ** tails


coin = sl.Comparison(
    "coin",
    [bce, binomial],
    """A coin: three heads in ten tosses

    Which probability of heads explains three heads in ten tosses best? Each toss can be a sample,
    with target 1 for heads, or the whole experiment can be one sample of a binomial distribution.
    """,
    data={"target": [1, 1, 1, 0, 0, 0, 0, 0, 0, 0], "heads": [3], "tails": [7]},
)

bce_as_cross_entropy = sl.Comparison(
    "bce_as_cross_entropy",
    [bce_with_logits, cross_entropy],
    """Binary cross-entropy is cross-entropy with two classes

    One loss comes from the Bernoulli likelihood of a single logit, and the other from the
    categorical likelihood of a logit for each class.
    """,
)

noise_and_outliers = sl.Comparison(
    "noise_and_outliers",
    [mse, l1, smooth_l1, gaussian, laplace],
    """Squared and absolute error: noise models and outliers

    To choose a loss is to choose a model of the noise. An outlier is a target far from the
    prediction, so the tails of the gradient say how hard it pulls on a fit. In the data fitted
    below, 20 is one.
    """,
    data={"target": [1, 2, 3, 4, 20]},
)

sigmoid_with_mse_or_bce = sl.Comparison(
    "sigmoid_with_mse_or_bce",
    [mse_of_sigmoid, bce_with_logits],
    """After a sigmoid: squared error or cross-entropy?

    A model is confidently wrong where its logit is far below 0 and the target is 1, or the other
    way round. It learns from such a sample only as fast as the gradient there allows.
    """,
)
