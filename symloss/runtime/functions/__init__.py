"""The mathematical functions that formulas may call."""

from symloss.runtime.functions.exponential import (
    exp,
    expm1,
    expm1mx,
    exprel,
    exprel_curvature,
    exprel_slope,
    invexpm1,
)
from symloss.runtime.functions.hyperbolic import (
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
from symloss.runtime.functions.logarithmic import (
    log,
    log1mexp,
    log1p,
    log1pmx,
    log1pmx_slope,
    power,
)
from symloss.runtime.functions.logistic import (
    log_softplus,
    sigmoid,
    softplus,
    softplus_deficit,
    softplus_ratio,
)
from symloss.runtime.functions.registry import FUNCTIONS

__all__ = [
    "FUNCTIONS",
    "acosh",
    "asinh",
    "atanh",
    "cosh",
    "exp",
    "expm1",
    "expm1mx",
    "exprel",
    "exprel_curvature",
    "exprel_slope",
    "hypot1",
    "hypot1_slope",
    "invexpm1",
    "log",
    "log1mexp",
    "log1p",
    "log1pmx",
    "log1pmx_slope",
    "log_softplus",
    "logcosh",
    "power",
    "sech",
    "sigmoid",
    "sinh",
    "softplus",
    "softplus_deficit",
    "softplus_ratio",
    "tanh",
]
