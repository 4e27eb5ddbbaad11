"""Rewriting a formula for a reader: the stabiliser's work undone, and customary notation put in."""

from typing import Any

import sympy as sp

from symloss.derive import primitives as p
from symloss.derive.calculus import diagonal_term
from symloss.derive.derivation import Derivation
from symloss.derive.engine import Rewriter, rule
from symloss.derive.facts import Facts
from symloss.derive.kinks import InverseLength, Length, Where
from symloss.derive.row_functions import LogSoftmax, LogSumExp, Others
from symloss.derive.rules.row_sums import picked
from symloss.derive.rules.translate import absolute_value, cases_in_order
from symloss.derive.terms import base_and_power, each_factor, factors, partition, size, terms
from symloss.ir.signature import BINARY
from symloss.language.definition import Definition
from symloss.language.pairs import IS_DIAGONAL, SumOverJ, reads_j
from symloss.language.primitive import Primitive, UserPrimitive
from symloss.language.rows import OneHot, Pick, RowSum
from symloss.report.analysis.forms import Antilog, Expit, Softmax
from symloss.report.analysis.shortening import cost, row_total, simplest

# A primitive whose meaning is longer than this is easier to read by its name.
_LONG_MEANING = 12
_MAX_POWER = 4
_OFF_DIAGONAL = (~IS_DIAGONAL, ~IS_DIAGONAL.reversed)


def links(definition: Definition) -> dict[sp.Symbol, sp.Expr]:
    """What each argument named `log_...` or `logit_...` is the logarithm or the logit of."""
    return {
        x: inverse(x)
        for x in definition.symbols.values()
        for prefix, inverse in (("log_", Antilog), ("logit_", Expit))
        if x.name.startswith(prefix)
        # A `logit_scale` may well be a factor for logits.
        and (inverse is Antilog or any(u.has(x) for u in _logits(definition.expression)))
    }


def _logits(expression: sp.Expr) -> list[sp.Expr]:
    """The exponents of each `1 + exp(u)` that are one argument, up to its sign."""
    exponents = filter(None, map(_exponent_beside_one, expression.atoms(sp.Add)))
    return [u for u in exponents if u.is_Symbol or (-u).is_Symbol]


class Textbook:
    """Call it on any expression of the derivation."""

    def __init__(self, derivation: Derivation, facts: Facts) -> None:
        definition = derivation.definition
        linked = links(definition)
        self._logarithms = {x: sp.log(y) for x, y in linked.items() if isinstance(y, Antilog)}
        rules = list(_RULES)
        # A reader keeps to the functions that the model was stated in.
        powers = definition.expression.atoms(sp.Pow)
        if any(_logistic.apply(x, derivation.facts) for x in powers):
            rules.append(_log_logistic)
        if derivation.lifted.has(p.ndtr, p.log_ndtr):
            rules.append(_normal)
        stated = derivation.lifted.atoms(sp.Eq)

        @rule(Where)
        def general_case(node: Where, facts: Facts) -> sp.Expr | None:
            """The stabiliser gives a target of exactly 1 its own form of the same formula."""
            condition = node.args[0]
            is_added = isinstance(condition, sp.Eq) and condition not in stated
            is_special = is_added and condition.lhs in facts.targets and condition.rhs == 1
            two_valued = is_special and facts.domains[condition.lhs].two_valued
            return node.args[2] if is_special and not two_valued else None

        @rule(p.sigmoid)
        def of_logit(node: sp.Expr, facts: Facts) -> sp.Expr | None:
            return Expit(*node.args) if Expit(*node.args) in linked.values() else None

        self._skips_diagonal = derivation.loss.has(*_OFF_DIAGONAL)
        self._rewriter = Rewriter([general_case, of_logit, *rules], facts)

    def __call__(self, expression: sp.Expr) -> sp.Expr:
        forms = [expression]
        if not self._skips_diagonal and expression.has(*_OFF_DIAGONAL):
            forms.append(expression.replace(SumOverJ, _with_diagonal))
        return min(map(self._rewritten, forms), key=cost)

    def _rewritten(self, expression: sp.Expr) -> sp.Expr:
        self._rewriter.rewrites.clear()  # Their limit is for one formula.
        return self._rewriter(expression.xreplace(self._logarithms))


def _with_diagonal(term: sp.Expr, condition: Any) -> sp.Expr:
    """Calculus takes the term of j = i out of a sum. Put back, it cancels with the one outside."""
    whole = sp.And(*(x for x in sp.And.make_args(condition) if x not in _OFF_DIAGONAL))
    if whole == condition:
        return SumOverJ(term, condition)
    return SumOverJ(term, whole) - diagonal_term(term, whole)


def _exponent_beside_one(total: sp.Expr) -> sp.Expr | None:
    rest = total - 1
    return rest.args[0] if total.is_Add and isinstance(rest, sp.exp) else None


@rule(sp.Pow)
def _logistic(node: sp.Pow, facts: Facts) -> sp.Expr | None:
    u = _exponent_beside_one(node.base)
    falls = u is not None and node.exp.could_extract_minus_sign()
    return p.sigmoid(-u) ** -node.exp if falls and u is not None else None


@rule(sp.log)
def _log_logistic(node: sp.log, facts: Facts) -> sp.Expr | None:
    u = _exponent_beside_one(node.args[0])
    return None if u is None else -sp.log(p.sigmoid(-u))


@rule(sp.log)
def _log_of_reciprocal(node: sp.log, facts: Facts) -> sp.Expr | None:
    base, power = base_and_power(node.args[0])
    return -sp.log(base) if power == -1 else None


@rule(sp.Add)
def one_constant(node: sp.Add, facts: Facts) -> sp.Expr | None:
    """The logarithms of numbers as one, such as `log(2 pi) / 2`."""
    logs = [x for x in node.args if isinstance(x.as_coeff_Mul()[1], sp.log) and x.is_number]
    if len(logs) < 2:
        return None
    scale, total = sp.expand_log(sp.Add(*logs)).primitive()
    if total.could_extract_minus_sign():
        scale, total = -scale, -total
    if any(abs(x.as_coeff_Mul()[0]) > _MAX_POWER for x in terms(total)):
        return None
    return node - sp.Add(*logs) + scale * sp.log(sp.Mul(*map(sp.exp, terms(total))))


@rule(sp.Lt, sp.Le, sp.Gt, sp.Ge)
def _against_zero(node: Any, facts: Facts) -> sp.Expr | None:
    difference = simplest(node.lhs - node.rhs)
    return node.func(difference, 0) if cost(difference) + 3 < cost(node) - 1 else None


@rule(sp.erf, p.erf, sp.erfc)
def _normal(node: Any, facts: Facts) -> sp.Expr:
    erf = 2 * p.ndtr(sp.sqrt(2) * node.args[0]) - 1
    return 1 - erf if isinstance(node, sp.erfc) else erf


@rule(p.sigmoid, p.ndtr)
def _complement(node: Any, facts: Facts) -> sp.Expr | None:
    (u,) = node.args
    if isinstance(node, p.sigmoid) and u.has(Antilog) and not sp.exp(u).has(sp.exp):
        return sp.together(node.written_out())
    backwards = _leading(u, facts).could_extract_minus_sign()
    return 1 - node.func(-u) if backwards else None


def _leading(total: sp.Expr, facts: Facts) -> sp.Expr:
    """The term that decides which of `u` and `-u` is the usual way round."""

    def key(term: sp.Expr) -> tuple[Any, ...]:
        return not facts.varies(term), sp.default_sort_key(term.as_coeff_Mul()[1])

    return min(terms(total), key=key).as_coeff_Mul()[0]


@rule(Primitive)
def _written_out(node: Primitive, facts: Facts) -> sp.Expr | None:
    kind = type(node)
    if kind.latex or isinstance(node, UserPrimitive):
        return None
    meaning = kind.meaning(*sp.symbols(f"u:{len(node.args)}", real=True))
    return node.written_out() if size(meaning) <= _LONG_MEANING else None


@rule(sp.exp)
def _power(node: sp.exp, facts: Facts) -> sp.Expr | None:
    for factor, rest in each_factor(node.args[0], sp.Expr):
        if all(isinstance(x.as_coeff_Mul()[1], sp.log) for x in terms(factor)):
            base = sp.Mul(*map(sp.exp, terms(factor)))
            return (
                (1 / base) ** -rest
                if factor.is_Add and rest.could_extract_minus_sign()
                else base**rest
            )
    return None


@rule(Length, InverseLength, LogSoftmax, LogSumExp, Others, Pick)
def _row_function(node: Any, facts: Facts) -> sp.Expr:
    u = node.args[0]
    match node:
        case Length():
            return sp.sqrt(u)
        case InverseLength():
            return 1 / sp.sqrt(u)
        case LogSoftmax():
            return sp.log(Softmax(u))
        case LogSumExp():
            return sp.log(RowSum(sp.exp(u)))
        case Others():
            return RowSum(u) - u
    return picked(*node.args)


@rule(RowSum)
def _shorter_total(node: RowSum, facts: Facts) -> sp.Expr:
    return min(node, row_total(node.args[0]), key=cost)


@rule(SumOverJ)
def _in_front_of_sum(node: SumOverJ, facts: Facts) -> sp.Expr | None:
    """The factors that are the same in every term, and a label that switches all of them off."""
    inside, outside = partition(node.args[0], reads_j)
    labels = (x for x in facts.targets if facts.domains[x] == BINARY)
    tests = sp.And.make_args(node.args[1])
    flags = {sp.Eq(x, 1): x for x in labels if sp.Eq(x, 1) in tests}
    if outside == 1 and not flags:
        return None
    rest = sp.And(*(x for x in tests if x not in flags))
    return sp.Mul(outside, *flags.values(), SumOverJ(inside, rest))


@rule(sp.Mul, sp.Add)
def _softmax(node: sp.Expr, facts: Facts) -> sp.Expr | None:
    """`exp(u) / sum(exp(u))`, or `u - log(sum(exp(u)))`."""
    for total in sorted(node.atoms(RowSum), key=sp.default_sort_key):
        if isinstance(total.args[0], sp.exp):
            u = total.args[0].args[0]
            labels = sorted({x.args[1] for x in node.atoms(Pick)}, key=str)
            shares = [(u, Softmax(u)), *((picked(u, x), Pick(Softmax(u), x)) for x in labels)]
            for element, share in shares:
                for part in node.args:
                    if node.is_Mul and part.is_Pow and part.base == total:
                        if sp.exp(-part.exp * element) in factors(node):
                            return node / part / sp.exp(-part.exp * element) * share**-part.exp
                    elif node.is_Add and part.as_coeff_Mul()[1] == sp.log(total):
                        count = part.as_coeff_Mul()[0]
                        if set(terms(-count * element)) <= set(node.args):
                            return node - part + count * element - count * sp.log(share)
    return None


@rule(Where)
def _one_formula(node: Where, facts: Facts) -> sp.Expr | None:
    """Cases on a label are one formula of the label."""
    condition, special, general = node.args
    if not (isinstance(condition, sp.Eq) and condition.rhs == 1):
        return None
    x = condition.lhs
    if isinstance(x, OneHot):
        return general + x * simplest(picked(special - general, x.args[0]))
    if x not in facts.targets or special.has(Where) or general.has(Where):
        return None
    domain = facts.domains[x]
    if not domain.two_valued:
        return None
    share = (x - int(domain.low)) / (1 - int(domain.low))
    blend = simplest(general + share * simplest(special - general))
    return blend if cost(blend) <= cost(node) else None


_RULES = (
    cases_in_order,
    absolute_value,
    _logistic,
    _log_of_reciprocal,
    one_constant,
    _against_zero,
    _complement,
    _written_out,
    _power,
    _row_function,
    _shorter_total,
    _in_front_of_sum,
    _softmax,
    _one_formula,
)
