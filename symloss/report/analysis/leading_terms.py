"""Leading terms as `T` grows. SymPy's `limit` can hang; this gives up instead."""

import functools
from typing import Any, NamedTuple

import sympy as sp

from symloss.derive import primitives as p
from symloss.derive.facts import Facts
from symloss.derive.kinks import Extreme, InverseLength, Length, Magnitude, Signum, Where
from symloss.language.primitive import Primitive
from symloss.language.rows import RowFunction, is_vector
from symloss.report.analysis.shortening import as_rational_function, is_small, is_zero, simplest

T = sp.Symbol("large number", positive=True)
_BOUNDED = (0, 0, 0)
_MAX_STEPS = 2_000


class Undecided(Exception):
    """The leading term is beyond these rules."""


class Lead(NamedTuple):
    """`scale * exp(rate * T) * T**power * log(T)**logs`, for values at which `scale` is not 0.

    An infinite rate is faster than any exponential, and then the other fields say nothing.
    """

    scale: sp.Expr
    rate: Any = 0
    power: Any = 0
    logs: Any = 0

    @property
    def order(self) -> tuple[Any, ...]:
        return (-sp.oo,) * 3 if self.scale == 0 else self[1:]

    @property
    def grows(self) -> bool:
        return _compare(self.order, _BOUNDED) > 0

    @property
    def limit(self) -> sp.Expr:
        """Of a term that does not grow."""
        return self.scale if self.order == _BOUNDED else sp.S.Zero

    def term(self) -> sp.Expr | None:
        if self.rate in (sp.oo, -sp.oo):
            return None
        return self.scale * sp.exp(self.rate * T) * T**self.power * sp.log(T) ** self.logs


# What a function comes to as its argument goes to minus and to plus infinity.
_FAR: dict[type, Any] = {
    p.tanh: lambda u: (-1, 1),
    p.erf: lambda u: (-1, 1),
    p.atan: lambda u: (-sp.pi / 2, sp.pi / 2),
    p.ndtr: lambda u: (sp.exp(-(T**2)), 1),
    p.mills: lambda u: (-u, sp.exp(-(T**2))),
    p.sinh: lambda u: (-sp.exp(-u) / 2, sp.exp(u) / 2),
    p.cosh: lambda u: (sp.exp(-u) / 2, sp.exp(u) / 2),
    p.sech: lambda u: (2 * sp.exp(u), 2 * sp.exp(-u)),
    p.asinh: lambda u: (-sp.log(-u), sp.log(u)),
}


def leading_term(expression: sp.Expr, facts: Facts) -> Lead:
    """Raises `Undecided`."""
    finder = _Finder(facts)
    return finder.lead(finder.settle(expression))


def finite_limit(expression: sp.Expr, facts: Facts) -> sp.Expr:
    lead = leading_term(expression, facts)
    if lead.grows:
        raise Undecided
    return simplest(lead.limit)


class _Finder:
    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self.steps = 0
        self.settle = functools.cache(self._settle)
        self.lead = functools.cache(self._lead)

    def _settle(self, node: Any) -> Any:
        """The expression in the one case that holds in the end."""
        if isinstance(node, Where):
            return self.settle(node.args[1 if self.settle(node.args[0]) else 2])
        if not node.args or isinstance(node, RowFunction):
            return node
        args = [self.settle(x) for x in node.args]
        try:
            return self._resolved(node, *args)
        except Undecided:
            if not isinstance(node, sp.Expr) or any(x.has(T) for x in args):
                raise
            return node.func(*args)

    def _resolved(self, node: Any, u: Any, *rest: Any) -> Any:
        match node:
            case sp.core.relational.Relational():
                if is_vector(node) and not node.has(T):
                    raise Undecided
                if isinstance(node, sp.Eq | sp.Ne):
                    return node.func(int(self.lead(u - rest[0]).scale != 0), 0)
                return node.func(self.sign(u - rest[0]), 0)
            case Magnitude():
                return self.sign(u) * u
            case Signum():
                return sp.Integer(self.sign(u))
            case Extreme():
                return u if self.sign(u - rest[0]) * node.direction >= 0 else rest[0]
            case Length() | InverseLength():
                return u if u == 0 else sp.sqrt(u) ** (1 if isinstance(node, Length) else -1)
            case p.softplus() if self.lead(u).grows and self.sign(u) > 0:
                return u + p.softplus(-u)
        return node.func(u, *rest)

    def sign(self, expression: sp.Expr) -> int:
        lead = self.lead(expression)
        if lead.scale == 0:
            return 0
        sign = self.facts.sign(simplest(lead.scale))
        if sign == 0 or lead.term() is None:
            raise Undecided
        return sign

    def _lead(self, node: sp.Expr) -> Lead:
        self.steps += 1
        if self.steps > _MAX_STEPS or node.has(sp.nan, sp.zoo, sp.oo, -sp.oo):
            raise Undecided
        if not node.has(T):
            return Lead(sp.S.Zero if is_zero(node) else node)
        match node:
            case sp.Symbol():
                return Lead(sp.S.One, power=1)
            case sp.Add():
                return self._of_sum(node)
            case sp.Mul():
                return _product(*map(self.lead, node.args))
            case sp.Pow() if node.exp.is_Rational:
                scale, *order = self.lead(node.base)
                if scale == 0:
                    raise Undecided
                return Lead(scale**node.exp, *(x * node.exp for x in order))
            case sp.Pow():
                return self._of_exp(node.exp * sp.log(node.base))
            case sp.exp():
                return self._of_exp(node.args[0])
            case sp.log():
                return self._of_log(node.args[0])
            case Primitive():
                return self._of_primitive(node)
        raise Undecided

    def _of_sum(self, total: sp.Expr) -> Lead:
        leads = [self.lead(term) for term in total.args]
        order = max((lead.order for lead in leads), key=functools.cmp_to_key(_compare))
        largest = [lead for lead in leads if lead.order == order]
        if order[0] in (sp.oo, -sp.oo):
            if order[0] is sp.oo and len(largest) > 1:
                raise Undecided
            return largest[0]
        scale = sp.Add(*(lead.scale for lead in largest))
        if not is_zero(scale):
            return Lead(scale, *order)
        masked, unmask = as_rational_function(total)
        expanded = sp.expand(masked).xreplace(unmask) if is_small(masked) else total
        if expanded == total:
            raise Undecided
        return self.lead(expanded)

    def _of_exp(self, u: sp.Expr) -> Lead:
        lead = self.lead(u)
        if not lead.grows:
            return Lead(sp.exp(lead.limit))
        if _compare(lead.order, (0, 1, 0)) > 0:
            return Lead(sp.S.One, self.sign(u) * sp.oo)
        if lead.order not in ((0, 1, 0), (0, 0, 1)) or not lead.scale.is_nonzero:
            raise Undecided
        front = Lead(sp.S.One, lead.scale * lead.power, lead.scale * lead.logs)
        return _product(front, self._of_exp(u - lead.term()))

    def _of_log(self, u: sp.Expr) -> Lead:
        lead = self.lead(u)
        if lead.term() is None or lead.logs or lead.scale == 0:
            raise Undecided
        if lead.rate or lead.power:
            return Lead(sp.S(lead.rate), power=1) if lead.rate else Lead(sp.S(lead.power), logs=1)
        return self.lead(u - 1) if is_zero(lead.scale - 1) else Lead(sp.log(lead.scale))

    def _of_primitive(self, node: Primitive) -> Lead:
        u, lead = node.args[0], self.lead(node.args[0])
        if lead.grows and type(node) in _FAR:
            return self.lead(sp.sympify(_FAR[type(node)](u)[self.sign(u) > 0]))
        if node.keeps_sign and not lead.grows and lead.limit == 0 and _value(node.func(0)) == 0:
            return _product(Lead(_value(node.func(0).fdiff())), lead)
        meaning = node.written_out()
        if type(meaning).__name__ not in (type(node).__name__, "polygamma"):
            return self.lead(meaning)
        value = node.func(lead.limit)
        if lead.grows or _value(value) == 0:
            raise Undecided
        return Lead(_value(value) if lead.limit == 0 else value)


def _value(expression: sp.Expr) -> sp.Expr:
    """Primitives of numbers, worked out."""
    for _ in range(4):
        expression = expression.replace(lambda x: isinstance(x, Primitive), Primitive.written_out)
    if expression.is_finite is False:
        raise Undecided
    return expression


def _compare(a: tuple[Any, ...], b: tuple[Any, ...]) -> int:
    """Which of two orders of growth is the faster."""
    for x, y in zip(a, b, strict=True):
        if x != y:
            difference = sp.S(x) - y
            if not (difference.is_extended_positive or difference.is_extended_negative):
                raise Undecided
            return 1 if difference.is_extended_positive else -1
    return 0


def _product(*leads: Lead) -> Lead:
    scales, *orders = zip(*leads, strict=True)
    order = [sp.Add(*parts) for parts in orders]
    if sp.nan in order:
        raise Undecided
    return Lead(sp.Mul(*scales), *order)
