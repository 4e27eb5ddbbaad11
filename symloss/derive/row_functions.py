"""Row functions that only derivations use."""

import hashlib

import sympy as sp

from symloss.language.rows import Element, K, Reduction, RowFunction, is_vector


class Others(RowFunction):
    """For each element, the sum of all the other ones.

    `sum - element` would cancel wherever one element dominates, which is what confident
    predictions look like.
    """

    @classmethod
    def eval(cls, row: sp.Expr) -> sp.Expr | None:
        return None if is_vector(row) else (K - 1) * row


class LogSoftmax(RowFunction):
    """`u - log(sum(exp(u)))`. The softmax is its `exp`, and one minus that its `-expm1`."""


class LogSumExp(Reduction):
    """`log(sum(exp(u)))`."""

    def _eval_is_extended_positive(self) -> None:
        return None

    _eval_is_extended_nonnegative = _eval_is_extended_positive


class Shift(Element):
    """A vector taken out of exponents to keep them in range, as a softmax takes its maximum.

    The result does not depend on it, so it has no derivative. It is a symbol that stands for its
    `formula`, which would otherwise be copied into every term of every derivative.
    """

    formula: sp.Expr

    @classmethod
    def of(cls, formula: sp.Expr) -> Shift:
        shift = cls(
            f"shift {hashlib.sha256(sp.srepr(formula).encode()).hexdigest()[:12]}", real=True
        )
        shift.formula = formula
        return shift
