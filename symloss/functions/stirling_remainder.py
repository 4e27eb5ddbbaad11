"""The remainder of Stirling's formula (Binet's function) and its slopes, for large arguments."""

# Slopes name functions that are defined further down.
# mypy: disable-error-code="has-type"

import math

from symloss.functions.polynomial import horner
from symloss.functions.registry import function
from symloss.functions.stirling import exact_binet, stirling_term
from symloss.ir.float_types import FORMATS
from symloss.ir.graph import Node
from symloss.ir.ops import where

_FROM = 1024


def _binet(order: int, a: Node) -> Node:
    """Stirling's series, of which each term gains at least 14 bits here."""
    inverse, count = 1 / a, FORMATS[a.type].bits // 14 + 1
    series = horner(inverse * inverse, [stirling_term(order, n) for n in range(1, count + 1)])
    return where(a >= _FROM, series * inverse ** (order + 1), math.nan)


@function(slopes=lambda a: [binet_slope(a)], exact=lambda a: exact_binet(0, a), error=3)
def binet(a: Node) -> Node:
    """What Stirling's formula lacks of loggamma(a). Only Arb has it below 1,024."""
    return _binet(0, a)


@function(slopes=lambda a: [binet_curvature(a)], exact=lambda a: exact_binet(1, a), error=4)
def binet_slope(a: Node) -> Node:
    return _binet(1, a)


@function(
    slopes=lambda a: [sum(stirling_term(3, n) * (1 / a) ** (2 * n + 2) for n in (1, 2, 3))],
    exact=lambda a: exact_binet(2, a),
    error=4,
)
def binet_curvature(a: Node) -> Node:
    return _binet(2, a)
