"""Applying named rules, innermost first, until none applies."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import sympy as sp

from symloss.derive.facts import Facts
from symloss.errors import DefinitionError

MAX_REWRITES = 4_000


@dataclass(frozen=True)
class Rule:
    """An identity. `apply` returns the rewritten node, or None where it does not apply."""

    name: str
    # One line for reports: why the right side is better.
    reason: str
    kinds: tuple[type, ...]
    apply: Callable[[Any, Facts], sp.Expr | None]


def rule(*kinds: type) -> Callable[[Callable[[Any, Facts], sp.Expr | None]], Rule]:
    """Make a rule for nodes of the given classes. The docstring's first line is its reason."""

    def define(apply: Callable[[Any, Facts], sp.Expr | None]) -> Rule:
        return Rule(apply.__name__, (apply.__doc__ or "").partition("\n")[0], kinds, apply)

    return define


@dataclass(frozen=True)
class Rewrite:
    rule: Rule
    before: sp.Expr
    after: sp.Expr


class Rewriter:
    def __init__(self, rules: Sequence[Rule], facts: Facts) -> None:
        self.rules = rules
        self.facts = facts
        self.rewrites: list[Rewrite] = []
        self._results: dict[sp.Basic, sp.Basic] = {}

    def __call__(self, node: Any) -> Any:
        if not node.args:
            return node
        if node not in self._results:
            # Meeting a node again while it is being rewritten ends the cycle there.
            self._results[node] = node
            self._results[node] = self._rewrite(node)
        return self._results[node]

    def _rewrite(self, node: sp.Basic) -> sp.Basic:
        args = tuple(map(self, node.args))
        if args != node.args:
            return self(node.func(*args))
        for candidate in self.rules:
            if isinstance(node, candidate.kinds):
                result = candidate.apply(node, self.facts)
                if result is not None and result != node:
                    self._record(Rewrite(candidate, node, sp.sympify(result)))
                    return self(sp.sympify(result))
        return node

    def _record(self, rewrite: Rewrite) -> None:
        self.rewrites.append(rewrite)
        if len(self.rewrites) > MAX_REWRITES:
            raise DefinitionError(f"the formula needs over {MAX_REWRITES:,} rewrites, the limit")

    def once(self, only: Rule, expression: sp.Expr) -> sp.Expr:
        """Apply a rule to the whole expression, and to none of its parts."""
        result = only.apply(expression, self.facts)
        if result is None or result == expression:
            return expression
        self._record(Rewrite(only, expression, result))
        return result
