"""The order of a product's factors, which decides whether it stays in range and what 0 * inf is."""

import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import NamedTuple

import sympy as sp

from symloss.derive import primitives as p
from symloss.derive.facts import Facts
from symloss.derive.kinks import Signum
from symloss.derive.row_functions import LogSoftmax
from symloss.derive.terms import base_and_power, factors, partition
from symloss.functions import power as real_power
from symloss.functions import signed_power
from symloss.ir import ops
from symloss.ir.graph import Node, constant
from symloss.ir.ops import equal, sqrt, times, where
from symloss.language.rows import is_vector

# Above this, a whole power is one call instead of repeated multiplication.
_MAX_REPEATS = 8
# These reach 0 faster than anything else grows.
_SMOOTH = (sp.exp, p.sigmoid, p.sech, p.mills, p.invexpm1)
_VANISHING = (*_SMOOTH, p.power, p.signed_power, Signum)

Lower = Callable[[sp.Expr], Node]


class _Factor(NamedTuple):
    node: Node
    count: int  # type: ignore[assignment]
    # At least 1, so that its reciprocal cannot overflow.
    large: bool = False


def lower_product(product: sp.Expr, lower: Lower, facts: Facts) -> Node:
    coefficient, rest = product.as_coeff_Mul()
    if coefficient.is_negative:
        return -lower(-product) if rest.is_Mul or coefficient != -1 else -lower(rest)
    by_column, by_sample = partition(product, is_vector)
    if by_column != 1 and not by_sample.is_Rational and _is_compound(by_sample):
        # What is the same along a row is multiplied out once.
        multiply = times if _is_weight(by_sample, facts, any) else operator.mul
        return _signed(multiply, lower(by_sample), lower(by_column))

    weights = [x for x in factors(rest) if _is_weight(x, facts, all)]
    # A logarithm of data is 0 at 1, but what counts in y log y is that it is infinite at 0.
    weights = [x for x in weights if not any(_tames_logarithm(y, [y, x], facts) for y in weights)]
    core = [x for x in factors(rest) if x not in weights]
    # p log p is 0 at p = 0, whoever varies.
    weights += [x for x in core if _tames_logarithm(x, core, facts)]
    core = [x for x in core if x not in weights]
    unbounded = [x for x in core if not _is_vanishing(x) and not _is_bounded(x, facts)]
    # An exponential also counts where it drives another factor to 0, as in e^u / (exp(e^u) - 1).
    if any(_is_driven(x) for x in core):
        unbounded += [
            x
            for x in core
            if isinstance(x, sp.exp) and not _is_driven(x) and not _is_bounded(x, facts)
        ]
    if any(map(facts.varies, unbounded)):
        weights = [x for x in core if _is_vanishing(x) and x not in unbounded] + weights
        core = [x for x in core if x not in weights]
    if any(base_and_power(x)[1] < 0 and not _is_bounded(x, facts) for x in core):
        # A small weight must meet a small denominator before the reciprocal overflows.
        result = _quotient([*weights, *core], lower, facts)
        for weight in [x for x in weights if not isinstance(base_and_power(x)[0], _SMOOTH)]:
            result = _signed(_zero_with, lower(base_and_power(weight)[0]), result)
    else:
        result, bounded = _quotient(core, lower, facts), _is_bounded(sp.Mul(*core), facts)
        # Parameters go last: they alone are known to be of moderate size.
        for weight in sorted(weights, key=lambda x: not x.has(*facts.wrt, *facts.targets)):
            node = _quotient([weight], lower, facts)
            result = _signed(operator.mul if bounded else times, node, result)
            bounded = bounded and not (facts.varies(weight) and not _is_bounded(weight, facts))
    return _signed(operator.mul, lower(coefficient), result)


def _zero_with(weight: Node, product: Node) -> Node:
    return where(equal(weight, 0), 0, product)


def _is_compound(product: sp.Expr) -> bool:
    return isinstance(product, sp.Mul | sp.Pow)


def _is_vanishing(factor: sp.Expr) -> bool:
    base, power = base_and_power(factor)
    return isinstance(base, _VANISHING) and bool(power > 0)


def _is_driven(factor: sp.Expr) -> bool:
    base = base_and_power(factor)[0]
    return (
        _is_vanishing(factor) and isinstance(base, sp.exp | p.invexpm1) and base.args[0].has(sp.exp)
    )


def _tames_logarithm(factor: sp.Expr, product: list[sp.Expr], facts: Facts) -> bool:
    """Whether the factor can be 0 while the others are infinite, but only as a logarithm is."""
    base, power = base_and_power(factor)
    if (
        not (power > 0 and facts.bounds(base)[0] == 0)
        or base.is_positive
        or base.atoms(sp.Function)
    ):
        return False
    others = sp.Mul(*(x for x in product if x != factor))
    logs = {
        x: sp.Dummy() for x in others.atoms(sp.log, p.log1p) if x.free_symbols & base.free_symbols
    }
    if isinstance(others, LogSoftmax) and facts.varies(base):
        # The logarithm of a masked class's probability.
        return True
    return bool(logs) and bool(
        others.xreplace(logs).is_polynomial(*logs.values(), *base.free_symbols)
    )


def _is_bounded(expression: sp.Expr, facts: Facts) -> bool:
    return all(map(math.isfinite, facts.bounds(expression)))


def _is_weight(product: sp.Expr, facts: Facts, quantifier: Callable[..., bool]) -> bool:
    """Whether data or a parameter can make a factor exactly 0, which then switches the term off."""

    def switches(factor: sp.Expr) -> bool:
        base, power = base_and_power(factor)
        low, high = facts.bounds(base)
        return bool(power > 0) and low <= 0 <= high and not (facts.varies(base) or base.is_nonzero)

    return quantifier(switches(x) for x in factors(product))


def _signed(combine: Callable[[Node, Node], Node], a: Node, b: Node) -> Node:
    """`combine(a, b)` with the signs moved to the front, where a sum absorbs them."""
    if b.op is ops.negative:
        return -_signed(combine, a, b.args[0])
    if a.op is ops.negative and combine is not _zero_with:
        return -combine(a.args[0], b)
    return combine(a, b)


def _quotient(parts: list[sp.Expr], lower: Lower, facts: Facts) -> Node:
    """Divisions alternate with multiplications, so `r * r / beta` is `r / beta * r`."""
    pieces = [piece for part in parts for piece in _pieces(part, lower, facts)]
    above = [x for x in pieces if x.count > 0]
    below = [x._replace(count=-x.count) for x in pieces if x.count < 0]
    if not below:
        nodes = [_raised(x.node, x.count) for x in above]
        return functools.reduce(functools.partial(_signed, operator.mul), nodes, constant(1))
    for top, bottom in itertools.product(above, below):
        if top.count == bottom.count > 1 and top in above and bottom in below:
            above[above.index(top)] = _Factor(_divide(top.node, bottom) ** top.count, 1)
            below.remove(bottom)
    result = constant(1)
    repeated = ([x for x in side for _ in range(x.count)] for side in (above, below))
    for multiplier, divisor in itertools.zip_longest(*repeated):
        result = _signed(operator.mul, result, multiplier.node) if multiplier else result
        result = _divide(result, divisor) if divisor else result
    return result


def _raised(node: Node, count: int) -> Node:
    return (-node if node.op is ops.negative and count % 2 == 0 else node) ** count


def _divide(node: Node, divisor: _Factor) -> Node:
    if divisor.large:
        return _signed(operator.mul, node, 1 / divisor.node)
    return _signed(operator.truediv, node, divisor.node)


def _pieces(factor: sp.Expr, lower: Lower, facts: Facts) -> list[_Factor]:
    base, power = base_and_power(factor)
    node = lower(base)
    if not power.is_Rational or power.q > 2 or abs(power) > _MAX_REPEATS:
        if not power.is_Integer:
            return [_Factor(real_power(node, lower(power)), 1)]
        return [_Factor(signed_power(node, lower(power)), 1)]
    large, whole = facts.bounds(base)[0] >= 1, int(power)
    if base.is_number:
        return [_Factor(sqrt(node) ** power.p if power.q == 2 else node**whole, 1)]
    root = [_Factor(sqrt(node), int(2 * (power - whole)), large)] if power.q == 2 else []
    return root + ([_Factor(node, whole, large)] if whole else [])
