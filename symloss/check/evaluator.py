"""A user's SymPy expression in Arb, by a table from SymPy's classes to Arb's functions.

This is the checks' reference. It shares nothing with the derivation, the lowering or the kernels'
functions, and the derivative of each function is SymPy's own.
"""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from flint import arb, fmpq

from symloss.check.jets import NAN, ZERO, Jet, select
from symloss.check.special import SPECIAL
from symloss.language.pairs import AtJ, Constant, OverJ, RowMax, SumOverJ, on_diagonal
from symloss.language.primitive import Primitive
from symloss.language.rows import POSITION, K, OneHot, Pick, RowProduct, RowSum

_U = sp.Dummy("u", real=True)
_NATIVE = ("exp", "erf", "erfc", "sin", "cos", "tan", "cot", "sec", "csc", "asin", "acos", "atan")
_HYPERBOLIC = ("sinh", "cosh", "tanh", "coth", "sech", "csch", "asinh", "acosh", "atanh")


def _of_positive(function: Callable[..., arb]) -> Callable[..., arb]:
    """The language has the gamma functions at positive arguments only."""
    return lambda *args: function(*args) if args[-1] > 0 else arb("nan")


_FUNCTIONS: dict[type, Callable[..., arb]] = {
    **{getattr(sp, name): getattr(arb, name) for name in (*_NATIVE, *_HYPERBOLIC)},
    sp.log: lambda x: arb("-inf") if x.is_zero() else x.log(),
    sp.acot: lambda x: (1 / x).atan(),
    sp.asec: lambda x: (1 / x).acos(),
    sp.acsc: lambda x: (1 / x).asin(),
    sp.acoth: lambda x: (1 / x).atanh(),
    sp.asech: lambda x: (1 / x).acosh(),
    sp.acsch: lambda x: (1 / x).asinh(),
    sp.gamma: _of_positive(arb.gamma),
    sp.loggamma: _of_positive(arb.lgamma),
}

# Functions that stand for several others.
_MEANINGS: dict[type, Callable[..., sp.Expr]] = {
    sp.factorial: lambda n: _gamma(n + 1),
    sp.binomial: lambda n, k: _gamma(n + 1) / (_gamma(k + 1) * _gamma(n - k + 1)),
    sp.beta: lambda a, b: _gamma(a) * _gamma(b) / _gamma(a + b),
    sp.betainc_regularized: lambda a, b, *ends: sp.betainc(a, b, *ends) / sp.beta(a, b),
}


def _gamma(x: sp.Expr) -> sp.Expr:
    return sp.gamma(x, evaluate=False)


class Truth(NamedTuple):
    """Where a condition certainly holds, where it certainly fails, and where it is not at a tie."""

    yes: np.ndarray
    no: np.ndarray
    smooth: np.ndarray

    def __invert__(self) -> Truth:
        return Truth(self.no, self.yes, self.smooth)

    def __and__(self, other: Truth) -> Truth:
        settled = (self.no & self.smooth) | (other.no & other.smooth)
        return Truth(self.yes & other.yes, self.no | other.no, settled | self.smooth & other.smooth)

    def __or__(self, other: Truth) -> Truth:
        return ~(~self & ~other)

    def choose(self, if_true: Jet, if_false: Jet) -> Jet:
        return select(self.yes, self.no, self.smooth & (self.yes | self.no), if_true, if_false)


class Evaluator:
    """Call it on any expression of the given symbols, at the working precision of Arb.

    Whatever has no value is NaN, and so is a derivative at a kink.
    """

    def __init__(
        self, symbols: Mapping[sp.Symbol, Jet], columns: int, unmoved: Evaluator | None = None
    ) -> None:
        """`unmoved` gives the values of `sl.constant`, where the symbols' have been moved."""
        self._columns, self._unmoved = columns, unmoved
        positions = Jet(_each(arb, np.arange(columns, dtype=float)[None]), {})
        self._known: dict[sp.Basic, Any] = {**symbols, K: _number(columns), POSITION: positions}

    def __call__(self, node: sp.Basic) -> Any:
        if node not in self._known:
            self._known[node] = self._evaluate(node)
        return self._known[node]

    def _evaluate(self, node: Any) -> Jet | Truth:
        if isinstance(node, sp.logic.boolalg.Boolean):
            return self._condition(node)
        if type(node) in _MEANINGS:
            return self(_MEANINGS[type(node)](*node.args))
        if isinstance(node, Primitive):
            return self(node.written_out())
        if isinstance(node, Constant):
            return Jet((self._unmoved or self)(node.args[0]).value, {})
        if isinstance(node, OverJ):
            return self._over_j(node)
        if isinstance(node, sp.Piecewise):
            result = _number("nan")
            for case in reversed(node.args):
                result = self(case.cond).choose(self(case.expr), result)
            return result
        args = [self(arg) for arg in node.args]
        match node:
            case sp.Rational():
                return _number(fmpq(node.p, node.q))
            case sp.Basic(args=()):
                named = {sp.pi: arb.pi(), sp.E: arb.const_e(), sp.oo: "inf", -sp.oo: "-inf"}
                return _number(named.get(node, "nan"))
            case sp.Add():
                return functools.reduce(operator.add, args)
            case sp.Mul():
                return functools.reduce(operator.mul, args)
            case sp.Pow():
                return _power(*args)
            case RowSum():
                return self._sum(args[0])
            case RowProduct():
                return _apply(sp.exp, self._sum(_apply(sp.log, args[0])))
            case Pick():
                here = self._is_at(args[1])
                picked = self._sum(args[0].linear(lambda x: np.where(here, x, ZERO)))
                return picked + Jet(np.where(here.any(axis=1, keepdims=True), ZERO, NAN), {})
            case AtJ():
                return args[0].linear(lambda x: self._as_row(x).T[:, :, None])
            case RowMax():
                columns = range(self._columns)
                return _largest(
                    [args[0].linear(lambda x, k=k: self._as_row(x)[:, [k]]) for k in columns]
                )
            case OneHot():
                return Jet(np.where(self._is_at(args[0]), _number(1).value, ZERO), {})
            case _ if type(node) in SPECIAL:
                return SPECIAL[type(node)](*args)
        return _apply(type(node), *args) if type(node) in _FUNCTIONS else _cases(node, *args)

    def _condition(self, node: Any) -> Truth:
        args = [self(arg) for arg in node.args]
        match node:
            case sp.And():
                return functools.reduce(operator.and_, args)
            case sp.Or():
                return functools.reduce(operator.or_, args)
            case sp.Not():
                return ~args[0]
            case sp.ITE():
                return args[0] & args[1] | ~args[0] & args[2]
            case sp.Eq() | sp.Ne():
                return _equal(*args) if isinstance(node, sp.Eq) else ~_equal(*args)
            case sp.Lt() | sp.Gt():
                return _less(self(node.lts), self(node.gts))
            case sp.Le() | sp.Ge():
                return ~_less(self(node.gts), self(node.lts))
        return Truth(*(np.array([[x]]) for x in (bool(node), not node, True)))

    def _as_row(self, x: np.ndarray) -> np.ndarray:
        return np.broadcast_to(x, (len(x), self._columns))

    def _sum(self, row: Jet) -> Jet:
        return row.linear(lambda x: self._as_row(x).sum(axis=1, keepdims=True))

    def _over_j(self, reduction: sp.Expr) -> Jet:
        """All pairs, one by one. Their arrays have the axes (j, sample, i)."""
        is_sum, count = isinstance(reduction, SumOverJ), self._columns
        term, condition = reduction.args

        def chosen(term: sp.Expr, condition: sp.Basic) -> Jet:
            nothing = _number(0 if is_sum else "-inf")
            return nothing if condition is sp.false else self(condition).choose(self(term), nothing)

        # Only SymPy can tell that an element ties with itself, and that this is no kink.
        holds = on_diagonal(condition)
        own = chosen(sp.S.Zero if holds is sp.false else on_diagonal(term), holds)
        is_own = np.eye(count, dtype=bool)[:, None]
        pairs = select(is_own, ~is_own, np.array(True), own, chosen(term, condition))
        each = [pairs.linear(operator.itemgetter(j)) for j in range(count)]
        return functools.reduce(operator.add, each) if is_sum else _largest(each)

    def _is_at(self, label: Jet) -> np.ndarray:
        return np.asarray(label.value.astype(float) == np.arange(self._columns))


def _number(value: Any) -> Jet:
    return Jet(np.array([[arb(value)]], object), {})


def _each(function: Callable[..., arb], *arrays: np.ndarray) -> np.ndarray:
    return np.frompyfunc(function, len(arrays), 1)(*arrays)


@functools.cache
def _derivative(kind: Any, order: int) -> sp.Expr:
    return sp.diff(kind(_U), _U, order)


def _apply(kind: Any, x: Jet) -> Jet:
    at_x = Evaluator({_U: Jet(x.value, {})}, 1)
    at_x._known[kind(_U)] = Jet(_each(_FUNCTIONS[kind], x.value), {})
    return x.chain(lambda order: at_x(_derivative(kind, order)).value)


def _power(base: Jet, exponent: Jet) -> Jet:
    if exponent.derivatives:
        return _apply(sp.exp, exponent * _apply(sp.log, base))
    x, y = base.value, exponent.value
    return base.chain(
        lambda n: (y if n == 1 else y * (y - 1)) * x ** (y - n) if n else _each(_raised, x, y)
    )


def _raised(x: arb, y: arb) -> arb:
    """Arb has no real power of a ball around 0, such as 1 - p where p is 1."""
    result = x**y
    return arb(0, x.abs_upper() ** y) if result.is_nan() and 0 in x and y > 0 else result


def _compared(yes: np.ndarray, no: np.ndarray, a: Jet, b: Jet) -> Truth:
    moves = bool(a.derivatives or b.derivatives)
    return Truth(yes, no, (a.value != b.value) | (not moves))


def _less(a: Jet, b: Jet) -> Truth:
    return _compared(a.value < b.value, a.value >= b.value, a, b)


def _equal(a: Jet, b: Jet) -> Truth:
    return _compared(a.value == b.value, a.value != b.value, a, b)


def _largest(candidates: Sequence[Jet]) -> Jet:
    return functools.reduce(lambda a, b: _less(a, b).choose(b, a), candidates)


def _cases(node: sp.Expr, x: Jet, *rest: Jet) -> Jet:
    zero, one = _number(0), _number(1)
    match node:
        case sp.Abs():
            return _less(x, zero).choose(x.linear(operator.neg), x)
        case sp.sign():
            return _less(x, zero).choose(_number(-1), _less(zero, x).choose(one, zero))
        case sp.Heaviside():
            return _less(x, zero).choose(zero, _less(zero, x).choose(one, rest[0]))
        case sp.KroneckerDelta():
            return _equal(x, rest[0]).choose(one, zero)
        case sp.Max():
            return _largest([x, *rest])
        case sp.Min():
            return functools.reduce(lambda a, b: _less(a, b).choose(a, b), rest, x)
    raise NotImplementedError(f"the reference has no meaning for {type(node).__name__}")
