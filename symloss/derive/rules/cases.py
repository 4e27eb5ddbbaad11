"""Rules that treat a formula case by case, so that each case can take its own stable form."""

import sympy as sp

from symloss.derive.engine import rule
from symloss.derive.facts import Facts
from symloss.derive.kinks import Where
from symloss.derive.row_functions import Others
from symloss.derive.rules.row_sums import picked
from symloss.derive.terms import each_factor, outer_nodes, partition, substitute
from symloss.ir.signature import BINARY, SIGN
from symloss.language.rows import ClassLabel, Element, OneHot, RowSum, is_vector

# Each split can double the formula.
MAX_SPLIT_LABELS = 3
MAX_SPLIT_CONDITIONS = 12


def assuming(expression: sp.Expr, condition: sp.Basic, holds: bool, facts: Facts) -> sp.Expr:
    known = substitute(expression, {condition: sp.true if holds else sp.false})
    if isinstance(condition, sp.Eq) and condition.rhs.is_Rational:
        if holds and condition.lhs.is_Symbol and not facts.varies(condition):
            return substitute(known, {condition.lhs: condition.rhs})
        if isinstance(condition.lhs, OneHot):
            return substitute(known, {condition.lhs: condition.rhs if holds else 1 - condition.rhs})
    return known


@rule(sp.Expr)
def split_on_labels(expression: sp.Expr, facts: Facts) -> sp.Expr:
    """A label with two values gives two simpler formulas."""
    labels = [x for x in facts.targets if facts.domains[x].two_valued and not is_vector(x)]
    for label in labels[:MAX_SPLIT_LABELS]:
        cases = (expression.xreplace({label: sp.Integer(x)}) for x in (1, facts.domains[label].low))
        expression = Where(sp.Eq(label, 1), *cases)
    return expression


@rule(sp.Expr)
def split_on_column(expression: sp.Expr, facts: Facts) -> sp.Expr:
    """The label's own column has one formula, and all the others another."""
    columns = (x for x in outer_nodes(expression) if isinstance(x, OneHot))
    column = next((x for x in columns if isinstance(x.args[0], ClassLabel)), None)
    if column is None:
        return expression
    at_label, elsewhere = (substitute(expression, {column: sp.Integer(x)}) for x in (1, 0))
    return Where(sp.Eq(column, 1), picked(at_label, column.args[0]), elsewhere)


@rule(RowSum, Others)
def split_sum_on_column(node: RowSum | Others, facts: Facts) -> sp.Expr | None:
    """The label's own column has one formula, and all the others another."""
    row = node.args[0]
    if isinstance(row, Where) and row.args[0].has(OneHot):
        return None
    return node.func(split_on_column.apply(row, facts))


@rule(sp.log)
def log_of_cases(node: sp.log, facts: Facts) -> sp.Expr | None:
    """The logarithm is taken case by case."""
    conditions = list(dict.fromkeys(x.args[0] for x in outer_nodes(node) if isinstance(x, Where)))
    if not isinstance(node.args[0], Where):
        conditions = [x for x in conditions if not facts.varies(x)]
    if not 0 < len(conditions) <= MAX_SPLIT_CONDITIONS:
        return None
    cases = (assuming(node.args[0], conditions[0], holds, facts) for holds in (True, False))
    return Where(conditions[0], *(-sp.oo if case == 0 else sp.log(case) for case in cases))


@rule(Where)
def known_in_case(node: Where, facts: Facts) -> sp.Expr:
    """Inside a case, its condition is known."""
    condition, if_true, if_false = node.args
    return Where(
        condition,
        assuming(if_true, condition, True, facts),
        assuming(if_false, condition, False, facts),
    )


@rule(Where)
def redundant_case(node: Where, facts: Facts) -> sp.Expr | None:
    """A special case that the general formula covers needs no branch."""
    condition, special, general = node.args
    if (
        facts.varies(condition)
        or not isinstance(condition, sp.Eq)
        or condition.lhs in facts.targets
    ):
        return None
    return general if assuming(general, condition, True, facts) == special else None


@rule(Where)
def mirrored_cases(node: Where, facts: Facts) -> sp.Expr | None:
    """Cases that mirror each other are one formula of a signed argument."""
    condition, if_true, if_false = node.args
    if facts.varies(condition) or is_vector(condition):
        return None
    (shape, scale), (other_shape, other_scale) = (
        partition(case, facts.varies) for case in (if_true, if_false)
    )
    if shape.is_Atom:
        return None
    is_sign = isinstance(condition, sp.Eq) and facts.domains.get(condition.lhs) == SIGN
    sign = condition.lhs * condition.rhs if is_sign else Where(condition, 1, -1)
    for x in facts.wrt:
        if shape.has(x) and shape.xreplace({x: -x}) == other_shape:
            return Where(condition, scale, other_scale) * shape.xreplace({x: sign * x})
    return None


@rule(sp.Pow)
def power_of_sign(node: sp.Pow, facts: Facts) -> sp.Expr | None:
    """A sign squares to 1."""
    base, power = node.args
    if not power.is_Integer:
        return None
    if facts.domains.get(base) == SIGN:
        return base ** (power % 2)
    if isinstance(base, Where) and power > 0 and all(x.is_Rational for x in base.args[1:]):
        return Where(base.args[0], *(x**power for x in base.args[1:]))
    return None


@rule(sp.Mul)
def product_with_zero_case(node: sp.Mul, facts: Facts) -> sp.Expr | None:
    """Where one factor is 0, the others need not be finite."""
    for factor, rest in each_factor(node, Where):
        if 0 in factor.args[1:]:
            if is_vector(rest) and not is_vector(factor):
                continue
            return Where(factor.args[0], *(case * rest for case in factor.args[1:]))
    return None


@rule(sp.Mul)
def product_with_binary_element(node: sp.Mul, facts: Facts) -> sp.Expr | None:
    """Beside an element that is 0 or 1, only the case of 1 counts."""
    for element, rest in each_factor(node, Element):
        if facts.domains.get(element) == BINARY:
            return element * substitute(rest, {sp.Eq(element, 1): sp.true})
    return None


RULES = (
    split_sum_on_column,
    log_of_cases,
    known_in_case,
    redundant_case,
    mirrored_cases,
    power_of_sign,
    product_with_zero_case,
    product_with_binary_element,
)
