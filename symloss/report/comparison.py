"""The report on several losses, side by side."""

import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import sympy as sp

from symloss.ir.signature import REAL
from symloss.language.primitive import UserPrimitive
from symloss.language.rows import K
from symloss.report.analysis.forms import Softmax
from symloss.report.analysis.numbers import SAMPLES
from symloss.report.analysis.special_cases import Relation, column, gradient_ratio, relation
from symloss.report.document import (
    Block,
    Display,
    Equation,
    Heading,
    Inline,
    Table,
    Text,
    listed,
    say,
)
from symloss.report.observations import Observations, suits
from symloss.report.sections import derivation, fits, linear, model, plots, shape, symbols, tails
from symloss.report.subject import Subject
from symloss.report.typeset import math as m
from symloss.report.typeset.arithmetic import Place
from symloss.report.typeset.math import EQUALS, LOSS, PLUS, Math

if TYPE_CHECKING:
    from symloss.build.pipeline import Built

# In ems: a longer formula is left to its loss's own section.
_CELL = 21


def comparison_blocks(builts: Sequence[Built], data: Observations) -> Iterator[Block]:
    subjects = [Subject(built.derivation) for built in builts]
    plain = [subject.plain for subject in subjects]
    fitted = [x for x in plain if suits(data, x.definition.signature)]
    typical = [x for x in plain if x.has_typical_element]
    # A fitted likelihood gets a plot of its own.
    unplotted = [x for x in typical if not (x in fitted and x.derivation.steps)]
    sections = {
        "Notation": _notation(subjects),
        "Side by side": itertools.chain(_side_by_side(subjects, builts), plots.overlay(unplotted)),
        "How they are related": _relations([x for x in subjects if x.has_typical_element]),
        "Fitted to data": (block for x in fitted for block in fits.fit(x, data)),
        "Tails": tails.tails(typical),
        "Derivations": (block for x in plain for block in _derivation(x, len(plain) <= 2)),
    }
    for title, blocks in sections.items():
        for subject in subjects:
            subject.layout.new_section()
        if content := list(blocks):
            yield from (Heading([title]), *content)


def _notation(subjects: list[Subject]) -> Iterator[Block]:
    users: dict[tuple[tuple[Inline, ...], ...], list[Inline]] = {}
    for subject in subjects:
        for row in symbols.argument_rows(subject):
            users.setdefault(tuple(map(tuple, row[:3])), []).append(subject.name)
    rows = [
        [*row, ["all"] if len(names) == len(subjects) else listed(names)]
        for row, names in users.items()
    ]
    yield Table([*symbols.HEADER[:3], ["In"]], rows)
    notes: dict[tuple[Inline, ...], list[Inline]] = {}
    for subject in subjects:
        text = symbols.conventions(subject)
        if subject.plain is not subject:
            text += ["We keep to the default ", *subject.settings(subject.neutral_defaults), "."]
        if text:
            notes.setdefault(tuple(text), []).append(subject.name)
    for note, names in notes.items():
        yield say(*(["For ", *listed(names), ": "] if len(names) < len(subjects) else []), *note)
    for subject in subjects:
        if text := symbols.requirements(subject):
            yield say(subject.name, *text)
    # A primitive's name is unique only within its definition.
    for subject in (x for x in subjects if x.plain.loss.has(UserPrimitive)):
        yield say("For ", subject.name, ":")
        yield from symbols.glossary(subject, [subject.plain.loss])
    first = subjects[0]
    others = [x.plain.loss for x in subjects if not x.plain.loss.has(UserPrimitive)]
    yield from symbols.glossary(first, others)
    for subject in subjects:
        subject.notation.explained |= first.notation.explained


def _side_by_side(subjects: list[Subject], builts: Sequence[Built]) -> Iterator[Block]:
    formulas: list[list[Text]] = []
    traits: list[list[Text]] = []
    for subject, built in zip((x.plain for x in subjects), builts, strict=True):
        x, found = subject.wrt[0], subject.familiar
        gradient = None if found.chain else found.gradient[0]
        formulas.append(
            [
                [subject.name],
                _cell(subject, subject.loss),
                [subject.show(x)],
                _cell(subject, gradient),
            ]
        )
        traits.append([[subject.name], *_traits(subject, x), [built.checks.grade]])
    yield Table([["Loss"], ["Of one sample"], ["In"], ["Gradient"]], formulas)
    yield say(
        "If the prediction is linear in some weights, the gradient in those is this one times the "
        "features. The best constant is the prediction at which the gradients of all samples add "
        "up to 0; a bar is the mean over the samples."
    )
    yield Table([["Loss"], ["Convex"], ["Best constant"], ["Kernel's accuracy"]], traits)


def _traits(subject: Subject, x: sp.Symbol) -> list[Text]:
    """Convexity and the best constant."""
    if not subject.has_typical_element:
        return [["not examined"]] * 2
    best = shape.best_constants(subject).get(x)
    constant = shape.constant_in_brief(subject, x, best) if best else ["no closed form found"]
    return [[shape.convexity_in_brief(subject)], constant]


def _cell(subject: Subject, formula: sp.Expr | None) -> Text:
    fits_in = formula is not None and subject.show(formula).width <= _CELL
    return [subject.show(formula)] if fits_in else ["see its derivation"]


def _derivation(subject: Subject, is_pair: bool) -> Iterator[Block]:
    yield Heading([subject.name], level=2)
    yield from model.model(subject)
    yield from derivation.derivatives(subject)
    if is_pair and subject.derivation.facts.domains[subject.wrt[0]] == REAL:
        yield from linear.linear_model(subject)


def _relations(subjects: list[Subject]) -> Iterator[Block]:
    for a, b in itertools.combinations(subjects, 2):
        if found := relation(a.plain, b) or relation(b.plain, a):
            yield from _relation(found)
        elif (factor := gradient_ratio(a.plain, b.plain)) is not None:
            x, show = a.show(a.wrt[0]), a.show
            yield say(
                "The gradients of ",
                a.name,
                " and ",
                b.name,
                " differ by a factor that is free of the data:",
            )
            right = show.factor(factor) + m.SPACE + m.partial(_named(b), x)
            yield Display([Equation(m.partial(_named(a), x), [EQUALS + right])])


def _relation(found: Relation) -> Iterator[Block]:
    special, general = found.special, found.general
    kind = "is" if (found.scale, found.shift) == (1, 0) else "is, up to constants,"
    settings = [_setting(found, x) for x in found.choice]
    changes = [left + EQUALS + right for left, right in settings if left != right]
    at_defaults = [" at ", *special.settings(special.defaults)] if special.defaults else []
    yield say(
        general.name,
        *([" with ", *listed(changes)] if changes else []),
        f" {kind} ",
        special.name,
        *at_defaults,
        ":",
    )
    lines = []
    for softmax in general.loss.atoms(Softmax) if K in found.choice else []:
        for k in (0, 1):
            share = special.textbook(column(softmax, found.choice, k))
            lines.append(
                Equation(
                    general.show(softmax, Place(m.literal(str(k)))), [EQUALS + special.show(share)]
                )
            )
    multiple = (
        _named(special)
        if found.scale == 1
        else special.show(found.scale) + m.SPACE + _named(special)
    )
    if found.shift != 0:
        multiple += PLUS + special.show.factor(found.shift)
    first, *general_names = general.layout.display((_named(general), general.loss)).equations
    second, *special_names = special.layout.display((m.EMPTY, found.result)).equations
    last = Equation(m.EMPTY, [EQUALS + multiple])
    yield Display([*lines, first, second, last, *general_names, *special_names])
    if not found.is_exact:
        yield say(
            f"The last step was not proved by algebra, but it holds at {SAMPLES} sampled points."
        )


def _setting(found: Relation, x: sp.Symbol) -> tuple[Math, Math]:
    value, show = found.choice[x], found.special.whole
    shown = m.fenced(m.COMMA.join(map(show, value))) if isinstance(value, tuple) else show(value)
    return found.general.whole(x), shown


def _named(subject: Subject) -> Math:
    return m.subscript(LOSS, m.upright(subject.definition.name))
