"""Rules for sums over a second index j."""

from collections.abc import Iterator

import sympy as sp

from symloss.derive import primitives as p
from symloss.derive.calculus import diagonal_term
from symloss.derive.engine import rule
from symloss.derive.facts import Facts
from symloss.derive.kinks import Maximum, Where
from symloss.derive.row_functions import Shift
from symloss.derive.terms import factors, outer_nodes, partition, terms
from symloss.language.pairs import MaxOverJ, SumOverJ, off_diagonal, on_diagonal, reads_j


@rule(SumOverJ)
def own_term_apart(node: SumOverJ, facts: Facts) -> sp.Expr | None:
    """An element's own term stays out of the sum, whose other terms it may dwarf."""
    term, condition = node.args
    if reads_j(on_diagonal(term)):
        return None
    return diagonal_term(term, condition) + SumOverJ(term, off_diagonal(condition))


@rule(SumOverJ)
def number_out_of_sum(node: SumOverJ, facts: Facts) -> sp.Expr:
    """A number leaves the sum, so that equal sums look equal."""
    number, term = node.args[0].as_coeff_Mul()
    return number * SumOverJ(term, node.args[1])


@rule(sp.log)
def log_of_shifted_sum(node: sp.log, facts: Facts) -> sp.Expr | None:
    """Exponentials are added relative to the largest of them, so that none overflows."""
    parts = list(_exponential_terms(node.args[0], facts))
    sums = [(scale, x) for scale, x in parts if isinstance(x, SumOverJ)]
    if not sums:
        return None
    plain = [(scale, x.args[0] if x != 1 else sp.S.Zero) for scale, x in parts if not _is_sum(x)]
    exponents = list(dict.fromkeys(exponent for _, exponent in plain))
    sums = [(scale, _without_empty_terms(x, facts)) for scale, x in sums]
    largest, *rest = exponents + [MaxOverJ(_exponent(x.args[0]), x.args[1]) for _, x in sums]
    for other in rest:
        largest = Maximum(other, largest, 1)
    shift = Shift.of(largest)
    others = sp.Add(*(scale * SumOverJ(_shifted(x.args[0], shift), x.args[1]) for scale, x in sums))
    if len(exponents) != 1:
        return shift + sp.log(others + sp.Add(*(scale * sp.exp(x - shift) for scale, x in plain)))
    # Relative to an element's own term, which leaves a small remainder all its digits.
    (own,) = exponents
    excess = (sp.Add(*(scale for scale, _ in plain)) - 1) * sp.exp(own - shift)
    return own + p.log1p_scaled(excess + others, shift - own)


@rule(sp.Pow)
def power_of_shifted_sum(node: sp.Pow, facts: Facts) -> sp.Expr | None:
    """A sum of exponentials is divided by in logarithms, where it cannot overflow."""
    total, power = node.args
    if facts.sign(total) != 1:
        return None
    logarithm = log_of_shifted_sum.apply(sp.log(total, evaluate=False), facts)
    return None if logarithm is None else sp.exp(power * logarithm)


def _is_sum(node: sp.Expr) -> bool:
    return isinstance(node, SumOverJ)


def _exponent(term: sp.Expr) -> sp.Expr:
    return sp.Add(*(x.args[0] for x in factors(term) if isinstance(x, sp.exp)))


def _shifted(term: sp.Expr, shift: Shift) -> sp.Expr:
    weight = partition(term, lambda x: isinstance(x, sp.exp))[1]
    return weight * sp.exp(_exponent(term) - shift)


def _may_overflow(node: sp.Basic, facts: Facts) -> bool:
    if not _is_sum(node):
        return False
    exponent = _exponent(node.args[0])
    return facts.varies(exponent) and not exponent.has(Shift) and facts.sign(exponent) != -1


def _exponential_terms(total: sp.Expr, facts: Facts) -> Iterator[tuple[sp.Expr, sp.Expr]]:
    """The sum as pairs of a scale and either an exponential, a sum of them over j, or 1."""

    def grows(factor: sp.Expr) -> bool:
        if isinstance(factor, sp.Add | sp.Mul | Where):
            return any(map(grows, factor.args))
        return isinstance(factor, sp.exp) or _may_overflow(factor, facts)

    if not any(_may_overflow(x, facts) for x in outer_nodes(total)):
        return
    pending = [(sp.S.One, x) for x in terms(total)]
    while pending:
        scale, term = pending.pop()
        inner, rest = partition(term, grows)
        if isinstance(inner, sp.Add):
            pending += [(scale * rest, x) for x in inner.args]
        elif isinstance(inner, Where):
            test, *cases = inner.args
            sides = zip((Where(test, 1, 0), Where(test, 0, 1)), cases, strict=True)
            pending += [(scale * rest * side, x) for side, x in sides if x != 0]
        elif not isinstance(inner, sp.Mul):
            yield scale * rest, inner
        else:
            sums, growth = partition(inner, _is_sum)
            if _is_sum(sums) and all(isinstance(x, sp.exp) for x in factors(growth)):
                yield scale * rest, SumOverJ(growth * sums.args[0], sums.args[1])
            elif all(isinstance(x, sp.exp) for x in inner.args):
                yield scale * rest, sp.exp(_exponent(inner))
            else:
                yield scale * term, sp.S.One


def _without_empty_terms(total: SumOverJ, facts: Facts) -> SumOverJ:
    """A term whose weight is 0 must not set the shift, or the others might underflow."""
    term, condition = total.args
    weights = (x for x in factors(term) if not (facts.varies(x) or x.is_nonzero))
    return SumOverJ(term, sp.And(condition, *(sp.Ne(x, 0) for x in weights)))


RULES = (own_term_apart, number_out_of_sum, log_of_shifted_sum, power_of_shifted_sum)
