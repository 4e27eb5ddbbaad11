"""One loss as a report sees it: its derivation, its letters, and what is worked out from them."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import sympy as sp

from symloss.derive.derivation import Derivation, derive
from symloss.derive.terms import size
from symloss.errors import DefinitionError
from symloss.language.definition import Definition
from symloss.language.pairs import Constant, OverJ, RowMax
from symloss.language.rows import POSITION, ClassLabel, OneHot, Pick
from symloss.report.analysis.convexity import Witness, proof, witness
from symloss.report.analysis.entries import Entries
from symloss.report.analysis.familiar import INNER, familiar
from symloss.report.analysis.forms import THE_LOSS, Slope, Softmax
from symloss.report.analysis.numbers import Numbers
from symloss.report.analysis.textbook import Textbook
from symloss.report.analysis.variables import Variables
from symloss.report.analysis.working import Working
from symloss.report.document import Code, Inline, listed
from symloss.report.typeset.arithmetic import Place
from symloss.report.typeset.layout import Layout
from symloss.report.typeset.letters import spelt_letter
from symloss.report.typeset.math import EQUALS, Math
from symloss.report.typeset.notation import Notation


class Subject:
    def __init__(self, derivation: Derivation, layout: Layout | None = None) -> None:
        self.derivation = derivation
        self.definition = derivation.definition
        self.name = Code(self.definition.name)
        self.wrt = self.definition.wrt
        self.layout = layout or Layout(Notation(derivation))
        self.notation = self.layout.notation
        self.show = self.layout.inline
        self.textbook = Textbook(derivation, self.notation.facts)
        self.numbers = Numbers(derivation)
        loss = self.textbook(derivation.loss)
        self.loss = loss if self.numbers.agree(loss, derivation.stable.value) else derivation.loss
        self.probability = self.textbook(self.definition.expression) if derivation.steps else None
        named = [(name, self.textbook(value)) for name, value in self.definition.variables]
        roots = [self.loss] if self.probability is None else [self.loss, self.probability]
        self.variables = Variables(named, roots, self.notation.facts)
        # Names that are letters already choose first.
        for x, name in sorted(self.variables.names.items(), key=lambda x: not spelt_letter(x[1])):
            self.notation.name_variable(x, name)
        for softmax in sorted(self.loss.atoms(Softmax), key=sp.default_sort_key):
            self.notation.name(softmax, "pq")
        # Of vectors, the Hessian decides on the form. Of scalars it is slow and often not needed.
        has_rows = self.definition.signature.has_rows
        self.familiar = familiar(derivation, self.textbook, self.numbers, with_hessian=has_rows)
        if chain := self.familiar.chain:
            # The quantity has one letter, also where the model's own formula abbreviates it.
            letters = self.notation.letters
            own = self.variables.folded(chain.inner)
            if own in self.variables.names:
                letters.setdefault(INNER, letters[own])
            letters[chain.inner] = self.notation.name(INNER, "u")
            self.notation.shorthands.add(chain.inner)

    @cached_property
    def hessian(self) -> dict[tuple[int, int], sp.Expr]:
        if self.definition.signature.has_rows:
            return self.familiar.hessian
        return familiar(self.derivation, self.textbook, self.numbers).hessian

    @cached_property
    def working(self) -> Working | None:
        """The chain rule to the gradient, if there are intermediates and every line is right."""
        found, of, formula = self.familiar, THE_LOSS, self.loss
        recorded = self.derivation.stable.gradient
        if chain := found.chain:
            of, recorded = INNER, found.gradient
            formula = chain.inner if chain.condition is sp.true else chain.inner.args[1]
        working = Working(self.derivation, self.variables, self.textbook, self.numbers, of, formula)
        if not working.holds(found.gradient, recorded):
            return None
        for part in working.parts:
            self.notation.name(part, "ustrqhgd")
        return working

    def shortest_gradient(self, index: int) -> sp.Expr:
        """A derivative as the section on the gradient left it."""
        if working := self.working:
            own = working.together([x.steps[self.wrt[index]][-1] for x in working.cases])
            if not own.has(Slope):
                return own
        return self.variables.folded(self.familiar.gradient[index])

    @cached_property
    def entries(self) -> Entries | None:
        """The Hessian of a loss with a second index, if every line is right."""
        if not self.notation.has_pairs:
            return None
        variables = (self.working or self).variables
        entries = Entries(self.derivation, variables, self.textbook, self.numbers)
        gradient = [*map(self.shortest_gradient, range(len(self.wrt)))]
        return entries if entries.holds(gradient) else None

    @cached_property
    def has_typical_element(self) -> bool:
        """Whether one element of a prediction shows how the loss behaves, slope and value alike."""
        loss = self.derivation.loss
        columns = (x.args[-1] for x in loss.atoms(Pick, OneHot))
        return not (
            loss.has(OverJ, RowMax, POSITION, Constant)
            or any(x.learned for x in self.definition.signature.arrays)
            or not all(isinstance(x, ClassLabel) for x in columns)
        )

    @cached_property
    def defaults(self) -> dict[sp.Symbol, sp.Expr]:
        parameters = (x for x in self.definition.signature.parameters if x.default is not None)
        return {self.definition.symbols[x.name]: sp.Rational(repr(x.default)) for x in parameters}

    @cached_property
    def neutral_defaults(self) -> dict[sp.Symbol, sp.Expr]:
        """The defaults that switch a feature off: a weight of 1, but no threshold."""
        formula = self.definition.expression
        thresholds = formula.atoms(sp.core.relational.Relational, sp.Max, sp.Min)
        neutral = {}
        for x, default in self.defaults.items():
            if default in (0, 1) and not any(part.has(x) for part in thresholds):
                simpler = formula.xreplace({x: default})
                if size(simpler) < size(formula) and simpler.has(*self.wrt):
                    neutral[x] = default
        return neutral

    @cached_property
    def plain(self) -> Subject:
        """The loss at its neutral defaults, which is the one that textbooks derive."""
        if not self.neutral_defaults:
            return self
        try:
            return Subject(derive(_fixed(self.definition, self.neutral_defaults)), self.layout)
        except DefinitionError:
            return self

    @cached_property
    def convexity(self) -> tuple[Witness | None, str | None]:
        """A point that refutes convexity, or else the kind of its proof."""
        found = witness(self.derivation, self.numbers, self.defaults)
        return found, None if found else proof(self.derivation, self.wrt)

    def whole(self, x: sp.Expr) -> Math:
        """A vector in bold, or a scalar."""
        return self.show(x, Place(index=None))

    def settings(self, values: Mapping[sp.Basic, sp.Basic]) -> list[Inline]:
        """Values of symbols, and outcomes of conditions."""
        return listed(
            [
                self.show(x) + EQUALS + self.show(value)
                if x.is_Symbol
                else self.show(x if value else x.negated)
                for x, value in values.items()
            ]
        )


def _fixed(definition: Definition, values: dict[sp.Symbol, sp.Expr]) -> Definition:
    names = {x.name for x in values}
    signature = definition.signature
    parameters = tuple(x for x in signature.parameters if x.name not in names)
    formula = definition.expression.xreplace(values)
    if formula.has(sp.nan, sp.zoo) or not all(map(formula.has, definition.wrt)):
        raise DefinitionError("the defaults leave no loss to derive")
    return replace(
        definition,
        signature=replace(signature, parameters=parameters),
        expression=formula,
        mean_weight=definition.mean_weight.xreplace(values),
        variables=tuple((name, x.xreplace(values)) for name, x in definition.variables),
    )
