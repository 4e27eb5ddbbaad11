"""What the domains tell about an expression: its bounds, and what it depends on.

SymPy's assumptions cannot say that `1 - p` is not negative, so this is interval arithmetic.
"""

import math
from dataclasses import replace

import sympy as sp

from symloss.derive.kinks import InverseLength, Length, Magnitude, Maximum, Minimum, Signum, Where
from symloss.derive.relation_bounds import gaps_of, tightened
from symloss.derive.row_functions import LogSoftmax, Others
from symloss.ir.signature import Domain
from symloss.language.definition import Definition
from symloss.language.pairs import AtJ, AtMax, Constant, MaxOverJ, RowMax, SumOverJ, TransposedAtMax
from symloss.language.primitive import Primitive
from symloss.language.rows import POSITION, K, OneHot, Pick, RowProduct, RowSum

Bounds = tuple[float, float]
ANY: Bounds = (-math.inf, math.inf)
_FIXED: dict[type, Bounds] = {
    Signum: (-1, 1),
    **dict.fromkeys((OneHot, AtMax, TransposedAtMax), (0, 1)),
    LogSoftmax: (-math.inf, 0),
    **dict.fromkeys((Magnitude, Length, InverseLength, sp.Abs, sp.cosh), (0, math.inf)),
    **dict.fromkeys((sp.sin, sp.cos, sp.tanh, sp.erf, sp.sign), (-1, 1)),
    sp.erfc: (0, 2),
    # Kernels take these at positive arguments only.
    **dict.fromkeys((sp.gamma, sp.factorial, sp.binomial, sp.beta), (0, math.inf)),
    **dict.fromkeys((sp.lowergamma, sp.uppergamma), (0, math.inf)),
}


class Facts:
    def __init__(self, definition: Definition) -> None:
        signature = definition.signature
        self.wrt = definition.wrt
        self.domains: dict[sp.Symbol, Domain] = {
            definition.symbols[argument.name]: argument.domain for argument in signature.inputs
        }
        self.targets = tuple(
            definition.symbols[array.name]
            for array in signature.arrays
            if array.name not in signature.wrt
        )
        self._gaps = gaps_of(definition.requires)
        # What holds even for a sample that breaks a relation.
        self.of_domains: Facts = (
            Facts(replace(definition, requires=())) if definition.requires else self
        )
        self._bounds: dict[sp.Basic, Bounds] = {}
        self._varies: dict[sp.Basic, bool] = dict.fromkeys(self.wrt, True)

    def varies(self, expression: sp.Basic) -> bool:
        """Whether it depends on a differentiated argument."""
        if expression not in self._varies:
            self._varies[expression] = any(map(self.varies, expression.args))
        return self._varies[expression]

    def sign(self, expression: sp.Expr) -> int:
        """1 if it is never negative, -1 if it is never positive, else 0."""
        low, high = self.bounds(expression)
        return 1 if low >= 0 else -1 if high <= 0 else 0

    def bounds(self, expression: sp.Expr) -> Bounds:
        if expression not in self._bounds:
            low, high = self._find_bounds(expression)
            if self._gaps and isinstance(expression, sp.Expr) and expression.free_symbols:
                least, most = tightened(expression, self._gaps, self.of_domains.bounds)
                low, high = max(least, low), min(most, high)
            self._bounds[expression] = (low, high) if low <= high else ANY
        return self._bounds[expression]

    def _find_bounds(self, expression: sp.Expr) -> Bounds:
        if expression.is_Symbol:
            domain = self.domains.get(expression)
            least = {K: 1, POSITION: 0}.get(expression, -math.inf)
            return (domain.low, domain.high) if domain else (least, math.inf)
        if expression.is_Atom:
            return (float(expression),) * 2
        if type(expression) in _FIXED:
            return _FIXED[type(expression)]
        if isinstance(expression, Where):
            return self._hull(expression.args[1:])
        if isinstance(expression, sp.Piecewise):
            return self._hull([case.expr for case in expression.args])
        if isinstance(expression, SumOverJ | MaxOverJ):
            low, high = self.bounds(expression.args[0])
            if isinstance(expression, MaxOverJ):
                return -math.inf, high
            return 0 if low >= 0 else -math.inf, 0 if high <= 0 else math.inf
        parts = [self.bounds(arg) for arg in expression.args]
        lows, highs = zip(*parts, strict=True)
        low, high = parts[0]
        match expression:
            case sp.Add():
                return sum(lows), sum(highs)
            case sp.Mul():
                for part in parts[1:]:
                    products = [a and b and a * b for a in (low, high) for b in part]
                    low, high = min(products), max(products)
                return low, high
            case sp.Pow():
                return _power_bounds(parts[0], expression.exp, parts[1])
            case sp.exp():
                return float(low >= 0), 1 if high <= 0 else math.inf
            case sp.log():
                return 0 if low >= 1 else -math.inf, 0 if high <= 1 else math.inf
            case Maximum(args=(a, b, _)) if a == -b:
                return 0, math.inf
            case Maximum() | sp.Max():
                return max(lows[:2]), max(highs[:2]) if isinstance(
                    expression, Maximum
                ) else math.inf
            case Minimum() | sp.Min():
                return min(lows[:2]) if isinstance(expression, Minimum) else -math.inf, min(
                    highs[:2]
                )
            case Pick() | AtJ() | Constant() | RowMax():
                return low, high
            case RowSum() | Others():
                return 0 if low >= 0 else -math.inf, 0 if high <= 0 else math.inf
            case RowProduct():
                return 0, math.inf
            case Primitive(keeps_sign=True, bounds=(least, most)):
                return 0 if low >= 0 else least, 0 if high <= 0 else most
            case Primitive():
                return expression.bounds
        return ANY

    def _hull(self, branches: list[sp.Expr] | tuple[sp.Expr, ...]) -> Bounds:
        parts = [self.bounds(branch) for branch in branches if branch is not sp.nan]
        return min(low for low, _ in parts), max(high for _, high in parts)


def _power_bounds(base: Bounds, exponent: sp.Expr, powers: Bounds) -> Bounds:
    low, high = base
    if low < 0:
        if not exponent.is_integer:
            low = 0  # Anywhere else the power is undefined.
        elif exponent.is_even:
            low, high = 0, max(-low, high)
        else:
            return (-math.inf, 0) if high <= 0 and exponent.is_odd else ANY
    rising, falling = powers[0] >= 0, powers[1] <= 0
    at_most_one = (high <= 1 and rising) or (low >= 1 and falling)
    at_least_one = (low >= 1 and rising) or (high <= 1 and falling)
    return float(at_least_one), 1 if at_most_one else math.inf
