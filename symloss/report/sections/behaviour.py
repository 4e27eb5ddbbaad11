"""Tails, convexity, the best constant and kinks, each with how far it is known."""

from __future__ import annotations

from collections.abc import Iterator

import sympy as sp

from symloss.derive.kinks import Extreme, Length, Magnitude
from symloss.derive.primitives import sigmoid
from symloss.derive.terms import size
from symloss.report.analysis import behaviour, constants, convexity
from symloss.report.analysis.algebra import simplest
from symloss.report.analysis.behaviour import Tail
from symloss.report.analysis.familiar import MAX_SIZE
from symloss.report.analysis.forms import Softmax, computable
from symloss.report.document import Block, Inline, Table, Text, listed, say
from symloss.report.sections import plots
from symloss.report.subject import Subject
from symloss.report.typeset import math as m
from symloss.report.typeset.math import EQUALS, TENDS_TO, Math

TAIL_HEADER = [["As"], ["Given"], ["Gradient"], ["Behaviour"]]
TAIL_CAVEAT = "A leading term holds wherever its coefficient is not 0."
_LIKE = m.infix(r"\sim", "~")
_FAR = (10, 100, 1000)
_PROOFS = {
    "curvature": "its second derivative is nowhere negative",
    "kinks": "it is continuous, its second derivative is nowhere negative, and its slope never "
    "falls where the formula changes",
    "composition": "it is made of convex functions by operations that keep convexity",
}


def tails(subject: Subject) -> Iterator[Block]:
    yield say("The gradient at the ends of the domain, with all else held fixed. ", TAIL_CAVEAT)
    yield Table(*without_empty_columns(TAIL_HEADER, list(tail_rows(subject))))


def without_empty_columns(
    header: list[list[str]], rows: list[list[Text]]
) -> tuple[list[Text], list[list[Text]]]:
    used = [i for i in range(len(header)) if any(row[i] for row in rows)]
    return [header[i] for i in used], [[row[i] for i in used] for row in rows]


def tail_rows(subject: Subject) -> Iterator[list[Text]]:
    facts = subject.derivation.facts
    for index, x in enumerate(subject.wrt):
        for tail in behaviour.tails(_along_one(subject, index), x, facts, subject.defaults):
            yield _derived(subject, tail) if tail.trend else _sampled(subject, tail)


def _along_one(subject: Subject, index: int) -> sp.Expr:
    """The gradient as a function of one element. A softmax is a sigmoid of it, less a constant."""
    x, recorded = subject.wrt[index], subject.derivation.stable.gradient[index]
    if not subject.definition.signature.has_rows or subject.familiar.chain:
        return recorded
    gradient = subject.familiar.gradient[index]
    squashed = gradient.xreplace({Softmax(x): sigmoid(x - _OTHERS)})
    return computable(squashed) if gradient.has(Softmax(x)) else recorded


_OTHERS = sp.Symbol("the other columns", real=True)


def _derived(subject: Subject, tail: Tail) -> list[Text]:
    show = subject.show
    term = (
        None
        if tail.term is None or tail.term.has(_OTHERS)
        else simplest(subject.textbook(tail.term))
    )
    if tail.trend == "bounded":
        gradient, verdict = (
            TENDS_TO + (m.words("a constant") if term is None else show(term)),
            "bounded",
        )
    elif term is None or term == 0:
        vanishes = tail.trend == "vanishes"
        gradient = TENDS_TO + (m.literal("0") if vanishes else Math(r"\pm", "±", 0.8) + m.INFINITY)
        verdict = "vanishing" if vanishes else "growing"
    else:
        gradient = _LIKE + show(term)
        verdict = "vanishing" if tail.trend == "vanishes" else "growing"
    return [
        [show(tail.variable) + TENDS_TO + show(tail.end)],
        subject.settings(tail.setting),
        [gradient],
        [verdict],
    ]


def _sampled(subject: Subject, tail: Tail) -> list[Text]:
    x, low = tail.variable, subject.derivation.facts.domains[tail.variable].low
    held = plots.example(subject)
    held |= {y: [float(value)] * len(held[y]) for y, value in tail.setting.items()}
    side = -1 if float(tail.end) == low else 1
    points = [side * n if tail.end.is_infinite else float(tail.end) - side / n for n in _FAR]
    _, slopes = plots.along(subject, x, points, held)
    where = plots.first_element(subject, x) + EQUALS + m.COMMA.join(map(m.number, points))
    values = listed([m.number(y, 2) for y in slopes])
    return [[where], plots.stated(subject, held, x), values, ["sampled only"]]


def convex(subject: Subject) -> Iterator[Block]:
    derivation, names = subject.derivation, listed([subject.whole(x) for x in subject.wrt])
    jointly = ["jointly "] * (len(subject.wrt) > 1)
    witness, how = subject.convexity
    if how:
        yield say("The loss is ", *jointly, "convex in ", *names, f": {_PROOFS[how]}.")
        return
    if witness is None:
        text: list[Inline] = [
            f"Convexity was not proved. None of {convexity.SEARCHED} sampled points refutes it."
        ]
    else:
        text = ["The loss is not ", *jointly, "convex in ", *names, ". At "]
        text += [*plots.stated(subject, witness.point), ", ", *_fault(subject, witness), "."]
    if jointly:
        for x in subject.wrt:
            refuted = witness is not None and witness.variable == x
            if not refuted and convexity.proof(derivation, [x]):
                text += [" It is convex in ", subject.whole(x), " alone."]
    yield say(*text)


def _fault(subject: Subject, witness: convexity.Witness) -> list[Inline]:
    amount = m.number(witness.curvature, 3)
    if witness.variable is None:
        directions = [x for x in witness.point if x not in subject.derivation.facts.domains]
        return [
            "its second derivative along ",
            *listed([*map(subject.whole, directions)]),
            " is ",
            amount,
        ]
    x = subject.show(witness.variable)
    if witness.further is None:
        return ["its second derivative in ", x, " is ", amount]
    return [
        "its slope changes by ",
        amount,
        " on the way to ",
        x + EQUALS + m.number(witness.further),
    ]


def convexity_in_brief(subject: Subject) -> str:
    witness, how = subject.convexity
    return "yes" if how else "no" if witness else "not proved"


def best_constants(subject: Subject) -> dict[sp.Symbol, constants.Solved | constants.Quantile]:
    derivation, found = subject.derivation, {}
    for index, x in enumerate(subject.wrt):
        curvature = derivation.stable.hessian_diagonal[index]
        best = constants.quantile(
            curvature, behaviour.kinks(derivation, index) or [], derivation.facts
        )
        gradient = subject.familiar.gradient[index]
        solvable = not subject.familiar.chain and size(gradient) <= MAX_SIZE
        if answer := best or (solvable and constants.solved(gradient, x, derivation.facts)):
            found[x] = answer
    return found


def constant_in_brief(
    subject: Subject, x: sp.Symbol, best: constants.Solved | constants.Quantile
) -> list[Inline]:
    show = subject.show
    if isinstance(best, constants.Solved):
        return [show(best.quantity) + EQUALS + show(best.value)]
    if best.level == sp.S.Half:
        return [show(x), " is a median of ", show(best.of)]
    return [show(x), " is a quantile of ", show(best.of), " at level ", show(best.level)]


def best_constant(subject: Subject) -> Iterator[Block]:
    found = best_constants(subject)
    if not found:
        yield say("No closed form was found for the best constant prediction.")
    for x, best in found.items():
        is_least = subject.convexity[1] or (
            len(subject.wrt) > 1 and convexity.proof(subject.derivation, [x])
        )
        others = [subject.whole(y) for y in subject.wrt if y != x]
        yield say(
            "If all samples get the same prediction",
            *(
                [
                    " and ",
                    *listed(others),
                    " is held fixed" if len(others) == 1 else " are held fixed",
                ]
                if others
                else []
            ),
            f", the summed loss is {'least' if is_least else 'stationary'} where ",
            *constant_in_brief(subject, x, best),
            ". A bar is the mean over the samples."
            if isinstance(best, constants.Solved)
            and x == next(y for y in found if isinstance(found[y], constants.Solved))
            else ".",
        )


def kinks(subject: Subject) -> Iterator[Block]:
    derivation, show = subject.derivation, subject.show
    switches = behaviour.switches(derivation.lifted, derivation.facts)
    if not switches:
        yield say("The loss has no kink: one formula holds for every prediction.")
        return
    located = [behaviour.kinks(derivation, index) for index in range(len(subject.wrt))]
    rows: list[list[Text]] = [
        [
            [show(x.variable) + EQUALS + show(subject.textbook(x.at))],
            subject.settings(x.setting),
            *([show(subject.textbook(slope))] for slope in (x.left, x.right, x.taken)),
            [] if x.is_continuous else ["the loss jumps"],
        ]
        for found in located
        for x in found or []
    ]
    if rows:
        yield say("The formula changes at these points.")
        header = [["At"], ["Given"], ["Slope below"], ["Slope above"], ["Slope taken"], ["Note"]]
        yield Table(*without_empty_columns(header, rows))
    if None in located:
        yield say("The formula changes where one of these holds.")
        lines = dict.fromkeys(
            _boundary(subject, quantity, node) for quantity, node in switches.items()
        )
        yield subject.layout.display(*((x, sp.S.Zero) for x in list(lines)[:12]))
    yield say(" ".join(dict.fromkeys(map(_convention, switches.values()))))


def _boundary(subject: Subject, quantity: sp.Expr, node: sp.Basic) -> sp.Expr:
    return simplest(subject.textbook(node if isinstance(node, Length) else quantity))


def _convention(node: sp.Basic) -> str:
    if isinstance(node, Magnitude | Length):
        return (
            f"{'An absolute value' if isinstance(node, Magnitude) else 'A norm'} has slope 0 at 0."
        )
    if not isinstance(node, Extreme):
        return "On the border between cases, the first whose condition holds gives the derivatives."
    kind = "maximum" if node.direction > 0 else "minimum"
    if node.args[2] == 1:
        return (
            f"At a tie in a {kind}, the side that depends on the prediction gives the derivatives."
        )
    return f"At a tie in a {kind}, the sides that depend on the prediction share the derivative equally."
