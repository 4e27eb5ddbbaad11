"""How a loss behaves at its edges: in the tails, and at its kinks."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import sympy as sp

from symloss.derive.derivation import Derivation
from symloss.derive.facts import Facts
from symloss.derive.kinks import Extreme, Length, Magnitude, Where
from symloss.language.rows import RowFunction
from symloss.report.analysis.algebra import is_zero, simplest
from symloss.report.analysis.limits import T, Undecided, finite_limit, leading_term

Setting = dict[sp.Symbol, sp.Expr]

_MAX_LABELS = 2
_MAX_SWITCHES = 12


@dataclass(frozen=True)
class Tail:
    """The gradient in `variable` as that goes to `end`, an end of its domain."""

    variable: sp.Symbol
    end: sp.Expr
    setting: Setting
    # "grows", "bounded" or "vanishes"; None where the limit was not found.
    trend: str | None = None
    # The leading term; None where it is faster than any exponential.
    term: sp.Expr | None = None


@dataclass(frozen=True)
class Kink:
    """A point at which the formula changes, with the slopes beside it and the one taken there."""

    variable: sp.Symbol
    at: sp.Expr
    setting: Setting
    left: sp.Expr
    right: sp.Expr
    taken: sp.Expr
    is_continuous: bool


def label_settings(facts: Facts) -> list[Setting]:
    """Each combination of the values of two-valued labels."""
    labels = [x for x in facts.targets if facts.domains[x].two_valued][:_MAX_LABELS]
    values = (map(sp.Integer, (1, facts.domains[x].low)) for x in labels)
    return [dict(zip(labels, each, strict=True)) for each in itertools.product(*values)]


def tails(
    gradient: sp.Expr, x: sp.Symbol, facts: Facts, defaults: Mapping[sp.Symbol, sp.Expr]
) -> Iterator[Tail]:
    """For any value of the parameters where that can be done, and else at their defaults."""
    domain = facts.domains[x]
    used = {symbol: value for symbol, value in defaults.items() if gradient.has(symbol)}
    couples = any(map(facts.varies, gradient.atoms(RowFunction)))
    for labels in label_settings(facts):
        for side, edge in ((-1, domain.low), (1, domain.high)):
            end = side * sp.oo if math.isinf(edge) else sp.Rational(repr(edge))
            path = side * T if end.is_infinite else end - side / T
            back = side * x if end.is_infinite else 1 / (side * (end - x))
            for setting in [] if couples else [labels, labels | used]:
                try:
                    lead = leading_term(gradient.xreplace({**setting, x: path}), facts)
                except Undecided:
                    continue
                trend = "grows" if lead.grows else "bounded" if lead.limit != 0 else "vanishes"
                term = lead.term()
                yield Tail(
                    x, end, setting, trend, None if term is None else term.xreplace({T: back})
                )
                break
            else:
                yield Tail(x, end, labels)


def switches(expression: sp.Expr, facts: Facts) -> dict[sp.Expr, sp.Basic]:
    """The quantities at whose zeros the formula changes, each with the node that changes it."""
    found: dict[sp.Expr, sp.Basic] = {}
    for node in sp.preorder_traversal(expression):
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
    facts, stable, x = derivation.facts, derivation.stable, derivation.definition.wrt[index]
    found = []
    for setting in label_settings(facts):
        outputs = (derivation.lifted, stable.gradient[index], stable.hessian_diagonal[index])
        value, slope, curvature = (output.xreplace(setting) for output in outputs)
        quantities = [quantity for quantity in switches(value, facts) if quantity.has(x)]
        if len(quantities) > _MAX_SWITCHES or derivation.definition.signature.has_rows:
            return None
        try:
            for at in dict.fromkeys(at for q in quantities for at in _zeros(q, x, facts)):
                values, slopes, curvatures = (
                    [finite_limit(f.xreplace({x: at + side / T}), facts) for side in (-1, 1, 0)]
                    for f in (value, slope, curvature)
                )
                if not all(map(_all_equal, (values, slopes, curvatures))):
                    found.append(Kink(x, at, setting, *slopes, is_continuous=_all_equal(values)))
        except Undecided:
            return None
    return found


def _all_equal(values: list[sp.Expr]) -> bool:
    return all(is_zero(x - values[0]) for x in values[1:])


def _zeros(quantity: sp.Expr, x: sp.Symbol, facts: Facts) -> Iterator[sp.Expr]:
    """Of a quantity that is linear in `x`, but for absolute values."""
    magnitudes = sorted((m for m in quantity.atoms(Magnitude) if m.has(x)), key=sp.default_sort_key)
    if len(magnitudes) > 2:
        raise Undecided
    for signs in itertools.product((-1, 1), repeat=len(magnitudes)):
        line = quantity.xreplace({m: s * m.args[0] for m, s in zip(magnitudes, signs, strict=True)})
        slope = line.diff(x)
        if slope.has(x) or line.has(Where, Extreme):
            raise Undecided
        if slope != 0:
            at = simplest(-line.xreplace({x: sp.S.Zero}) / slope)
            if finite_limit(quantity.xreplace({x: at}), facts) == 0:
                yield at
