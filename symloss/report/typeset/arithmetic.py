"""Sums, products and powers, ordered and bracketed as a person would write them."""

import abc
import functools
from dataclasses import dataclass, replace
from typing import Any

import sympy as sp

from symloss.derive.kinks import InverseLength
from symloss.derive.row_functions import Others
from symloss.derive.terms import base_and_power, factors, size, terms
from symloss.language.pairs import AtJ, OverJ, RowMax, reads_i, reads_j, transposed
from symloss.language.rows import POSITION, Element, Pick, RowProduct, RowSum, is_vector
from symloss.report.analysis.forms import COLUMN, Diagonal, Indicator, Outer, Slope, computable
from symloss.report.typeset import math as m
from symloss.report.typeset.math import Math, fenced, literal
from symloss.report.typeset.notation import Notation

INDEX, SECOND = literal("k"), literal("j")
_PLAIN_DIVISOR = 7
Power = tuple[sp.Expr, sp.Expr]


@dataclass(frozen=True)
class Place:
    """Where an expression stands."""

    # The column that vectors are taken at; None for the whole vector.
    index: Math | None = INDEX
    # In an exponent, where fractions lie flat.
    small: bool = False
    # How many sums over columns are open.
    depth: int = 0
    # The second position of a pair.
    other: Math = SECOND


TOP = Place()


def content(total: sp.Expr) -> sp.Expr:
    """The number that SymPy spread over a sum."""
    scale, *others = {abs(term.as_coeff_Mul()[0]) for term in terms(total)}
    has_fractions = any(x.is_Pow and x.exp.is_negative for t in terms(total) for x in factors(t))
    is_common = not others and scale.is_Rational and (scale.is_Integer or not has_fractions)
    return scale if is_common else sp.S.One


@functools.lru_cache(maxsize=4096)
def as_vector(node: sp.Basic) -> sp.Basic:
    """The vector whose element at j this is, or else the node itself."""
    return transposed(node) if reads_j(node) and not reads_i(node) else node


def _is_plain_sum(node: sp.Basic) -> bool:
    """A sum of what can be written as a whole vector."""
    return isinstance(node, RowSum) and not node.has(OverJ, POSITION)


def is_squared_norm(node: sp.Basic) -> bool:
    return _is_plain_sum(node) and base_and_power(node.args[0])[1] == 2


def is_dot(node: sp.Basic) -> bool:
    pair = factors(node.args[0]) if _is_plain_sum(node) else ()
    return len(pair) == 2 and all(isinstance(x, Element) for x in pair)


class Arithmetic(abc.ABC):
    def __init__(self, notation: Notation) -> None:
        self.notation = notation
        self.facts = notation.facts
        # The shorthands in force. Other letters always are.
        self.named: set[sp.Basic] = set()

    @abc.abstractmethod
    def __call__(self, node: Any, at: Place = TOP) -> Math: ...

    def is_letter(self, node: sp.Basic) -> bool:
        notation = self.notation
        is_fixed = node in notation.letters and node not in notation.shorthands
        return is_fixed or as_vector(node) in self.named

    def is_negated_letter(self, node: Any) -> bool:
        return bool(self.named and node.is_Add and -node in self.named)

    def terms(self, total: sp.Expr, at: Place) -> list[Math]:
        """A sum's terms with their signs: what is added first, and short before long."""
        signed = [
            (*((False, self(x, at)) if self.is_letter(x) else self.product(x, at)), x)
            for x in terms(total)
        ]
        signed.sort(key=lambda x: (x[0], x[0] and x[2].is_number, self._bulk(x[2]), x[1].text))
        (negative, first, _), *rest = signed
        later = ((m.LESS if minus else m.PLUS) + part for minus, part, _ in rest)
        return [m.MINUS + first if negative else first, *later]

    def product(self, node: sp.Expr, at: Place) -> tuple[bool, Math]:
        """Whether a term is negative, and the term without its sign."""
        scale, powers = self._split(node)
        above = [(b, e) for b, e in powers if not (e.is_Rational and e < 0)]
        below = [(b, -e) for b, e in powers if e.is_Rational and e < 0]
        top, bottom = abs(scale).as_numer_denom()
        if not below and bottom == 1:
            return bool(scale < 0), self._factors(top, above, at)
        if at.small:
            divisor = self._factors(bottom, below, at)
            divisor = fenced(divisor) if len(below) + (bottom != 1) > 1 else divisor
            return bool(scale < 0), self._factors(top, above, at) + literal("/") + divisor
        is_plain = sum(self._bulk(base) for base, _ in below) <= _PLAIN_DIVISOR
        trailing = [x for x in above if self.trails(x[0]) or (is_plain and self._is_tall(x[0]))]
        above = [x for x in above if x not in trailing]
        result = m.fraction(self._side(top, above, at), self._side(bottom, below, at))
        if trailing:
            result = replace(result, text=f"({result.text})")
            result += m.SPACE + self._factors(sp.S.One, trailing, at)
        return bool(scale < 0), result

    def power(self, base: sp.Expr, power: sp.Expr, at: Place) -> Math:
        if power == 1:
            return self.tight(base, at)
        small = replace(at, small=True)
        if is_squared_norm(base) and power.is_Rational and not self.is_letter(base):
            norm = self.norm(base, at)
            return norm if power == sp.S.Half else m.superscript(norm, self(2 * power, small))
        if power == sp.S.Half:
            inner = self(base, at)
            text = inner.text if inner.text.isalnum() else f"({inner.text})"
            return Math(rf"\sqrt{{{inner.tex}}}", "√" + text, inner.width + 1)
        return m.superscript(self.closed(base, at), self(power, small))

    def closed(self, node: sp.Expr, at: Place) -> Math:
        """Bracketed unless an exponent can follow as it is."""
        return self(node, at) if self._is_closed(node) else fenced(self(node, at))

    def norm(self, squared: sp.Expr, at: Place) -> Math:
        row = self(squared.args[0].base, replace(at, index=None))
        return fenced(row, (r"\lVert", r"\rVert"), "‖‖")

    def tight(self, node: Any, at: Place, loose: Any = sp.Add) -> Math:
        """Bracketed if it is of a `loose` kind or starts with a minus."""
        inner = self(node, at)
        is_loose = isinstance(node, loose) and not self.is_letter(node)
        return fenced(inner) if is_loose or inner.tex.startswith("-") else inner

    def rank(self, node: sp.Basic) -> int:
        """Numbers, parameters, data, and then what depends on the prediction."""
        if self.facts.varies(node):
            return 3
        return 2 if self.notation.is_per_sample(node) else int(bool(node.free_symbols))

    def is_backwards(self, total: sp.Expr) -> bool:
        """`y - z` for a prediction `z`."""
        positive, negative = _by_sign(total)
        return [*map(self.rank, positive)] == [2] and [*map(self.rank, negative)] == [3]

    def _split(self, node: sp.Expr) -> tuple[sp.Expr, list[Power]]:
        """A product's number and its other factors, with brackets the right way round."""
        scale, powers = sp.S.One, []
        for factor in factors(node):
            is_part = factor is not node
            is_letter = is_part and self.is_letter(factor)
            base, power = (factor, sp.S.One) if is_letter else base_and_power(factor)
            if factor.is_Number and factor is not sp.nan:
                scale *= factor
                continue
            if isinstance(base, InverseLength) and not self.is_letter(base):
                base, power = base.args[0], -power / 2
            if base.is_Add and power.is_Integer and not (base is not node and self.is_letter(base)):
                turn = self.is_negated_letter(base) or self.is_negative(base)
                turn = turn or (power.is_even and self.is_backwards(base))
                number = content(base) * (-1 if turn and base is not node else 1)
                base, scale = sp.Add(*(x / number for x in base.args)), scale * number**power
            powers.append((base, power))
        return self._absorb_sign(*_under_one_root(scale, powers))

    def _absorb_sign(self, scale: sp.Expr, powers: list[Power]) -> tuple[sp.Expr, list[Power]]:
        """`-c (a - b)` is `c (b - a)`, unless `a - b` is known to be positive."""
        for index, (base, power) in enumerate(powers):
            is_open = base.is_Add and power == 1 and not self.is_letter(base)
            if scale < 0 and is_open and all(_by_sign(base)) and not self.is_negative(-base):
                scale, powers[index] = -scale, (-base, power)
        return scale, sorted(powers, key=lambda x: self._order(x[0]))

    def is_negative(self, total: sp.Expr) -> bool:
        """`y - 1` for a probability, or `-a - b`."""
        positive, negative = _by_sign(total)
        if len(positive) == len(negative) == 1 and negative[0].is_Number:
            return bool(self.facts.bounds(computable(positive[0]))[1] <= -negative[0])
        return not positive

    def _side(self, scale: sp.Expr, powers: list[Power], at: Place) -> Math:
        """A numerator or a denominator."""
        is_alone = scale == 1 and len(powers) == 1 and powers[0][1] == 1
        return self(powers[0][0], at) if is_alone else self._factors(scale, powers, at)

    def _factors(self, scale: sp.Expr, powers: list[Power], at: Place) -> Math:
        parts = [self(scale)] if scale != 1 or not powers else []
        for count, (base, power) in enumerate(powers, start=1):
            part = self.power(base, power, at)
            swallows = power == 1 and count < len(powers) and self._is_big(base)
            parts.append(fenced(part) if swallows else part)
        vectors = sum(is_vector(base) and not base.has(Diagonal, Outer) for base, _ in powers)
        if at.index is None and vectors > 1:
            parts[-vectors:] = [m.infix(r"\odot", "⊙").join(parts[-vectors:])]
        return m.SPACE.join(parts)

    def _is_big(self, node: sp.Expr) -> bool:
        """A sum or product sign, which reaches over what follows."""
        if self.is_letter(node) or is_dot(node) or is_squared_norm(node):
            return False
        if isinstance(node, Pick | AtJ):
            return self._is_big(node.args[0])
        return isinstance(node, RowSum | RowProduct | Others | OverJ | RowMax)

    def _is_closed(self, node: sp.Expr) -> bool:
        if self.is_letter(node) or (node.is_Atom and not node.is_Number):
            return True
        if isinstance(node, Pick | AtJ):
            return self._is_closed(node.args[0])
        if isinstance(node, sp.exp | sp.log | sp.factorial | RowSum) or self._is_big(node):
            return False
        return isinstance(node, sp.Function | sp.Max | sp.Min) or bool(node.is_Integer and node > 0)

    def trails(self, base: sp.Expr) -> bool:
        """Whether a factor reads best last, and after a fraction instead of on top of it."""
        if base.has(Diagonal, Outer) or isinstance(base, Slope) or self._is_big(base):
            return True
        is_wide = isinstance(base, sp.exp) and size(base) > 6
        return not self.is_letter(base) and (is_wide or isinstance(base, sp.log | sp.Mul))

    def _is_tall(self, node: sp.Expr) -> bool:
        """Whether it holds a fraction or a big sum."""
        if self.is_letter(node) or isinstance(node, sp.exp):
            return False
        is_fraction = isinstance(node, Slope) or (node.is_Pow and node.exp.is_negative)
        return bool(is_fraction or self._is_big(node) or any(map(self._is_tall, node.args)))

    def _order(self, base: sp.Expr) -> tuple[Any, ...]:
        last = base.has(Diagonal, Outer) or (base.has(Slope) and not self.is_letter(base))
        kind: tuple[bool, ...] = (
            last,
            self._is_big(base),
            self.trails(base),
            isinstance(base, Indicator),
        )
        kind += (base.has(COLUMN), is_vector(base))
        return *kind, self.rank(base), self._bulk(base), sp.default_sort_key(base)

    def _bulk(self, node: sp.Basic) -> int:
        if node.is_Number:
            return 0
        if isinstance(node, AtJ):
            return self._bulk(node.args[0])
        if self.is_letter(node) or isinstance(node, Slope) or not node.args:
            return 1
        return sum(map(self._bulk, node.args)) + (not node.is_Mul)


def _by_sign(total: sp.Expr) -> tuple[list[sp.Expr], list[sp.Expr]]:
    negative = [x for x in terms(total) if x.as_coeff_Mul()[0].is_extended_negative]
    return [x for x in terms(total) if x not in negative], negative


def _under_one_root(scale: sp.Expr, powers: list[Power]) -> tuple[sp.Expr, list[Power]]:
    """SymPy spells `1 / sqrt(2 pi)` as `sqrt(2) / (2 sqrt(pi))`."""
    for root in powers:
        number, power = root
        if number.is_Integer and power == sp.S.Half and scale.is_Rational and scale.q % number == 0:
            partners = [x for x in powers if x == (sp.pi, -sp.S.Half)]
            rest = [x for x in powers if x not in (root, *partners)]
            return scale * number, [*rest, (number * sp.pi ** len(partners), -sp.S.Half)]
    return scale, powers
