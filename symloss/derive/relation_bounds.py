"""The bounds that follow from a definition's relations."""

from collections.abc import Callable, Sequence

import sympy as sp

Bounds = tuple[float, float]
# So many relations are combined at most, as two are for high - low in low < y < high.
_LONGEST_CHAIN = 3


def gaps_of(relations: Sequence[sp.Basic]) -> list[sp.Expr]:
    """The differences that are never negative."""
    inequalities = (sp.Lt, sp.Le, sp.Gt, sp.Ge)
    return [x.gts - x.lts for x in relations if isinstance(x, inequalities)]


def tightened(
    expression: sp.Expr,
    gaps: Sequence[sp.Expr],
    by_domains: Callable[[sp.Expr], Bounds],
    depth: int = _LONGEST_CHAIN,
) -> Bounds:
    """Bounds from writing the expression as a multiple of a gap, and a rest that has bounds."""
    low, high = by_domains(expression)
    for gap in gaps if depth else ():
        for multiple in _multiples(expression, gap):
            rest = expression - sp.Add(*(multiple * term for term in sp.Add.make_args(gap)))
            others = [x for x in gaps if x is not gap]
            least, most = tightened(rest, others, by_domains, depth - 1)
            low = max(low, least) if by_domains(multiple)[0] >= 0 else low
            high = min(high, most) if by_domains(multiple)[1] <= 0 else high
    return low, high


def _multiples(expression: sp.Expr, gap: sp.Expr) -> set[sp.Expr]:
    """The factors that make a term of the gap one of the expression."""
    parts = [part for part in sp.Add.make_args(gap) if part.free_symbols]
    ratios = ((term / part, part) for term in sp.Add.make_args(expression) for part in parts)
    return {ratio for ratio, part in ratios if not ratio.free_symbols & part.free_symbols}
