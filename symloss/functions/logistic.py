"""The logistic family. At x and -x, all share one e^-|x|, one division and one logarithm."""

# Slopes name functions that are defined further down.
# mypy: disable-error-code="has-type"

from typing import Any

from symloss.functions.exponential import Exponential, saturation
from symloss.functions.logarithmic import log, plus_unit_log1p, unit_log1p_tail
from symloss.functions.registry import function
from symloss.ir import ops
from symloss.ir.graph import Node
from symloss.ir.ops import fma, maximum, minimum, where


def _decay(x: Node) -> Node:
    return Exponential.decaying(x).value


def _scaled_softplus(x: Node) -> Node:
    """softplus(x), over e^x where x is negative, so that it never underflows."""
    decay = _decay(x)
    # More accurate than softplus's own, shorter polynomial, for the sake of the logarithm.
    secant = fma(decay, unit_log1p_tail(decay), 1)
    return where(x < 0, secant, fma(decay, secant, x))


def _exact_sigmoid(x: Any) -> Any:
    return x.exp() / (1 + x.exp()) if x.mid() < 0 else 1 / (1 + (-x).exp())


def _exact_softplus(x: Any) -> Any:
    return x.exp().log1p() if x.mid() < 0 else x + (-x).exp().log1p()


def _exact_deficit(x: Any) -> Any:
    if x.mid() < -8:
        return x.exp() / 2 * (-x.exp()).hypgeom_2f1(1, 2, 3)
    return 1 - (-x).exp() * _exact_softplus(x)


def _exact_log_softplus(x: Any) -> Any:
    return x + (-_exact_deficit(x)).log1p() if x.mid() < -8 else _exact_softplus(x).log()


def _exact_ratio(x: Any) -> Any:
    if x.mid() < -8:
        return _exact_sigmoid(-x) / (1 - _exact_deficit(x))
    return _exact_sigmoid(x) / _exact_softplus(x)


@function(
    slopes=lambda x: [sigmoid(x) * sigmoid(-x)], exact=_exact_sigmoid, error=2, exact_at_zero=True
)
def sigmoid(x: Node) -> Node:
    larger = 1 / (1 + _decay(x))
    if x.op is ops.negative:
        # The two are equal at 0, so x and -x can share one comparison.
        return where(x.args[0] < 0, larger, _decay(x) * larger)
    return where(x < 0, _decay(x) * larger, larger)


@function(slopes=lambda x: [sigmoid(x)], exact=_exact_softplus, error=2)
def softplus(x: Node) -> Node:
    """log(1 + e^x)."""
    return plus_unit_log1p(maximum(x, 0), _decay(x))


@function(
    slopes=lambda x: [softplus_ratio(x)], exact=_exact_log_softplus, error=4, conditioned=True
)
def log_softplus(x: Node) -> Node:
    return minimum(x, 0) + log(_scaled_softplus(x))


@function(
    slopes=lambda x: [-(softplus_ratio(x) ** 2) * softplus_deficit(x)],
    exact=_exact_ratio,
    error=2.5,
)
def softplus_ratio(x: Node) -> Node:
    """sigmoid(x) / softplus(x)."""
    return 1 / (_scaled_softplus(x) * (1 + _decay(x)))


@function(
    slopes=lambda x: [sigmoid(-x) * (softplus(x) - softplus_deficit(x))],
    exact=_exact_deficit,
    error=3.5,
)
def softplus_deficit(x: Node) -> Node:
    """1 - softplus(x) / e^x."""
    decay = _decay(x)
    below = -decay * unit_log1p_tail(decay)
    # With t = e^-|x|, softplus(|x|) is |x| + t (1 - below).
    above = fma(-decay, minimum(saturation(x.type), x), fma(-decay, decay, 1))
    return where(x < 0, below, fma(decay * decay, below, above))
