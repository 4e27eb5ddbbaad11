"""The chain rule through a definition's intermediates, line by line."""

from collections.abc import Iterator

import sympy as sp

from symloss.language.rows import is_vector
from symloss.report.analysis.forms import Slope
from symloss.report.analysis.working import Case, SecondOrder, Working
from symloss.report.document import Block, Inline, listed, say
from symloss.report.sections.entries import rates
from symloss.report.sections.symbols import explained, slope_rules
from symloss.report.subject import Subject
from symloss.report.typeset import math as m
from symloss.report.typeset.layout import Line
from symloss.report.typeset.math import EQUALS

# In ems: a longer slope does not go in running text.
_INLINE = 13


def gradient(subject: Subject, working: Working) -> Iterator[Block]:
    variables, of = working.variables, subject.show(working.of)
    if working.parts:
        yield say("For short, write")
        parts = [(x, variables.formulas[x]) for x in working.parts]
        yield from explained(subject, *parts, variables=variables)
    if subject.entries:
        yield from rates(subject, subject.entries)
    inline, displayed = _local_slopes(subject, working)
    names = [subject.whole(variables.unmasked(x)) for x in working.intermediates[::-1]]
    has_vectors = any(map(is_vector, working.intermediates))
    # The list runs on into the display.
    needs = listed([*inline, ""] if displayed else inline)
    text: list[Inline] = ["The chain rule works back from ", of, " through ", *listed(names)]
    text += [". Each derivative of ", of, " is that of the terms in which the variable itself "]
    text += ["stands, plus one term for each intermediate that is made of it"]
    text += [", summed over the elements of a vector" * has_vectors, ". It needs " * bool(needs)]
    yield say(*text, *needs, "." * (not displayed))
    if displayed:
        yield from explained(subject, *displayed, variables=variables)
    if not working.cases[1:]:
        if displayed:
            yield say("Then")
        yield from explained(subject, *_lines(working, working.cases[0]), variables=variables)
        return
    for case in working.cases:
        yield say(*_when(subject, working, case), ",")
        lines = [(of, case.formula), *_lines(working, case)]
        yield from explained(subject, *lines, variables=variables)


def result(working: Working, x: sp.Symbol) -> sp.Expr:
    return working.together([case.steps[x][-1] for case in working.cases])


def hessian(subject: Subject, working: Working, found: SecondOrder) -> Iterator[Block]:
    variables, parameters = working.variables, found.parameters
    names = listed([subject.show(variables.unmasked(x)) for x in parameters])
    rules = slope_rules(subject, [result(working, x) for x in subject.wrt])
    yield say(
        *["For the Hessian, differentiate the derivatives in ", *names, " once more"],
        *([", with ", *listed(rules)] if rules else []),
        ":",
    )
    lines: list[Line] = [
        (
            Slope(working.of, parameters[i], parameters[j]),
            working.together([entries[i, j] for entries in found.entries]),
        )
        for i, j in found.linked
    ]
    yield from explained(subject, *lines, variables=variables)
    lines = [
        (left, right)
        for (i, j), right in found.linked.items()
        if (left := Slope(working.of, subject.wrt[i], subject.wrt[j])) != right
    ]
    if lines:
        yield say("The chain rule then gives the Hessian in the predictions:")
        yield from explained(subject, *lines, variables=variables)


def _local_slopes(subject: Subject, working: Working) -> tuple[list[Inline], list[Line]]:
    """The derivatives of the intermediates: those for running text, and those to display."""
    variables = working.variables
    formulas = [variables.formulas[x] for x in working.intermediates]
    inline = slope_rules(subject, [*formulas, *(case.formula for case in working.cases)])
    displayed: list[Line] = []
    for symbol, x, slope in working.local_slopes():
        top, bottom, right = (subject.show.flat(variables.unmasked(y)) for y in (symbol, x, slope))
        rule = m.flat_partial(top, bottom) + EQUALS + right
        if right.width > _INLINE or "\n" in right.text:
            displayed.append((Slope(symbol, x), slope))
        elif rule not in inline:
            inline.append(rule)
    return inline, displayed


def _lines(working: Working, case: Case) -> Iterator[Line]:
    for x, (first, *rest) in case.steps.items():
        yield Slope(working.of, x), first
        yield from ((m.EMPTY, step) for step in rest)


def _when(subject: Subject, working: Working, case: Case) -> list[Inline]:
    if case.condition is sp.true:
        return ["Otherwise"]
    condition = subject.show(working.variables.unmasked(case.condition))
    return ["If " if case is working.cases[0] else "Otherwise, if ", condition]
