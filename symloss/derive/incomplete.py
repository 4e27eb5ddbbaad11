"""The logarithms of the gamma and beta distribution functions, as primitives.

A continued fraction gives the *near* tail: that on the side of the position where it converges.
The other tail is its complement. Both are taken in logarithms throughout, so neither underflows.

Each partial derivative is a primitive too. Those in the position are taken in its logarithm, in
which the near tail's slope is the ratio of the density to the tail, and has a closed derivative.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import sympy as sp
from sympy import log

from symloss.derive import primitives as p
from symloss.derive.kinks import Where
from symloss.functions.continued_fraction import ContinuedFraction, raised
from symloss.functions.incomplete import beta_fraction, gamma_fraction
from symloss.functions.taylor import Index
from symloss.language.primitive import new_primitive
from symloss.language.rows import RealFunction, Scalar

# How far past the mean the lower tail's fraction serves. Near 0 the upper tail's would be slow.
# Irrational, so that no input ties with a border, where balls could not tell the side.
_LEAD, _OTHER_LEAD = sp.sqrt(5), sp.sqrt(6)
# No argument of a definition has these names.
_A, _B, _X = (Scalar(f"[{name}]", real=True) for name in "abx")


def _primitive_of(fraction: ContinuedFraction) -> Any:
    """Its derivatives get theirs too, since its slopes name them."""
    value, *_ = (p.for_bodies(fraction.name_of(x), fraction.shapes + 2) for x in fraction.indices())
    return value


_gamma_fraction, _beta_fraction = map(_primitive_of, (gamma_fraction, beta_fraction))


class Derivative(RealFunction):
    """Of a call in one of its arguments, for a meaning that has no closed form."""


class _NearTail(NamedTuple):
    """At the placeholders."""

    shapes: tuple[sp.Symbol, ...]
    is_lower: sp.Basic
    # The position is at the end of its range, so the tail is empty.
    is_empty: sp.Basic
    # The density of the position's logarithm is scale * exp(log_height), and the tail that over
    # scale * ratio. The scale takes out what vanishes with a shape.
    scale: sp.Expr
    log_height: sp.Expr
    ratio: sp.Expr
    # How fast the ratio's logarithm grows towards the tail's end.
    gap: sp.Expr

    def derivative(self, index: Index) -> sp.Expr:
        """Of the tail's logarithm."""
        slope = self.scale * self.ratio
        in_position = (
            self.log_height - log(self.ratio),
            Where(self.is_lower, 1, -1) * slope,
            -slope * self.gap,
        )
        result = in_position[index[-1]]
        for shape, order in zip(self.shapes, index, strict=False):
            for _ in range(order):
                result = result.diff(shape)
        return result

    def of_complement(self, index: Index) -> sp.Expr:
        zero = (0,) * len(index)
        logarithm = self.derivative(zero)
        if index == zero:
            return Where(self.is_empty, 0, p.log1mexp(-logarithm))
        # The near tail over the other.
        odds, result = p.invexpm1(-logarithm), self.derivative(index)
        if sum(index) == 2:
            first, second = (raised(zero, i) for i, n in enumerate(index) for _ in range(n))
            result += (1 + odds) * self.derivative(first) * self.derivative(second)
        return Where(self.is_empty, 0, -odds * result)


@functools.cache
def _gamma_tail() -> _NearTail:
    a, x = _A, _X
    is_lower = x < a + _LEAD
    s = _gamma_fraction(a, x, Where(is_lower, 1, 0))
    return _NearTail(
        shapes=(a,),
        is_lower=is_lower,
        is_empty=sp.Eq(x, 0),
        scale=a,
        log_height=a * log(x) - x - p.loggamma(a + 1),
        ratio=Where(is_lower, 1 - x / (a + 1 + s), (1 + (1 - a) / (x + s)) * x / a),
        gap=Where(is_lower, x * (1 + s) / (a + 1 + s), 1 + (a - 1) * s / (x + s)),
    )


@functools.cache
def _beta_tail() -> _NearTail:
    """The upper tail is the lower one with the shapes exchanged and the odds inverted."""
    is_lower = (_A + _LEAD) / (_B + _OTHER_LEAD) > _X
    a, b, odds = Where(is_lower, _A, _B), Where(is_lower, _B, _A), Where(is_lower, _X, 1 / _X)
    s = _beta_fraction(_A, _B, odds, Where(is_lower, 1, 0))
    # 1 / (a B(a, b)), in which no two large terms meet.
    rises = _A * _LEAD < _B
    large, small = Where(rises, _B, _A), Where(rises, _A, _B)
    log_constant = p.loggamma_diff(large, small) - p.loggamma(small + 1)
    log_constant += Where(is_lower, Where(rises, 0, log(_B / _A)), Where(rises, log(_A / _B), 0))
    return _NearTail(
        shapes=(_A, _B),
        is_lower=is_lower,
        is_empty=sp.Eq(odds, 0),
        scale=a,
        log_height=log_constant - a * p.log1p(1 / odds) - b * p.log1p(odds),
        ratio=(1 + (1 - b) * odds / (a + 1 + s)) / (1 + odds),
        gap=odds / (1 + odds) * (1 + (b - 1) * (1 + s) / (a + 1 + s)),
    )


def _log_tail(
    name: str,
    meaning: Callable[..., sp.Expr],
    near: Callable[[], _NearTail],
    arity: int,
    lower: bool,
) -> Any:
    """The primitive for the logarithm of a tail. Those of its derivatives are made when needed."""

    @functools.cache
    def form(index: Index) -> sp.Expr:
        cases = near().derivative(index), near().of_complement(index)
        return Where(near().is_lower, *(cases if lower else cases[::-1]))

    def at(expression: sp.Expr, args: Sequence[sp.Expr]) -> sp.Expr:
        return expression.xreplace(dict(zip((*near().shapes, _X), args, strict=True)))

    @functools.cache
    def member(index: Index) -> Any:
        def slopes(*args: sp.Expr) -> list[sp.Expr]:
            *in_shapes, in_position = (member(raised(index, i))(*args) for i in range(arity))
            return [*in_shapes, in_position / args[-1]]

        def written_out(*args: sp.Expr) -> sp.Expr:
            place = max(i for i, order in enumerate(index) if order)
            before = member(tuple(n - (i == place) for i, n in enumerate(index)))
            slope = Derivative(before(*args), args[place])
            return args[-1] * slope if index[-1] else slope

        suffix = "".join(x * n for x, n in zip("ab"[: arity - 1] + "t", index, strict=True))
        return new_primitive(
            f"{name}_{suffix}" if suffix else name,
            written_out if suffix else meaning,
            slopes,
            lambda *args: at(form(index), args),
            (-math.inf, math.inf if suffix else 0),
            # With a notation of its own, a report does not write it out.
            latex=rf"\mathrm{{{name.replace('_', r'\_')}}}_{{{suffix}}}" if suffix else None,
            arity=arity,
        )

    return member((0,) * arity)


log_gamma_cdf = _log_tail(
    "log_gamma_cdf", lambda a, x: log(sp.lowergamma(a, x) / sp.gamma(a)), _gamma_tail, 2, True
)
log_gamma_sf = _log_tail(
    "log_gamma_sf", lambda a, x: log(sp.uppergamma(a, x) / sp.gamma(a)), _gamma_tail, 2, False
)
# At the odds x / (1 - x), which keep their digits at both ends.
log_beta_cdf = _log_tail(
    "log_beta_cdf",
    lambda a, b, odds: log(sp.betainc_regularized(a, b, 0, odds / (1 + odds))),
    _beta_tail,
    3,
    True,
)
LOG_TAILS = (log_gamma_cdf, log_gamma_sf, log_beta_cdf)


def beta_mass(a: sp.Expr, b: sp.Expr, low: sp.Expr, high: sp.Expr) -> sp.Expr:
    """The beta distribution's probability of an interval."""

    def odds(x: sp.Expr) -> sp.Expr:
        # For Student's n / (n + t²), the complement cancels on paper.
        above, below = sp.fraction(x)
        return above / (below - above)

    def below(x: sp.Expr) -> sp.Expr:
        return x if x in (0, 1) else sp.exp(log_beta_cdf(a, b, odds(x)))

    if high == 1 and low not in (0, 1):
        return sp.exp(log_beta_cdf(b, a, 1 / odds(low)))
    return below(high) - below(low)
