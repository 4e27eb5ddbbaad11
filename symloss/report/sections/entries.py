"""The Hessian of a loss with a second index, entry by entry."""

from collections.abc import Iterator

import sympy as sp

from symloss.language.rows import Element
from symloss.report.analysis.entries import Entries, in_column
from symloss.report.analysis.forms import COLUMN, THE_LOSS, Slope
from symloss.report.document import Block, Inline, say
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


def hessian(subject: Subject, entries: Entries) -> Iterator[Block]:
    variables = entries.variables
    text: list[Inline] = ["For the Hessian, differentiate the gradient once more"]
    if vectors := [x for x in subject.wrt if isinstance(x, Element)]:
        text += [", in ", subject.show(in_column(vectors[0])), ". Of a sum over the elements "]
        text += ["themselves, only the term at ", subject.show(COLUMN), " is left"]
    if entries.rates:
        yield say(*text, ". So the intermediates have the derivatives")
        yield from explained(subject, *entries.rates.items(), variables=variables)
        yield say("and the Hessian has the entries")
    else:
        yield say(*text, ":")
    yield from explained(subject, *_lines(subject, entries), variables=variables)
    if subject.derivation.steps:
        yield say(
            "The score of the likelihood is minus the gradient, and its observed information is "
            "the Hessian."
        )
