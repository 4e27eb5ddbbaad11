"""Rules of plain algebra: normal forms, common denominators and common factors."""

import itertools
import math
from collections.abc import Callable

import sympy as sp

from symloss.derive.engine import rule
from symloss.derive.facts import Facts
from symloss.derive.kinks import Magnitude, Signum
from symloss.derive.terms import base_and_power, each_factor, factors, terms
from symloss.language.primitive import Primitive

MAX_EXPANDED_TERMS = 96

Powers = dict[sp.Expr, sp.Expr]


@rule(sp.Mul, sp.Pow)
def normalise_bracket(node: sp.Expr, facts: Facts) -> sp.Expr | None:
    """A bracket gives up its sign and numeric factor, so that equal brackets look equal."""
    parts = []
    for factor in factors(node):
        base, power = base_and_power(factor)
        scale = _content(base, facts) if isinstance(base, sp.Add) and power.is_Integer else 1
        parts += [factor] if scale == 1 else [scale**power, (base / scale) ** power]
    return sp.Mul(*parts)


def _content(total: sp.Add, facts: Facts) -> sp.Expr:
    sizes = {abs(term.as_coeff_Mul()[0]) for term in total.args}
    sign = facts.sign(total) or (-1 if total.could_extract_minus_sign() else 1)
    return sign * (sizes.pop() if len(sizes) == 1 and total.is_finite is not False else sp.S.One)


@rule(Primitive)
def known_value(call: Primitive, facts: Facts) -> sp.Expr | None:
    """The function has a simple value at this argument."""
    if all(arg.is_Integer and abs(arg) <= 2 for arg in call.args):
        value = call.written_out()
        return value if value.is_Rational else None
    return None


@rule(sp.Mul)
def signed_magnitude(node: sp.Mul, facts: Facts) -> sp.Expr | None:
    """A magnitude times its sign is the number itself."""
    for factor, rest in each_factor(node, Signum):
        if Magnitude(*factor.args) in factors(rest):
            return factor.args[0] * rest / Magnitude(*factor.args)
    return None


@rule(sp.Add)
def cancel_terms(total: sp.Add, facts: Facts) -> sp.Expr | None:
    """Over a common denominator, terms cancel exactly instead of in floating point."""
    if not facts.varies(total):
        return None
    parts = [_powers(term) for term in total.args]
    below = {base for part in parts for base, power in part.items() if not _is_whole(power)}
    common = {base: min(part.get(base, sp.S.Zero) for part in parts) for base in below}

    # A weight of 0 switches an infinite logarithm off, and its terms one by one would not.
    has_pole = any(not (x.args[0].is_positive or facts.varies(x)) for x in total.atoms(sp.log))

    def is_residual(base: sp.Expr) -> bool:
        # Multiplying out `x - y` or `1 - y` would only create cancellation.
        of_arrays = base.has(*facts.wrt, *facts.targets)
        is_weight = has_pole and not facts.varies(base)
        return (of_arrays or is_weight) and not base.atoms(sp.Function) and base not in below

    for opens in (below.__contains__, lambda base: not is_residual(base)):
        monomials = _expand([_divide(part, common) for part in parts], opens)
        negated = {-monomial.as_content_primitive()[1] for monomial in monomials}
        if any(monomial.as_content_primitive()[1] in negated for monomial in monomials):
            numerator = sp.Add(*monomials)
            if len(terms(numerator)) <= len(total.args) + 1:
                return sp.Mul(numerator, _product(common))
    return None


@rule(sp.Add)
def common_factor(total: sp.Add, facts: Facts) -> sp.Expr | None:
    """A factor of every term is computed once."""
    parts = [_powers(term) for term in total.args]
    common: Powers = {}
    for base in parts[0]:
        powers = [part.get(base, sp.S.Zero) for part in parts]
        if not base.is_Number and (min(powers) > 0 or len(set(powers)) == 1):
            common[base] = min(powers)
    if not common:
        return None
    return sp.Mul(_product(common), sp.Add(*(_product(_divide(part, common)) for part in parts)))


def _is_whole(power: sp.Expr) -> bool:
    return bool(power.is_Integer and power >= 0)


def _powers(term: sp.Expr) -> Powers:
    return dict((x, sp.S.One) if x.is_number else base_and_power(x) for x in factors(term))


def _divide(powers: Powers, divisor: Powers) -> Powers:
    return {base: powers.get(base, 0) - divisor.get(base, sp.S.Zero) for base in powers | divisor}


def _product(powers: Powers) -> sp.Expr:
    return sp.Mul(*(base**power for base, power in powers.items()))


def _expand(parts: list[Powers], opens: Callable[[sp.Expr], bool]) -> list[sp.Expr]:
    """The monomials of the terms, with the chosen brackets multiplied out; none if too many."""
    monomials: list[sp.Expr] = []
    for part in parts:
        choices: list[tuple[sp.Expr, ...]] = []
        for base, power in part.items():
            if isinstance(base, sp.Add) and _is_whole(power) and power <= 3 and opens(base):
                choices += [base.args] * int(power)
            else:
                choices.append((base**power,))
        if len(monomials) + math.prod(map(len, choices)) > MAX_EXPANDED_TERMS:
            return []
        monomials += [sp.Mul(*choice) for choice in itertools.product(*choices)]
    return monomials


NORMAL_FORM = (normalise_bracket, known_value, signed_magnitude)
