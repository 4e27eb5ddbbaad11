"""One expression as one piece of mathematics."""

from dataclasses import replace
from typing import Any

import sympy as sp

from symloss.derive import kinks
from symloss.derive import primitives as p
from symloss.derive.row_functions import LogSoftmax, Others
from symloss.derive.terms import factors, size
from symloss.language.pairs import (
    AtJ,
    AtMax,
    Constant,
    MaxOverJ,
    OverJ,
    RowMax,
    SumOverJ,
    TransposedAtMax,
    reads_j,
)
from symloss.language.rows import OneHot, Pick, Position, RowProduct, RowSum, is_vector
from symloss.report.analysis.forms import (
    COLUMN,
    THE_LOSS,
    Antilog,
    Diagonal,
    Expit,
    Indicator,
    Mean,
    Outer,
    Slope,
    Softmax,
)
from symloss.report.typeset import math as m
from symloss.report.typeset.arithmetic import (
    INDEX,
    TOP,
    Arithmetic,
    Place,
    as_vector,
    content,
    is_dot,
    is_squared_norm,
)
from symloss.report.typeset.math import Math, call, fenced, infix, literal, upright
from symloss.report.typeset.notation import Notation

_SUM, _PRODUCT = Math(r"\sum", "Σ", 1.1), Math(r"\prod", "Π", 1.0)
_MAX = Math(r"\max", "max", 1.9)
_BIG = {RowSum: _SUM, Others: _SUM, RowProduct: _PRODUCT}
_BIG |= {SumOverJ: _SUM, RowMax: _MAX, MaxOverJ: _MAX}
_FIRST = literal("i")
_LOG = Math(r"\log", "log", 1.3)
_CONSTANTS = {
    sp.pi: Math(r"\pi", "π", 0.6),
    sp.E: literal("e"),
    THE_LOSS: m.LOSS,
    COLUMN: literal("l"),
    sp.oo: m.INFINITY,
    sp.nan: m.words("undefined"),
    sp.zoo: m.words("undefined"),
    sp.true: m.words("always"),
    sp.false: m.words("never"),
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
_NAMES[Constant] = "const"


class MathPrinter(Arithmetic):
    def __init__(self, notation: Notation) -> None:
        super().__init__(notation)
        # The letters printed so far.
        self.used: set[sp.Basic] = set()

    def __call__(self, node: Any, at: Place = TOP) -> Math:
        if self.is_letter(node):
            return self.letter(node, at)
        if self.is_negated_letter(node):
            return m.MINUS + self.letter(-node, at)
        return self.in_full(node, at)

    def letter(self, node: sp.Basic, at: Place = TOP) -> Math:
        if (vector := as_vector(node)) != node:
            return self.letter(vector, replace(at, index=at.other))
        self.used.add(node)
        whole = node.has(Diagonal, Outer) or (is_vector(node) and at.index is None)
        indices = [at.index] if is_vector(node) and at.index and not whole else []
        indices += [at.other] * reads_j(node) + [_CONSTANTS[COLUMN]] * node.has(COLUMN)
        return self.notation.letters[node].show(*indices, bold=whole)

    def factor(self, node: sp.Expr, at: Place = TOP) -> Math:
        """The expression, bracketed so that another factor may follow."""
        inner = self(node, at)
        is_sum = node.is_Add and content(node) == 1
        return fenced(inner) if is_sum or any(map(self.trails, factors(node))) else inner

    def flat(self, node: sp.Expr) -> Math:
        """For running text, where a stacked fraction would be too small to read."""
        usual = self(node)
        return self(node, Place(small=True)) if r"\frac" in usual.tex else usual

    def function_name(self, kind: Any) -> Math:
        greek = _GREEK_FUNCTIONS.get(kind)
        if greek and greek.text[0] not in self.notation.alphabet:
            return greek
        if not greek and getattr(kind, "latex", None):
            return Math(kind.latex, kind.__name__, 0.5 * len(kind.__name__))
        return upright(_NAMES.get(kind, kind.__name__.lower()))

    def in_full(self, node: Any, at: Place = TOP) -> Math:
        """The expression itself, even if it has a letter."""
        match node:
            case _ if node in _CONSTANTS:
                return _CONSTANTS[node]
            case Position() | OverJ() | AtMax() if at.index is None:
                return m.subscript(fenced(self.in_full(node, replace(at, index=INDEX))), INDEX)
            case Position():
                return at.index or INDEX
            case AtJ(args=(vector,)):
                return self(vector, replace(at, index=at.other, depth=max(at.depth, 1)))
            case Indicator(args=(condition,)):
                return m.iverson(self(condition, at))
            case OneHot(args=(column,)) if at.index:
                return m.iverson(at.index + m.EQUALS + self(column, at))
            case OneHot(args=(column,)):
                return m.subscript(m.UNIT, self(column, at))
            case AtMax(args=(largest,)):
                if isinstance(node, TransposedAtMax):
                    at = replace(at, index=at.other, other=at.index or INDEX)
                at = replace(at, depth=max(at.depth, isinstance(largest, OverJ)))
                return m.iverson(self(largest.args[0], at) + m.EQUALS + self(largest, at))
            case sp.Integer() | sp.Symbol() if not (node.is_Integer and node < 0):
                return literal(str(node))
            case sp.Add() if content(node) == 1:
                return m.EMPTY.join(self.terms(node, at))
            case sp.Add() | sp.Mul() | sp.Pow() | sp.Number():
                negative, product = self.product(node, at)
                return m.MINUS + product if negative else product
            case kinks.Where() | sp.Piecewise():
                return self._cases(node, at)
            case sp.Eq(lhs=OneHot(args=(label,)), rhs=1) if at.index:
                return at.index + m.EQUALS + self(label, at)
            case sp.core.relational.Relational():
                left, right = ((reads_j(x), x.has(COLUMN), self.rank(x)) for x in node.args)
                swap = right > left
                node = node.reversed if swap else node
                return _CONNECTIVES[type(node)].join(self(x, at) for x in node.args)
            case sp.And() | sp.Or():
                parts = (self.tight(x, at, sp.And | sp.Or) for x in node.args)
                return _CONNECTIVES[type(node)].join(sorted(parts, key=lambda x: x.text))
            case Antilog(args=(Pick(args=(row, label)),)) | Expit(args=(Pick(args=(row, label)),)):
                return self(Pick(node.func(row), label), at)
            case Expit(args=(inner,)):
                return self(p.sigmoid(inner), at)
            case Slope():
                return m.partial(*(self(x, at) for x in node.args))
            case Pick(args=(row, label)):
                return self.tight(row, replace(at, index=self(label, at)))
            case RowSum() | RowProduct() | Others() | RowMax() | OverJ():
                return self._big(node, at)
        return self._function(node, at)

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
        while len(found) > 2 and found[-2][0] == found[-1][0] and not found[-1][1]:
            del found[-2]
        return [row for row in found if row[0] is not sp.nan or row[1]]

    def _cases(self, node: Any, at: Place) -> Math:
        rows = []
        for value, conditions in self.rows(node):
            tests = [self.tight(x, at, sp.Or) for x in conditions]
            when = (
                m.words("if ") + _CONNECTIVES[sp.And].join(tests) if tests else m.words("otherwise")
            )
            rows.append((self(value, at), when))
        column = max(len(value.text) for value, _ in rows)
        values = "".join(value.tex for value, _ in rows)
        space = "[3ex]" if r"\sum" in values else "[1.5ex]" if r"\frac" in values else ""
        gap = rf" \\{space} "
        body = gap.join(rf"\displaystyle {value.tex} & {when.tex}" for value, when in rows)
        return Math(
            rf"\begin{{cases}} {body} \end{{cases}}",
            "\n".join(f"{value.text:{column}}   {when.text}" for value, when in rows),
            2.2 + sum(max(x.width for x in side) for side in zip(*rows, strict=True)),
        )

    def _big(self, node: Any, at: Place) -> Math:
        sign, body = _BIG[type(node)], node.args[0]
        if isinstance(node, RowSum) and not self.is_letter(body):
            if is_squared_norm(node):
                return m.superscript(self.norm(node, at), literal("2"))
            if is_dot(node):
                a, b = sorted((self(x, replace(at, index=None)) for x in body.args), key=str)
                return a + m.TRANSPOSED + b
        has_pairs = self.notation.has_pairs
        if has_pairs and not (at.depth or at.index == _FIRST or isinstance(node, OverJ | Others)):
            inside = self.tight(body, replace(at, index=_FIRST))
            return m.subscript(sign, _FIRST) + Math(" ", " ", 0.2) + inside
        # With pairs, l is the column of the Hessian.
        letters = "j" if has_pairs else "jl"
        primes = "'" * (at.depth + 1 - len(letters))
        index = literal(letters[min(at.depth, len(letters) - 1)] + primes)
        if isinstance(node, OverJ):
            at = replace(at, other=index, depth=at.depth + 1)
            below = m.over(sign, index, self._conditions(node.args[1], at))
            return below + Math(" ", " ", 0.2) + self.tight(body, at)
        below = (
            index + Math(r" \ne ", "≠", 0.8) + (at.index or INDEX)
            if isinstance(node, Others)
            else index
        )
        inside = self.tight(body, replace(at, index=index, depth=at.depth + 1))
        return m.subscript(sign, below) + Math(" ", " ", 0.2) + inside

    def _conditions(self, condition: Any, at: Place) -> list[Math]:
        """The lines below a sum sign."""
        if not isinstance(condition, sp.And | sp.Or):
            return [] if condition is sp.true else [self(condition, at)]
        parts = sorted(condition.args, key=size)
        first, *rest = (self.tight(x, at, sp.And | sp.Or) for x in parts)
        word = m.words("and " if isinstance(condition, sp.And) else "or ")
        return [first, *(word + x for x in rest)]

    def _function(self, node: Any, at: Place) -> Math:
        whole = replace(at, index=None)
        match node:
            case sp.exp(args=(power,)):
                flat = self(power, replace(at, small=True))
                if flat.width > 5 or "/" in flat.tex or "^" in flat.tex or at.small:
                    return call(upright("exp"), self(power, at))
                return replace(m.superscript(literal("e"), flat), text=f"exp({flat.text})")
            case sp.log(args=(inner,)):
                bare = (
                    inner.is_Integer
                    or inner is sp.pi
                    or self.is_letter(inner)
                    or isinstance(inner, sp.Function | sp.Max | sp.Min)
                )
                if bare and not isinstance(inner, sp.log | sp.factorial):
                    return _LOG + Math(" ", " ", 0.2) + self(inner, at)
                return call(_LOG, self(inner, at))
            case sp.Abs(args=(inner,)) | kinks.Magnitude(args=(inner,)):
                inner = -inner if self.is_backwards(inner) else inner
                return fenced(self(inner, at), (r"\lvert", r"\rvert"), "||")
            case kinks.Length(args=(inner,)):
                return self.power(inner, sp.S.Half, at)
            case kinks.InverseLength(args=(inner,)):
                return m.fraction(literal("1"), self.power(inner, sp.S.Half, at))
            case sp.factorial(args=(inner,)):
                return self.tight(inner, at, sp.Add | sp.Mul | sp.Pow) + literal("!")
            case sp.binomial():
                n, k = (self(x, at) for x in node.args)
                tex = rf"\binom{{{n.tex}}}{{{k.tex}}}"
                return Math(tex, f"C({n.text}, {k.text})", 1.5 + max(n.width, k.width))
            case Diagonal(args=(row,)):
                return m.IDENTITY if row == 1 else call(upright("diag"), self(row, whole))
            case Outer():
                a, b = (m.ONES if x == 1 else self.closed(x, whole) for x in node.args)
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
