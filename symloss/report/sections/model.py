"""From the definition to the loss of one sample, in the user's own variables."""

from collections.abc import Iterator

import sympy as sp

from symloss.report.analysis.measure import measure
from symloss.report.document import Block, Display, Equation, Inline, say
from symloss.report.sections.symbols import explained
from symloss.report.subject import Subject
from symloss.report.typeset import math as m
from symloss.report.typeset.math import EQUALS, LOSS, Math, literal

PROBABILITY, LIKELIHOOD = literal("P"), literal("L")
TOTAL_LOSS = Math(r"\sum_i \ell_i", "Σᵢ ℓᵢ", 2.4)
_MINUS_LOG = m.MINUS + Math(r"\log ", "log ", 1.5)
_FACTORIAL = Math(r"x! = \Gamma(1 + x)", "x! = Γ(1 + x)", 6)

Line = tuple[Math, sp.Expr]


def model(subject: Subject) -> Iterator[Block]:
    """The steps from a likelihood, or else the definition."""
    folded = subject.variables.folded
    if subject.probability is None:
        yield say("The loss of one sample is defined as")
        yield from explained(subject, (LOSS, folded(subject.loss)))
        return
    noun = "likelihood"
    if not subject.notation.has_pairs:
        noun = measure(subject.probability, subject.derivation.facts, subject.numbers)
    yield say(f"The model gives the {noun} of one sample as")
    yield from explained(subject, (PROBABILITY, folded(subject.probability)))
    yield from _over_samples(subject)
    whole = _negative_log(subject)
    if subject.derivation.dropped != 0 and whole is not None:
        has_factorial = subject.probability.has(sp.factorial)
        also: list[Inline] = [" and ", _FACTORIAL] if has_factorial else []
        yield say("For one sample, the rules of logarithms", *also, " give")
        yield from explained(subject, (_MINUS_LOG + PROBABILITY, folded(whole)))
    if subject.derivation.dropped != 0:
        yield say("Terms that do not depend on the prediction are dropped, which leaves the loss")
        yield from explained(subject, (LOSS, folded(subject.loss)))
    else:
        yield say("So the loss of one sample is ", _MINUS_LOG + PROBABILITY, ", which is")
        yield from explained(subject, (LOSS, folded(subject.loss)))


def _over_samples(subject: Subject) -> Iterator[Block]:
    index, count = subject.notation.sample, subject.notation.samples
    each, below = (m.subscript(x, index) for x in (PROBABILITY, m.EMPTY))
    limits = Math(f"_{{{index.tex}=1}}^{{{count.tex}}} ", below.text + " ", 0.5)
    product = LIKELIHOOD + EQUALS + Math(r"\prod", "Π", 1) + limits + each
    total = EQUALS + Math(r"\sum", "Σ", 1.1) + limits + m.fenced(_MINUS_LOG + each)
    yield say(
        "The samples are independent, so the likelihood is ",
        product,
        ", where ",
        each,
        " is that of sample ",
        index,
        ". It is greatest where its negative logarithm is least:",
    )
    yield Display([Equation(_MINUS_LOG + LIKELIHOOD, [total])])


def _negative_log(subject: Subject) -> sp.Expr | None:
    """Of one sample, as the derivation recorded and checked it."""
    steps = (x for x in subject.derivation.steps if x.quantity == "negative log-likelihood")
    whole = subject.textbook(next(steps).expression.args[0])
    return None if whole == subject.loss else whole


def definition_lines(subject: Subject) -> list[Line]:
    """The loss, after its probability if it has one."""
    lines = [] if subject.probability is None else [(PROBABILITY, subject.probability)]
    return [*lines, (LOSS, subject.loss)]
