"""Single points at which a formula has no value of its own, or a case of its own.

These rules apply once, to the loss as a textbook prints it. Whether a limit exists is decided in
60-digit arithmetic at a few samples.
"""

import random
from collections.abc import Iterator
from typing import Any

import sympy as sp

from symloss.derive.calculus import derivative
from symloss.derive.engine import Rewriter, rule
from symloss.derive.facts import Facts
from symloss.derive.instances import DIGITS, Sample, draw_sample, value_at
from symloss.derive.rules import TRANSLATE
from symloss.derive.terms import base_and_power, factors, terms
from symloss.language.domains import contains
from symloss.language.rows import Element

_SAMPLES = 6
_NEAR, _NEARER = sp.Rational(1, 10**10), sp.Rational(1, 10**13)
_AGREEMENT = 1e-6
_DEEPEST_POLE = 2
# No derivative of these beyond the second is at hand.
_SPECIAL_FUNCTIONS = (
    *(sp.gamma, sp.loggamma, sp.factorial, sp.binomial, sp.beta, sp.polygamma, sp.besseli),
    *(sp.lowergamma, sp.uppergamma, sp.betainc, sp.betainc_regularized),
)


@rule(sp.Expr)
def case_that_is_a_limit(loss: sp.Expr, facts: Facts) -> sp.Expr:
    """A case for one point only repeats its neighbour's limit, whose derivatives hold there too."""
    for test in sorted(loss.atoms(sp.Eq, sp.Ne), key=sp.default_sort_key):
        root = _root(test.lhs - test.rhs, facts.wrt)
        general = loss.xreplace({sp.Eq(*test.args): sp.false, sp.Ne(*test.args): sp.true})
        if root and _holds_at_samples(loss, *root, facts, has_case=True):
            loss = general
    return loss


@rule(sp.Expr)
def vanishing_numerator(loss: sp.Expr, facts: Facts) -> sp.Expr:
    """r⁴ / (u + r²) is 0 wherever r is, so it is 0 in the limit where u is 0 too."""

    def guarded(product: sp.Expr) -> sp.Expr:
        pairs = list(map(base_and_power, product.args))
        for r, power in pairs:
            # From the third power on, both derivatives vanish as well.
            if power.is_Integer and power >= 3 and facts.varies(r) and not r.is_nonzero:
                for divisor in (x for x, n in pairs if n.is_negative and not x.is_nonzero):
                    if divisor.has(r) and (divisor.free_symbols - r.free_symbols) & {*facts.wrt}:
                        return sp.Piecewise(
                            (0, sp.Eq(r, 0, evaluate=False)), (product, True), evaluate=False
                        )
        return product

    changes = {x: y for x in loss.atoms(sp.Mul) if (y := guarded(x)) is not x}
    return loss.xreplace(changes)


RULES = (case_that_is_a_limit, vanishing_numerator)


def with_series(loss: sp.Expr, lifted: sp.Expr, facts: Facts) -> sp.Expr:
    """The loss with a Taylor polynomial at each removable pole that the rewrites have left."""
    stated = {x.lhs for x in loss.atoms(sp.Eq, sp.Ne) if x.rhs == 0} | loss.atoms(sp.Eq, sp.Ne)
    for x, point in dict.fromkeys(_poles(lifted, facts)):
        if not any(case.has(x) for case in stated):
            loss = _expanded(loss, x, point, facts)
    return loss


def _poles(expression: sp.Expr, facts: Facts) -> Iterator[tuple[sp.Symbol, sp.Expr]]:
    """The values of a parameter or a prediction, in its domain, at which a divisor is 0."""
    symbols = [x for x in facts.domains if x not in facts.targets and not isinstance(x, Element)]
    for power in sorted(expression.atoms(sp.Pow), key=sp.default_sort_key):
        root = _root(power.base, symbols) if power.exp.is_negative else None
        if root and root[1].is_Rational and contains(facts.domains[root[0]], float(root[1])):
            yield root


def _expanded(node: Any, x: sp.Symbol, point: sp.Expr, facts: Facts) -> sp.Expr:
    if not node.has(x) or not node.args:
        return node
    split = (
        [_split_pole(term, x, point) for term in terms(node)] if node.is_Add or node.is_Mul else []
    )
    depth = max((order for _, order in split), default=0)
    count = 3 if x in facts.wrt else 1
    is_reachable = 0 < depth <= _DEEPEST_POLE and not node.has(*_SPECIAL_FUNCTIONS)
    if not (is_reachable and _holds_at_samples(node, x, point, facts, has_case=False)):
        return node.func(*(_expanded(arg, x, point, facts) for arg in node.args))
    numerator = sp.Add(*(rest * (x - point) ** (depth - order) for rest, order in split))
    numerator, polynomial = Rewriter(TRANSLATE, facts)(numerator), sp.S.Zero
    for order in range(1, depth + count):
        numerator = derivative(numerator, x) / order
        if order >= depth:
            polynomial += numerator.xreplace({x: point}) * (x - point) ** (order - depth)
    if polynomial.has(sp.nan, sp.zoo, sp.oo, -sp.oo):
        return node
    return sp.Piecewise((polynomial, sp.Eq(x, point)), (node, True))


def _split_pole(term: sp.Expr, x: sp.Symbol, point: sp.Expr) -> tuple[sp.Expr, int]:
    """The term as `rest / (x - point)**order`."""
    rest, order = sp.S.One, 0
    for base, power in map(base_and_power, factors(term)):
        if power.is_Integer and power < 0 and _root(base, [x]) == (x, point):
            base, order = base.diff(x), order - int(power)
        rest *= base**power
    return rest, order


def _root(expression: sp.Expr, symbols: Any) -> tuple[sp.Symbol, sp.Expr] | None:
    """One of the symbols, and its value at which an expression that is linear in it is 0."""
    for x in symbols:
        rest, moving = expression.as_independent(x, as_Add=True)
        slope, unit = moving.as_coeff_Mul()
        if unit == x:
            return x, -rest / slope
    return None


def _holds_at_samples(
    expression: sp.Expr, x: sp.Symbol, point: sp.Expr, facts: Facts, has_case: bool
) -> bool:
    """Whether it has one finite limit from all sides, and with `has_case` also one finite slope."""
    generator, verdicts = random.Random(0), []
    domain = facts.domains[x]
    for _ in range(_SAMPLES):
        sample = draw_sample(facts, generator)
        centre = [value_at(point, sample, column) for column in range(len(sample[x]))]
        if not all(c.is_Number and c.is_finite for c in centre):
            continue
        inside = [
            s for s in (1, -1) if all(domain.low <= c + s * _NEAR <= domain.high for c in centre)
        ]
        steps = [side * step for side in inside for step in (_NEAR, _NEARER)]
        values = [_moved(expression, sample, x, centre, step) for step in steps]
        if has_case:
            own = _moved(expression, sample, x, centre, sp.S.Zero)
            values = [(value - own) / step for value, step in zip(values, steps, strict=True)]
        if values and all(v.is_Number and v.is_finite for v in values):
            verdicts.append(all(abs(v - values[0]) <= _AGREEMENT * (1 + abs(v)) for v in values))
        if not all(verdicts):
            return False
    return bool(verdicts)


def _moved(
    expression: sp.Expr, sample: Sample, x: sp.Symbol, centre: list[sp.Expr], step: sp.Expr
) -> sp.Expr:
    # An exact 0 stays one, so that the case for it holds.
    moved = [c if c.is_zero and not step else (c + step).evalf(DIGITS) for c in centre]
    return value_at(expression, {**sample, x: moved}, 0)
