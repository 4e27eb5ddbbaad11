"""Derivatives through row functions.

SymPy differentiates the scalar parts, with each row function masked as a symbol. The chain rule
through the row functions is applied here, and keeps every result at O(K) work a row.
"""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import sympy as sp

from symloss.derive.kinks import Where
from symloss.derive.primitives import expm1
from symloss.derive.row_functions import LogSoftmax, LogSumExp, Others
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
        if isinstance(leaf, LogSoftmax):
            return -expm1(leaf) * moved - Others(sp.exp(leaf) * moved)
        if isinstance(leaf, LogSumExp):
            return RowSum(sp.exp(LogSoftmax(row)) * moved)
        return leaf.func(moved, *leaf.args[1:])

    pairs = partials(expression, tuple(direction))
    return sp.Add(*(partial * of_leaf(leaf) for leaf, partial in pairs))


class _Slope(NamedTuple):
    """How an expression moves with element k of a vector.

    Its own element k moves by `own`. Any other element j moves by the sum over `shared` of the key
    (taken at k) times the value (taken at j).
    """

    own: sp.Expr
    shared: dict[sp.Expr, sp.Expr]


@functools.lru_cache(maxsize=1024)
def _slope(expression: sp.Expr, x: Element) -> _Slope:
    own = sp.S.Zero
    shared: dict[sp.Expr, sp.Expr] = {}
    for leaf, partial in partials(expression, (x,)):
        slope = _leaf_slope(leaf, x)
        own += partial * slope.own
        for route, factor in slope.shared.items():
            shared[route] = shared.get(route, sp.S.Zero) + partial * factor
    return _Slope(own, shared)


def _leaf_slope(leaf: sp.Expr, x: Element) -> _Slope:
    if leaf == x:
        return _Slope(sp.S.One, {})
    row = leaf.args[0]
    own, shared = _slope(row, x)
    if isinstance(leaf, Pick):
        label = leaf.args[1]
        elsewhere = sp.Add(*(route * Pick(factor, label) for route, factor in shared.items()))
        total = Where(sp.Eq(OneHot(label), 1), own, elsewhere)
        return _Slope(total, {total: sp.S.One})

    weight = sp.exp(LogSoftmax(row)) if isinstance(leaf, LogSoftmax | LogSumExp) else sp.S.One
    elsewhere = sp.Add(*(route * Others(weight * factor) for route, factor in shared.items()))
    total = weight * own + elsewhere
    if isinstance(leaf, Others):
        # Only gradients hold these, and nothing sums a gradient, so no other element is asked for.
        return _Slope(elsewhere, {})
    if isinstance(leaf, LogSoftmax):
        return _Slope(-expm1(leaf) * own - elsewhere, {**shared, total: shared.get(total, 0) - 1})
    return _Slope(total, {total: sp.S.One})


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
