"""The gradient at the ends of the domain: derived where the rules reach, and else sampled."""

from collections.abc import Iterator, Sequence

import sympy as sp

from symloss.derive.primitives import sigmoid
from symloss.report.analysis import behaviour
from symloss.report.analysis.forms import Softmax, computable
from symloss.report.analysis.shortening import simplest
from symloss.report.document import Block, Inline, Table, Text, say
from symloss.report.sections import plots
from symloss.report.subject import Subject
from symloss.report.typeset import math as m
from symloss.report.typeset.math import LOSS, TENDS_TO, Math

_HEADER = [["Loss"], ["As"], ["Given"], ["Gradient"], ["Behaviour"]]
_LIKE = m.infix(r"\sim", "~")
_EITHER_INFINITY = Math(r"\pm", "±", 0.8) + m.INFINITY
# How far out to sample towards an infinity, and how near to a finite end.
_STEPS = ((10, 0.1), (30, 0.01), (100, 0.001))
_OTHERS = sp.Symbol("the other columns", real=True)


def tails(subjects: Sequence[Subject]) -> Iterator[Block]:
    """One table for all that was derived. Of several losses, only the first prediction is shown."""
    rows: list[list[Text]] = []
    sampled: list[Block] = []
    for subject in subjects:
        name: list[Inline] = [subject.name] * (len(subjects) > 1)
        for index, x in enumerate(subject.wrt[:1] if name else subject.wrt):
            gradient = _along_one(subject, index)
            found = behaviour.tails(subject.derivation, gradient, x, subject.defaults)
            rows += ([name * (n == 0), *_row(subject, tail)] for n, tail in enumerate(found or []))
            if found is None:
                sampled += _sampled(subject, x, name)
    if rows:
        yield say(
            "This is the gradient at the ends of the domain, with all else held fixed. "
            "A leading term holds wherever its coefficient is not 0."
        )
        yield Table(_HEADER, rows).trimmed()
    yield from sampled


def _along_one(subject: Subject, index: int) -> sp.Expr:
    """The gradient as a function of one element. A softmax is a sigmoid of it, less a constant."""
    x, found = subject.wrt[index], subject.familiar
    if not subject.definition.signature.has_rows or found.chain:
        return subject.derivation.stable.gradient[index]
    return computable(found.gradient[index].xreplace({Softmax(x): sigmoid(x - _OTHERS)}))


def _row(subject: Subject, tail: behaviour.Tail) -> list[Text]:
    show, term = subject.show, tail.term
    if term is None or term == 0 or term.has(_OTHERS):
        limits = {"vanishing": m.literal("0"), "growing": _EITHER_INFINITY}
        gradient = TENDS_TO + limits.get(tail.trend, m.words("a constant"))
    else:
        sign = TENDS_TO if tail.trend == "bounded" else _LIKE
        gradient = sign + show(simplest(subject.textbook(term)))
    end = show(tail.variable) + TENDS_TO + show(tail.end)
    return [[end], subject.settings(tail.setting), [gradient], [tail.trend]]


def _sampled(subject: Subject, x: sp.Symbol, name: list[Inline]) -> Iterator[Block]:
    domain, held = subject.derivation.facts.domains[x], plots.example(subject)
    points = sorted(
        side * far if abs(end) == float("inf") else end - side * near
        for side, end in ((-1, domain.low), (1, domain.high))
        for far, near in _STEPS
    )
    _, slopes = plots.along(subject, x, points, held)
    shown, rest = plots.first_element(subject, x), plots.stated(subject, held, x)
    yield say(
        *["No limit was derived for the gradient ", *["of ", *name, " "] * len(name), "in ", shown],
        *[". These values were sampled", *([" at ", *rest] if rest else []), "."],
    )
    header = [[shown], *([m.number(point)] for point in points)]
    yield Table(header, [[[m.partial(LOSS, shown)], *([m.number(y, 2)] for y in slopes)]])
