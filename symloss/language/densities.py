"""The support of `sympy.stats` distributions, which most of their densities leave out.

A density is a plain expression once it is returned, and is soon merged into others. So its support
has to be added in the call, and SymPy's methods are wrapped for as long as a definition runs.
"""

import inspect
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import sympy as sp

from symloss.errors import DefinitionError
from symloss.ir.signature import Domain
from symloss.language.rows import Scalar

Domains = Mapping[sp.Symbol, Domain]

# Where SymPy's `set` is not the support, or cannot be listed for symbolic parameters.
_SUPPORTS: dict[str, Callable[[Any], sp.Set]] = {
    "DavisDistribution": lambda d: sp.Interval(d.mu, sp.oo),
    "FrechetDistribution": lambda d: sp.Interval(d.m, sp.oo),
    "KumaraswamyDistribution": lambda d: sp.Interval(0, 1),
    "VonMisesDistribution": lambda d: sp.Interval(-sp.oo, sp.oo),
    "BetaBinomialDistribution": lambda d: sp.Interval(0, d.n),
    "HypergeometricDistribution": lambda d: sp.Interval(d.low, d.high),
}


def is_loaded() -> bool:
    """Importing `sympy.stats` is slow, so that is left to definitions that use it."""
    return "sympy.stats" in sys.modules


def with_supports(domains: Domains) -> Iterator[tuple[type, str, object]]:
    """Methods whose densities are 0 outside the support, where the domains reach that far."""
    for kind, name, method, fix in _methods() if is_loaded() else ():
        yield kind, name, _wrap(method, fix, domains)


def _methods() -> Iterator[tuple[type, str, Any, Callable[..., sp.Expr]]]:
    """A class, the name of a method, SymPy's function for it, and what corrects its result."""
    from sympy.stats import crv, drv, frv, frv_types

    kinds = [crv.SingleContinuousDistribution, drv.SingleDiscreteDistribution]
    yield kinds[0], "cdf", inspect.unwrap(kinds[0].cdf), _cumulative
    for kind in kinds:
        kinds += kind.__subclasses__()
        # A handmade distribution's is a property, and has its support.
        if inspect.isfunction(pdf := vars(kind).get("pdf")):
            yield from ((kind, x, inspect.unwrap(pdf), _density) for x in ("pdf", "__call__"))
    for kind, fix in (
        (frv_types.BetaBinomialDistribution, _density),
        (frv_types.HypergeometricDistribution, _density),
        (frv_types.DiscreteUniformDistribution, _table),
    ):
        yield from ((kind, x, inspect.unwrap(kind.pmf), fix) for x in ("pmf", "__call__"))
    yield frv.FiniteDensity, "__call__", inspect.unwrap(frv.FiniteDensity.__call__), _table


def _wrap(method: Any, fix: Callable[..., sp.Expr], domains: Domains) -> Callable[..., sp.Expr]:
    thread = threading.get_ident()

    def wrapper(distribution: Any, x: Any, **options: Any) -> sp.Expr:
        result = method(distribution, x, **options)
        if threading.get_ident() != thread:
            return result
        x = sp.sympify(x)
        # SymPy sums and integrates over the support, in a variable of its own.
        is_own = fix is not _cumulative and x.is_Atom and not isinstance(x, Scalar)
        if is_own and sys._getframe(1).f_globals.get("__name__", "").startswith("sympy."):
            return result
        return fix(distribution, x, result, domains)

    wrapper.__wrapped__ = method  # type: ignore[attr-defined]
    return wrapper


def _density(distribution: Any, x: sp.Expr, density: sp.Expr, domains: Domains) -> sp.Expr:
    from sympy.stats.crv import ContinuousDistribution

    if isinstance(density, sp.Piecewise) and density.args[-1].args == (0, True):
        return density
    if not isinstance(distribution, ContinuousDistribution):
        if x.is_number and not x.is_integer:
            return sp.S.Zero
        if not x.is_integer and x.has(Scalar):
            raise DefinitionError(
                f"a {type(distribution).__name__.removesuffix('Distribution')} variable is a whole "
                f"number, but `{x}` need not be one. Declare it sl.Count, or type the formula out"
            )
    return sp.Piecewise((density, sp.And(*_within(distribution, x, domains))), (0, True))


def _cumulative(distribution: Any, x: sp.Expr, share: sp.Expr, domains: Domains) -> sp.Expr:
    above_low, below_high = _within(distribution, x, domains)
    return sp.Piecewise((0, ~above_low), (1, ~below_high), (share, True))


def _table(distribution: Any, x: sp.Expr, found: sp.Expr, domains: Domains) -> sp.Expr:
    """SymPy looks the symbol up among the outcomes, and so finds probability 0."""
    cases = ((share, sp.Eq(x, outcome)) for outcome, share in distribution.dict.items())
    return sp.Piecewise(*cases, (0, True))


def _within(distribution: Any, x: sp.Expr, domains: Domains) -> tuple[Any, Any]:
    """The tests of `x` against each end of the support. One that its domain settles is true."""
    support = _SUPPORTS.get(type(distribution).__name__, lambda d: d.set)(distribution)
    low, high = (support.start, support.end) if support.is_Interval else (support.inf, support.sup)
    low_open, high_open = (getattr(support, end, False) for end in ("left_open", "right_open"))
    domain = domains.get(x, Domain(""))
    return (
        _at_least(x, low, low_open, domain.low, domain.low_open),
        _at_least(-x, -high, high_open, -domain.high, domain.high_open).canonical,
    )


def _at_least(x: sp.Expr, end: sp.Expr, is_open: bool, least: float, excluded: bool) -> Any:
    if end == -sp.oo:
        return sp.true
    if end.is_number and (least > end or (least == float(end) and (excluded or not is_open))):
        return sp.true
    return x > end if is_open else x >= end
