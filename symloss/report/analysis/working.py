"""The chain rule, worked back from a loss through its intermediates to the predictions.

Every derivative is one of `derive.calculus`, so this knows no row function by name.
"""

import copy
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import sympy as sp

from symloss.derive.calculus import derivative
from symloss.derive.derivation import Derivation, direction_symbols, translated
from symloss.derive.kinks import Where
from symloss.derive.rules.row_sums import picked
from symloss.derive.terms import size
from symloss.language.pairs import AtJ, Constant, OverJ, at_j, reads_j
from symloss.language.rows import Pick, Reduction, RowFunction, RowSum, is_vector
from symloss.report.analysis.forms import Slope, computable
from symloss.report.analysis.numbers import Numbers
from symloss.report.analysis.shortening import cost, simplest
from symloss.report.analysis.textbook import Textbook
from symloss.report.analysis.variables import Variables

# In ink: the argument of a function that gets a name, the derivative that is too long to write
# into the next one, and the saving for which a result is given a second time.
_NAMED, _NAMED_IN_PAIRS = 6, 4
_TOO_LONG = 60
_SAVING = 3
# In nodes.
_MAX_SIZE = 1_000
_MAX_CASES = 4

Pair = tuple[sp.Expr, sp.Expr]
Entries = dict[tuple[int, int], sp.Expr]


@dataclass(frozen=True)
class Case:
    """One branch of the loss. The first whose condition holds applies."""

    condition: sp.Basic
    formula: sp.Expr
    # For each intermediate and then each prediction, equal forms of the derivative in it.
    steps: dict[sp.Symbol, list[sp.Expr]]


@dataclass(frozen=True)
class SecondOrder:
    """The Hessian in the model's own parameters, and from there to the predictions."""

    # For each prediction, the one intermediate that reads it, or else the prediction.
    parameters: list[sp.Symbol]
    # For each case.
    entries: list[Entries]
    linked: Entries


class Working:
    """The derivatives of `of`, which is `formula`. Nothing is to be shown unless `holds`."""

    def __init__(
        self,
        derivation: Derivation,
        variables: Variables,
        textbook: Textbook,
        numbers: Numbers,
        of: sp.Symbol,
        formula: sp.Expr,
    ) -> None:
        self.of, self._derivation = of, derivation
        self._wrt, self._facts = derivation.definition.wrt, variables.facts
        self._textbook, self._numbers = textbook, numbers
        # The parts that get a name here mean nothing to the rest of a report.
        self.variables = copy.copy(variables)
        self.variables.formulas = dict(variables.formulas)
        self._partial = functools.cache(self._find_partial)
        self._claims: list[Pair] = []
        self._exact: list[dict[sp.Symbol, sp.Expr]] = []
        self.cases: list[Case] = []
        self.parts: list[sp.Symbol] = []
        self.intermediates: list[sp.Symbol] = []
        if size(formula) <= _MAX_SIZE:
            self._formula = self._with_parts(self._unfolded_once(variables.folded(formula)))
            self.intermediates = self._varying(self._formula)

    def holds(self, known: Sequence[sp.Expr], recorded: Sequence[sp.Expr]) -> bool:
        """Work the gradient out, and check each line. `known` may be a shorter form of it."""
        if not self.intermediates:
            return False
        branches = _branches(self._formula)
        for count, (condition, formula) in enumerate(branches):
            case = Case(condition, formula, self._backwards(formula))
            for x, gradient in zip(self._wrt, known, strict=True):
                case.steps[x] += self._shorter(case.steps[x][-1], gradient, count, len(branches))
            self.cases.append(case)
        results = [
            self.together([_valued(case.steps[x][-1], exact) for case, exact in self._each_case()])
            for x in self._wrt
        ]
        return self._check([*zip(results, recorded, strict=True)])

    def local_slopes(self) -> Iterator[tuple[sp.Symbol, sp.Symbol, sp.Expr]]:
        """Each intermediate's derivative in what it is made of, unless that is a matrix."""
        for symbol in self.intermediates:
            formula = self.variables.formulas[symbol]
            for x in (*self._wrt, *self.intermediates):
                is_matrix = is_vector(symbol) and is_vector(x) and formula.has(RowFunction)
                if formula.has(x) and not is_matrix:
                    yield symbol, x, self._partial(formula, x)[1]

    def together(self, values: Sequence[sp.Expr]) -> sp.Expr:
        """One value for each case, as one formula."""
        result = values[-1]
        for case, value in zip(self.cases[-2::-1], values[-2::-1], strict=True):
            result = Where(case.condition, value, result)
        return result

    def second_order(self) -> SecondOrder | None:
        """For a loss without vectors, if its gradient could be written out."""
        finals = [steps[-1] for case in self.cases for steps in case.steps.values()]
        if any(x.has(Slope) for x in finals):
            return None
        parameters = [self._parameter(x) for x in self._wrt]
        rates = [
            sp.S.One if x == y else self._partial(self.variables.formulas[y], x)[1]
            for x, y in zip(self._wrt, parameters, strict=True)
        ]
        pairs = list(itertools.combinations_with_replacement(range(len(parameters)), 2))
        linked = {}
        for i, j in pairs:
            linked[i, j] = rates[i] * rates[j] * Slope(self.of, parameters[i], parameters[j])
            if i == j:
                linked[i, j] += self._total(rates[i], self._wrt[i]) * Slope(self.of, parameters[i])
        entries, products = [], []
        directions = direction_symbols(self._derivation.definition)
        for case in self.cases:
            first = [*map(functools.partial(self._seed, case), self._wrt, parameters, rates)]
            entries.append({(i, j): self._total(first[i], parameters[j]) for i, j in pairs})
            values = {Slope(self.of, x): slope for x, slope in zip(parameters, first, strict=True)}
            values |= {
                Slope(self.of, parameters[i], parameters[j]): entry
                for (i, j), entry in entries[-1].items()
            }
            rows = [
                [linked[min(i, j), max(i, j)] * v for j, v in enumerate(directions)]
                for i in range(len(parameters))
            ]
            products.append([sp.Add(*row).xreplace(values) for row in rows])
        found = map(self.together, zip(*products, strict=True))
        is_right = self._check([*zip(found, self._derivation.stable.hessian_product, strict=True)])
        return SecondOrder(parameters, entries, linked) if is_right else None

    def _each_case(self) -> Iterator[tuple[Case, dict[sp.Symbol, sp.Expr]]]:
        return zip(self.cases, self._exact, strict=True)

    def _check(self, results: list[Pair]) -> bool:
        spelt_out = self.variables.spelt_out
        claims, self._claims = [*self._claims, *results], []
        return self._numbers.all_agree([(spelt_out(a), spelt_out(b)) for a, b in claims if a != b])

    def _varying(self, formula: sp.Expr) -> list[sp.Symbol]:
        return [x for x in self.variables.needed(formula) if self.variables.moves(x)]

    def _unfolded_once(self, formula: sp.Expr) -> sp.Expr:
        is_name = formula in self.variables.formulas and not self.variables.is_mask(formula)
        return self.variables.formulas[formula] if is_name else formula

    def _with_parts(self, node: Any) -> Any:
        """With a name for each long argument of a function, and for each sum that is one."""
        if not node.args or not isinstance(node, sp.Expr) or isinstance(node, Constant):
            return node
        if node.is_Pow and isinstance(node.base, Reduction) and (2 * node.exp).is_odd:
            return self._named(sp.sqrt(self._with_parts(node.base))) ** (2 * node.exp)
        args = [*map(self._with_parts, node.args)]
        if not (node.is_Add or node.is_Mul or isinstance(node, Where | Reduction | OverJ)):
            args = [*map(self._named, args)]
        return node.func(*args)

    def _named(self, formula: sp.Expr) -> sp.Expr:
        has_sum = any(not isinstance(x, Pick) for x in formula.atoms(RowFunction))
        # What is in a sum over j is written again at j.
        least = _NAMED_IN_PAIRS if self._derivation.loss.has(OverJ) else _NAMED
        is_long = (cost(formula) >= least or has_sum) and not reads_j(formula)
        if not (is_long and self.variables.moves(formula)):
            return formula
        if not (known := [x for x in self.parts if self.variables.formulas[x] == formula]):
            self.parts.append(self.variables.add(f"part {len(self.parts)}", formula))
        return (known or self.parts)[-1]

    def _computable(self, formula: sp.Expr) -> sp.Expr:
        return translated(computable(formula), self._facts)

    def _tidy(self, expression: sp.Expr) -> sp.Expr:
        variables = self.variables
        plain = self._whole(self._textbook(expression)).replace(RowSum, _sign_in_front)
        forms = dict.fromkeys([plain, plain.replace(sp.Pow, _whole_power_apart)])
        return min((self._whole(simplest(variables.unmasked(x))) for x in forms), key=cost)

    def _whole(self, expression: sp.Expr) -> sp.Expr:
        return self.variables.folded(expression, only_whole=True)

    def _find_partial(self, formula: sp.Expr, x: sp.Symbol) -> Pair:
        """A derivative with all other symbols held fixed: as calculus gives it, and for reading."""
        exact = derivative(self._computable(formula), x)
        tidy = self._tidy(exact)
        self._claims.append((tidy, exact))
        return exact, tidy

    def _route(self, symbol: sp.Symbol, x: sp.Symbol) -> Pair:
        """What the derivative in `x` gains through an intermediate that reads it."""
        formula, slope = self.variables.formulas[symbol], Slope(self.of, symbol)
        if is_vector(symbol):
            exact = derivative(RowSum(slope * self._computable(formula)), x)
            return exact, self._tidy(exact)
        exact, tidy = self._partial(formula, x)
        return _times(exact, slope), _times(tidy, slope)

    def _backwards(self, formula: sp.Expr) -> dict[sp.Symbol, list[sp.Expr]]:
        intermediates, formulas = self._varying(formula), self.variables.formulas
        steps: dict[sp.Symbol, list[sp.Expr]] = {}
        exact: dict[sp.Symbol, sp.Expr] = {}
        written: dict[sp.Symbol, sp.Expr] = {}
        for x in (*reversed(intermediates), *self._wrt):
            routes = [self._route(y, x) for y in intermediates if formulas[y].has(x)]
            raw, rule = (
                sp.Add(*side) for side in zip(self._partial(formula, x), *routes, strict=True)
            )
            exact[x], steps[x] = _valued(raw, exact), [rule]
            if routes and cost(filled := _valued(rule, written)) <= 2 * _TOO_LONG:
                result = self._tidy(filled)
                steps[x] += [result] * (result != rule and cost(result) <= _TOO_LONG)
            written[x] = steps[x][-1] if cost(steps[x][-1]) <= _TOO_LONG else Slope(self.of, x)
            self._claims += ((_valued(step, exact), exact[x]) for step in steps[x] if routes)
        self._exact.append(exact)
        self._claims += ((steps[x][-1], exact[x]) for x in self._wrt if not steps[x][-1].has(Slope))
        return steps

    def _shorter(self, found: sp.Expr, known: sp.Expr, case: int, cases: int) -> list[sp.Expr]:
        """The other form of a gradient, where it is much the shorter."""
        options = [x for _, x in _branches(known)] if cases > 1 else [known]
        if len(options) != cases or cost(options[case]) > 2 * _TOO_LONG:
            return []
        other, spelt_out = self.variables.folded(options[case]), self.variables.spelt_out
        if cost(other) + _SAVING > (_TOO_LONG if found.has(Slope) else cost(found)):
            return []
        return [other] * self._numbers.agree(
            options[case], spelt_out(_valued(found, self._exact[case]))
        )

    def _parameter(self, x: sp.Symbol) -> sp.Symbol:
        formulas = self.variables.formulas
        readers = [y for y in self.intermediates if formulas[y].has(x)]
        if len(readers) != 1 or self._formula.has(x) or readers[0] in self.parts:
            return x
        inputs = {y for y in formulas[readers[0]].free_symbols if self._facts.varies(y)}
        return readers[0] if inputs == {x} else x

    def _seed(self, case: Case, x: sp.Symbol, parameter: sp.Symbol, rate: sp.Expr) -> sp.Expr:
        """The derivative in a parameter. The gradient may have found a shorter form since."""
        if parameter == x or parameter not in case.steps:
            return case.steps[x][-1]
        own = case.steps[parameter][-1]
        if len(case.steps[x]) < 3 or rate.has(x) or case.steps[x][-1].has(x):
            return own
        return min(own, self._tidy(case.steps[x][-1] / rate), key=cost)

    def _total(self, formula: sp.Expr, x: sp.Symbol) -> sp.Expr:
        """The derivative in `x`, through all the intermediates that are made of it."""
        rates = {x: sp.S.One}

        def moved(of: sp.Expr, partial: Callable[[sp.Expr, sp.Symbol], sp.Expr]) -> sp.Expr:
            return sp.Add(*(partial(of, y) * rate for y, rate in rates.items() if of.has(y)))

        for symbol in (y for y in self._varying(formula) if y != x):
            rates[symbol] = moved(self.variables.formulas[symbol], lambda *a: self._partial(*a)[1])
        exact = moved(self._computable(formula), derivative)
        self._claims.append((tidy := self._tidy(exact), exact))
        return tidy


def _times(rate: sp.Expr, slope: sp.Expr) -> sp.Expr:
    """Case by case, since `slope` may have no value where `rate` is 0."""
    if isinstance(rate, Where):
        return Where(rate.args[0], *(_times(x, slope) for x in rate.args[1:]))
    return rate * slope


def _whole_power_apart(base: sp.Expr, power: sp.Expr) -> sp.Expr:
    """`(t/s)**(k - 1)` as `(t/s)**k s/t`, whose last factors may cancel."""
    count, rest = power.as_coeff_Add()
    return base**rest * base**count if base.is_Mul and count.is_Integer else base**power


def _sign_in_front(row: sp.Expr) -> sp.Expr:
    return -RowSum(-row) if row.is_Mul and row.could_extract_minus_sign() else RowSum(row)


def _branches(formula: sp.Expr) -> list[tuple[sp.Basic, sp.Expr]]:
    scale, rest = formula.as_coeff_Mul()
    if not isinstance(rest, Where):
        return [(sp.true, formula)]
    if rest.args[2] is sp.nan:
        return [(rest.args[0], scale * rest.args[1])]
    later = _branches(scale * rest.args[2])
    is_few = len(later) < _MAX_CASES
    return [(rest.args[0], scale * rest.args[1]), *later] if is_few else [(sp.true, formula)]


def _valued(expression: sp.Expr, slopes: dict[sp.Symbol, sp.Expr]) -> sp.Expr:
    """With a formula for each derivative of the loss."""

    def value(x: sp.Expr) -> sp.Expr:
        if isinstance(x, AtJ):
            return at_j(slopes[x.args[0]])
        return picked(slopes[x.args[0]], x.args[1]) if isinstance(x, Pick) else slopes[x]

    return expression.xreplace({x: value(x.args[1]) for x in expression.atoms(Slope)})
