"""A Hessian-vector product read back as a matrix: a diagonal and some outer products."""

import itertools
from typing import Any

import sympy as sp

from symloss.derive.kinks import Where
from symloss.derive.row_functions import Others
from symloss.derive.rules.row_sums import picked
from symloss.derive.terms import partition
from symloss.language.rows import Element, OneHot, Pick, RowSum
from symloss.report.analysis.forms import Diagonal, Outer
from symloss.report.analysis.shortening import by_vector, is_zero, simplest

# Maps a vector `b` to the coefficient of `b·v`, and None to that of the same element of `v`.
Linear = dict[sp.Expr | None, sp.Expr]


def matrix(parts: Linear) -> sp.Expr:
    """Matrices with the same scalar coefficient share a bracket."""
    scales: dict[sp.Expr, sp.Expr] = {}
    for right, left in parts.items():
        for a, x in by_vector(left).items():
            if right is None:
                scales = _merged(scales, {Outer(a, a) if isinstance(a, OneHot) else Diagonal(a): x})
            else:
                scales = _merged(scales, {Outer(a, b): x * y for b, y in by_vector(right).items()})
    groups: dict[sp.Expr, sp.Expr] = {}
    for shape in sorted(scales, key=sp.default_sort_key):
        scale = simplest(scales[shape])
        twins = ((x, sign) for x in groups for sign in (1, -1) if is_zero(sign * x - scale))
        shared, sign = next(twins, (scale, 1))
        groups = _merged(groups, {shared: sign * shape})
    return sp.Add(*(scale * _one_diagonal(shapes) for scale, shapes in groups.items()))


def _one_diagonal(shapes: sp.Expr) -> sp.Expr:
    diagonals = shapes.atoms(Diagonal)
    if len(diagonals) < 2:
        return shapes
    rest = shapes.xreplace(dict.fromkeys(diagonals, sp.S.Zero))
    return rest + Diagonal(simplest((shapes - rest).replace(Diagonal, lambda row: row)))


def linear(node: sp.Expr, v: sp.Symbol) -> Linear:
    """The coefficients of an expression that is linear in `v`."""
    if not node.has(v):
        return {}
    if node == v:
        return {None: sp.S.One}
    if node.is_Add:
        return _merged(*(linear(x, v) for x in node.args))
    if node.is_Mul:
        moving, scale = partition(node, lambda x: x.has(v))
        return {key: scale * x for key, x in linear(moving, v).items()}
    if isinstance(node, Where):
        a, b = (linear(x, v) for x in node.args[1:])
        return {key: Where(node.args[0], a.get(key, 0), b.get(key, 0)) for key in a | b}
    if isinstance(node, Others):
        return linear(RowSum(node.args[0]) - node.args[0], v)
    parts = linear(node.args[0], v)
    own = parts.pop(None, sp.S.Zero) if isinstance(v, Element) else sp.S.Zero
    reduced = {key: node.func(x, *node.args[1:]) for key, x in parts.items()}
    if own == 0:
        return reduced
    if isinstance(node, Pick):
        return _merged(reduced, {OneHot(node.args[1]): picked(own, node.args[1])})
    return _merged(reduced, {own: sp.S.One})


def _merged(*sums: dict[Any, sp.Expr]) -> dict[Any, sp.Expr]:
    total: dict[Any, sp.Expr] = {}
    for key, coefficient in itertools.chain.from_iterable(x.items() for x in sums):
        total[key] = total.get(key, sp.S.Zero) + coefficient
    return total
