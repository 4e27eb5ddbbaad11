"""The gradient and the Hessian, with their working where a definition has intermediates."""

from collections.abc import Iterable, Iterator

import sympy as sp

from symloss.derive.kinks import Where
from symloss.language.rows import Element
from symloss.report.analysis.familiar import INNER, Chain
from symloss.report.analysis.numbers import SAMPLES
from symloss.report.analysis.shortening import cost
from symloss.report.analysis.working import Working
from symloss.report.document import Block, Display, Equation, Inline, listed, say
from symloss.report.sections import entries as by_entry
from symloss.report.sections import working as steps
from symloss.report.sections.model import Line, definition_lines
from symloss.report.sections.symbols import explained, slope_rules
from symloss.report.subject import Subject
from symloss.report.typeset import math as m
from symloss.report.typeset.math import EQUALS, LOSS, PLUS, Math, literal, partial

NABLA = Math(r"\nabla", "∇", 0.85)
_NABLA_SQUARED = m.superscript(NABLA, literal("2"))
# In ink: a gradient whose derivative needs no working, and a derivative that teaches nothing.
_ROUTINE, _UNREADABLE = 10, 90


def derivatives(subject: Subject, *, with_working: bool = True) -> Iterator[Block]:
    found, of = subject.familiar, LOSS
    working = subject.working if with_working else None
    yield from _held_fixed(subject)
    if found.chain:
        of = subject.show(INNER)
        yield from _chain(subject, found.chain)
    if working:
        yield from steps.gradient(subject, working)
    else:
        rules = slope_rules(subject, [subject.loss])
        lead = ["With ", *listed(rules), ", the"] if rules else ["The"]
        name: list[Inline] = [" of ", of] if found.chain else []
        yield say(*lead, " gradient", *name, " is")
        yield from explained(subject, *_folded(subject, _gradient_lines(subject, of)))
    yield from _hessian(subject, working, of)


def _held_fixed(subject: Subject) -> Iterator[Block]:
    variables = subject.variables
    fixed = [x for x in variables.names if variables.facts.varies(x) and not variables.moves(x)]
    if fixed:
        names = listed([*map(subject.whole, fixed)])
        yield say("The derivatives of ", *names, " in the prediction are taken as 0.")


def _hessian(subject: Subject, working: Working | None, of: Math) -> Iterator[Block]:
    if subject.entries:
        yield from by_entry.hessian(subject, subject.entries)
        return
    is_routine = all(_ink(slope) <= _ROUTINE for slope in subject.familiar.gradient)
    if working and not is_routine and not subject.definition.signature.has_rows:
        second = working.second_order()
        entries = [x for case in second.entries for x in case.values()] if second else []
        if second and max(map(cost, entries)) <= _UNREADABLE:
            yield from steps.hessian(subject, working, second)
            return
    variables = working.variables if working else subject.variables
    lines = [(x, variables.folded(y)) for x, y in _folded(subject, _hessian_lines(subject, of))]
    if not lines:
        yield say("No short form of the Hessian was found. The generated module has it in full.")
        return
    rules = slope_rules(subject, subject.familiar.gradient)
    name: list[Inline] = [" of ", of] if subject.familiar.chain else []
    with_rules = [", with ", *listed(rules), ","] if rules else []
    yield say("Differentiating once more", *with_rules, " gives the Hessian", *name, ":")
    yield from explained(subject, *lines, variables=variables)


def _ink(entry: sp.Expr) -> float:
    return max(map(_ink, entry.args[1:])) if isinstance(entry, Where) else cost(entry)


def _folded(subject: Subject, lines: Iterable[Line]) -> list[Line]:
    variables = subject.variables
    return [(left, variables.recognised(right, subject.numbers)) for left, right in lines]


def shortest_gradient(subject: Subject, index: int) -> sp.Expr:
    """A derivative as the section on the gradient left it, for printing."""
    return subject.variables.unmasked(subject.shortest_gradient(index))


def how_checked() -> Block:
    return say(
        f"Each of these derivatives was checked at {SAMPLES} points in ball arithmetic, and the "
        "results were compared there with what the kernel evaluates."
    )


def results(subject: Subject) -> list[Line]:
    """The definition and its derivatives without a word, or any variable but the arguments."""
    found, of, lines = subject.familiar, LOSS, definition_lines(subject)
    if found.chain:
        of = subject.show(INNER)
        lines += [(of, found.chain.inner), *_outer_lines(subject, found.chain)]
    return [*lines, *_gradient_lines(subject, of), *_hessian_lines(subject, of)]


def _gradient_lines(subject: Subject, of: Math) -> list[Line]:
    found, lines = subject.familiar, list[Line]()
    for x, rough, slope in zip(
        subject.wrt, found.uncollected or found.gradient, found.gradient, strict=True
    ):
        left = partial(of, subject.show(x))
        is_step = cost(rough) > cost(slope) + 3 and not rough.has(Where)
        lines += [(left, rough), (m.EMPTY, slope)] if is_step else [(left, slope)]
    return lines


def _hessian_lines(subject: Subject, of: Math) -> list[Line]:
    lines = []
    if found := subject.entries:
        for left, right in by_entry.final_lines(subject, found):
            lines.append((subject.show(left), right))
    for (i, j), entry in subject.hessian.items():
        a, b = subject.wrt[i], subject.wrt[j]
        if isinstance(a, Element) and isinstance(b, Element):
            blocks = [subject.whole(a), subject.whole(b)] if len(subject.wrt) > 1 else []
            sign = m.subscript(_NABLA_SQUARED, *([m.EMPTY.join(blocks)] if blocks else []))
            lines.append((sign + of, entry))
        else:
            lines.append((partial(of, subject.show(a), subject.show(b)), entry))
    return lines


def _outer_lines(subject: Subject, chain: Chain) -> list[Line]:
    u = subject.show(INNER)
    slopes = [(partial(LOSS, u), chain.slope), (partial(LOSS, u, u), chain.curvature)]
    return [(LOSS, chain.outer), *slopes]


def _chain(subject: Subject, chain: Chain) -> Iterator[Block]:
    u, lines = subject.show(INNER), _outer_lines(subject, chain)
    slope, curvature = partial(LOSS, u), partial(LOSS, u, u)
    inner = subject.variables.folded(chain.inner)
    if inner in subject.variables.names:
        yield say("The loss depends on the prediction through ", u, " alone, with")
        lines = lines[1:]
    else:
        yield say("The loss depends on the prediction through one quantity alone:")
        lines = [(u, inner), *lines]
    yield from explained(subject, *lines)
    yield say("So by the chain rule")
    second = slope + m.SPACE + _NABLA_SQUARED + u
    if chain.curvature != 0:
        second += PLUS + m.SPACE.join([curvature, NABLA + u, NABLA + u + m.TRANSPOSED])
    first = Equation(NABLA + LOSS, [EQUALS + slope + m.SPACE + NABLA + u])
    yield Display([first, Equation(_NABLA_SQUARED + LOSS, [EQUALS + second])])
    if chain.condition is not sp.true:
        yield say("Where ", u, " is a constant, its derivatives are 0. The rest is for elsewhere.")


def with_parameters(subject: Subject) -> Iterator[Block]:
    """The general results, for a loss whose derivation was shown at its defaults."""
    yield say("For any value of the parameters, the same steps give")
    yield from explained(subject, *_folded(subject, definition_lines(subject)))
    yield from derivatives(subject, with_working=False)
