"""How a loss behaves at its edges: in the tails, and at its kinks."""

import collections
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import sympy as sp

from symloss.derive.derivation import Derivation, translated
from symloss.derive.facts import Facts
from symloss.derive.kinks import Extreme, Length, Magnitude, Where
from symloss.language.rows import RowFunction, is_vector
from symloss.report.analysis.leading_terms import T, Undecided, finite_limit, leading_term
from symloss.report.analysis.shortening import is_zero, simplest

# Values of symbols, and truth values of conditions.
Setting = dict[sp.Basic, sp.Basic]

_MAX_SPLITS = 2
_MAX_SWITCHES = 12


@dataclass(frozen=True)
class Tail:
    """The gradient in `variable` as that goes to `end`, an end of its domain."""

    variable: sp.Symbol
    end: sp.Expr
    setting: Setting
    # "growing", "bounded" or "vanishing".
    trend: str
    # The leading term; None where it is faster than any exponential.
    term: sp.Expr | None


@dataclass(frozen=True)
class Kink:
    """A point at which the formula changes, with the slopes beside it and the one taken there."""

    variable: sp.Symbol
    at: sp.Expr
    setting: Setting
    left: sp.Expr
    right: sp.Expr
    taken: sp.Expr
    # The loss below the point, above it and at it.
    values: Sequence[sp.Expr]

    @property
    def is_continuous(self) -> bool:
        """As far as algebra shows."""
        return _all_equal(self.values)


def data_cases(derivation: Derivation) -> list[Setting]:
    """The cases that the data fall into: values of labels, and outcomes of conditions."""
    facts, choices = derivation.facts, []
    scalars = [x for x in facts.targets if not is_vector(x)]
    for x in scalars:
        if facts.domains[x].two_valued:
            choices.append([{x: sp.Integer(value)} for value in (1, facts.domains[x].low)])
    others = [x for x in scalars if not facts.domains[x].two_valued]
    tests = derivation.lifted.atoms(sp.core.relational.Relational)
    for test in sorted(tests, key=sp.default_sort_key):
        if test.has(*others) and not (facts.varies(test) or is_vector(test)):
            is_value = isinstance(test, sp.Eq) and test.lhs in others and test.rhs.is_Rational
            choices.append(
                [{test.lhs: test.rhs} if is_value else {test: sp.true}, {test: sp.false}]
            )
    if len(choices) > _MAX_SPLITS:
        raise Undecided
    return [dict(collections.ChainMap(*each[::-1])) for each in itertools.product(*choices)]


def tails(
    derivation: Derivation, gradient: sp.Expr, x: sp.Symbol, defaults: Setting
) -> list[Tail] | None:
    """For any parameters where that can be done, else at their defaults. None if not derived."""
    facts, found = derivation.facts, []
    if any(map(facts.varies, gradient.atoms(RowFunction))):
        return None
    used = {symbol: value for symbol, value in defaults.items() if gradient.has(symbol)}
    try:
        for case, side in itertools.product(data_cases(derivation), (-1, 1)):
            try:
                found.append(_tail(gradient, x, side, case, facts))
            except Undecided:
                found.append(_tail(gradient, x, side, case | used, facts))
    except Undecided:
        return None
    return found


def _tail(gradient: sp.Expr, x: sp.Symbol, side: int, setting: Setting, facts: Facts) -> Tail:
    edge = facts.domains[x].high if side > 0 else facts.domains[x].low
    end = side * sp.oo if math.isinf(edge) else sp.Rational(repr(edge))
    path = side * T if end.is_infinite else end - side / T
    back = side * x if end.is_infinite else 1 / (side * (end - x))
    lead = leading_term(gradient.xreplace(setting).xreplace({x: path}), facts)
    trend = "growing" if lead.grows else "bounded" if lead.limit != 0 else "vanishing"
    term = lead.term()
    return Tail(x, end, setting, trend, None if term is None else term.xreplace({T: back}))


def switches(derivation: Derivation, setting: Setting) -> dict[sp.Expr, sp.Basic]:
    """The quantities at whose zeros the definition changes its formula, each with its node.

    The stabiliser's own branches are no kinks: they are two spellings of one function.
    """
    facts, found = derivation.facts, dict[sp.Expr, sp.Basic]()
    for node in sp.preorder_traversal(translated(derivation.loss, facts).xreplace(setting)):
        match node:
            case Magnitude() | Length():
                quantities = [node.args[0]]
            case Extreme():
                quantities = [node.args[0] - node.args[1]]
            case Where():
                tests = node.args[0].atoms(sp.core.relational.Relational)
                quantities = [x.lhs - x.rhs for x in sorted(tests, key=sp.default_sort_key)]
            case _:
                continue
        for quantity in filter(facts.varies, quantities):
            if -quantity not in found:
                found.setdefault(quantity, node)
    return found


def kinks(derivation: Derivation, index: int) -> list[Kink] | None:
    """Those along one scalar prediction, or None if some of them cannot be located."""
    if derivation.definition.signature.has_rows:
        return None
    try:
        return [x for case in data_cases(derivation) for x in _kinks(derivation, index, case)]
    except Undecided:
        return None


def _kinks(derivation: Derivation, index: int, setting: Setting) -> Iterator[Kink]:
    facts, stable, x = derivation.facts, derivation.stable, derivation.definition.wrt[index]
    outputs = (derivation.lifted, stable.gradient[index], stable.hessian_diagonal[index])
    formulas = [output.xreplace(setting) for output in outputs]
    quantities = [quantity for quantity in switches(derivation, setting) if quantity.has(x)]
    if len(quantities) > _MAX_SWITCHES:
        raise Undecided
    for at in dict.fromkeys(at for quantity in quantities for at in _zeros(quantity, x, facts)):
        values, slopes, curvatures = (
            [finite_limit(f.xreplace({x: at + side / T}), facts) for side in (-1, 1, 0)]
            for f in formulas
        )
        if not all(map(_all_equal, (values, slopes, curvatures))):
            left, right, taken = slopes
            yield Kink(x, at, setting, left, right, taken, values)


def _all_equal(values: Sequence[sp.Expr]) -> bool:
    return all(is_zero(x - values[0]) for x in values[1:])


def _zeros(quantity: sp.Expr, x: sp.Symbol, facts: Facts) -> Iterator[sp.Expr]:
    """Of a quantity that is linear in `x`, piece by piece."""
    lines = list(itertools.islice(_pieces(quantity, x), _MAX_SWITCHES + 1))
    if len(lines) > _MAX_SWITCHES or any(line.diff(x).has(x) for line in lines):
        raise Undecided
    for line in lines:
        if (slope := line.diff(x)) != 0:
            at = simplest(-line.xreplace({x: sp.S.Zero}) / slope)
            if finite_limit(quantity.xreplace({x: at}), facts) == 0:
                yield at


def _pieces(quantity: sp.Expr, x: sp.Symbol) -> Iterator[sp.Expr]:
    for node in sp.preorder_traversal(quantity):
        if isinstance(node, Magnitude | Extreme | Where) and node.has(x):
            u = node.args[0]
            sides = node.args[1:] if isinstance(node, Where) else node.args[:2]
            for side in (-u, u) if isinstance(node, Magnitude) else sides:
                yield from _pieces(quantity.xreplace({node: side}), x)
            return
    yield quantity
