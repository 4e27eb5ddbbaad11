"""A definition's own variables, found again in the formulas that were derived from it."""

from collections.abc import Iterable

import sympy as sp

from symloss.derive.calculus import tangent
from symloss.derive.derivation import translated
from symloss.derive.facts import Bounds, Facts
from symloss.derive.kinks import Extreme
from symloss.derive.terms import size
from symloss.language.definition import Definition
from symloss.language.pairs import AtJ, AtMax, Constant, OverJ, at_j, reads_j
from symloss.language.primitive import Primitive
from symloss.language.rows import Element, Scalar, is_vector
from symloss.report.analysis.forms import LETTERED, Softmax, computable
from symloss.report.analysis.numbers import Numbers
from symloss.report.analysis.shortening import cost

_CALLS = (Primitive, Extreme)


class NamedFacts(Facts):
    """Facts that look through the symbols which stand for formulas."""

    def __init__(self, definition: Definition) -> None:
        self.meanings: dict[sp.Basic, sp.Expr] = {}
        super().__init__(definition)

    def varies(self, expression: sp.Basic) -> bool:
        return super().varies(self.meanings.get(expression, expression))

    def bounds(self, expression: sp.Expr) -> Bounds:
        meaning = self.meanings.get(expression)
        return super().bounds(expression if meaning is None else computable(meaning))


class Variables:
    """Symbols for parts of textbook formulas.

    A form that has a letter anyway, such as a softmax, is masked by a symbol too, so that a
    derivative can stop there. It is unmasked for printing and for simplifying.
    """

    def __init__(
        self, named: Iterable[tuple[str, sp.Expr]], roots: list[sp.Expr], facts: NamedFacts
    ) -> None:
        """`roots` are the loss and its probability. Variables that neither holds are left out."""
        self.facts = facts
        # Each in the symbols before it, and in the arguments alone.
        self.formulas: dict[sp.Symbol, sp.Expr] = {}
        self.values: dict[sp.Symbol, sp.Expr] = {}
        # The user's name for a symbol, or for a form.
        self.names: dict[sp.Expr, str] = {}
        self._masks: dict[sp.Expr, sp.Symbol] = {}
        forms = {x for root in roots for x in root.atoms(*LETTERED)}
        for form in sorted(forms, key=lambda x: (size(x), sp.default_sort_key(x))):
            if roots[0].has(form) if isinstance(form, Softmax) else form.args[0].is_Symbol:
                self._masks[form] = self.add(str(form), form.func(self.masked(form.args[0])))
        self._forms = {symbol: form for form, symbol in self._masks.items()}
        for name, value in sorted(named, key=lambda x: size(x[1])):
            formula = self.folded(value)
            if value in self._masks:
                self.names.setdefault(value, name)
            elif formula.args and value not in roots:
                self.names[self.add(name, formula)] = name
        used = {*self.needed(*map(self.folded, roots)), *self._forms}
        self.formulas = {x: formula for x, formula in self.formulas.items() if x in used}
        self.names = {x: name for x, name in self.names.items() if x in used or x in self._masks}

    def add(self, name: str, formula: sp.Expr) -> sp.Symbol:
        # Not a valid Python name, so no argument has it.
        symbol = (Element if is_vector(formula) else Scalar)(f"the {name}", real=True)
        self.formulas[symbol], self.values[symbol] = formula, self.spelt_out(formula)
        self.facts.meanings.setdefault(symbol, self.values[symbol])
        return symbol

    def is_mask(self, symbol: sp.Basic) -> bool:
        return symbol in self._forms

    def masked(self, expression: sp.Expr) -> sp.Expr:
        return expression.xreplace(self._masks)

    def unmasked(self, expression: sp.Expr) -> sp.Expr:
        return expression.xreplace(self._forms)

    def spelt_out(self, expression: sp.Expr) -> sp.Expr:
        return expression.xreplace(self.values)

    def folded(self, expression: sp.Expr, *, only_whole: bool = False) -> sp.Expr:
        """Masked, and with each variable in place of its formula where that saves ink.

        Unless `only_whole`, a variable may take some of a sum's terms or a product's factors.
        """
        expression = self.masked(expression)
        for symbol, formula in self.formulas.items():
            if not self.is_mask(symbol) and formula.free_symbols <= expression.free_symbols:
                names = {formula: symbol}
                if is_vector(formula) and expression.has(AtJ):
                    names[at_j(formula)] = AtJ(symbol)
                expression = expression.xreplace(names)
                if not only_whole or formula.is_Pow or isinstance(formula, sp.exp):
                    expression = min(expression, expression.subs([*names.items()]), key=cost)
        # These read the terms of a maximum, which its name would hide.
        named = (x for x in expression.atoms(AtMax) if x.args[0] in self.formulas)
        return expression.xreplace({x: x.func(self.formulas[x.args[0]]) for x in named})

    def recognised(self, expression: sp.Expr, numbers: Numbers) -> sp.Expr:
        """Folded, also where a rewrite turned a variable into the call of a stable function."""
        own = [x for x in self.formulas if not self.is_mask(x) and self.facts.varies(x)]
        folded = self.folded(expression)
        calls = [*filter(self.facts.varies, sp.ordered(folded.atoms(*_CALLS)))] if own else []
        calls = [x for x in calls if not reads_j(x)]
        equal = numbers.equal_pairs(*([*map(self.spelt_out, x)] for x in (calls, own)))
        return folded.xreplace({calls[i]: own[j] for i, j in equal})

    def moves(self, expression: sp.Expr) -> bool:
        """Whether it has a derivative. A rank depends on the prediction, and has none."""
        value = computable(self.spelt_out(expression))
        if not (self.facts.varies(expression) and value.has(OverJ, Constant)):
            return self.facts.varies(expression)
        return tangent(translated(value, self.facts), {x: x for x in self.facts.wrt}) != 0

    def needed(self, *expressions: sp.Expr) -> list[sp.Symbol]:
        """The symbols that the expressions read, directly or not, in the order of definition."""
        read = {x for expression in expressions for x in expression.free_symbols}
        for symbol, formula in reversed(self.formulas.items()):
            if symbol in read:
                read |= formula.free_symbols
        return [x for x in self.formulas if x in read]
