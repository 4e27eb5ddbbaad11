"""Likelihoods of counts, positive amounts, real values and survival times."""

from typing import Annotated

import sympy as sp

import symloss as sl


@sl.likelihood(
    closed_value=lambda log_mean, target: sp.exp(log_mean) - target * log_mean,
    closed_grad=lambda log_mean, target: sp.exp(log_mean) - target,
)
def poisson(log_mean: sl.Real, target: sl.NonNegative) -> sp.Expr:
    """The Poisson likelihood with a log link."""
    mean = sp.exp(log_mean)
    return mean**target * sp.exp(-mean) / sp.factorial(target)


@sl.likelihood(
    closed_value=lambda log_mean, target: log_mean + target * sp.exp(-log_mean),
    closed_grad=lambda log_mean, target: 1 - target * sp.exp(-log_mean),
)
def gamma(log_mean: sl.Real, target: sl.Positive) -> sp.Expr:
    """The gamma likelihood with a log link, at shape 1. Every shape has the same best mean."""
    mean = sp.exp(log_mean)
    return sp.exp(-target / mean) / mean


@sl.loss(
    closed_grad=lambda log_mean, target, power: (
        (sp.exp(log_mean) - target) * sp.exp((1 - power) * log_mean)
    )
)
def tweedie(
    log_mean: sl.Real,
    target: sl.NonNegative,
    *,
    power: Annotated[sl.Real, sl.Interval(1, 2)] = 1.5,
) -> sp.Expr:
    """Half the Tweedie deviance, less its constant: poisson at power 1, and gamma at 2."""
    mean = sp.exp(log_mean)

    def integral(exponent: sp.Expr) -> sp.Expr:
        return sp.Piecewise((log_mean, sp.Eq(exponent, 0)), (mean**exponent / exponent, True))

    return integral(2 - power) - target * integral(1 - power)


@sl.likelihood(wrt=("log_mean", "log_size"))
def negative_binomial(log_mean: sl.Real, log_size: sl.Real, count: sl.Count) -> sp.Expr:
    """Overdispersed counts, with variance mean + mean² / size."""
    mean, size = sp.exp(log_mean), sp.exp(log_size)
    ways = sp.gamma(count + size) / (sp.gamma(size) * sp.factorial(count))
    return ways * (size / (size + mean)) ** size * (mean / (size + mean)) ** count


@sl.likelihood(
    wrt=("location", "log_scale"),
    closed_value=lambda location, log_scale, target: (
        log_scale + (target - location) ** 2 * sp.exp(-2 * log_scale) / 2
    ),
)
def gaussian(location: sl.Real, log_scale: sl.Real, target: sl.Real) -> sp.Expr:
    """Normal noise of a predicted scale."""
    scale = sp.exp(log_scale)
    return sp.exp(-((target - location) ** 2) / (2 * scale**2)) / (scale * sp.sqrt(2 * sp.pi))


@sl.likelihood(
    wrt=("location", "log_scale"),
    closed_value=lambda location, log_scale, target: (
        log_scale + abs(target - location) * sp.exp(-log_scale)
    ),
)
def laplace(location: sl.Real, log_scale: sl.Real, target: sl.Real) -> sp.Expr:
    """Laplace noise of a predicted scale."""
    scale = sp.exp(log_scale)
    return sp.exp(-abs(target - location) / scale) / (2 * scale)


@sl.likelihood(wrt=("location", "log_scale"))
def student_t(
    location: sl.Real, log_scale: sl.Real, target: sl.Real, *, df: sl.Positive = 4.0
) -> sp.Expr:
    """Heavy-tailed noise of a predicted scale, with df degrees of freedom."""
    scale = sp.exp(log_scale)
    height = sp.gamma((df + 1) / 2) / (sp.gamma(df / 2) * sp.sqrt(df * sp.pi) * scale)
    return height * (1 + ((target - location) / scale) ** 2 / df) ** (-(df + 1) / 2)


@sl.likelihood(wrt=("log_scale", "log_shape"))
def weibull_aft(
    log_scale: sl.Real, log_shape: sl.Real, time: sl.Positive, event: sl.Binary
) -> sp.Expr:
    """A Weibull survival time, which is right-censored where no event was observed."""
    scale, shape = sp.exp(log_scale), sp.exp(log_shape)
    hazard = shape / scale * (time / scale) ** (shape - 1)
    return hazard**event * sp.exp(-((time / scale) ** shape))


@sl.likelihood(wrt=("location", "log_concentration"))
def von_mises(location: sl.Real, log_concentration: sl.Real, target: sl.Real) -> sp.Expr:
    """An angle in radians, around a predicted direction with a predicted concentration."""
    concentration = sp.exp(log_concentration)
    height = 1 / (2 * sp.pi * sp.besseli(0, concentration))
    return height * sp.exp(concentration * sp.cos(target - location))
