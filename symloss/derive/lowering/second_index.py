"""Reductions over j as graphs: scans of the sorted row where the term factors, else all pairs."""

import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import sympy as sp

from symloss.derive.kinks import Where
from symloss.derive.lowering.orders import Order, key_of, order_of
from symloss.derive.terms import base_and_power, partition, terms
from symloss.ir import ops
from symloss.ir.graph import Node
from symloss.language.definition import Definition
from symloss.language.pairs import (
    AtMax,
    MaxOverJ,
    RowMax,
    SumOverJ,
    TransposedAtMax,
    reads_i,
    reads_j,
    transposed,
)

# Each term of an expansion takes a scan of its own.
_MOST_TERMS = 64


class _Product(NamedTuple):
    """`own * other * exp(own_power + other_power)`, where `mask` holds. The last three are at j."""

    own: sp.Expr = sp.S.One
    own_power: sp.Expr = sp.S.Zero
    other: sp.Expr = sp.S.One
    other_power: sp.Expr = sp.S.Zero
    mask: sp.Basic = sp.true

    def times(self, by: _Product) -> _Product:
        combine = (operator.mul, operator.add, operator.mul, operator.add, operator.and_)
        return _Product(*(f(a, b) for f, a, b in zip(combine, self, by, strict=True)))


class SecondIndexLowering:
    def __init__(self, lower: Callable[[Any], Node], definition: Definition) -> None:
        self._lower = lower
        # Multiplying a bracket out can make it cancel. That is worth it only for the derivatives
        # of a formula that scans alone can compute.
        self._opens_brackets = all(
            order_of(x.args[1]) and _products(x.args[0], opens_brackets=False)
            for x in definition.expression.atoms(SumOverJ)
            if x.args[0].has(*definition.wrt)
        )

    def __call__(self, node: sp.Expr) -> Node:
        if isinstance(node, AtMax):
            return self._at_max(node)
        term, condition = node.args
        order = order_of(condition)
        products = order and _products(term, self._opens_brackets)
        if order and isinstance(node, MaxOverJ) and (parts := _addends(term)):
            return self._running_max(order, *parts)
        if order and products and isinstance(node, SumOverJ):
            return self._running_sums(order, products)
        reduce = ops.sum_over_j if isinstance(node, SumOverJ) else ops.max_over_j
        return reduce(self._pairs(node))

    def _pairs(self, reduction: sp.Expr) -> Node:
        term, condition = reduction.args
        neutral = 0 if isinstance(reduction, SumOverJ) else -math.inf
        return ops.where(self._condition(condition), self._lower(term), neutral)

    def _condition(self, condition: Any) -> Node:
        if isinstance(condition, sp.And | sp.Or):
            connective = operator.and_ if isinstance(condition, sp.And) else operator.or_
            return functools.reduce(connective, map(self._condition, condition.args))
        if (key := key_of(condition)) is None:
            return self._lower(condition)
        sides = (self._key(key), ops.at_j(self._key(key)))
        return RELATIONS[type(condition)](*(sides if condition.lhs == key else sides[::-1]))

    def _key(self, key: sp.Expr) -> Node:
        node = self._lower(key)
        return ops.sort_key(node) if node.args else node

    def _at_max(self, node: sp.Expr) -> Node:
        (maximum,) = node.args
        if isinstance(maximum, RowMax):
            return ops.where(ops.at_row_max(self._lower(maximum.args[0])), 1, 0)
        attains = ops.where(ops.at_max_over_j(self._pairs(maximum)), 1, 0)
        return ops.transposed(attains) if isinstance(node, TransposedAtMax) else attains

    def _running_max(self, order: Order, own: sp.Expr, other: sp.Expr) -> Node:
        keys = list(map(self._key, order.keys))
        mask, row = (self._lower(transposed(x)) for x in (order.at_j, other))
        row = ops.where(mask, row, -math.inf)
        parts = [ops.scan_max(row, *keys, data=tuple(x)) for x in order.stretches]
        largest = functools.reduce(ops.maximum, parts + [row] * order.has_diagonal)
        return ops.where(self._lower(order.at_i), self._lower(own) + largest, -math.inf)

    def _running_sums(self, order: Order, products: list[_Product]) -> Node:
        # Terms that differ in their part in j alone share a scan.
        merged: dict[_Product, sp.Expr] = {}
        for product in products:
            like = product._replace(other=sp.S.One)
            merged[like] = merged.get(like, sp.S.Zero) + product.other
        sums = (self._running_sum(order, x._replace(other=other)) for x, other in merged.items())
        return ops.where(self._lower(order.at_i), functools.reduce(operator.add, sums), 0)

    def _running_sum(self, order: Order, product: _Product) -> Node:
        keys = list(map(self._key, order.keys))
        weight, power, mask = (
            self._lower(transposed(x))
            for x in (product.other, product.other_power, product.mask & order.at_j)
        )
        own_power = self._lower(product.own_power)
        if product.other_power == 0:
            row = ops.where(mask, weight, 0)
            parts = [ops.scan_sum(row, *keys, data=tuple(x)) for x in order.stretches]
            factor = product.own * sp.exp(product.own_power)
        else:
            operands = weight, power, own_power, mask, *keys
            parts = [ops.scan_exp(*operands, data=tuple(x)) for x in order.stretches]
            exponent = product.own_power + transposed(product.other_power)
            row = ops.where(mask, weight * self._lower(sp.exp(exponent)), 0)
            factor = product.own
        total = functools.reduce(operator.add, parts + [row] * order.has_diagonal)
        # A sum of no terms is 0, even where its factor has no value.
        return ops.times(total, self._lower(factor))


RELATIONS: dict[type, Callable[[Node, Node], Node]] = {
    sp.Lt: operator.lt,
    sp.Le: operator.le,
    sp.Gt: operator.gt,
    sp.Ge: operator.ge,
    sp.Eq: ops.equal,
    sp.Ne: lambda a, b: ~ops.equal(a, b),
}


def _products(term: sp.Expr, opens_brackets: bool, is_outer: bool = True) -> list[_Product] | None:
    """The term as a sum of products of a part in i and a part in j, if it is one."""
    if isinstance(term, sp.exp):
        parts = _addends(term.args[0])
        return None if parts is None else [_Product(own_power=parts[0], other_power=parts[1])]
    base, power = base_and_power(term)
    is_mixed = reads_i(term) and reads_j(term)
    if isinstance(term, sp.Mul) or (is_mixed and power.is_Integer and power > 1 and opens_brackets):
        each = [
            _products(x, opens_brackets, is_outer=False)
            for x in (term.args if term.is_Mul else [base] * int(power))
        ]
        if not all(each) or math.prod(len(x or ()) for x in each) > _MOST_TERMS:
            return None
        choices = itertools.product(*(x or () for x in each))
        return [functools.reduce(_Product.times, choice) for choice in choices]
    if isinstance(term, Where) and 0 in term.args[1:] and not reads_i(term.args[0]):
        test, if_true, if_false = term.args
        inner = _products(if_true + if_false, opens_brackets, is_outer)
        mask = _Product(mask=test if if_false == 0 else ~test)
        return inner and [x.times(mask) for x in inner]
    if not is_mixed:
        return [_Product(other=term) if reads_j(term) else _Product(own=term)]
    if isinstance(term, sp.Add) and (is_outer or opens_brackets):
        each = [_products(x, opens_brackets, is_outer=False) for x in term.args]
        return [x for part in each for x in part or ()] if all(each) else None
    if isinstance(term, Where) and opens_brackets:
        test, *cases = term.args
        if not (reads_i(test) and reads_j(test)):
            sides = (test, cases[0]), (~test, cases[1])
            each = [_in_case(holds, case) for holds, case in sides if case != 0]
            return [x for part in each for x in part or ()] if all(each) else None
    return None


def _in_case(holds: sp.Basic, case: sp.Expr) -> list[_Product] | None:
    inner = _products(case, opens_brackets=True)
    if inner and not reads_j(holds):
        return [x._replace(own=Where(holds, x.own, 0)) for x in inner]
    return inner and [x.times(_Product(mask=holds)) for x in inner]


def _addends(total: sp.Expr) -> tuple[sp.Expr, sp.Expr] | None:
    """The sum as a part in i and a part in j, if it has no others."""
    own, other = sp.S.Zero, sp.S.Zero
    for term in terms(total):
        inner, scale = partition(term, reads_j)
        for part in terms(inner):
            if not reads_j(part):
                own += scale * part
            elif reads_i(scale * part):
                return None
            else:
                other += scale * part
    return own, other
