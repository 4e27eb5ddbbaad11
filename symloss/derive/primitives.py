"""The built-in primitives.

Most are functions of the runtime, which holds each one's body and derivative rule. Here they get
a textbook meaning, bounds and a notation. The rest have a body made of those.
"""

import functools
import math
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

import sympy as sp
from sympy import exp, log, pi, sqrt

from symloss.derive import powers
from symloss.derive.kinks import Where
from symloss.functions import FUNCTIONS
from symloss.functions.polygamma import ORDERS
from symloss.ir import ops
from symloss.ir.graph import Node, Op, Varies, constant, transform, variable
from symloss.language.primitive import new_primitive

_ANY = (-math.inf, math.inf)
_POSITIVE = (0, math.inf)
_NEGATIVE = (-math.inf, 0)
_UNIT = (0, 1)

# SymPy's functions whose own derivative rule is already the stable one.
NATIVE: dict[str, Any] = {"exp": sp.exp, "log": sp.log, "sin": sp.sin, "cos": sp.cos}
# Every function that a kernel calls, by its name in `functions/`.
BY_NAME: dict[str, Any] = dict(NATIVE)
# SymPy's functions that are replaced by the primitive of the same name.
SYMPY_TWINS: dict[type, Any] = {}

_OPERATORS: dict[Op, Callable[..., sp.Expr]] = {
    ops.add: operator.add,
    ops.subtract: operator.sub,
    ops.multiply: operator.mul,
    ops.divide: operator.truediv,
    ops.negative: operator.neg,
    ops.sqrt: sqrt,
    ops.PI: lambda: pi,
}


def _function_slopes(name: str, *args: sp.Expr) -> Sequence[sp.Expr]:
    places = [variable(str(index), Varies.BY_SAMPLE) for index in range(len(args))]

    def to_sympy(node: Node, operands: list[sp.Expr]) -> sp.Expr:
        if node.op is ops.INPUT:
            return args[int(node.data)]
        if node.op is ops.CONSTANT:
            return sp.Rational(node.data)
        if node.op is not ops.CALL and node.op not in _OPERATORS:
            raise NotImplementedError(f"the slopes of {name} use {node.op}, which _OPERATORS lacks")
        return (BY_NAME[node.data] if node.op is ops.CALL else _OPERATORS[node.op])(*operands)

    slopes = [x if isinstance(x, Node) else constant(x) for x in FUNCTIONS[name].slopes(*places)]
    return transform(slopes, to_sympy)


def _from_function(
    name: str, meaning: Callable[..., Any], bounds: tuple[float, float] = _ANY, **options: Any
) -> Any:
    slopes = functools.partial(_function_slopes, name)
    # The member `f(3)` of a family is `f_3` here.
    plain = "_".join(re.findall(r"\w+", name))
    BY_NAME[name] = new_primitive(plain, meaning, slopes, None, bounds, **options)
    return BY_NAME[name]


def _twin(function: Any, bounds: tuple[float, float] = _ANY, **options: Any) -> Any:
    SYMPY_TWINS[function] = _from_function(
        function.__name__, lambda u: function(u), bounds, **options
    )
    return SYMPY_TWINS[function]


def for_bodies(name: str, arity: int) -> Any:
    """A function that only other primitives' bodies call, so that nothing asks for its meaning."""
    return _from_function(name, lambda *_: sp.nan, arity=arity)


def _polygamma(order: int) -> Any:
    bounds = _POSITIVE if order % 2 else _NEGATIVE
    return _from_function(
        f"polygamma({order})", lambda u: sp.polygamma(order, u), bounds, latex=rf"\psi_{order}"
    )


def _normal_density(u: sp.Expr) -> sp.Expr:
    return exp(-(u**2) / 2) / sqrt(2 * pi)


expm1 = _from_function("expm1", lambda u: exp(u) - 1, (-1, math.inf), keeps_sign=True)
expm1mx = _from_function("expm1mx", lambda u: exp(u) - 1 - u, _POSITIVE)
invexpm1 = _from_function("invexpm1", lambda u: 1 / (exp(u) - 1), keeps_sign=True)
log1p = _from_function("log1p", lambda u: log(1 + u), keeps_sign=True)
log1pmx = _from_function("log1pmx", lambda u: log(1 + u) - u, _NEGATIVE)
log1pmx_slope = _from_function("log1pmx_slope", lambda u: -u / (1 + u))
log1mexp = _from_function("log1mexp", lambda u: log(1 - exp(-u)), _NEGATIVE)
power = _from_function("power", lambda x, y: x**y, _POSITIVE, base=powers.Power)
signed_power = _from_function("signed_power", lambda x, y: x**y)

sigmoid = _from_function("sigmoid", lambda u: 1 / (1 + exp(-u)), _UNIT, latex=r"\sigma")
softplus = _from_function("softplus", lambda u: log(1 + exp(u)), _POSITIVE)
log_softplus = _from_function("log_softplus", lambda u: log(softplus(u)))
softplus_ratio = _from_function("softplus_ratio", lambda u: sigmoid(u) / softplus(u), _UNIT)
softplus_deficit = _from_function("softplus_deficit", lambda u: 1 - softplus(u) * exp(-u), _UNIT)

sinh = _twin(sp.sinh, keeps_sign=True)
cosh = _twin(sp.cosh, (1, math.inf))
tanh = _twin(sp.tanh, (-1, 1), keeps_sign=True)
sech = _twin(sp.sech, _UNIT)
asinh = _twin(sp.asinh, keeps_sign=True)
acosh = _twin(sp.acosh, _POSITIVE)
atanh = _twin(sp.atanh, keeps_sign=True)
logcosh = _from_function("logcosh", lambda u: log(sp.cosh(u)), _POSITIVE)
hypot1 = _from_function("hypot1", lambda u: sqrt(1 + u**2), (1, math.inf))
hypot1_slope = _from_function(
    "hypot1_slope", lambda u: u / sqrt(1 + u**2), (-1, 1), keeps_sign=True
)

tan = _twin(sp.tan)
atan = _twin(sp.atan, (-math.pi / 2, math.pi / 2), keeps_sign=True)
asin = _twin(sp.asin, (-math.pi / 2, math.pi / 2), keeps_sign=True)
acos = _twin(sp.acos, (0, math.pi))

erf = _twin(sp.erf, (-1, 1), keeps_sign=True)
ndtr = _from_function("ndtr", lambda u: (1 + sp.erf(u / sqrt(2))) / 2, _UNIT, latex=r"\Phi")
log_ndtr = _from_function("log_ndtr", lambda u: log(ndtr(u)), _NEGATIVE)
mills = _from_function("mills", lambda u: _normal_density(u) / ndtr(u), _POSITIVE)
mills_gap = _from_function("mills_gap", lambda u: u + mills(u), _POSITIVE)
mills_gap_slope = _from_function("mills_gap_slope", lambda u: 1 - mills(u) * mills_gap(u), _UNIT)

loggamma = _twin(sp.loggamma, latex=r"\log\Gamma")
digamma = _from_function("digamma", lambda u: sp.polygamma(0, u), latex=r"\psi")
trigamma = _from_function("trigamma", lambda u: sp.polygamma(1, u), _POSITIVE, latex=r"\psi_1")
tetragamma = _from_function("tetragamma", lambda u: sp.polygamma(2, u), _NEGATIVE, latex=r"\psi_2")
# By order.
POLYGAMMAS = (digamma, trigamma, tetragamma, *map(_polygamma, ORDERS))
loggamma_diff = _from_function("loggamma_diff", lambda a, d: loggamma(a + d) - loggamma(a))
digamma_diff = _from_function("digamma_diff", lambda a, d: digamma(a + d) - digamma(a))
trigamma_diff = _from_function("trigamma_diff", lambda a, d: trigamma(a + d) - trigamma(a))

binet = _from_function(
    "binet", lambda u: loggamma(u) - (u - sp.S.Half) * log(u) + u - log(2 * pi) / 2
)
binet_slope = _from_function("binet_slope", lambda u: digamma(u) - log(u) + 1 / (2 * u))
binet_curvature = _from_function("binet_curvature", lambda u: trigamma(u) - 1 / u - 1 / (2 * u**2))

log_i0 = _from_function("log_i0", lambda u: log(sp.besseli(0, u)), _POSITIVE)
log_i0e = _from_function("log_i0e", lambda u: log_i0(u) - u, _NEGATIVE)
bessel_ratio = _from_function(
    "bessel_ratio", lambda u: sp.besseli(1, u) / sp.besseli(0, u), (-1, 1), keeps_sign=True
)
bessel_gap = _from_function("bessel_gap", lambda u: 1 - bessel_ratio(u), _UNIT)
bessel_slope = _from_function(
    "bessel_slope", lambda u: 1 - bessel_ratio(u) / u - bessel_ratio(u) ** 2, _UNIT
)
bessel_curvature = _from_function(
    "bessel_curvature",
    lambda u: bessel_ratio(u) / u**2 - bessel_slope(u) * (1 / u + 2 * bessel_ratio(u)),
)

logaddexp = new_primitive(
    "logaddexp",
    meaning=lambda a, b: log(exp(a) + exp(b)),
    slopes=lambda a, b: [sigmoid(a - b), sigmoid(b - a)],
    body=lambda a, b: Where(a > b, a, b) + softplus(Where(a > b, b - a, a - b)),
)
log1p_scaled = new_primitive(
    "log1p_scaled",
    meaning=lambda r, d: log(1 + r * exp(d)),
    slopes=lambda r, d: [1 / (exp(-d) + r), r / (exp(-d) + r)],
    body=lambda r, d: d + log1p(expm1(-d) + r),
    keeps_sign=True,
)
erf_difference = new_primitive(
    "erf_difference",
    meaning=lambda a, b: sp.erf(a) - sp.erf(b),
    slopes=lambda a, b: [2 * exp(-(a**2)) / sqrt(pi), -2 * exp(-(b**2)) / sqrt(pi)],
    body=lambda a, b: erf(a) - erf(b),
    bounds=(-2, 2),
)
acot_upper = new_primitive(
    "acot_upper",
    meaning=lambda u: pi / 2 - sp.atan(u),
    slopes=lambda u: [-1 / (1 + u**2)],
    body=lambda u: Where(u > 1, atan(1 / u), pi / 2 - atan(u)),
    bounds=(0, math.pi),
)


def _powm1_body(x: sp.Expr, y: sp.Expr) -> sp.Expr:
    if y == sp.S.Half:
        return (x - 1) / (1 + sqrt(x))
    return expm1(y * (log1p(x - 1) if 1 in sp.Add.make_args(x) else log(x)))


powm1 = new_primitive(
    "powm1",
    meaning=lambda x, y: x**y - 1,
    slopes=lambda x, y: [y * x ** (y - 1), x**y * log(x)],
    body=_powm1_body,
    bounds=(-1, math.inf),
)
