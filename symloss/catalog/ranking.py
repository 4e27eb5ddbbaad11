"""Losses for orders: of the items in a list, which is a row, and of classes."""

from typing import Annotated

import sympy as sp

import symloss as sl

# Its gain, 2**grade - 1, stays finite.
Grade = Annotated[sl.Real, sl.Interval(0, 31)]


def _rank(key: sp.Expr) -> sp.Expr:
    """From 1, for the largest. Among equals the earlier comes first."""
    j, i = sl.Index(), sl.position(key)
    other = sl.pick(key, j)
    return 1 + sl.sum(1, over=j, where=(other > key) | sp.Eq(other, key) & (i[j] < i))


@sl.loss
def ranknet(score: sl.Vector[sl.Real], grade: sl.Vector[sl.Real]) -> sp.Expr:
    """The logistic loss of every pair whose grades differ (Burges et al., 2005)."""
    j = sl.Index()
    return sl.sum(sl.sum(sl.softplus(score[j] - score), over=j, where=grade[j] < grade))


@sl.loss
def lambdarank(score: sl.Vector[sl.Real], grade: sl.Vector[Grade]) -> sp.Expr:
    """RankNet, with each pair weighted by what swapping it does to NDCG (Burges et al., 2006)."""
    j = sl.Index()
    gain, discount = 2**grade - 1, 1 / sp.log(1 + _rank(score), 2)
    best = sl.sum(gain / sp.log(1 + _rank(grade), 2))
    change = (gain - sl.pick(gain, j)) * abs(discount - sl.pick(discount, j)) / best
    return sl.sum(sl.sum(change * sl.softplus(score[j] - score), over=j, where=grade[j] < grade))


@sl.likelihood
def list_mle(score: sl.Vector[sl.Real], grade: sl.Vector[sl.Real]) -> sp.Expr:
    """The Plackett-Luce likelihood of the order by grade, then by position (Xia et al., 2008)."""
    j, i = sl.Index(), sl.position(score)
    remaining = (grade[j] < grade) | sp.Eq(grade[j], grade) & (i[j] >= i)
    return sl.prod(sp.exp(score) / sl.sum(sp.exp(score[j]), over=j, where=remaining))


@sl.likelihood(wrt=("score", "cuts"), requires=lambda level, cuts: level <= sl.size(cuts))
def ordered_logit(score: sl.Real, level: sl.Count, *, cuts: sl.Vector[sl.Real]) -> sp.Expr:
    """Proportional odds: K rising cut points part the classes 0 to K (McCullagh, 1980)."""
    upper = sl.sigmoid(sl.pick(cuts, level) - score)
    lower = sl.sigmoid(sl.pick(cuts, level - 1) - score)
    return sp.Piecewise(
        (upper, sp.Eq(level, 0)), (1 - lower, sp.Eq(level, sl.size(cuts))), (upper - lower, True)
    )
