"""A second form of a loss, for where a gamma function's argument runs to infinity.

A negative binomial then tends to a Poisson, and Student's t to a normal. The derivative in the
size vanishes, but its terms do not. Here the limit is taken out of each term on paper, so that
only what vanishes is left to differentiate.
"""

import sympy as sp

from symloss.derive import primitives as p
from symloss.derive.facts import Facts
from symloss.derive.kinks import Where
from symloss.derive.terms import each_factor, factors, terms


def for_large_size(lifted: sp.Expr, facts: Facts) -> sp.Expr | None:
    calls = [x for x in lifted.atoms(p.loggamma_diff) if facts.varies(x.args[0])]
    sizes = sorted((x.args[0] for x in calls), key=sp.default_sort_key)
    # The one prediction that makes all of them grow, and towards which end.
    for x in facts.wrt:
        orders = {sp.sign(_order(size, x)) for size in sizes}
        if orders in ({1}, {-1}):
            return _expanded(lifted, x, orders.pop())
    return None


def _order(expression: sp.Expr, x: sp.Symbol) -> sp.Expr:
    """The power of x, or of exp(x), that the expression is proportional to, or else 0."""
    order = sp.S.Zero
    for factor in (f for f in factors(expression) if f.has(x)):
        base, power = factor.as_base_exp()
        slope = power.diff(x) if base is sp.E else power if base == x else sp.nan
        if not slope.is_Rational:
            return sp.S.Zero
        order += slope
    return order


def _expanded(node: sp.Expr, x: sp.Symbol, end: sp.Expr) -> sp.Expr:
    if isinstance(node, Where):
        return Where(node.args[0], *(_expanded(case, x, end) for case in node.args[1:]))
    if node.is_Add:
        return sp.Add(*(_expanded(term, x, end) for term in node.args))
    for factor, scale in each_factor(node, (Where, sp.Add)):
        if factor.has(p.loggamma_diff, p.softplus, p.log1p) and not scale.has(x):
            return sp.Add(*(scale * term for term in terms(_expanded(factor, x, end))))
    for call, scale in each_factor(node, p.loggamma_diff):
        a, d = call.args
        if _order(a, x) * end > 0:
            stirling = a * p.log1pmx(d / a) + (d - sp.S.Half) * p.log1p(d / a)
            parts = d * sp.expand_log(sp.log(a), force=True), stirling, p.binet(a + d) - p.binet(a)
            return sp.Add(
                *(scale * term for part in parts for term in terms(sp.expand_mul(part, deep=False)))
            )
    for call, scale in each_factor(node, p.softplus):
        (u,) = call.args
        if _order(sp.exp(u), x) * end > 0:
            return sp.expand_mul(scale * u, deep=False) + _logarithm(scale, sp.exp(-u), x, end)
        return _logarithm(scale, sp.exp(u), x, end)
    for call, scale in each_factor(node, p.log1p):
        return _logarithm(scale, call.args[0], x, end)
    return node


def _logarithm(scale: sp.Expr, u: sp.Expr, x: sp.Symbol, end: sp.Expr) -> sp.Expr:
    """`scale * log1p(u)`, with the limit apart where the scale grows as u vanishes."""
    return sp.Add(
        *(
            sp.powsimp(term * u, combine="exp").expand(mul=False, multinomial=False, log=False)
            + term * p.log1pmx(u)
            if _order(term, x) * end > 0 > _order(u, x) * end
            else term * p.log1p(u)
            for term in terms(sp.expand_mul(scale, deep=False))
        )
    )
