"""Losses of a residual."""

from typing import Annotated

import sympy as sp

import symloss as sl

Level = Annotated[sl.Real, sl.Interval(0, 1)]


@sl.loss(closed_grad=lambda prediction, target: 2 * (prediction - target))
def mse(prediction: sl.Real, target: sl.Real) -> sp.Expr:
    """Squared error, averaged by default."""
    return (prediction - target) ** 2


@sl.loss(reduction="sum", closed_grad=lambda prediction, target: 2 * (prediction - target))
def sse(prediction: sl.Real, target: sl.Real) -> sp.Expr:
    """Squared error, summed by default."""
    return (prediction - target) ** 2


@sl.loss(closed_grad=lambda prediction, target: sp.sign(prediction - target))
def l1(prediction: sl.Real, target: sl.Real) -> sp.Expr:
    """Absolute error."""
    return abs(prediction - target)


@sl.loss(
    closed_grad=lambda prediction, target, beta: (
        (prediction - target) / sp.Max(beta, abs(prediction - target))
    )
)
def smooth_l1(prediction: sl.Real, target: sl.Real, *, beta: sl.NonNegative = 1.0) -> sp.Expr:
    """Absolute error with its corner rounded off within beta (Girshick, 2015)."""
    r = abs(prediction - target)
    return sp.Piecewise((r**2 / (2 * beta), r < beta), (r - beta / 2, True))


@sl.loss(
    closed_grad=lambda prediction, target, delta: sp.Max(-delta, sp.Min(delta, prediction - target))
)
def huber(prediction: sl.Real, target: sl.Real, *, delta: sl.Positive = 1.0) -> sp.Expr:
    """Quadratic within delta and linear outside (Huber, 1964)."""
    r = abs(prediction - target)
    return sp.Piecewise((r**2 / 2, r < delta), (delta * (r - delta / 2), True))


@sl.loss
def pseudo_huber(prediction: sl.Real, target: sl.Real, *, delta: sl.Positive = 1.0) -> sp.Expr:
    """A smooth Huber loss."""
    return delta**2 * (sp.sqrt(1 + ((prediction - target) / delta) ** 2) - 1)


@sl.loss(closed_grad=lambda prediction, target: sp.tanh(prediction - target))
def log_cosh(prediction: sl.Real, target: sl.Real) -> sp.Expr:
    """Half the squared error near 0, and the absolute error far from it."""
    return sp.log(sp.cosh(prediction - target))


@sl.loss
def pinball(prediction: sl.Real, target: sl.Real, *, level: Level = 0.5) -> sp.Expr:
    """Least at the quantile of the given level (Koenker and Bassett, 1978)."""
    return sp.Max(level * (target - prediction), (1 - level) * (prediction - target))


@sl.loss
def expectile(prediction: sl.Real, target: sl.Real, *, level: Level = 0.5) -> sp.Expr:
    """Least at the expectile of the given level (Newey and Powell, 1987)."""
    weight = sp.Piecewise((level, prediction < target), (1 - level, True))
    return weight * (prediction - target) ** 2
