"""SymPy expressions as graphs. SymPy reorders sums and products; here their order gets fixed."""

import collections
import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple

import sympy as sp

from symloss.derive import kinks, primitives
from symloss.derive.derivation import Derivation, Outputs, direction_symbols, translated
from symloss.derive.engine import Rewriter
from symloss.derive.facts import Facts
from symloss.derive.lowering.factor_order import lower_product
from symloss.derive.lowering.requires import lower_relation
from symloss.derive.lowering.second_index import RELATIONS, SecondIndexLowering
from symloss.derive.quotients import SERIES
from symloss.derive.row_functions import LogSoftmax, LogSumExp, Others, Shift
from symloss.derive.rules import TRANSLATE
from symloss.derive.terms import factors, size, terms
from symloss.functions import FUNCTIONS, exp, log1p, series
from symloss.ir import ops
from symloss.ir.formula import Formula, directions, input_node
from symloss.ir.graph import Node, Type, Varies, constant
from symloss.ir.signature import Signature
from symloss.language.definition import Definition
from symloss.language.pairs import AtJ, AtMax, Constant, OverJ, RowMax, reads_i, reads_j, transposed
from symloss.language.primitive import Primitive
from symloss.language.rows import POSITION, ClassLabel, K, OneHot, Pick, RowSum, is_vector

_DIRECT: dict[type, Callable[..., Node]] = {
    **{kind: FUNCTIONS[name] for name, kind in primitives.BY_NAME.items()},
    **{kind: series(FUNCTIONS[name], order) for (name, order), kind in SERIES.items()},
    kinks.Where: ops.where,
    kinks.Magnitude: abs,
    kinks.Signum: lambda x: ops.where(x > 0, 1, ops.where(x < 0, -1, 0)),
    kinks.Length: ops.sqrt,
    kinks.InverseLength: lambda x: ops.where(ops.equal(x, 0), 0, 1 / ops.sqrt(x)),
    # The varying argument goes last, where a NaN survives.
    kinks.Maximum: lambda a, b, share: ops.maximum(b, a),
    kinks.Minimum: lambda a, b, share: ops.minimum(b, a),
    RowSum: ops.row_sum,
    Others: ops.others,
    RowMax: ops.row_max,
    AtJ: ops.at_j,
    Constant: lambda x: x,
    **RELATIONS,
    sp.Not: operator.invert,
    sp.And: lambda *parts: functools.reduce(operator.and_, parts),
    sp.Or: lambda *parts: functools.reduce(operator.or_, parts),
    sp.ITE: lambda condition, a, b: condition & a | ~condition & b,
}


class Softmax:
    """A softmax relative to its largest element, which is kept out of the sum.

    A plain shift by the maximum would add the small terms to 1, and so lose them.
    """

    def __init__(self, row: Node) -> None:
        shifted = ops.below_max(row)
        weights = exp(shifted)
        rest = ops.row_rest(weights)
        scale = 1 / (1 + rest)
        self.logarithm = shifted - log1p(rest)
        self.probability = weights * scale
        self.complement = ops.others(weights) * scale
        self.log_sum_exp = ops.row_max(row) + log1p(rest)


class _Underived(NamedTuple):
    definition: Definition
    facts: Facts


class Lowering:
    """Call it on any expression of the derivation's symbols."""

    def __init__(self, derivation: Derivation | _Underived) -> None:
        definition = derivation.definition
        self.signature, self.facts = signature_of(definition), derivation.facts
        self._translate = Rewriter(TRANSLATE, self.facts)
        symbols = (*definition.symbols.values(), *direction_symbols(definition))
        arguments = (*self.signature.inputs, *directions(self.signature))
        self._nodes = dict(zip(symbols, map(input_node, arguments), strict=True))
        self._over_j = SecondIndexLowering(self, definition)
        self._nodes |= {POSITION: ops.position(), K: ops.row_length(), sp.pi: ops.pi, sp.E: exp(1)}

    def formula(self, outputs: Outputs) -> Formula:
        # Negated twice, so that a comparison with NaN leaves the decision to the guards.
        defined = ~self(sp.Not(outputs.defined).to_nnf(simplify=False))

        def lower(output: sp.Expr) -> Node:
            return ops.where(defined, self(output), math.nan)

        derivatives = *outputs.gradient, *outputs.hessian_diagonal, *outputs.hessian_product
        nodes = *map(lower, (outputs.value, *derivatives)), self(outputs.mean_weight)
        return Formula.from_nodes(self.signature, nodes)

    def __call__(self, expression: Any) -> Node:
        if expression not in self._nodes:
            self._nodes[expression] = self._lower(expression)
        return self._nodes[expression]

    def _lower(self, expression: Any) -> Node:
        match expression:
            case sp.Rational():
                return constant(Fraction(expression.p, expression.q))
            case sp.logic.boolalg.BooleanAtom():
                return constant(bool(expression), Type.BOOL)
            case Shift():
                return self(expression.formula)
            case sp.Basic(args=()):
                # An infinity, or what SymPy made of an undefined case.
                return constant(float(expression) if expression.is_extended_real else math.nan)
            case sp.Expr() if _is_compound_at_j(expression):
                # It is computed once for each element, and not for each pair.
                return ops.at_j(self(transposed(expression)))
            case OverJ() | AtMax():
                return self._over_j(expression)
            case Pick(args=(row, column)):
                return self._picked(self(row), column)
            case OneHot(args=(column,)):
                return ops.where(self._is_at(column), 1, 0)
            case sp.Add():
                return self._sum(expression.args)
            case sp.Mul() | sp.Pow():
                return lower_product(expression, self, self.facts)
            case sp.Eq(lhs=OneHot(args=(label,)), rhs=1):
                return self._is_at(label)
            case LogSoftmax(args=(row,)):
                return Softmax(self(row)).logarithm
            case LogSumExp(args=(row,)):
                return Softmax(self(row)).log_sum_exp
            case sp.exp() | primitives.expm1() if (
                known := self._from_softmax(expression)
            ) is not None:
                return known
            case sp.exp() if (known := self._from_root(expression.args[0])) is not None:
                return known
            case Primitive() if body := type(expression).body:
                return self(self._translate(sp.sympify(body(*expression.args))))
        if type(expression) not in _DIRECT:
            # SymPy may bring back one of its own functions while it differentiates.
            renamed = self._translate(expression)
            assert renamed != expression, f"no lowering for {type(expression).__name__}"
            return self(renamed)
        return _DIRECT[type(expression)](*map(self, expression.args))

    def _is_at(self, column: sp.Expr) -> Node:
        if isinstance(column, ClassLabel):
            return ops.at_label(self(column))
        return ops.equal(ops.position(), self(column))

    def _picked(self, row: Node, column: sp.Expr) -> Node:
        if isinstance(column, ClassLabel):
            return ops.pick(row, self(column))
        return ops.row_sum(ops.where(self._is_at(column), row, 0))

    def _sum(self, parts: Sequence[sp.Expr]) -> Node:
        # Exact terms meet first: (1 - y) + tiny keeps what (1 + tiny) - y loses.
        def order(term: sp.Expr) -> tuple[Any, ...]:
            plain = term.as_coeff_Mul()[1]
            return (
                is_vector(term),
                self.facts.varies(term),
                size(plain),
                sp.default_sort_key(plain),
            )

        # SymPy spreads a number over a sum, where c * x - c * y would round and overflow early.
        by_scale: dict[sp.Expr, list[sp.Expr]] = collections.defaultdict(list)
        for term in sorted(parts, key=order):
            scale = abs(term.as_coeff_Mul()[0])
            by_scale[scale if scale.is_finite and not term.is_number else sp.S.One].append(term)
        nodes = {term: self(term) for term in parts}
        for scale, group in by_scale.items():
            if scale != 1 and len(group) > 1:
                nodes = {term: node for term, node in nodes.items() if term not in group}
                nodes[group[-1]] = self(scale) * self._sum([term / scale for term in group])
        total, *rest = (nodes[term] for term in sorted(nodes, key=order))
        for node in rest:
            total = _add(total, node)
        return total

    def _from_root(self, exponent: sp.Expr) -> Node | None:
        """`exp(2 * u)` is a square where `exp(u)` is needed anyway."""
        root = sp.exp(exponent / 2)
        return self._nodes[root] ** 2 if root.args and root in self._nodes else None

    def _from_softmax(self, call: sp.Expr) -> Node | None:
        """`exp` and `expm1` of log-softmaxes are at hand without another exponential."""
        result = constant(1)
        for term in terms(call.args[0]):
            count, logarithm = term.as_coeff_Mul()
            label = logarithm.args[1] if isinstance(logarithm, Pick) else None
            logarithm = logarithm if label is None else logarithm.args[0]
            if not (isinstance(logarithm, LogSoftmax) and count.is_Integer and count > 0):
                return None
            softmax = Softmax(self(logarithm.args[0]))
            row = softmax.probability if isinstance(call, sp.exp) else softmax.complement
            result *= (row if label is None else self._picked(row, label)) ** int(count)
        if isinstance(call, sp.exp):
            return result
        return -result if len(terms(call.args[0])) == len(factors(call.args[0])) == 1 else None


def signature_of(definition: Definition) -> Signature:
    """With its relations as graphs. Their own tests cannot take them for granted."""
    if not definition.requires:
        return definition.signature
    plain = replace(definition, requires=())
    facts = Facts(plain)
    lower = Lowering(_Underived(plain, facts))
    relations = (
        lower_relation(x, lambda part: lower(translated(part, facts))) for x in definition.requires
    )
    return replace(definition.signature, requires=tuple(relations))


def _is_compound_at_j(expression: sp.Expr) -> bool:
    is_plain = isinstance(expression, AtJ) or expression.as_coeff_Mul()[0] < 0
    return reads_j(expression) and not (is_plain or reads_i(expression))


def _add(a: Node, b: Node) -> Node:
    """`a + b`, with signs moved out so that the generated code subtracts."""
    (a, minus_a), (b, minus_b) = _unsigned(a), _unsigned(b)
    if minus_a == minus_b:
        return -(a + b) if minus_a else a + b
    if minus_a and Varies.BY_J in a.varies | b.varies:
        # The pairs (i, j) and (j, i) then share their difference, and what depends on its size.
        return -(a - b)
    return b - a if minus_a else a - b


def _unsigned(node: Node) -> tuple[Node, bool]:
    negative = node.op is ops.negative or (node.op is ops.CONSTANT and node.data < 0)
    return (-node if negative else node), negative
