"""The letters of one loss: its arguments, and whatever else gets a name on the way."""

import sympy as sp

from symloss.derive.derivation import Derivation, direction_symbols
from symloss.ir.signature import LABEL
from symloss.language.pairs import OverJ
from symloss.language.rows import OneHot
from symloss.report.analysis.textbook import Textbook, links
from symloss.report.analysis.variables import NamedFacts
from symloss.report.typeset.letters import Alphabet, Letter, spelt_letter, suggestions

# Indices, Euler's number, the identity matrix and the likelihood.
_RESERVED = "ijkeILP"
# For arguments whose names suggest no free letter.
_SPARE = "tsqrdfgh"


class Notation:
    def __init__(self, derivation: Derivation) -> None:
        definition = derivation.definition
        self.facts = NamedFacts(definition)
        self.parameters = {
            definition.symbols[x.name]
            for x in definition.signature.parameters
            if x.name in definition.symbols
        }
        self.has_pairs = derivation.loss.has(OverJ)
        has_pi = definition.expression.has(sp.pi, sp.erf, sp.erfc)
        self.alphabet = Alphabet(_RESERVED + "Kl" * definition.signature.has_rows + "π" * has_pi)
        self.letters: dict[sp.Basic, Letter] = {}
        # What a `where` line has to define.
        self.shorthands: set[sp.Basic] = set()
        # The functions and derivative rules that the reader has been told.
        self.explained: set[object] = set()

        self.links = links(definition)
        symbols = list(definition.symbols.values())
        names = {x: x.name.partition("_")[2] if x in self.links else x.name for x in symbols}
        textbook = Textbook(derivation, self.facts)
        for name, value in definition.variables:
            for x, link in self.links.items():
                if spelt_letter(name) and value.free_symbols == {x} and textbook(value) == link:
                    names[x] = name
        # Names that are letters already choose first.
        for x in sorted(symbols, key=lambda x: not spelt_letter(names[x])):
            if x in self.links:
                self.name(self.links[x], *suggestions(names[x]), _SPARE)
            elif self.facts.domains[x] == LABEL:
                self.name(x, spelt_letter(x.name) or "c")
            else:
                self.name(x, *suggestions(x.name), _SPARE)
        for x in symbols:
            self.name(x, "ηζξθ")
            if self.facts.domains[x] == LABEL:
                self.name(OneHot(x), "yt")
        for count, x in enumerate(direction_symbols(definition), start=1):
            self.name(x, Letter("v", tag=str(count) if definition.wrt[1:] else ""))
        self.samples = self.alphabet.take("NM" if self.has_pairs else "mnN").show()
        # With pairs, i is a position in the row.
        self.sample = (self.alphabet.take("nν") if self.has_pairs else Letter("i")).show()

    def name(self, expression: sp.Basic, *wishes: Letter | str) -> Letter:
        if expression not in self.letters:
            self.letters[expression] = self.alphabet.take(*wishes)
        return self.letters[expression]

    def name_variable(self, expression: sp.Basic, name: str) -> None:
        self.name(expression, *suggestions(name), _SPARE)

    def abbreviate(self, expression: sp.Basic) -> None:
        self.name(expression)
        self.shorthands.add(expression)

    def is_per_sample(self, expression: sp.Basic) -> bool:
        symbols = expression.xreplace(self.facts.meanings).free_symbols
        return any(x in self.facts.domains for x in symbols - self.parameters)
