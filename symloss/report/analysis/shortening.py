"""The shortest of a few forms of an expression. The work is bounded by size, never by a clock."""

import functools
import math
from collections.abc import Iterator

import sympy as sp

from symloss.derive.kinks import Where
from symloss.derive.rules.row_sums import picked
from symloss.derive.terms import factors, partition, terms
from symloss.language.pairs import AtJ, OverJ
from symloss.language.rows import Element, OneHot, RowSum, is_vector
from symloss.report.analysis.forms import LETTERED, Slope, Softmax

_MAX_COST = 150
# Of a multiplied-out polynomial.
_MAX_TERMS = 120
_MAX_DEGREE = 12
_MAX_UNKNOWNS = 10

# Masked, many formulas are the same.
_factor = functools.lru_cache(maxsize=1024)(sp.factor)
_factor_terms = functools.lru_cache(maxsize=4096)(sp.factor_terms)


@functools.lru_cache(maxsize=4096)
def cost(node: sp.Basic) -> float:
    """Roughly the ink that an expression takes."""
    if not node.args or isinstance(node, (*LETTERED, OneHot, Slope)):
        return 0.1 if node == -1 else 1
    if isinstance(node, AtJ):
        return cost(node.args[0])
    if isinstance(node, OverJ):
        return 1 + cost(node.args[0]) + len(node.args[1].atoms(sp.core.relational.Relational))
    own = 0 if node.is_Mul or _is_bracket(node) else 0.5 if node.is_Pow else 1
    return own + sum(map(cost, node.args))


@functools.lru_cache(maxsize=1024)
def simplest(expression: sp.Expr) -> sp.Expr:
    if isinstance(expression, Where):
        return Where(expression.args[0], *map(simplest, expression.args[1:]))
    if not (expression.is_Add or expression.is_Mul):
        return expression
    forms = [expression]
    spellings = [expression]
    if expression.has(RowSum, OneHot) and cost(expression) < _MAX_COST:
        spread = expression.replace(RowSum, row_total)
        spellings.append(sp.Add(*(row * scale for row, scale in by_vector(spread).items())))
    variants = [as_rational_function(x, keep) for x in spellings for keep in (True, False)]
    for masked, unmask in (x for n, x in enumerate(variants) if x not in variants[:n]):
        regrouped = [_factor_terms(masked), *(_regrouped(masked) if is_small(masked) else ())]
        forms += (form.xreplace(unmask) for form in regrouped)
    best = min(forms, key=cost)
    if (best.is_Add or best.is_Mul) and cost(best) < _MAX_COST:
        return min(best, best.func(*map(_simplest_part, best.args)), key=cost)
    return best


def _simplest_part(part: sp.Expr) -> sp.Expr:
    return part.func(*map(_simplest_part, part.args)) if part.is_Mul else simplest(part)


def _is_bracket(node: sp.Basic) -> bool:
    """A sum such as `1 - p` or `z - y`, which a reader takes in as one thing."""
    pair = node.args if node.is_Add and len(node.args) == 2 else None
    return pair is not None and all(cost(x.as_coeff_Mul()[1]) == 1 for x in pair)


def is_zero(expression: sp.Expr) -> bool:
    masked, _ = as_rational_function(expression)
    return is_small(masked) and sp.expand(masked.as_numer_denom()[0]) == 0


def as_rational_function(
    expression: sp.Expr, keep_brackets: bool = False
) -> tuple[sp.Expr, dict[sp.Symbol, sp.Expr]]:
    """The expression with a symbol for each part that is no sum, product or whole power."""
    masks: dict[sp.Expr, sp.Symbol] = {}

    def symbol(node: sp.Expr) -> sp.Symbol:
        return masks.setdefault(node, sp.Symbol(f"m{len(masks):03}"))

    def mask(node: sp.Expr) -> sp.Expr:
        if node.is_Rational:
            return node
        if keep_brackets and node is not expression and _is_bracket(node):
            sign = -1 if node.could_extract_minus_sign() else 1
            return sign * symbol(sign * node)
        if node.is_Add or node.is_Mul:
            return node.func(*map(mask, node.args))
        base, power = node.as_base_exp()
        if node.is_Pow and power.is_Integer:
            return mask(base) ** power
        count, rest = power.as_coeff_Mul()
        if count.is_Rational and (isinstance(node, sp.exp) or rest == 1):
            return symbol(base ** (rest / count.q)) ** count.p
        return symbol(node)

    return mask(expression), {name: node for node, name in masks.items()}


def is_small(masked: sp.Expr) -> bool:
    if len(masked.free_symbols) > _MAX_UNKNOWNS or cost(masked) > _MAX_COST:
        return False
    extents = map(_extent, masked.as_numer_denom())
    return all(count <= _MAX_TERMS and degree <= _MAX_DEGREE for count, degree in extents)


def _extent(polynomial: sp.Expr) -> tuple[int, int]:
    """Upper bounds on the number of terms and the degree."""
    if polynomial.is_Pow:
        (count, degree), power = _extent(polynomial.base), min(abs(int(polynomial.exp)), 99)
        return math.comb(count + power - 1, power), degree * power
    if not polynomial.args:
        return 1, int(polynomial.is_Symbol)
    counts, degrees = zip(*map(_extent, polynomial.args), strict=True)
    return (sum(counts), max(degrees)) if polynomial.is_Add else (math.prod(counts), sum(degrees))


def _regrouped(masked: sp.Expr) -> Iterator[sp.Expr]:
    if not masked.has(sp.Add):
        return
    product = _factor(masked)
    yield product
    yield sp.Mul(*(_collected(x) if x.is_Add else x for x in factors(product)))
    if masked.is_Add and not any(x.base.is_Add and x.exp < 0 for x in masked.atoms(sp.Pow)):
        yield _collected(sp.expand(masked))


@functools.lru_cache(maxsize=1024)
def _collected(polynomial: sp.Expr) -> sp.Expr:
    """The polynomial, or a shorter form of it in powers of one of its unknowns."""
    forms = [polynomial]
    if len(terms(polynomial)) > 2:
        # An unknown of one term alone has nothing to collect.
        shared = (x for x in polynomial.free_symbols if sum(t.has(x) for t in polynomial.args) > 1)
        for x in sorted(shared, key=str):
            groups = sp.collect(polynomial, x, evaluate=False)
            forms.append(sp.Add(*(power * _factor_terms(rest) for power, rest in groups.items())))
    return min(forms, key=cost)


def by_vector(expression: sp.Expr) -> dict[sp.Expr, sp.Expr]:
    """A vector as a combination of simple vectors, each with its scalar coefficient."""
    is_difference = all(isinstance(x.as_coeff_Mul()[1], Element) for x in terms(expression))
    if not is_vector(expression):
        return {sp.S.One: expression}
    if is_difference and expression.is_Add:
        scale, row = expression.primitive()
        return {-row: -scale} if row.could_extract_minus_sign() else {row: scale}
    if expression.is_Add:
        pairs = [pair for term in expression.args for pair in by_vector(term).items()]
    elif expression.is_Mul and cost(expression) < 400:
        row, scale = partition(expression, is_vector)
        pairs = [(sp.S.One, scale)]
        for factor in factors(row):
            parts = by_vector(factor).items() if len(pairs) < 16 else [(factor, sp.S.One)]
            pairs = [(a * b, x * y) for a, x in pairs for b, y in parts]
    else:
        pairs = [(expression, sp.S.One)]
    combination: dict[sp.Expr, sp.Expr] = {}
    for row, scale in pairs:
        column = next(
            (b for x in factors(row) if isinstance(b := x.as_base_exp()[0], OneHot)), None
        )
        if column is not None:
            row, scale = column, scale * picked(row, column.args[0])
        combination[row] = combination.get(row, sp.S.Zero) + scale
    return combination


def row_total(row: sp.Expr) -> sp.Expr:
    """A sum over columns, term by term."""
    parts = by_vector(row).items()
    return sp.Add(*(x if isinstance(y, Softmax | OneHot) else x * RowSum(y) for y, x in parts))
