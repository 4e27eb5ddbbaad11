"""Small questions about the shape of an expression, shared by the rules."""

from collections.abc import Callable, Iterator, Mapping

import sympy as sp

from symloss.language.rows import RowFunction, is_vector
from symloss.language.rows import outer_nodes as outer_nodes


def factors(expression: sp.Expr) -> tuple[sp.Expr, ...]:
    return sp.Mul.make_args(expression)


def terms(expression: sp.Expr) -> tuple[sp.Expr, ...]:
    return sp.Add.make_args(expression)


def base_and_power(factor: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    """Unlike `as_base_exp`, this leaves `exp(u)` whole."""
    return (factor.base, factor.exp) if isinstance(factor, sp.Pow) else (factor, sp.S.One)


def each_factor(term: sp.Expr, kind: type | tuple[type, ...]) -> Iterator[tuple[sp.Expr, sp.Expr]]:
    """Each factor of that class, with the product of the other ones."""
    parts = factors(term)
    for index, factor in enumerate(parts):
        if isinstance(factor, kind):
            yield factor, sp.Mul(*parts[:index], *parts[index + 1 :])


def partition(product: sp.Expr, chosen: Callable[[sp.Expr], bool]) -> tuple[sp.Expr, sp.Expr]:
    """The product of the chosen factors, and that of the rest."""
    parts = factors(product)
    return sp.Mul(*filter(chosen, parts)), sp.Mul(*(x for x in parts if not chosen(x)))


def opposite_calls(
    total: sp.Expr, kind: type
) -> Iterator[tuple[sp.Expr, sp.Expr, sp.Expr, sp.Expr]]:
    """Each way to read a sum as `scale * (f(a) - f(b)) + rest`, as `(scale, a, b, rest)`."""
    calls = [
        (term, factor.args[0], scale)
        for term in terms(total)
        for factor, scale in each_factor(term, kind)
    ]
    for first, a, scale in calls:
        for second, b, other_scale in calls:
            if scale == -other_scale:
                yield scale, a, b, total - first - second


def substitute(expression: sp.Expr, values: Mapping[sp.Basic, sp.Basic]) -> sp.Expr:
    """`xreplace`, but what is known of one element of a vector stays out of its reductions."""
    if not any(map(is_vector, values)):
        return expression.xreplace(values)
    kept = {node: node for node in outer_nodes(expression) if isinstance(node, RowFunction)}
    return expression.xreplace({**kept, **values})


def size(expression: sp.Basic) -> int:
    return sum(1 for _ in sp.preorder_traversal(expression))
