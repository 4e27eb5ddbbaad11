"""Named intermediates, so that a derivative grows with a formula and not with its tree.

An intermediate is a primitive of the inputs and row functions that its formula reads. Its slopes
are intermediates too, so the chain rule refers to each part by name and never copies it.
"""

import collections
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import sympy as sp

from symloss.derive.calculus import partials
from symloss.derive.facts import Facts
from symloss.derive.terms import outer_nodes
from symloss.language.limits import require_derivable
from symloss.language.pairs import reads_j
from symloss.language.primitive import Primitive, new_primitive
from symloss.language.rows import OneHot, RowFunction

# A part of more operations than this gets a name.
_LARGEST_UNNAMED = 9
# Before the rewrites, which need a wider view, a repeated part may have this many.
_LARGEST_REPEATED = 40


class Intermediate(Primitive):
    pass


class Intermediates:
    """Names parts of expressions. `rewrite` is applied to each formula that gets a name."""

    def __init__(self, facts: Facts, rewrite: Callable[[sp.Expr], sp.Expr]) -> None:
        self._facts, self._rewrite = facts, rewrite
        self._numbers = itertools.count(1)
        self._named = functools.cache(self._name)

    def of_parts(self, expression: sp.Expr) -> sp.Expr:
        return self._replaced(expression, lambda _, part: _operations(part) > _LARGEST_UNNAMED)

    def of_repeats(self, expression: sp.Expr) -> sp.Expr:
        uses = collections.Counter(
            x for node in set(sp.preorder_traversal(expression)) for x in node.args
        )
        return self._replaced(
            expression, lambda node, part: uses[node] > 1 and _operations(part) > _LARGEST_REPEATED
        )

    def _replaced(self, expression: sp.Expr, is_named: Callable[[Any, Any], bool]) -> sp.Expr:
        @functools.cache
        def visit(node: Any) -> Any:
            if not node.args or isinstance(node, Intermediate):
                return node
            args = tuple(map(visit, node.args))
            part = node if args == node.args else node.func(*args)
            # A name would hide how the formula of a pair factors into a part in i and one in j.
            is_value = isinstance(part, sp.Expr) and not isinstance(part, RowFunction)
            is_value = is_value and not reads_j(part)
            is_inner = is_value and node != expression and self._facts.varies(part)
            return self._named(part) if is_inner and is_named(node, part) else part

        return visit(expression)

    def _name(self, formula: sp.Expr) -> sp.Expr:
        leaves, rewritten = _leaves(formula), self._rewrite(formula)
        formula = rewritten if set(_leaves(rewritten)) <= set(leaves) else formula
        if _operations(formula) <= 1:
            return formula

        def instance(*args: sp.Expr, of: sp.Expr = formula) -> sp.Expr:
            return of if args == leaves else of.xreplace(dict(zip(leaves, args, strict=True)))

        @functools.cache
        def own_slopes() -> list[sp.Expr]:
            require_derivable(formula, self._facts.wrt)
            found = dict(partials(formula, self._facts.wrt))
            return [self._named(found[x]) if x in found else sp.S.Zero for x in leaves]

        def slopes(*args: sp.Expr) -> Sequence[sp.Expr]:
            return [instance(*args, of=slope) for slope in own_slopes()]

        name, bounds = f"q{next(self._numbers)}", self._facts.bounds(formula)
        kind = new_primitive(
            name, instance, slopes, instance, bounds, base=Intermediate, arity=len(leaves)
        )
        return kind(*leaves)


def _leaves(expression: sp.Expr) -> tuple[sp.Expr, ...]:
    nodes = (x for x in outer_nodes(expression) if isinstance(x, sp.Symbol | RowFunction | OneHot))
    return tuple(sorted(set(nodes), key=sp.default_sort_key))


def _operations(node: sp.Basic) -> int:
    if not node.args or isinstance(node, Intermediate | RowFunction):
        return 0
    return max(len(node.args) - 1, 1) + sum(map(_operations, node.args))
