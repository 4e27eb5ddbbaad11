"""The Hessian of a loss with a second index, entry by entry.

Its column l is the derivative of the gradient along the one-hot vector of l. That vector picks
one term from each sum that holds it, so the third index costs the language nothing.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import sympy as sp

from symloss.derive.calculus import tangent
from symloss.derive.derivation import Derivation, direction_symbols, translated
from symloss.derive.kinks import Where
from symloss.derive.terms import factors, partition, size, terms
from symloss.language.pairs import (
    AtJ,
    AtMax,
    SumOverJ,
    TransposedAtMax,
    at_j,
    reads_i,
    reads_j,
    transposed,
)
from symloss.language.rows import Element, OneHot, Pick, RowFunction, RowSum, is_vector, outer_nodes
from symloss.report.analysis.forms import COLUMN, Indicator, Slope, computable
from symloss.report.analysis.numbers import COLUMNS, Numbers
from symloss.report.analysis.shortening import cost, simplest
from symloss.report.analysis.textbook import Textbook
from symloss.report.analysis.variables import Variables

# In nodes.
_MAX_SIZE = 600
# In ink: a longer entry keeps the derivatives of the intermediates by name.
_TOO_LONG = 160


def in_column(x: sp.Symbol) -> sp.Expr:
    return Pick(x, COLUMN) if isinstance(x, Element) else x


class Entries:
    """Nothing is to be shown unless `holds`."""

    def __init__(
        self, derivation: Derivation, variables: Variables, textbook: Textbook, numbers: Numbers
    ) -> None:
        self._derivation, self._wrt = derivation, derivation.definition.wrt
        self.variables, self._textbook, self._numbers = variables, textbook, numbers
        # The derivatives of the intermediates.
        self.rates: dict[sp.Expr, sp.Expr] = {}
        # Equal forms of each entry.
        self.steps: dict[tuple[int, int], list[sp.Expr]] = {}

    def holds(self, gradient: Sequence[sp.Expr]) -> bool:
        """Differentiate `gradient`, which may read variables, and check each form of the result."""
        if sum(map(size, gradient)) > _MAX_SIZE:
            return False
        variables = self.variables
        for j, x in enumerate(self._wrt):
            named = {x: OneHot(COLUMN) if isinstance(x, Element) else sp.S.One}
            filled = dict(named)
            for y in variables.needed(*gradient):
                if (rate := self._along(variables.formulas[y], filled)) != 0:
                    named[y], filled[y] = Slope(y, in_column(x)), rate
                    self.rates[named[y]] = self._tidy(rate)
            for i, slope in enumerate(gradient):
                rule, result = (self._tidy(self._along(slope, z)) for z in (named, filled))
                is_step = rule.has(Slope) and cost(result) <= _TOO_LONG
                self.steps[i, j] = [rule, result] if is_step else [rule]
        recorded = self._derivation.stable.hessian_product
        products = ((self._product(i, n), x) for i, x in enumerate(recorded) for n in (0, -1))
        return self._numbers.all_agree([*dict.fromkeys(products)])

    def spelt_out(self, entry: sp.Expr) -> sp.Expr:
        rates = {x: self._rate(x) for x in entry.atoms(Slope)}
        return self.variables.spelt_out(entry.xreplace(rates))

    def _along(self, formula: sp.Expr, direction: dict[sp.Symbol, sp.Expr]) -> sp.Expr:
        exact = translated(computable(formula), self.variables.facts)
        return _collapsed(tangent(exact, direction))

    def _tidy(self, expression: sp.Expr) -> sp.Expr:
        plain = self._textbook(expression)
        return self.variables.folded(sp.Add(*map(simplest, terms(plain))), only_whole=True)

    def _product(self, i: int, step: int) -> sp.Expr:
        """Row i of the Hessian-vector product, from one form of its entries."""
        total = sp.S.Zero
        for j, v in enumerate(direction_symbols(self._derivation.definition)):
            entry = self.spelt_out(self.steps[i, j][step]) * in_column(v)
            columns = range(COLUMNS if isinstance(v, Element) else 1)
            total += sp.Add(*(entry.xreplace({COLUMN: sp.Integer(n)}) for n in columns))
        return total

    def _rate(self, slope: sp.Expr) -> sp.Expr:
        y, x = slope.args
        if isinstance(y, AtJ | Pick):
            rate = self.rates[Slope(y.args[0], x)]
            return at_j(rate) if isinstance(y, AtJ) else Pick(rate, y.args[1])
        return self.rates[slope]


@functools.lru_cache(maxsize=4096)
def _collapsed(node: Any) -> Any:
    """With each sum that holds the column's one-hot vector as the one term that is left of it."""
    if not node.has(COLUMN) or not node.args:
        return node
    node = node.func(*map(_collapsed, node.args))
    if isinstance(node, SumOverJ):
        return sp.Add(*(_over_j(x, node.args[1]) for x in _spread(node.args[0])))
    if isinstance(node, RowSum):
        return sp.Add(*map(_over_row, _spread(node.args[0])))
    return node


def _spread(node: sp.Expr) -> list[sp.Expr]:
    """Terms, multiplied out as far as they hold the column."""
    if not node.has(COLUMN):
        return [node]
    if node.is_Add:
        return [x for term in node.args for x in _spread(term)]
    if node.is_Mul:
        return [sp.Mul(*x) for x in itertools.product(*map(_spread, node.args))]
    if isinstance(node, Where) and not node.args[0].has(COLUMN):
        sides = zip((node.args[0], ~node.args[0]), node.args[1:], strict=True)
        return [Indicator(c) * x for c, side in sides for x in _spread(side) if x != 0]
    return [node]


def _over_j(term: sp.Expr, condition: Any) -> sp.Expr:
    if (one := AtJ(OneHot(COLUMN))) in factors(term):
        rest = Indicator(condition) * term / one
        rest = rest.xreplace({x: _as_test(x) for x in outer_nodes(rest) if _is_pair_at_max(x)})
        return _at_column(rest, lambda x: x.args[0] if isinstance(x, AtJ) else None)
    tests, rest = partition(term, lambda x: isinstance(x, Indicator) and reads_j(x))
    inside, outside = partition(rest, reads_j)
    condition = sp.And(condition, *(x.args[0] for x in factors(tests) if x != 1))
    return outside * SumOverJ(inside, condition)


def _is_pair_at_max(node: sp.Basic) -> bool:
    return isinstance(node, AtMax) and reads_j(node)


def _as_test(attains: sp.Expr) -> sp.Expr:
    (largest,) = attains.args
    test = Indicator(sp.Eq(largest.args[0], largest))
    return transposed(test) if isinstance(attains, TransposedAtMax) else test


def _over_row(term: sp.Expr) -> sp.Expr:
    if (one := OneHot(COLUMN)) in factors(term):
        return _at_column(term / one, lambda x: x if reads_i(x) else None)
    row, scale = partition(term, is_vector)
    return scale * RowSum(row)


def _at_column(node: Any, vector_of: Any) -> Any:
    """With the vector that `vector_of` finds in a leaf taken at the column."""
    if isinstance(node, Element | OneHot | RowFunction):
        return node if (vector := vector_of(node)) is None else Pick(vector, COLUMN)
    return node.func(*(_at_column(x, vector_of) for x in node.args)) if node.args else node
