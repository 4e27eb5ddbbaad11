"""Finding that one loss is a multiple or a special case of another."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy as sp

from symloss.derive.kinks import Where
from symloss.derive.primitives import sigmoid
from symloss.ir.signature import LABEL, POSITIVE, PROBABILITY, REAL
from symloss.language.domains import contains
from symloss.language.rows import Element, K, OneHot, Pick, RowProduct, RowSum
from symloss.report.analysis.forms import Softmax, computable
from symloss.report.analysis.shortening import is_zero, simplest

if TYPE_CHECKING:
    from symloss.report.subject import Subject

_MAX_SETTINGS = 27
_LINKS = {PROBABILITY: sigmoid, POSITIVE: sp.exp}

# What a symbol of the general loss is set to. A vector of two columns is set to a pair.
Choice = dict[sp.Symbol, Any]


@dataclass(frozen=True)
class Relation:
    """Under `choice`, the general loss is `result`: `scale` times the special, plus `shift`."""

    special: Subject
    general: Subject
    choice: Choice
    result: sp.Expr
    scale: sp.Expr
    shift: sp.Expr
    # It holds by algebra, and not only at the sampled points.
    is_exact: bool


def gradient_ratio(a: Subject, b: Subject) -> sp.Expr | None:
    """The factor between the gradients of two losses of the same arguments, if free of the data."""
    mine, theirs = a.derivation.facts, b.derivation.facts
    alike = len(mine.wrt) == 1 and (mine.wrt, mine.targets) == (theirs.wrt, theirs.targets)
    if not alike or a.definition.signature.has_rows or not mine.targets:
        return None
    (top,), (bottom,) = a.familiar.gradient, b.familiar.gradient
    ratio = simplest(top / bottom) if bottom != 0 else bottom
    return (
        ratio
        if ratio != 0 and ratio.free_symbols <= set(mine.wrt) and not ratio.has(Where)
        else None
    )


def relation(special: Subject, general: Subject) -> Relation | None:
    numbers = special.numbers
    own = special.loss.xreplace(special.defaults)
    for source, choice in _choices(special, general):
        if any(isinstance(x, tuple) for x in choice.values()):
            result = column(source.loss, choice, 0)
        else:
            result = source.derivation.loss.xreplace(choice)
        if result.has(sp.nan, sp.zoo) or not result.has(*special.wrt):
            continue
        result = special.textbook(result)
        x, y = (values[:, 0] for values in numbers([own, result], numbers.scattered))
        known = np.isfinite(x)
        if known.sum() < 8 or not np.isfinite(y[known]).all() or np.ptp(x[known]) == 0:
            continue
        high, low = (
            np.nanargmax(np.where(known, x, np.nan)),
            np.nanargmin(np.where(known, x, np.nan)),
        )
        slope = (y[high] - y[low]) / (x[high] - x[low])
        scale, shift = _round(slope), _round(y[low] - slope * x[low])
        if scale > 0 and numbers.agree(result, scale * own + shift):
            is_exact = is_zero(result - scale * own - shift)
            return Relation(special, source, choice, result, scale, shift, is_exact)
    return None


def _round(value: float) -> sp.Expr:
    return sp.Rational(Fraction(value).limit_denominator(1000))


def _choices(special: Subject, general: Subject) -> Iterator[tuple[Subject, Choice]]:
    """Ways to set the general loss's arguments from the special one's."""
    mine, theirs = special.derivation.facts, general.derivation.facts
    if len(mine.targets) != len(theirs.targets) or len(mine.wrt) > len(theirs.wrt):
        return
    pairs = [
        *zip(theirs.wrt, mine.wrt, strict=False),
        *zip(theirs.targets, mine.targets, strict=True),
    ]
    if general.definition.signature.has_rows and not special.definition.signature.has_rows:
        if len(theirs.wrt) == 1 and (choice := _two_classes(pairs, mine.domains, general.plain)):
            yield general.plain, choice
        return
    if any(type(a) is not type(b) for a, b in pairs):
        return
    shared: Choice = dict(pairs)
    for a, b in pairs[: len(mine.wrt)]:
        if mine.domains[b] == REAL and theirs.domains[a] in _LINKS:
            shared[a] = _LINKS[theirs.domains[a]](b)
    options = []
    free = [x for x in theirs.domains if x not in shared]
    for x in free:
        values = dict.fromkeys([general.defaults.get(x, sp.S.Zero), sp.S.Zero, sp.S.One])
        options.append([value for value in values if contains(theirs.domains[x], float(value))])
    choices = [shared]
    if len(pairs) == 2 and mine.domains[pairs[0][1]] == theirs.domains[pairs[0][0]] == REAL:
        choices.append(shared | {pairs[0][0]: sigmoid(pairs[0][1])})
    for choice in choices:
        for fixed in itertools.islice(itertools.product(*options), _MAX_SETTINGS):
            yield general, choice | dict(zip(free, fixed, strict=True))


def _two_classes(pairs: list[tuple[Any, Any]], domains: Any, general: Subject) -> Choice | None:
    """A row of two columns from one scalar: a score against 0, or a probability and its rest."""
    choice: Choice = {K: sp.Integer(2)}
    for a, b in pairs:
        domain = general.derivation.facts.domains[a]
        if domain == LABEL and (domains[b].low, domains[b].high) != (0, 1):
            return None
        first = 1 - b if domain == PROBABILITY else sp.S.Zero
        choice[a] = (first, b) if isinstance(a, Element) else b
    choice |= general.defaults
    return choice if choice.keys() >= general.derivation.facts.domains.keys() else None


def column(node: Any, choice: Choice, index: int) -> Any:
    """One column of an expression over rows of two columns. A label is 0 or 1."""
    if node in choice:
        return choice[node][index] if isinstance(choice[node], tuple) else choice[node]
    if isinstance(node, OneHot):
        label = choice[node.args[0]]
        return label if index else 1 - label
    if isinstance(node, sp.log) and isinstance(node.args[0], Pick):
        row, label = node.args[0].args
        return column(Pick(sp.log(row), label), choice, index)
    if not isinstance(node, RowSum | RowProduct | Pick | Softmax):
        return (
            computable(node.func(*(column(x, choice, index) for x in node.args)))
            if node.args
            else node
        )
    both = [column(node.args[0], choice, k) for k in (0, 1)]
    if isinstance(node, Softmax):
        return sigmoid(both[index] - both[1 - index])
    if isinstance(node, Pick):
        label = choice[node.args[1]]
        return (1 - label) * both[0] + label * both[1]
    return sp.Add(*both) if isinstance(node, RowSum) else sp.Mul(*both)
