"""From the predictions back to the weights and biases of a linear model."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from symloss.ir.signature import REAL
from symloss.language.rows import Element
from symloss.report.document import Block, Display, Equation, Inline, listed, say
from symloss.report.sections.derivation import NABLA, shortest_gradient
from symloss.report.subject import Subject
from symloss.report.typeset import math as m
from symloss.report.typeset.arithmetic import Place
from symloss.report.typeset.letters import Letter
from symloss.report.typeset.math import EQUALS, LOSS, PLUS, Math, literal, partial

_DOT = Math(r" \cdot ", "·", 0.7)
_J, _K = literal("j"), literal("k")
# In ems: a longer gradient is not written out again.
_REPEATED = 22


class _Predictor:
    """One prediction as weights times features plus a bias."""

    def __init__(self, subject: Subject, count: int, letters: list[Letter]) -> None:
        self._subject, self.z = subject, subject.wrt[count]
        tag = str(count + 1) if subject.wrt[1:] else ""
        self._w, features, self._b = (replace(x, tag=tag or x.tag) for x in letters)
        self.x = features.show(bold=True)

    def at(self, index: Math) -> tuple[Math, Math, Math]:
        """The prediction, its weights and its bias. Each element of a vector has its own."""
        indices = [index] * isinstance(self.z, Element)
        shown = self._subject.show(self.z, Place(index))
        return shown, self._w.show(*indices, bold=True), self._b.show(*indices)


def linear_model(subject: Subject) -> Iterator[Block]:
    letters = [subject.notation.alphabet.take(wishes) for wishes in ("wβθ", "xφ", "bβαc")]
    predictors = [_Predictor(subject, n, letters) for n in range(len(subject.wrt))]
    definitions: list[Inline] = []
    equations = []
    for count, predictor in enumerate(predictors):
        (z, w, b), x = predictor.at(_K), predictor.x
        definitions.append(z + EQUALS + w + _DOT + x + PLUS + b)
        by_weights, by_bias = EQUALS + partial(LOSS, z) + m.SPACE + x, EQUALS + partial(LOSS, z)
        if not subject.familiar.chain:
            slope = shortest_gradient(subject, count)
            explicit = subject.show.factor(slope, Place())
            if explicit.width < _REPEATED and "cases" not in explicit.tex:
                by_weights += EQUALS + explicit + m.SPACE + x
                by_bias += EQUALS + subject.show(slope)
        equations += [Equation(m.subscript(NABLA, w) + LOSS, [by_weights])]
        equations += [Equation(partial(LOSS, b), [by_bias])]
    is_free = all(subject.derivation.facts.domains[z] == REAL for z in subject.wrt)
    yield say(
        *["Let ", *listed(definitions), " for features ", *listed([x.x for x in predictors])],
        "" if is_free else ", within the domain",
        ". A prediction's derivative in its weights is its features, and in its bias 1. ",
        "So by the chain rule",
    )
    yield Display(equations)
    yield say("The blocks of the Hessian are")
    pairs = itertools.combinations_with_replacement(predictors, 2)
    yield Display([_block(first, second) for first, second in pairs])
    yield say("For a bias in place of the weights, put 1 in place of their features.")


def _block(first: _Predictor, second: _Predictor) -> Equation:
    is_pair = isinstance(first.z, Element) and isinstance(second.z, Element)
    (a, u, _), (b, v, _) = first.at(_J if is_pair else _K), second.at(_K)
    outer = m.SPACE.join([partial(LOSS, a, b), first.x, second.x + m.TRANSPOSED])
    return Equation(partial(LOSS, u, v + m.TRANSPOSED), [EQUALS + outer])
