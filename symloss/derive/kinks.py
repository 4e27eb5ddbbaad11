"""Functions with a kink or a jump, and the derivative that each takes there.

SymPy's own give `DiracDelta` and `Heaviside(0)`, and its `Piecewise` rearranges conditions.
"""

from typing import ClassVar

import sympy as sp

from symloss.language.rows import RealFunction


class Where(RealFunction):
    """`if_true` where the condition holds, else `if_false`. Each side keeps its own derivative."""

    @classmethod
    def eval(cls, condition: sp.Basic, if_true: sp.Expr, if_false: sp.Expr) -> sp.Expr | None:
        if condition is sp.true or if_true == if_false:
            return if_true
        if condition is sp.false:
            return if_false
        if isinstance(condition, sp.Ne):
            return cls(condition.negated, if_false, if_true)
        return None

    def _eval_is_zero(self) -> bool | None:
        return False if all(case.is_nonzero for case in self.args[1:]) else None

    def _eval_derivative(self, x: sp.Symbol) -> sp.Expr:
        condition, if_true, if_false = self.args
        return Where(condition, if_true.diff(x), if_false.diff(x))


class Signum(RealFunction):
    """The slope of `Magnitude`: -1, 0 or 1."""

    def _eval_power(self, exponent: sp.Expr) -> sp.Expr | None:
        # Both sides of the kink agree on the square, so second derivatives take their limit.
        return sp.S.One if exponent.is_even else self if exponent.is_odd else None

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return sp.S.Zero


class Magnitude(RealFunction):
    """The absolute value. Its slope at 0 is 0."""

    is_nonnegative = True

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return Signum(self.args[0])


class Length(RealFunction):
    """The square root of a sum of squares. Like `Magnitude`, it is flat at 0."""

    is_nonnegative = True

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return InverseLength(self.args[0]) / 2


class InverseLength(RealFunction):
    """`1 / Length`, and 0 at 0."""

    is_nonnegative = True

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return -(self**3) / 2


class Extreme(RealFunction):
    """The larger or smaller of `a` and `b`. At a tie `a` has `share` of the derivative."""

    direction: ClassVar[int]

    def _eval_derivative(self, x: sp.Symbol) -> sp.Expr:
        a, b, share = self.args
        da, db = a.diff(x), b.diff(x)
        low, high = (b, a)[:: self.direction]
        if share in (0, 1):
            return Where(low <= high if share else low < high, da, db)
        return Where(low < high, da, Where(high < low, db, share * da + (1 - share) * db))


class Maximum(Extreme):
    direction = 1


class Minimum(Extreme):
    direction = -1
