"""From one sample's probability to its loss, in the steps of a textbook, each of them checked."""

from dataclasses import dataclass

import sympy as sp

from symloss.derive.engine import Rewriter, rule
from symloss.derive.facts import Facts
from symloss.derive.instances import SampleProduct, SampleSum, require_equal
from symloss.derive.kinks import Where
from symloss.derive.primitives import loggamma
from symloss.derive.rules.logarithms import log_of_power, split_product
from symloss.derive.rules.row_sums import pick_inwards
from symloss.derive.rules.translate import LOG_GAMMAS
from symloss.derive.terms import each_factor, partition, terms
from symloss.language.definition import Definition
from symloss.language.rows import Pick, RowProduct, RowSum


@dataclass(frozen=True)
class Step:
    """One line of the derivation: `quantity` equals `expression`, because of `reason`."""

    # "probability", "likelihood", "log-likelihood", "negative log-likelihood" or "loss".
    quantity: str
    expression: sp.Expr
    reason: str


@dataclass(frozen=True)
class NegativeLog:
    steps: tuple[Step, ...]
    # For one sample: -log(probability) = loss + dropped.
    loss: sp.Expr
    dropped: sp.Expr


@rule(sp.log)
def _log_of_product(node: sp.log, facts: Facts) -> sp.Expr | None:
    inner = node.args[0]
    if isinstance(inner, RowProduct):
        return RowSum(sp.log(inner.args[0]))
    if isinstance(inner, Pick):
        return Pick(sp.log(inner.args[0]), inner.args[1])
    if isinstance(inner, sp.Piecewise):
        return sp.Piecewise(*((sp.log(x) if x != 0 else -sp.oo, when) for x, when in inner.args))
    return split_product(inner, facts) if isinstance(inner, sp.Mul) else None


@rule(sp.log)
def _log_of_gamma(node: sp.log, facts: Facts) -> sp.Expr | None:
    inner = node.args[0]
    return LOG_GAMMAS[type(inner)](*inner.args) if type(inner) in LOG_GAMMAS else None


def negative_log(definition: Definition, facts: Facts) -> NegativeLog:
    probability = definition.expression
    logarithm = sp.log(probability, evaluate=False)
    with_sums = _log_of_product.apply(logarithm, facts)
    with_sums = logarithm if with_sums is None else _only_products(with_sums, facts)
    rules = (_log_of_product, log_of_power, _log_of_gamma, pick_inwards)
    expanded = Rewriter(rules, facts)(sp.log(probability))
    loss, dropped = -expanded, sp.S.Zero
    if not definition.keep_constants:
        loss, dropped = _split_constants(loss, facts)

    likelihood = SampleProduct(probability)
    log_likelihood = sp.log(likelihood, evaluate=False)
    steps = [
        Step("probability", probability, "The model gives the probability of one sample."),
        Step("likelihood", likelihood, "The samples are independent, so probabilities multiply."),
        Step("log-likelihood", log_likelihood, "The logarithm rises, so it has the same maximum."),
    ]
    for expression, reason in (
        (logarithm, "The logarithm of a product over samples is a sum over samples."),
        (with_sums, "Each sample's own product becomes a sum too."),
        (expanded, "The logarithm brings the powers down."),
    ):
        if SampleSum(expression) != steps[-1].expression:
            require_equal(steps[-1].expression, SampleSum(expression), facts, reason)
            steps.append(Step("log-likelihood", SampleSum(expression), reason))
    reason = "Maximising the likelihood is minimising its negative logarithm."
    require_equal(-log_likelihood, SampleSum(-expanded), facts, reason)
    steps.append(Step("negative log-likelihood", SampleSum(-expanded), reason))
    if dropped != 0:
        reason = "Terms that do not depend on the prediction are dropped."
        assert not facts.varies(dropped)
        require_equal(-log_likelihood, SampleSum(loss) + SampleSum(dropped), facts, reason)
        steps.append(Step("loss", SampleSum(loss), reason))
    return NegativeLog(tuple(steps), loss, dropped)


def where_possible(negative_log: NegativeLog, facts: Facts) -> sp.Expr:
    """The loss, and infinity where a dropped factorial rules the observation out: 5 heads in 3."""
    calls = (x for term in terms(negative_log.dropped) for x, _ in each_factor(term, loggamma))
    conditions = [call.args[0] > 0 for call in calls if facts.sign(call.args[0]) != 1]
    if not conditions:
        return negative_log.loss
    return Where(sp.And(*conditions), negative_log.loss, sp.oo)


def _only_products(expression: sp.Expr, facts: Facts) -> sp.Expr:
    return Rewriter((_log_of_product,), facts)(expression)


def _split_constants(expression: sp.Expr, facts: Facts) -> tuple[sp.Expr, sp.Expr]:
    """The terms that depend on the prediction, and those that do not. Nothing is multiplied out."""
    if not facts.varies(expression):
        # An impossible observation stays impossible.
        return (expression, sp.S.Zero) if expression.is_infinite else (sp.S.Zero, expression)
    if isinstance(expression, sp.Add):
        kept, dropped = zip(*(_split_constants(x, facts) for x in terms(expression)), strict=True)
        return sp.Add(*kept), sp.Add(*dropped)
    if isinstance(expression, sp.Mul):
        inner, scale = partition(expression, facts.varies)
        if not isinstance(inner, sp.Mul):
            kept, dropped = _split_constants(inner, facts)
            return scale * kept, scale * dropped
    if isinstance(expression, RowSum):
        kept, dropped = _split_constants(expression.args[0], facts)
        return RowSum(kept), RowSum(dropped)
    if isinstance(expression, sp.Piecewise):
        cases, conditions = zip(*(case.args for case in expression.args), strict=True)
        if not any(map(facts.varies, conditions)):
            sides = zip(*(_split_constants(case, facts) for case in cases), strict=True)
            kept, dropped = (sp.Piecewise(*zip(side, conditions, strict=True)) for side in sides)
            return kept, dropped
    return expression, sp.S.Zero
