"""From the predictions back to the weights and biases of a linear model."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import sympy as sp

from symloss.ir.signature import REAL
from symloss.language.rows import Element
from symloss.report.analysis.entries import in_column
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

    def __init__(self, subject: Subject, count: int, letters: list[Letter], tagged: bool) -> None:
        self._subject, self.z = subject, subject.wrt[count]
        tag = str(count + 1) if tagged else ""
        self._w, features, self._b = (replace(x, tag=tag or x.tag) for x in letters)
        self.x = features.show(bold=True)

    def at(self, index: Math) -> tuple[Math, Math, Math]:
        """The prediction, its weights and its bias. Each element of a vector has its own."""
        indices = [index] * isinstance(self.z, Element)
        shown = self._subject.show(self.z, Place(index))
        return shown, self._w.show(*indices, bold=True), self._b.show(*indices)


def linear_model(subject: Subject) -> Iterator[Block]:
    letters = [subject.notation.alphabet.take(wishes) for wishes in ("wβθ", "xφ", "bβαc")]
    learned = {x.name for x in subject.definition.signature.arrays if x.learned}
    counts = [n for n, z in enumerate(subject.wrt) if z.name not in learned]
    if subject.notation.has_pairs:
        if len(counts) == 1 and isinstance(row := subject.wrt[counts[0]], Element):
            yield from _shared_weights(subject, row, *letters[:2])
        return
    if not counts:
        return
    predictors = [_Predictor(subject, n, letters, len(counts) > 1) for n in counts]
    definitions: list[Inline] = []
    equations = []
    for count, predictor in zip(counts, predictors, strict=True):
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
    is_free = all(subject.derivation.facts.domains[x.z] == REAL for x in predictors)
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


def _shared_weights(
    subject: Subject, z: sp.Symbol, weights: Letter, features: Letter
) -> Iterator[Block]:
    """The elements of a row are cases with features of their own, and one vector of weights."""
    w, indices = weights.show(bold=True), (_K, literal("l"))
    first, second = subject.show(z), subject.show(in_column(z))
    x, y = (features.show(index, bold=True) for index in indices)
    rows, columns = (m.subscript(Math(r"\sum", "Σ", 1.1), index) for index in indices)
    is_free = subject.derivation.facts.domains[z] == REAL
    model, within = first + EQUALS + w + _DOT + x, "" if is_free else ", within the domain"
    yield say("Let ", model, " for each element's features ", x, within, ". By the chain rule")
    gradient = m.SPACE.join([rows, partial(LOSS, first), x])
    hessian = m.SPACE.join([rows + columns, partial(LOSS, first, second), x, y + m.TRANSPOSED])
    yield Display(
        [
            Equation(m.subscript(NABLA, w) + LOSS, [EQUALS + gradient]),
            Equation(partial(LOSS, w, w + m.TRANSPOSED), [EQUALS + hessian]),
        ]
    )
    if subject.derivation.steps:
        yield say(
            "Summed over the samples, these are minus the score of ",
            w,
            " and its observed information.",
        )


def _block(first: _Predictor, second: _Predictor) -> Equation:
    is_pair = isinstance(first.z, Element) and isinstance(second.z, Element)
    (a, u, _), (b, v, _) = first.at(_J if is_pair else _K), second.at(_K)
    outer = m.SPACE.join([partial(LOSS, a, b), first.x, second.x + m.TRANSPOSED])
    return Equation(partial(LOSS, u, v + m.TRANSPOSED), [EQUALS + outer])
