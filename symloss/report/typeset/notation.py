"""The letters of one loss: its arguments, and whatever else gets a name on the way."""

import sympy as sp

from symloss.derive.derivation import Derivation, direction_symbols
from symloss.ir.signature import LABEL
from symloss.language.rows import OneHot
from symloss.report.analysis.forms import Antilog
from symloss.report.analysis.textbook import logarithmic_arguments
from symloss.report.typeset.letters import Alphabet, Letter, spelt_letter, suggestions

# Indices, Euler's number, the identity matrix and the likelihood.
_RESERVED = "ijkeILP"
# For arguments whose names suggest no free letter.
_SPARE = "tsqrdfgh"


class Notation:
    def __init__(self, derivation: Derivation) -> None:
        definition = derivation.definition
        self.facts = derivation.facts
        self.parameters = {
            definition.symbols[x.name]
            for x in definition.signature.parameters
            if x.name in definition.symbols
        }
        self.alphabet = Alphabet(_RESERVED + "Kl" * definition.signature.has_rows)
        self.letters: dict[sp.Basic, Letter] = {}
        # What a `where` line has to define.
        self.shorthands: set[sp.Basic] = set()
        # The functions and derivative rules that the reader has been told.
        self.explained: set[object] = set()

        logarithms = logarithmic_arguments(definition)
        symbols = list(definition.symbols.values())
        # Names that are letters already choose first.
        for x in sorted(symbols, key=lambda x: not spelt_letter(x.name.removeprefix("log_"))):
            if x in logarithms:
                self.name(Antilog(x), *suggestions(x.name.removeprefix("log_")), _SPARE)
            elif self.facts.domains[x] == LABEL:
                self.name(x, spelt_letter(x.name) or "c")
            else:
                self.name(x, *suggestions(x.name), _SPARE)
        for x in symbols:
            self.name(x, "ηξζθ")
            if self.facts.domains[x] == LABEL:
                self.name(OneHot(x), "yt")
        for count, x in enumerate(direction_symbols(definition), start=1):
            self.name(x, Letter("v", tag=str(count) if definition.wrt[1:] else ""))
        self.samples = self.alphabet.take("mnN").show()

    def name(self, expression: sp.Basic, *wishes: Letter | str) -> Letter:
        if expression not in self.letters:
            self.letters[expression] = self.alphabet.take(*wishes)
        return self.letters[expression]

    def abbreviate(self, expression: sp.Basic) -> None:
        self.name(expression)
        self.shorthands.add(expression)

    def is_per_sample(self, expression: sp.Basic) -> bool:
        return any(x in self.facts.domains for x in expression.free_symbols - self.parameters)
