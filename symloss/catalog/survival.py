"""Cox's proportional hazards. A row holds all subjects, or those of one stratum."""

import sympy as sp

import symloss as sl


@sl.likelihood(reduction="sum")
def cox_breslow(
    score: sl.Vector[sl.Real], time: sl.Vector[sl.Real], event: sl.Vector[sl.Binary]
) -> sp.Expr:
    """Cox's partial likelihood, in which tied events share one risk set (Breslow, 1974)."""
    j = sl.Index()
    at_risk = sl.sum(sp.exp(score[j]), over=j, where=time[j] >= time)
    return sl.prod((sp.exp(score) / at_risk) ** event)


@sl.likelihood(reduction="sum")
def cox(
    score: sl.Vector[sl.Real], time: sl.Vector[sl.Real], event: sl.Vector[sl.Binary]
) -> sp.Expr:
    """Cox's partial likelihood, in which tied events leave the risk set gradually (Efron, 1977)."""
    j, i = sl.Index(), sl.position(score)
    tied = sp.Eq(time[j], time) & sp.Eq(event[j], 1)
    gone = sl.sum(1, over=j, where=tied & (i[j] < i)) / sp.Max(sl.sum(1, over=j, where=tied), 1)
    at_risk = sl.sum(sp.exp(score[j]), over=j, where=time[j] >= time)
    failing = sl.sum(sp.exp(score[j]), over=j, where=tied)
    return sl.prod((sp.exp(score) / (at_risk - gone * failing)) ** event)
