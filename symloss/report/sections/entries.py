"""The Hessian of a loss with a second index, entry by entry."""

from collections.abc import Iterator

import sympy as sp

from symloss.report.analysis.entries import Entries, in_column
from symloss.report.analysis.forms import THE_LOSS, Slope
from symloss.report.document import Block, say
from symloss.report.sections.symbols import explained
from symloss.report.subject import Subject
from symloss.report.typeset import math as m
from symloss.report.typeset.layout import Line


def final_lines(subject: Subject, entries: Entries) -> Iterator[tuple[sp.Expr, sp.Expr]]:
    """Without any variable but the arguments."""
    for i, j in sorted(entries.steps):
        if i <= j:
            left = Slope(THE_LOSS, subject.wrt[i], in_column(subject.wrt[j]))
            yield left, entries.spelt_out(entries.steps[i, j][-1])


def _lines(subject: Subject, entries: Entries) -> Iterator[Line]:
    for (i, j), (first, *rest) in sorted(entries.steps.items()):
        if i <= j:
            yield Slope(THE_LOSS, subject.wrt[i], in_column(subject.wrt[j])), first
            yield from ((m.EMPTY, step) for step in rest)


def rates(subject: Subject, entries: Entries) -> Iterator[Block]:
    """The derivatives of the intermediates, unless they were given before."""
    told = subject.notation.explained
    if new := [line for line in entries.rates.items() if line not in told]:
        told.update(new)
        yield say("Term by term, the intermediates have the derivatives")
        yield from explained(subject, *new, variables=entries.variables)


def hessian(subject: Subject, entries: Entries) -> Iterator[Block]:
    yield from rates(subject, entries)
    yield say("Differentiating the gradient once more gives the entries of the Hessian:")
    yield from explained(subject, *_lines(subject, entries), variables=entries.variables)
    if subject.derivation.steps:
        yield say(
            "The score of the likelihood is minus the gradient, and its observed information is "
            "the Hessian."
        )
