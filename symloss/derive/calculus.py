"""Derivatives through row functions.

SymPy differentiates the scalar parts, with each row function masked as a symbol. The chain rule
through the row functions is applied here, and adds no index to those that the formula has.
"""

import functools
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import sympy as sp

from symloss.derive.kinks import Where
from symloss.derive.primitives import expm1
from symloss.derive.row_functions import LogSoftmax, LogSumExp, Others
from symloss.errors import DefinitionError
from symloss.language.pairs import (
    IS_DIAGONAL,
    AtJ,
    AtMax,
    Constant,
    MaxOverJ,
    OverJ,
    RowMax,
    SumOverJ,
    at_j,
    off_diagonal,
    on_diagonal,
    reads_j,
    transposed,
)
from symloss.language.rows import Element, OneHot, Pick, RowFunction, RowSum


def derivative(expression: sp.Expr, x: sp.Symbol) -> sp.Expr:
    """The derivative in `x`. For a vector `x`, that of each element in its own element of `x`.

    So once gives the gradient of a loss, and twice the diagonal of its Hessian.
    """
    if isinstance(x, Element):
        return _slope(expression, x).own
    return tangent(expression, {x: sp.S.One})


def tangent(expression: sp.Expr, direction: Mapping[sp.Symbol, sp.Expr]) -> sp.Expr:
    """The derivative along `direction`."""

    def of_leaf(leaf: sp.Expr) -> sp.Expr:
        if leaf in direction:
            return direction[leaf]
        row = leaf.args[0]
        moved = tangent(row, direction)
        if isinstance(leaf, RowMax):
            return RowSum(_share_of_maximum(leaf) * moved)
        if isinstance(leaf, MaxOverJ):
            return SumOverJ(_share_of_maximum(leaf) * moved, leaf.args[1])
        if isinstance(leaf, LogSoftmax):
            return -expm1(leaf) * moved - Others(sp.exp(leaf) * moved)
        if isinstance(leaf, LogSumExp):
            return RowSum(sp.exp(LogSoftmax(row)) * moved)
        return leaf.func(moved, *leaf.args[1:])

    pairs = partials(expression, tuple(direction))
    return sp.Add(*(partial * of_leaf(leaf) for leaf, partial in pairs))


def _share_of_maximum(maximum: sp.Expr) -> sp.Expr:
    """Terms that tie for a maximum share its derivative equally."""
    attains = AtMax(maximum)
    is_row = isinstance(maximum, RowMax)
    return Constant(attains / (RowSum(attains) if is_row else SumOverJ(attains, maximum.args[1])))


class _Slope(NamedTuple):
    """How an expression moves with element k of a vector.

    Its own element k moves by `own`. Any other element i moves by the sum over `shared` of the key
    (taken at k) times the value (taken at i), and by the sum of those values of `paired` whose key
    holds. Those are conditions and formulas of the pair (i, k).
    """

    own: sp.Expr
    shared: dict[sp.Expr, sp.Expr]
    # None where that would take a third index.
    paired: dict[sp.Basic, sp.Expr] | None

    def through(self, weight: sp.Expr) -> sp.Expr:
        """The sum over the other elements i of their slopes, each times `weight` at i."""
        shared = (route * Others(weight * factor) for route, factor in self.shared.items())
        return sp.Add(*shared, self.paired_through(weight))

    def paired_through(self, weight: sp.Expr) -> sp.Expr:
        if self.paired is None:
            raise DefinitionError(
                "a sum over an index reads, at that index, another such sum of a differentiated "
                "argument, and its second derivatives would take three indices at once. Write the "
                "two sums as one, or wrap the inner one in sl.constant"
            )
        pairs = self.paired.items()
        return sp.Add(*(SumOverJ(transposed(weight * t), transposed(c)) for c, t in pairs))


def _combination(parts: Iterable[tuple[sp.Expr, _Slope]]) -> _Slope:
    own, is_known = sp.S.Zero, True
    shared: dict[sp.Expr, sp.Expr] = {}
    paired: dict[sp.Basic, sp.Expr] = {}
    for weight, slope in parts:
        own += weight * slope.own
        is_known &= slope.paired is not None
        for total, entries in ((shared, slope.shared), (paired, slope.paired or {})):
            for key, entry in entries.items():
                total[key] = total.get(key, sp.S.Zero) + weight * entry
    return _Slope(own, shared, paired if is_known else None)


@functools.lru_cache(maxsize=1024)
def _slope(expression: sp.Expr, x: Element) -> _Slope:
    pairs = partials(expression, (x,))
    return _combination((partial, _leaf_slope(leaf, x)) for leaf, partial in pairs)


def _leaf_slope(leaf: sp.Expr, x: Element) -> _Slope:
    if leaf == x:
        return _Slope(sp.S.One, {}, {})
    if isinstance(leaf, OverJ):
        return _slope_over_j(leaf, x)
    row = leaf.args[0]
    own, shared, paired = slope = _slope(row, x)
    if isinstance(leaf, Pick):
        label = leaf.args[1]
        elsewhere = sp.Add(*(route * Pick(factor, label) for route, factor in shared.items()))
        total = Where(sp.Eq(OneHot(label), 1), own, elsewhere + slope.paired_through(OneHot(label)))
        return _Slope(total, {total: sp.S.One}, {})
    weight = sp.exp(LogSoftmax(row)) if isinstance(leaf, LogSoftmax | LogSumExp) else sp.S.One
    weight = _share_of_maximum(leaf) if isinstance(leaf, RowMax) else weight
    elsewhere = slope.through(weight)
    total = weight * own + elsewhere
    if isinstance(leaf, Others):
        # Only gradients hold these, and nothing sums a gradient, so no other element is asked for.
        return _Slope(elsewhere, {}, {})
    if isinstance(leaf, LogSoftmax):
        shared = {**shared, total: shared.get(total, 0) - 1}
        return _Slope(-expm1(leaf) * own - elsewhere, shared, paired)
    return _Slope(total, {total: sp.S.One}, {})


def _slope_over_j(reduction: sp.Expr, x: Element) -> _Slope:
    term, condition = reduction.args
    share = _share_of_maximum(reduction) if isinstance(reduction, MaxOverJ) else sp.S.One
    parts = []
    for leaf, partial in partials(term, (x,)):
        if isinstance(leaf, AtJ):
            slope = _slope_at_j(share * partial, condition, _slope(leaf.args[0], x))
            parts.append((sp.S.One, slope))
        else:
            parts.append((SumOverJ(share * partial, condition), _leaf_slope(leaf, x)))
    return _combination(parts)


def _slope_at_j(weight: sp.Expr, condition: sp.Basic, inner: _Slope) -> _Slope:
    """That of the sum over j of `weight` times a vector at j, given the vector's own slope."""
    routes, others = inner.shared.items(), off_diagonal(condition)
    own = sp.Add(
        diagonal_term(weight * at_j(inner.own), condition),
        *(route * SumOverJ(weight * at_j(factor), others) for route, factor in routes),
    )
    if inner.paired is None:
        inner.paired_through(weight)
    for holds, entry in (inner.paired or {}).items():
        own += SumOverJ(weight * transposed(entry), condition & transposed(holds))
    shared = {route: SumOverJ(weight * at_j(factor), condition) for route, factor in routes}
    # `shared` has the term of j = k too, which moves by `inner.own` instead.
    direct = inner.own - sp.Add(*(route * factor for route, factor in routes))
    return _Slope(own, shared, None if inner.paired else {others: weight * at_j(direct)})


def diagonal_term(term: sp.Expr, condition: sp.Basic) -> sp.Expr:
    """What the pair (i, i) adds to a sum over j."""
    if (holds := on_diagonal(condition)) is sp.false:
        return sp.S.Zero
    own = on_diagonal(term)
    return SumOverJ(term, condition & IS_DIAGONAL) if reads_j(own) else Where(holds, own, 0)


@functools.lru_cache(maxsize=1024)
def partials(
    expression: sp.Expr, inputs: tuple[sp.Symbol, ...]
) -> tuple[tuple[sp.Expr, sp.Expr], ...]:
    """The partial derivative in each input and in each outermost row function of the inputs."""
    masks: dict[sp.Expr, sp.Symbol] = {}
    nodes = sp.preorder_traversal(expression)
    for node in nodes:
        if isinstance(node, RowFunction):
            nodes.skip()
            # Not a valid Python name, so no argument has it.
            masks.setdefault(node, sp.Symbol(f"row {len(masks)}", real=True))
    masked = expression.xreplace(masks)
    unmask = {mask: node for node, mask in masks.items()}
    leaves = [*inputs, *(node for node in masks if node.has(*inputs))]
    pairs = ((leaf, masked.diff(masks.get(leaf, leaf)).xreplace(unmask)) for leaf in leaves)
    return tuple((leaf, partial) for leaf, partial in pairs if partial != 0)
