"""Where a formula has a value.

A derivative can be finite where the loss is not: 1 / (1 + u) has a value below -1, and
log(1 + u) has none. So every output of a kernel is NaN wherever this condition fails.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import sympy as sp

from symloss.derive import primitives as p
from symloss.derive.facts import Bounds, Facts
from symloss.derive.incomplete import LOG_TAILS
from symloss.derive.kinks import Length, Where
from symloss.derive.quotients import quotient
from symloss.derive.terms import base_and_power
from symloss.language.pairs import AtJ, OverJ, SumOverJ, at_j
from symloss.language.primitive import Primitive, UserPrimitive
from symloss.language.rows import ClassLabel, K, Pick, RowFunction, RowSum, is_vector

_ABOVE_0: Bounds = (0, math.inf)
_ABOVE_MINUS_1: Bounds = (-1, math.inf)
_UNIT: Bounds = (-1, 1)
# For each function, the quantity that must lie in a range, and that range.
_RANGES: dict[Any, tuple[Callable[..., sp.Expr], Bounds]] = {
    **dict.fromkeys((sp.log, p.log1mexp, p.loggamma, *p.POLYGAMMAS), (lambda u: u, _ABOVE_0)),
    **dict.fromkeys((p.power, p.powm1), (lambda base, _: base, _ABOVE_0)),
    **dict.fromkeys((p.log1p, p.log1pmx), (lambda u: u, _ABOVE_MINUS_1)),
    **dict.fromkeys((p.asin, p.acos, p.atanh), (lambda u: u, _UNIT)),
    p.log1p_scaled: (lambda r, d: r + sp.exp(-d), _ABOVE_0),
    **dict.fromkeys(LOG_TAILS, (lambda *args: args[-1], _ABOVE_0)),
    p.acosh: (lambda u: u, (1, math.inf)),
    p.loggamma_diff: (lambda a, _: a, _ABOVE_0),
    quotient("log1p"): (sp.Mul, _ABOVE_MINUS_1),
    **dict.fromkeys((quotient("asin"), quotient("atanh")), (sp.Mul, _UNIT)),
}


def support(expression: sp.Expr, facts: Facts) -> sp.Basic:
    """The condition, as far as the domains do not prove it."""

    @functools.cache
    def of(node: Any) -> Any:
        if node is sp.nan:
            return sp.false
        if isinstance(node, Where):
            test, if_true, if_false = node.args
            return sp.And(of(test), _either(test, of(if_true), of(if_false)))
        if isinstance(node, Primitive) and type(node) not in _RANGES and type(node).body:
            # A user's body may well cover less than the meaning, which the checks then report.
            return (
                sp.And(*map(of, node.args))
                if isinstance(node, UserPrimitive)
                else of(node.written_out())
            )
        inner = sp.And(*map(of, node.args))
        if isinstance(node, AtJ):
            return at_j(inner)
        if isinstance(node, OverJ):
            term, condition = node.args
            return sp.Eq(SumOverJ(1, ~of(condition) | condition & ~of(term)), 0)
        if isinstance(node, Pick):
            picked = sp.Eq(Pick(Where(inner, 0, 1), node.args[1]), 0) if is_vector(inner) else inner
            return picked & _is_column(node.args[1], facts)
        if isinstance(node, RowFunction) and is_vector(inner):
            return sp.Eq(RowSum(Where(inner, 0, 1)), 0)
        if isinstance(node, sp.Mul) and inner is not sp.true:
            # A weight of 0 switches its term off.
            return sp.Or(
                inner,
                *(sp.Eq(x, 0) for x in node.args if _is_weight(x, facts) and of(x) is sp.true),
            )
        return sp.And(inner, _own_condition(node, facts))

    return of(expression)


def _is_column(index: sp.Expr, facts: Facts) -> sp.Basic:
    """A label is validated instead."""
    gaps = () if isinstance(index, ClassLabel) else (index, K - 1 - index)
    return sp.And(*(gap >= 0 for gap in gaps if facts.sign(gap) != 1))


def _either(test: sp.Basic, if_true: sp.Basic, if_false: sp.Basic) -> sp.Basic:
    return if_true if if_true == if_false else sp.Or(test & if_true, ~test & if_false)


def _is_weight(factor: sp.Expr, facts: Facts) -> bool:
    return bool(
        base_and_power(factor)[1] > 0 and not facts.varies(factor) and not factor.is_nonzero
    )


def _own_condition(node: Any, facts: Facts) -> sp.Basic:
    if isinstance(node, Length) or (node.is_Pow and not node.exp.is_integer):
        quantity, (low, high) = node.args[0], _ABOVE_0
    elif type(node) in _RANGES:
        choose, (low, high) = _RANGES[type(node)]
        quantity = choose(*node.args)
    else:
        return sp.true
    least, most = facts.bounds(quantity)
    return sp.And(least >= low or quantity >= low, most <= high or quantity <= high)
