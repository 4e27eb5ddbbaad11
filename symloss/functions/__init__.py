"""The mathematical functions that formulas may call."""

from symloss.functions.bessel import (
    bessel_curvature,
    bessel_gap,
    bessel_ratio,
    bessel_slope,
    log_i0,
    log_i0e,
)
from symloss.functions.exponential import exp, expm1, expm1mx, invexpm1
from symloss.functions.gamma import (
    digamma,
    digamma_diff,
    loggamma,
    loggamma_diff,
    tetragamma,
    trigamma,
    trigamma_diff,
)
from symloss.functions.hyperbolic import (
    acosh,
    asinh,
    atanh,
    cosh,
    hypot1,
    hypot1_slope,
    logcosh,
    sech,
    sinh,
    tanh,
)
from symloss.functions.incomplete import beta_fraction, gamma_fraction
from symloss.functions.logarithmic import (
    log,
    log1mexp,
    log1p,
    log1pmx,
    log1pmx_slope,
    power,
    signed_power,
)
from symloss.functions.logistic import (
    log_softplus,
    sigmoid,
    softplus,
    softplus_deficit,
    softplus_ratio,
)
from symloss.functions.normal import erf, log_ndtr, mills, mills_gap, mills_gap_slope, ndtr
from symloss.functions.polygamma import polygamma
from symloss.functions.registry import FUNCTIONS
from symloss.functions.series import series
from symloss.functions.stirling_remainder import binet, binet_curvature, binet_slope
from symloss.functions.trigonometric import acos, asin, atan, cos, sin, tan

__all__ = [
    "FUNCTIONS",
    "acos",
    "acosh",
    "asin",
    "asinh",
    "atan",
    "atanh",
    "bessel_curvature",
    "bessel_gap",
    "bessel_ratio",
    "bessel_slope",
    "beta_fraction",
    "binet",
    "binet_curvature",
    "binet_slope",
    "cos",
    "cosh",
    "digamma",
    "digamma_diff",
    "erf",
    "exp",
    "expm1",
    "expm1mx",
    "gamma_fraction",
    "hypot1",
    "hypot1_slope",
    "invexpm1",
    "log",
    "log1mexp",
    "log1p",
    "log1pmx",
    "log1pmx_slope",
    "log_i0",
    "log_i0e",
    "log_ndtr",
    "log_softplus",
    "logcosh",
    "loggamma",
    "loggamma_diff",
    "mills",
    "mills_gap",
    "mills_gap_slope",
    "ndtr",
    "polygamma",
    "power",
    "sech",
    "series",
    "sigmoid",
    "signed_power",
    "sin",
    "sinh",
    "softplus",
    "softplus_deficit",
    "softplus_ratio",
    "tan",
    "tanh",
    "tetragamma",
    "trigamma",
    "trigamma_diff",
]
