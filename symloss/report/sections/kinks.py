"""Where the formula changes, and which derivative the kernel takes there."""

from collections.abc import Iterable, Iterator

import sympy as sp

from symloss.derive.kinks import Extreme, Length, Magnitude
from symloss.language.pairs import MaxOverJ, OverJ, RowMax
from symloss.report.analysis import behaviour
from symloss.report.analysis.shortening import is_zero, simplest
from symloss.report.document import Block, Table, Text, say
from symloss.report.subject import Subject
from symloss.report.typeset.math import EQUALS


def kinks(subject: Subject) -> Iterator[Block]:
    derivation, show = subject.derivation, subject.show
    switches = behaviour.switches(derivation, {})
    if not subject.has_typical_element and (text := _in_words(subject, switches.values())):
        yield say(" ".join(text))
        return
    if not switches:
        yield say("The loss has no kink: one formula holds for every prediction.")
        return
    located = [behaviour.kinks(derivation, index) for index in range(len(subject.wrt))]
    rows: list[list[Text]] = [
        [
            [show(x.variable) + EQUALS + show(subject.textbook(x.at))],
            subject.settings(x.setting),
            *([show(subject.textbook(slope))] for slope in (x.left, x.right, x.taken)),
            _note(subject, x),
        ]
        for found in located
        for x in found or []
    ]
    if rows:
        yield say("The formula changes at these points.")
        header = [["At"], ["Given"], ["Slope below"], ["Slope above"], ["Slope taken"], ["Note"]]
        yield Table(header, rows).trimmed()
    if not rows and None not in located:
        yield say("Where the formula changes, the loss and its two derivatives are continuous.")
    if None in located:
        yield say("The formula changes where one of these holds.")
        lines = dict.fromkeys(
            _boundary(subject, quantity, node) for quantity, node in switches.items()
        )
        yield subject.layout.display(*((x, sp.S.Zero) for x in list(lines)[:12]))
    yield say(" ".join(dict.fromkeys(map(_convention, switches.values()))))


def _in_words(subject: Subject, switches: Iterable[sp.Basic]) -> list[str]:
    """The conventions alone, for kinks that no single element locates."""
    loss, varies = subject.derivation.loss, subject.derivation.facts.varies
    text = [*dict.fromkeys(map(_convention, switches))]
    if any(map(varies, loss.atoms(RowMax, MaxOverJ))):
        text.append("Terms that tie for the largest of a row share its derivative equally.")
    if any(varies(x.args[1]) for x in loss.atoms(OverJ)):
        text.append(
            "Which terms count depends on the prediction. Where that changes, the loss may jump, "
            "and the derivatives are those of the terms that count at the point itself."
        )
    return text


def _boundary(subject: Subject, quantity: sp.Expr, node: sp.Basic) -> sp.Expr:
    return simplest(subject.textbook(node if isinstance(node, Length) else quantity))


def _convention(node: sp.Basic) -> str:
    if isinstance(node, Magnitude):
        return "An absolute value has slope 0 at 0."
    if isinstance(node, Length):
        return "A norm has slope 0 at 0."
    if not isinstance(node, Extreme):
        return "On the border between cases, the first whose condition holds gives the derivatives."
    tie = f"At a tie in a {'maximum' if node.direction > 0 else 'minimum'}, "
    if node.args[2] == 1:
        return tie + "the side that depends on the prediction gives the derivatives."
    return tie + "the sides that depend on the prediction share the derivative equally."


def _note(subject: Subject, kink: behaviour.Kink) -> Text:
    *sides, own = kink.values
    if not (kink.is_continuous or all(subject.numbers.agree(side, own) for side in sides)):
        return ["the loss jumps"]
    return ["the slope is continuous"] if is_zero(kink.left - kink.right) else []
