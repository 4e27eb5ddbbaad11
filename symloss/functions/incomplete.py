"""Gauss's continued fractions for the incomplete gamma and beta functions.

Each converges in one tail, and a little past the mean. `derive/incomplete.py` chooses the tail, and
makes the distribution functions from these.
"""

from typing import Any

from symloss.functions.continued_fraction import ContinuedFraction, Terms


def _gamma_terms(a: Any, x: Any, is_lower: Any) -> Terms:
    is_upper = 1 - is_lower
    return Terms(
        even=(x, x),
        odd=((is_upper - a) * x, (is_upper - is_lower) * x),
        below=(is_lower * a + is_upper * x, is_lower),
        least_odd=(x,),
    )


def _beta_terms(first: Any, second: Any, odds: Any, is_lower: Any) -> Terms:
    """The upper tail is the lower one with the shapes exchanged, and `odds` inverted already."""
    is_upper = 1 - is_lower
    a, b = is_lower * first + is_upper * second, is_lower * second + is_upper * first
    return Terms(
        even=((a + b) * odds, (a + b + 1) * odds, odds),
        odd=(a * ((1 - b) * odds), (a + 1 - b) * odds, odds),
        below=(a, 1),
        least_odd=(a * odds, odds),
    )


gamma_fraction = ContinuedFraction("gamma_fraction", 1, _gamma_terms).register()
beta_fraction = ContinuedFraction("beta_fraction", 2, _beta_terms).register()
