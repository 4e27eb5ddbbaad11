"""One expression as one piece of mathematics, ordered and bracketed as a person would."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import sympy as sp

from symloss.derive import kinks
from symloss.derive import primitives as p
from symloss.derive.instances import SampleProduct, SampleSum
from symloss.derive.rows import LogSoftmax, Others
from symloss.derive.terms import base_and_power, factors, size, terms
from symloss.language.rows import Element, OneHot, Pick, RowProduct, RowSum, is_vector
from symloss.report.analysis.forms import Diagonal, Mean, Outer, Softmax, computable
from symloss.report.typeset import math as m
from symloss.report.typeset.math import Math, call, fenced, infix, literal, upright
from symloss.report.typeset.notation import Notation

INDEX, SAMPLE = literal("k"), literal("i")
PLUS, LESS = infix("+"), infix("-")
_SUM, _PRODUCT = Math(r"\sum", "Σ", 1.1), Math(r"\prod", "Π", 1.0)
_BIG = {RowSum: _SUM, Others: _SUM, SampleSum: _SUM, RowProduct: _PRODUCT, SampleProduct: _PRODUCT}
_LOG = Math(r"\log", "log", 1.3)
_CONSTANTS = {
    sp.pi: Math(r"\pi", "π", 0.6),
    sp.E: literal("e"),
    sp.oo: m.INFINITY,
    sp.nan: m.words("undefined"),
}
_CONNECTIVES = {
    sp.Eq: m.EQUALS,
    sp.Ne: infix(r"\ne", "≠"),
    sp.Lt: infix("<"),
    sp.Le: infix(r"\le", "≤"),
    sp.Gt: infix(">"),
    sp.Ge: infix(r"\ge", "≥"),
    sp.And: m.words(" and "),
    sp.Or: m.words(" or "),
}
_GREEK_FUNCTIONS = {
    p.sigmoid: Math(r"\sigma", "σ", 0.6),
    p.ndtr: Math(r"\Phi", "Φ", 0.75),
    p.digamma: Math(r"\psi", "ψ", 0.7),
    p.trigamma: Math(r"\psi_1", "ψ₁", 1.1),
    p.loggamma: Math(r"\log\Gamma", "log Γ", 2.1),
    sp.loggamma: Math(r"\log\Gamma", "log Γ", 2.1),
    sp.gamma: Math(r"\Gamma", "Γ", 0.65),
}
_NAMES = {kinks.Signum: "sign", kinks.Maximum: "max", kinks.Minimum: "min", sp.beta: "B"}


@dataclass(frozen=True)
class Place:
    """Where an expression stands."""

    # The column that vectors are taken at; None for the whole vector.
    index: Math | None = INDEX
    # Inside a sum over samples.
    sample: bool = False
    # In an exponent, where fractions lie flat.
    small: bool = False
    # How many sums over columns are open.
    depth: int = 0


class Printer:
    def __init__(self, notation: Notation) -> None:
        self.notation = notation
        self.facts = notation.facts
        # The shorthands in force. Other letters always are.
        self.named: set[sp.Basic] = set()

    def __call__(self, node: Any, at: Place = Place()) -> Math:
        if self.is_letter(node):
            return self.letter(node, at)
        if self._is_negated_letter(node):
            return m.MINUS + self.letter(-node, at)
        return self.in_full(node, at)

    def is_letter(self, node: sp.Basic) -> bool:
        notation = self.notation
        return node in self.named or (node in notation.letters and node not in notation.shorthands)

    def letter(self, node: sp.Basic, at: Place = Place()) -> Math:
        indices = [SAMPLE] * (at.sample and self.notation.is_per_sample(node))
        whole = node.has(Diagonal, Outer) or (is_vector(node) and at.index is None)
        if is_vector(node) and at.index and not whole:
            indices.append(at.index)
        return self.notation.letters[node].show(*indices, bold=whole)

    def factor(self, node: sp.Expr, at: Place = Place()) -> Math:
        """The expression, bracketed so that another factor may follow."""
        inner = self(node, at)
        is_sum = node.is_Add and self._content(node) == 1
        return fenced(inner) if is_sum or node.has(sp.log, RowSum) else inner

    def function_name(self, kind: Any) -> Math:
        greek = _GREEK_FUNCTIONS.get(kind)
        if greek and greek.text[0] not in self.notation.alphabet:
            return greek
        if not greek and getattr(kind, "latex", None):
            return Math(kind.latex, kind.__name__, 0.5 * len(kind.__name__))
        return upright(_NAMES.get(kind, kind.__name__.lower()))

    def in_full(self, node: Any, at: Place = Place()) -> Math:
        """The expression itself, even if it has a letter."""
        match node:
            case _ if node in _CONSTANTS:
                return _CONSTANTS[node]
            case sp.Integer() | sp.Symbol() if not node.is_negative:
                return literal(str(node))
            case sp.Add() if self._content(node) == 1:
                return m.EMPTY.join(self.terms(node, at))
            case sp.Add() | sp.Mul() | sp.Pow() | sp.Number():
                negative, product = self._product(node, at)
                return m.MINUS + product if negative else product
            case kinks.Where() | sp.Piecewise():
                return self._cases(node, at)
            case sp.Eq(lhs=OneHot(args=(label,)), rhs=1) if at.index:
                return at.index + m.EQUALS + self(label, at)
            case sp.core.relational.Relational():
                swap = self._rank(node.rhs) > self._rank(node.lhs)
                node = node.reversed if swap else node
                return _CONNECTIVES[type(node)].join(self(x, at) for x in node.args)
            case sp.And() | sp.Or():
                parts = (self._tight(x, at, sp.And | sp.Or) for x in node.args)
                return _CONNECTIVES[type(node)].join(sorted(parts, key=lambda x: x.text))
            case Pick(args=(row, label)):
                return self._tight(row, replace(at, index=self(label, at)))
            case RowSum() | RowProduct() | Others() | SampleSum() | SampleProduct():
                return self._big(node, at)
        return self._function(node, at)

    def terms(self, total: sp.Expr, at: Place) -> list[Math]:
        """A sum's terms with their signs: what is added first, and short before long."""
        signed = [(*self._product(term, at), term) for term in terms(total)]
        signed.sort(key=lambda x: (x[0], x[0] and x[2].is_number, self._bulk(x[2]), x[1].text))
        first, *rest = signed
        rest_signed = ((LESS if negative else PLUS) + part for negative, part, _ in rest)
        return [m.MINUS + first[1] if first[0] else first[1], *rest_signed]

    def rows(self, node: Any) -> list[tuple[sp.Expr, tuple[sp.Basic, ...]]]:
        """Nested cases as one list, in which the first row whose conditions hold applies."""
        if isinstance(node, sp.Piecewise):
            branches = [case.args for case in node.args]
        else:
            branches = [(node.args[1], node.args[0]), (node.args[2], sp.true)]
        found = []
        for value, condition in branches:
            nested = isinstance(value, kinks.Where | sp.Piecewise) and not self.is_letter(value)
            outer = () if condition is sp.true else (condition,)
            found += [
                (x, outer + when) for x, when in (self.rows(value) if nested else [(value, ())])
            ]
        return [row for row in found if row[0] is not sp.nan or row[1]]

    def _cases(self, node: Any, at: Place) -> Math:
        rows = []
        for value, conditions in self.rows(node):
            tests = [self._tight(x, at, sp.Or) for x in conditions]
            when = (
                m.words("if ") + _CONNECTIVES[sp.And].join(tests) if tests else m.words("otherwise")
            )
            rows.append((self(value, at), when))
        column = max(len(value.text) for value, _ in rows)
        gap = r" \\[1.5ex] " if any(r"\frac" in x.tex for x, _ in rows) else r" \\ "
        body = gap.join(rf"\displaystyle {value.tex} & {when.tex}" for value, when in rows)
        return Math(
            rf"\begin{{cases}} {body} \end{{cases}}",
            "\n".join(f"{value.text:{column}}   {when.text}" for value, when in rows),
            2.2 + sum(max(x.width for x in side) for side in zip(*rows, strict=True)),
        )

    def _big(self, node: Any, at: Place) -> Math:
        sign, (body,) = _BIG[type(node)], node.args
        if isinstance(node, SampleSum | SampleProduct):
            limits = Math(f"_{{i=1}}^{{{self.notation.samples.tex}}} ", "ᵢ ", 0.5)
            return sign + limits + self._tight(body, replace(at, sample=True), signed=True)
        if isinstance(node, RowSum) and not self.is_letter(body):
            if base_and_power(body)[1] == 2:
                return m.superscript(self._norm(body.base, at), literal("2"))
            if self._is_dot(node):
                a, b = sorted((self(x, replace(at, index=None)) for x in body.args), key=str)
                return a + m.TRANSPOSED + b
        index = literal("jl"[at.depth] if at.depth < 2 else "l" + "'" * (at.depth - 1))
        below = (
            index + Math(r" \ne ", "≠", 0.8) + (at.index or INDEX)
            if isinstance(node, Others)
            else index
        )
        inside = self._tight(body, replace(at, index=index, depth=at.depth + 1), signed=True)
        return m.subscript(sign, below) + Math(" ", " ", 0.2) + inside

    def _function(self, node: Any, at: Place) -> Math:
        whole = replace(at, index=None)
        match node:
            case sp.exp(args=(power,)):
                flat = self(power, replace(at, small=True))
                if flat.width > 5 or "/" in flat.tex or "^" in flat.tex or at.small:
                    return call(upright("exp"), self(power, at))
                return replace(m.superscript(literal("e"), flat), text=f"exp({flat.text})")
            case sp.log(args=(inner,)):
                bare = inner.is_Integer or self.is_letter(inner) or isinstance(inner, sp.Function)
                if bare and not isinstance(inner, sp.log):
                    return _LOG + Math(" ", " ", 0.2) + self(inner, at)
                return call(_LOG, self(inner, at))
            case sp.Abs(args=(inner,)) | kinks.Magnitude(args=(inner,)):
                inner = -inner if self._is_backwards(inner) else inner
                return fenced(self(inner, at), (r"\lvert", r"\rvert"), "||")
            case kinks.Length(args=(inner,)):
                return self._power(inner, sp.S.Half, at)
            case kinks.InverseLength(args=(inner,)):
                return m.fraction(literal("1"), self._power(inner, sp.S.Half, at))
            case sp.factorial(args=(inner,)):
                return self._tight(inner, at, sp.Add | sp.Mul | sp.Pow) + literal("!")
            case sp.binomial():
                n, k = (self(x, at) for x in node.args)
                tex = rf"\binom{{{n.tex}}}{{{k.tex}}}"
                return Math(tex, f"C({n.text}, {k.text})", 1.5 + max(n.width, k.width))
            case Diagonal(args=(row,)):
                identity = Math(r"\mathbf{I}", "I", 0.5)
                return identity if row == 1 else call(upright("diag"), self(row, whole))
            case Outer():
                a, b = (self._vector(x, whole) for x in node.args)
                return a + m.SPACE + b + m.TRANSPOSED
            case Mean(args=(inner,)):
                body = self(inner, at)
                return Math(rf"\overline{{{body.tex}}}", f"mean({body.text})", body.width)
            case Softmax() | LogSoftmax():
                inner = call(self.function_name(type(node)), self(node.args[0], whole))
                return m.subscript(inner, at.index) if at.index else inner
            case kinks.Extreme():
                both = sorted(node.args[:2], key=size)
                return call(self.function_name(type(node)), *(self(x, at) for x in both))
        inside = whole if is_vector(node) != any(map(is_vector, node.args)) else at
        return call(self.function_name(type(node)), *(self(x, inside) for x in node.args))

    def _product(self, node: sp.Expr, at: Place) -> tuple[bool, Math]:
        """Whether a term is negative, and the term without its sign."""
        scale, powers = self._split(node)
        above = [(b, e) for b, e in powers if not (e.is_Rational and e < 0)]
        below = [(b, -e) for b, e in powers if e.is_Rational and e < 0]
        top, bottom = abs(scale).as_numer_denom()
        if not below and bottom == 1:
            return bool(scale < 0), self._factors(top, above, at)
        trailing = [x for x in above if self._trails(x[0]) and not at.small]
        numerator = self._factors(
            top, [x for x in above if x not in trailing], at, alone=not at.small
        )
        denominator = self._factors(bottom, below, at, alone=not at.small)
        if at.small:
            several = len(below) + (bottom != 1) > 1
            result = numerator + literal("/") + (fenced(denominator) if several else denominator)
        else:
            result = m.fraction(numerator, denominator)
        if trailing:
            result = (
                replace(result, text=f"({result.text})")
                + m.SPACE
                + self._factors(sp.S.One, trailing, at)
            )
        return bool(scale < 0), result

    def _split(self, node: sp.Expr) -> tuple[sp.Expr, list[tuple[sp.Expr, sp.Expr]]]:
        """A product's number, and its other factors as powers, with brackets the right way round."""
        scale, powers = sp.S.One, []
        for factor in (node,) if self.is_letter(node) and not node.is_Mul else factors(node):
            base, power = (factor, sp.S.One) if self.is_letter(factor) else base_and_power(factor)
            if factor.is_Number and factor is not sp.nan:
                scale *= factor
                continue
            if isinstance(base, kinks.InverseLength) and not self.is_letter(base):
                base, power = base.args[0], -power / 2
            if base.is_Add and power.is_Integer and not self.is_letter(base):
                turn = self._is_negated_letter(base) or (
                    factor is not node and self._is_backwards(base)
                )
                content = self._content(base) * (-1 if turn else 1)
                base, scale = sp.Add(*(x / content for x in base.args)), scale * content**power
            powers.append((base, power))
        return scale, sorted(powers, key=lambda x: self._order(*x))

    def _factors(
        self, scale: sp.Expr, powers: list[tuple[sp.Expr, sp.Expr]], at: Place, alone: bool = False
    ) -> Math:
        if alone and scale == 1 and len(powers) == 1 and powers[0][1] == 1:
            return self(powers[0][0], at)
        parts = [self(scale)] if scale != 1 or not powers else []
        for count, (base, power) in enumerate(powers, start=1):
            part = self._power(base, power, at)
            is_open = power == 1 and count < len(powers) and self._trails(base, matrices=False)
            parts.append(fenced(part) if is_open and type(base) in _BIG else part)
        vectors = sum(is_vector(base) and not base.has(Diagonal, Outer) for base, _ in powers)
        if at.index is None and vectors > 1:
            elementwise = infix(r"\odot", "⊙").join(parts[-vectors:])
            parts = [*parts[:-vectors], elementwise]
        return m.SPACE.join(parts)

    def _power(self, base: sp.Expr, power: sp.Expr, at: Place) -> Math:
        if power == 1:
            return self._tight(base, at)
        if isinstance(base, RowSum) and base_and_power(base.args[0])[1] == 2 and power.is_Rational:
            norm = self._norm(base.args[0].base, at)
            return (
                norm
                if power == sp.S.Half
                else m.superscript(norm, self(2 * power, replace(at, small=True)))
            )
        if power == sp.S.Half:
            inner = self(base, at)
            text = inner.text if inner.text.isalnum() else f"({inner.text})"
            return Math(rf"\sqrt{{{inner.tex}}}", "√" + text, inner.width + 1)
        inner = self(base, at)
        closed = (
            isinstance(base, sp.Function)
            and not isinstance(base, sp.exp | sp.log | Pick)
            and type(base) not in _BIG
        )
        simple = (
            self.is_letter(base)
            or base.is_Symbol
            or (base.is_Integer and base > 0)
            or base is sp.pi
        )
        picked = isinstance(base, Pick) and self.is_letter(base.args[0])
        inner = inner if closed or simple or picked else fenced(inner)
        return m.superscript(inner, self(power, replace(at, small=True)))

    def _tight(self, node: Any, at: Place, loose: Any = sp.Add, signed: bool = False) -> Math:
        """Bracketed if it is of a `loose` kind or, with `signed`, starts with a minus."""
        inner = self(node, at)
        is_loose = isinstance(node, loose) and not self.is_letter(node)
        return fenced(inner) if is_loose or (signed and inner.tex.startswith("-")) else inner

    def _vector(self, row: sp.Expr, at: Place) -> Math:
        if row == 1:
            return Math(r"\mathbf{1}", "1", 0.6)
        return self._tight(row, at, sp.Add | sp.Mul | sp.Pow)

    def _norm(self, row: sp.Expr, at: Place) -> Math:
        return fenced(self(row, replace(at, index=None)), (r"\lVert", r"\rVert"), "‖‖")

    def _is_dot(self, node: sp.Basic) -> bool:
        row = node.args[0] if isinstance(node, RowSum) else node
        pair = row is not node and row.is_Mul and len(row.args) == 2
        return pair and all(isinstance(x, Element) for x in row.args)

    def _trails(self, base: sp.Expr, matrices: bool = True) -> bool:
        """Whether a factor reads best last, and after a fraction instead of on top of it."""
        if base.has(Diagonal, Outer):
            return matrices
        if self.is_letter(base) or self._is_dot(base):
            return False
        is_norm = isinstance(base, RowSum) and base_and_power(base.args[0])[1] == 2
        wide_exp = isinstance(base, sp.exp) and size(base) > 6
        return wide_exp or isinstance(base, sp.log) or (type(base) in _BIG and not is_norm)

    def _order(self, base: sp.Expr, power: sp.Expr) -> tuple[Any, ...]:
        matrix, trails = base.has(Diagonal, Outer), self._trails(base)
        kind = (matrix, trails, trails and type(base) in _BIG, is_vector(base), not base.is_number)
        return *kind, self._rank(base), self._bulk(base), sp.default_sort_key(base)

    def _rank(self, node: sp.Basic) -> int:
        """Constants, then data, then what depends on the prediction."""
        return 2 if self.facts.varies(node) else int(self.notation.is_per_sample(node))

    def _bulk(self, node: sp.Basic) -> int:
        if node.is_Number:
            return 0
        return (
            1
            if self.is_letter(node) or not node.args
            else sum(map(self._bulk, node.args)) + (not node.is_Mul)
        )

    def _content(self, total: sp.Expr) -> sp.Expr:
        """The number that SymPy spread over a sum."""
        scales = {abs(term.as_coeff_Mul()[0]) for term in terms(total)}
        scale = scales.pop()
        return scale if not scales and scale.is_Rational else sp.S.One

    def _is_negated_letter(self, node: Any) -> bool:
        return bool(self.named and node.is_Add and -node in self.named)

    def _is_backwards(self, total: sp.Expr) -> bool:
        """`y - 1` for a probability, `y - z` for a prediction `z`, or `-a - b`."""
        negative = [x for x in terms(total) if x.as_coeff_Mul()[0] < 0]
        positive = [x for x in terms(total) if x not in negative]
        if not negative or not positive:
            return not positive
        if len(total.args) == 2 and negative[0].is_Number:
            high = self.facts.bounds(computable(positive[0]))[1]
            return bool(high <= -negative[0])
        return (
            len(total.args) == 2 and self._rank(positive[0]) == 1 and self._rank(negative[0]) == 2
        )
