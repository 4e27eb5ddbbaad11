"""The derivative of a power whose exponent is known only at run time."""

import sympy as sp

from symloss.language.primitive import Primitive


class Power(Primitive):
    def _eval_derivative(self, x: sp.Symbol) -> sp.Expr:
        """A factor that may be 0, as in (time / scale)^k, stays under the full power."""
        base, exponent = self.args
        fixed, moving = base.as_independent(x, as_Add=False)
        if fixed.is_positive or not moving.is_positive:
            return super()._eval_derivative(x)
        return self * (exponent * moving.diff(x) / moving + sp.log(base) * exponent.diff(x))
