"""Rules for reductions, and the softmax."""

import sympy as sp

from symloss.derive.engine import rule
from symloss.derive.facts import Facts
from symloss.derive.primitives import expm1
from symloss.derive.row_functions import LogSoftmax, LogSumExp, Others
from symloss.derive.terms import each_factor, partition, terms
from symloss.language.pairs import with_leaves
from symloss.language.rows import Pick, RowSum, is_vector


def picked(expression: sp.Expr, label: sp.Symbol) -> sp.Expr:
    """The element of `expression` at `label`, computed from the picked elements of its parts."""
    return with_leaves(expression, lambda leaf: Pick(leaf, label))


@rule(Pick)
def pick_inwards(node: Pick, facts: Facts) -> sp.Expr:
    """Only the label's element needs computing."""
    return picked(*node.args)


@rule(RowSum, Others)
def factor_out_of_sum(node: RowSum | Others, facts: Facts) -> sp.Expr | None:
    """A factor that is the same in every column leaves the sum."""
    inside, outside = partition(node.args[0], is_vector)
    if isinstance(inside, sp.Add) and all(x.could_extract_minus_sign() for x in terms(inside)):
        inside, outside = -inside, -outside
    return outside * node.func(inside)


@rule(RowSum, Others)
def probabilities_sum_to_one(node: RowSum | Others, facts: Facts) -> sp.Expr | None:
    """The probabilities of a softmax add up to 1."""
    row = node.args[0]
    for term in terms(row):
        for factor, weight in each_factor(term, sp.exp):
            constant = sp.Add(*(x for x in terms(weight) if not is_vector(x)))
            if isinstance(factor.args[0], LogSoftmax) and constant != 0:
                mass = 1 if isinstance(node, RowSum) else -expm1(factor.args[0])
                return constant * mass + node.func(row - term + factor * (weight - constant))
    return None


@rule(RowSum)
def log_sum_exp(node: RowSum, facts: Facts) -> sp.Expr | None:
    """A sum of exponentials is held as its logarithm, which cannot overflow."""
    row = node.args[0]
    if isinstance(row, sp.exp) and facts.sign(row.args[0]) != -1:
        return sp.exp(LogSumExp(row.args[0]))
    return None


@rule(LogSumExp)
def shift_out_of_log_sum_exp(node: LogSumExp, facts: Facts) -> sp.Expr:
    """A shift that is the same in every column passes through."""
    row = sp.Add(*filter(is_vector, terms(node.args[0])))
    return node.args[0] - row + LogSumExp(row)


RULES = (
    pick_inwards,
    factor_out_of_sum,
    probabilities_sum_to_one,
    log_sum_exp,
    shift_out_of_log_sum_exp,
)
