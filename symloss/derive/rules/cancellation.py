"""Rules for sums whose terms cancel.

Most state `f(u) = g(u) + spill`. They apply where the spill cancels against other terms of the
sum, exactly and on paper, so that it no longer does so in floating point.
"""

from collections.abc import Callable, Iterable
from typing import Any

import sympy as sp

from symloss.derive import primitives as p
from symloss.derive.engine import Rule, rule
from symloss.derive.facts import Facts
from symloss.derive.kinks import Where
from symloss.derive.row_functions import LogSoftmax, LogSumExp, Others
from symloss.derive.rules.row_sums import picked
from symloss.derive.terms import (
    each_factor,
    factors,
    opposite_calls,
    outer_nodes,
    size,
    substitute,
    terms,
)
from symloss.language.domains import contains
from symloss.language.rows import Pick, RowSum, is_vector

Splits = Iterable[tuple[Any, Any]]


def _absorb(total: sp.Add, kind: type, splits: Callable[..., Splits]) -> sp.Expr | None:
    present = set(total.args)
    for term in total.args:
        for factor, scale in each_factor(term, kind):
            for stable, spill in splits(*factor.args):
                for spilt in (scale * spill, sp.Add(*(scale * x for x in terms(sp.S(spill))))):
                    if all(-x in present and -x != term for x in terms(spilt)):
                        return total - term + spilt + scale * stable
    return None


def absorbing(kind: type) -> Callable[[Callable[..., Splits]], Rule]:
    """A rule from a function that gives the `(g(u), spill)` pairs of a call of `kind`."""

    def define(splits: Callable[..., Splits]) -> Rule:
        reason = splits.__doc__ or ""
        return Rule(splits.__name__, reason, (sp.Add,), lambda node, _: _absorb(node, kind, splits))

    return define


@absorbing(sp.exp)
def exp_minus_one(u: sp.Expr) -> Splits:
    """An exponential near 1 loses its digits when 1 is subtracted."""
    yield p.expm1(u), 1


@absorbing(p.expm1)
def exp_minus_tangent(u: sp.Expr) -> Splits:
    """Near 0 the linear term cancels too, so the rest comes from a series."""
    yield p.expm1mx(u), u
    yield sp.exp(u), -1


@absorbing(p.log1p)
def log_minus_tangent(u: sp.Expr) -> Splits:
    """Near 0 the linear term cancels, so the rest comes from a series."""
    yield p.log1pmx(u), u


@absorbing(p.sigmoid)
def sigmoid_complement(u: sp.Expr) -> Splits:
    """One minus a sigmoid is the sigmoid of the opposite argument."""
    yield -p.sigmoid(-u), 1
    yield 1, -p.sigmoid(-u)
    yield p.tanh(u / 2) / 2, sp.S.Half


@absorbing(p.softplus)
def softplus_reflection(u: sp.Expr) -> Splits:
    """A softplus minus its argument is the softplus of the opposite argument."""
    yield p.softplus(-u), u


@absorbing(p.logaddexp)
def logaddexp_minus_argument(a: sp.Expr, b: sp.Expr) -> Splits:
    """What the larger exponential leaves over is a softplus."""
    yield p.softplus(b - a), a
    yield p.softplus(a - b), b


@absorbing(p.erf)
def erf_as_probability(u: sp.Expr) -> Splits:
    """One plus or minus erf is a normal probability, which keeps its digits in the tail."""
    yield 2 * p.ndtr(sp.sqrt(2) * u), -1
    yield -2 * p.ndtr(-sp.sqrt(2) * u), 1


@absorbing(p.ndtr)
def normal_complement(u: sp.Expr) -> Splits:
    """One minus a normal probability is the other tail's."""
    yield -p.ndtr(-u), 1
    yield p.erf(u / sp.sqrt(2)) / 2, sp.S.Half


@absorbing(p.mills)
def mills_plus_argument(u: sp.Expr) -> Splits:
    """The Mills ratio approaches minus its argument, so their sum is computed whole."""
    yield p.mills_gap(u), -u


@absorbing(p.tanh)
def tanh_complement(u: sp.Expr) -> Splits:
    """One plus or minus tanh is a sigmoid."""
    yield -2 * p.sigmoid(-2 * u), 1
    yield 2 * p.sigmoid(2 * u), -1


@absorbing(p.atan)
def atan_complement(u: sp.Expr) -> Splits:
    """A right angle plus or minus an arctangent is the angle from the vertical."""
    yield p.acot_upper(-u), -sp.pi / 2
    yield -p.acot_upper(u), sp.pi / 2


@absorbing(p.invexpm1)
def invexpm1_plus_one(u: sp.Expr) -> Splits:
    """Adding 1 to this ratio mirrors its argument."""
    yield -p.invexpm1(-u), -1


@rule(sp.Add)
def invexpm1_near_pole(total: sp.Add, facts: Facts) -> sp.Expr | None:
    """u / (e^u - 1) tends to 1, so their difference comes from a series."""

    def splits(u: sp.Expr) -> Splits:
        # Above 0, the two factors would overflow and underflow.
        if facts.sign(u) == -1:
            yield -p.expm1mx(u) * p.invexpm1(u) / u, 1 / u

    return _absorb(total, p.invexpm1, splits)


@absorbing(sp.cos)
def cos_minus_one(u: sp.Expr) -> Splits:
    """The half-angle formula does not cancel near 0."""
    yield -2 * sp.sin(u / 2) ** 2, 1
    yield 2 * sp.cos(u / 2) ** 2, -1


@absorbing(p.cosh)
def cosh_minus_one(u: sp.Expr) -> Splits:
    """The half-angle formula does not cancel near 0."""
    yield 2 * p.sinh(u / 2) ** 2, 1


@absorbing(p.power)
def power_minus_one(x: sp.Expr, y: sp.Expr) -> Splits:
    """A power near 1 loses its digits when 1 is subtracted."""
    yield p.powm1(x, y), 1


@absorbing(sp.Pow)
def root_minus_one(x: sp.Expr, y: sp.Expr) -> Splits:
    """A root near 1 loses its digits when 1 is subtracted."""
    if not y.is_integer:
        yield p.powm1(x, y), 1


@absorbing(Others)
def whole_row(row: sp.Expr) -> Splits:
    """An element and all the others are the whole row."""
    yield RowSum(row), -row


@rule(sp.Add)
def log_softmax(total: sp.Add, facts: Facts) -> sp.Expr | None:
    """An element minus its row's log-sum-exp is computed relative to the largest element."""
    labels = dict.fromkeys(x.args[1] for x in outer_nodes(total) if isinstance(x, Pick))

    def splits(row: sp.Expr) -> Splits:
        if is_vector(total):
            yield -LogSoftmax(row), row
        for label in labels:
            yield -Pick(LogSoftmax(row), label), picked(row, label)

    return _absorb(total, LogSumExp, splits)


@rule(sp.Add)
def difference_of_erfs(total: sp.Add, facts: Facts) -> sp.Expr | None:
    """A difference of erfs is one of normal probabilities."""
    for scale, a, b, rest in opposite_calls(total, p.erf):
        return rest + 2 * scale * (p.ndtr(sp.sqrt(2) * a) - p.ndtr(sp.sqrt(2) * b))
    return None


@rule(sp.Add)
def difference_of_log_gammas(total: sp.Add, facts: Facts) -> sp.Expr | None:
    """Two log-gammas a step apart grow together, so their difference is computed whole."""
    for scale, a, b, rest in opposite_calls(total, p.loggamma):
        step = a - b
        is_step = not b.is_number and size(step) < size(a) and not facts.varies(step)
        if is_step and (facts.sign(step) == 1 or (facts.sign(step) == 0 and size(b) < size(a))):
            return rest + scale * p.loggamma_diff(b, step)
    return None


@rule(sp.Add)
def log_gamma_near_pole(total: sp.Add, facts: Facts) -> sp.Expr | None:
    """The pole at 0 is a logarithm, whose derivatives cancel on paper where a link saturates."""
    for term in total.args:
        for call, scale in each_factor(term, p.loggamma):
            (u,) = call.args
            varying = [x for x in factors(u) if facts.varies(x)]
            if varying and all(isinstance(x, sp.exp | p.sigmoid) for x in varying):
                return total - term + scale * (p.loggamma(1 + u) - sp.log(u))
    return None


@rule(sp.Add)
def hyperbolic_pair(total: sp.Add, facts: Facts) -> sp.Expr | None:
    """An exponential and its reciprocal make a hyperbolic function."""
    for term in total.args:
        for factor, scale in each_factor(term, sp.exp):
            if not factor.args[0].could_extract_minus_sign():
                for sign, function in ((1, p.cosh), (-1, p.sinh)):
                    twin = sign * scale / factor
                    if twin in total.args:
                        return total - term - twin + 2 * scale * function(factor.args[0])
    return None


@rule(sp.Add)
def exponentials_around_one(total: sp.Add, facts: Facts) -> sp.Expr | None:
    """Two exponentials on either side of 1 differ by the sum of their distances from it."""
    for scale, a, b, rest in opposite_calls(total, sp.exp):
        if rest == 0 and facts.sign(sp.factor_terms(a) * sp.factor_terms(b)) == -1:
            return scale * (p.expm1(a) - p.expm1(b))
    return None


@rule(sp.Add)
def difference_of_exponentials(total: sp.Add, facts: Facts) -> sp.Expr | None:
    """Two exponentials that may be close differ by an expm1."""
    # Where the difference is positive, as under a logarithm, the larger one goes outside.
    for scale, a, b, rest in sorted(opposite_calls(total, sp.exp), key=lambda x: -facts.sign(x[0])):
        if rest == 0 and facts.sign(b - a) != 1:
            return -scale * sp.exp(a) * p.expm1(b - a)
    return None


RULES = (
    log_softmax,
    whole_row,
    hyperbolic_pair,
    exp_minus_one,
    exp_minus_tangent,
    log_minus_tangent,
    sigmoid_complement,
    softplus_reflection,
    logaddexp_minus_argument,
    difference_of_erfs,
    erf_as_probability,
    normal_complement,
    mills_plus_argument,
    tanh_complement,
    atan_complement,
    invexpm1_plus_one,
    invexpm1_near_pole,
    cos_minus_one,
    cosh_minus_one,
    power_minus_one,
    root_minus_one,
    difference_of_log_gammas,
    log_gamma_near_pole,
    exponentials_around_one,
    difference_of_exponentials,
)


@rule(sp.Add)
def difference_of_row_sums(total: sp.Add, facts: Facts) -> sp.Expr | None:
    """Sums that cancel once a function saturates are subtracted element by element."""
    rows = {
        term: scale * factor.args[0]
        for term in total.args
        for factor, scale in each_factor(term, RowSum)
        if not (facts.varies(scale) or scale.has(RowSum) or is_vector(scale))
    }
    merged = sp.Add(*rows.values())
    if len({facts.sign(row) for row in rows.values()}) > 1 and merged.has(p.sigmoid, LogSoftmax):
        return (
            total
            - sp.Add(*rows)
            + RowSum(exact_target.apply(merged, facts) if merged.is_Add else merged)
        )
    return None


@rule(sp.Add)
def exact_target(total: sp.Add, facts: Facts) -> sp.Expr | None:
    """A target of exactly 0 or 1 carries no rounding error to hide a cancellation behind."""
    result = total
    present = {x.as_coeff_Mul()[1] for t in total.args for f in factors(t) for x in terms(f)}
    for target in facts.targets:
        for value in (0, 1):
            if facts.varies(total) and target in present and contains(facts.domains[target], value):
                case = substitute(total, {target: sp.Integer(value)})
                if isinstance(case, sp.Add) and any(
                    x.apply(case, facts) is not None for x in RULES
                ):
                    result = Where(sp.Eq(target, value), case, result)
    return result
