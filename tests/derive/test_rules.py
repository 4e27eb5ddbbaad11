"""Every rule is an identity: each rewrite that it makes is checked in certified arithmetic."""

import numpy as np
import pytest
import sympy as sp
from sympy import exp, log, pi, sqrt

import symloss as sl
from symloss.accuracy.points import typical_points
from symloss.derive import primitives as p
from symloss.derive import rules
from symloss.derive.derivation import derive, translated
from symloss.derive.engine import Rewriter, Rule
from symloss.derive.incomplete import log_beta_cdf, log_gamma_cdf, log_gamma_sf
from symloss.derive.kinks import Magnitude, Signum, Where
from symloss.derive.lowering.expressions import Lowering
from symloss.derive.row_functions import LogSoftmax, LogSumExp, Others
from symloss.derive.rules.cases import split_on_column, split_on_labels
from symloss.interpret import exact
from symloss.ir.graph import Type
from symloss.language.primitive import Primitive


@sl.loss(wrt=("x", "u", "row"))
def everything(
    x: sl.Real,
    u: sl.Positive,
    row: sl.Vector[sl.Real],
    y: sl.Probability,
    sign: sl.Sign,
    label: sl.Label,
    event: sl.Vector[sl.Binary],
    *,
    a: sl.Positive = 1.5,
):
    return x * u * sl.sum(row)


DERIVATION = derive(everything.definition)
FACTS = DERIVATION.facts
x, u, row, y, sign, label, event, a = everything.definition.symbols.values()
softmax = exp(LogSoftmax(row))
j = sl.Index()
at_risk = sl.sum(exp(row[j]), over=j, where=event[j] >= event)

EXAMPLES = {
    "respell": [
        *(sp.polygamma(order, u) for order in range(4)),
        *(sp.besseli(order, x) for order in range(2)),
        sp.lowergamma(a, u),
        sp.uppergamma(u, a),
        sp.betainc(a, u, 0, 1 / (1 + x**2)),
        sp.betainc_regularized(a, u, 1 / (1 + u), 1),
        sp.betainc_regularized(u, a, 1 / (2 + u), 1 / (1 + u)),
        sp.cot(x),
        sp.sec(x),
        sp.csc(x),
        sp.acot(x),
        sp.asec(u + 1),
        sp.acsc(u + 1),
        sp.coth(x),
        sp.csch(x),
        sp.acoth(u + 1),
        sp.asech(1 / (1 + u)),
        sp.acsch(x),
        sp.erfc(x),
        sp.sign(x),
        sp.Heaviside(x),
        sp.KroneckerDelta(sign, 1),
        sp.tanh(x),
    ],
    "through_log_gamma": [sp.gamma(u), sp.factorial(u), sp.binomial(u + a, u), sp.beta(u, a)],
    "cases_in_order": [sp.Piecewise((x, x < 0), (u, x < 1), (y, True))],
    "absolute_value": [abs(x)],
    "extreme": [sp.Max(x, u, y), sp.Min(x, 0)],
    "real_power": [u**x, x ** (2 * sign), sqrt(x**2 + u**2)],
    "product_of_row": [sl.prod(exp(row) + 1)],
    "pick_inwards": [sl.pick(sp.sin(row) * x, label)],
    "factor_out_of_sum": [sl.sum(x * row), Others(-row - row**2)],
    "probabilities_sum_to_one": [sl.sum(softmax * (row + x)), Others(softmax * (row + 1))],
    "log_sum_exp": [sl.sum(exp(row))],
    "shift_out_of_log_sum_exp": [LogSumExp(row + x)],
    "split_sum_on_column": [sl.sum((row - sl.one_hot(label)) ** 2)],
    "split_on_column": [row * sl.one_hot(label) + sl.sum(row * sl.one_hot(label))],
    "split_on_labels": [exp(sign * x) + sign],
    "log_of_cases": [log(u + Where(sp.Eq(y, 0), a + y, 0))],
    "known_in_case": [Where(x > 0, Where(x > 0, u, y), a), Where(sp.Eq(y, 1), x * y, u)],
    "redundant_case": [Where(sp.Eq(a, sp.Rational(3, 2)), 3 * x / 2, a * x)],
    "mirrored_cases": [Where(sp.Eq(sign, 1), a * exp(x), exp(-x)), Where(y > 0, exp(x), exp(-x))],
    "power_of_sign": [sign**3, Where(x > 0, 1, -2) ** 2],
    "product_with_zero_case": [u * Where(x > 0, y, 0)],
    "log_softmax": [row - LogSumExp(row), sl.pick(row, label) - LogSumExp(row)],
    "whole_row": [row + Others(row)],
    "hyperbolic_pair": [a * exp(x) + a * exp(-x), exp(x) - exp(-x) + u],
    "exp_minus_one": [a - a * exp(x) + u],
    "exp_minus_tangent": [p.expm1(2 * x - 2 * y) - 2 * x + 2 * y, p.expm1(x) + 1],
    "log_minus_tangent": [u - p.log1p(u)],
    "sigmoid_complement": [1 - p.sigmoid(x), p.sigmoid(x) + p.sigmoid(-x), 2 * p.sigmoid(x) - 1],
    "softplus_reflection": [y * p.softplus(x) - y * x],
    "logaddexp_minus_argument": [p.logaddexp(x, u) - x, p.logaddexp(x, u) - u],
    "difference_of_erfs": [p.erf(x) - p.erf(u)],
    "erf_as_probability": [1 + p.erf(x), 1 - p.erf(x)],
    "normal_complement": [1 - p.ndtr(x), 2 * p.ndtr(x) - 1],
    "mills_plus_argument": [x + p.mills(x)],
    "tanh_complement": [1 - p.tanh(x), 1 + p.tanh(x)],
    "atan_complement": [sp.S.Half + p.atan(x) / pi, pi / 2 - p.atan(x)],
    "invexpm1_plus_one": [1 + p.invexpm1(x)],
    "invexpm1_near_pole": [1 + u * p.invexpm1(-u), exp(x) + exp(2 * x) * p.invexpm1(-exp(x))],
    "cos_minus_one": [1 - sp.cos(x), 1 + sp.cos(x)],
    "cosh_minus_one": [p.cosh(x) - 1],
    "power_minus_one": [1 - p.power(u, a)],
    "root_minus_one": [sqrt(1 + x**2) - 1, (1 + u) ** sp.Rational(1, 3) - 1],
    "difference_of_log_gammas": [p.loggamma(u + y) - p.loggamma(u)],
    "exponentials_around_one": [exp(a * x) - exp(-u * x)],
    "difference_of_exponentials": [exp(x) - exp(u)],
    "exact_target": [p.sigmoid(x) - y, p.softplus(-x) + (1 - y) * x],
    "log_of_primitive": [
        *(log(f(u)) for f in (p.sigmoid, p.softplus, p.ndtr, p.cosh, p.sech, p.expm1, p.invexpm1)),
        log(-p.expm1(-u)),
        log(-p.invexpm1(-u)),
        log(Magnitude(u)),
    ],
    "log_of_power": [log(x**2), log(p.power(u, x)), log(p.signed_power(x, 2 * sign))],
    "log_of_product": [log(x**2 * exp(x) / u), log(-u * p.expm1(-u)), log(2 * p.cosh(x))],
    "log_of_scaled_sum": [log(exp(x) / 2 + exp(u) / 2)],
    "log_of_exponentials": [log(a + exp(x) + p.sigmoid(u))],
    "log_of_sigmoid_difference": [log(p.sigmoid(x + u) - p.sigmoid(x))],
    "log_of_normal_difference": [log(p.ndtr(x + u) - p.ndtr(x))],
    "log_of_one_plus": [log(1 + x**2)],
    "reciprocal_of_exponentials": [(a + exp(x)) ** -2],
    "reciprocal_of_primitive": [1 / p.expm1(x), p.cosh(x) ** -2],
    "power_of_exponential": [p.power(p.sigmoid(x), a), p.powm1(exp(x) + 1, a), p.power(a, x)],
    "power_near_one": [p.power(1 + u, a)],
    "merge_exponentials": [exp(x - u) * exp(u)],
    "exponential_times_ratio": [exp(x) * p.sigmoid(-x) ** 2, exp(x) * p.invexpm1(x)],
    "hyperbolic_ratio": [p.sinh(x) * p.sech(x)],
    "logaddexp_with_zero": [p.logaddexp(0, x)],
    "inverse_of_function": [p.atanh(-p.tanh(x)), p.asinh(p.sinh(x)), p.log1p(p.expm1(x))],
    "larger_exponential_outside": [p.log1mexp(a * exp(x) * p.expm1(u))],
    "log_gamma_near_pole": [u + a * p.loggamma(exp(x) * p.sigmoid(x))],
    "difference_of_row_sums": [sl.sum(p.sigmoid(row)) - 2 * sl.sum(p.sigmoid(row) ** 2) + x],
    "removable_singularity": [
        *(f(2 * x * u) / x for f in (p.expm1, sp.sin, p.sinh, p.tan, p.tanh, p.atan, p.asinh)),
        *(f(x * p.sigmoid(-abs(x)) / 2) / x for f in (p.log1p, p.asin, p.atanh)),
        (1 + 1 / x) * p.log1p(x**2),
        (x - y) * p.invexpm1(2 * y - 2 * x),
        p.powm1(u, x) / x,
    ],
    "power_of_vanishing": [p.power(1 + u * x**2, -1 / x)],
    "bessel_minus_argument": [p.log_i0(u) - u * sp.cos(x), a * u - a * p.log_i0(u)],
    "scaled_by_exponential": [exp(-u) * exp(p.log_i0(u))],
    "other_tail": [
        p.expm1(tail)
        for tail in (log_gamma_cdf(a, u), log_gamma_sf(a, u), log_beta_cdf(a, u, exp(x)))
    ],
    "normalise_bracket": [(2 * y - 2 * x) ** 3, u * (y - 1)],
    "known_value": [p.loggamma(2), p.sigmoid(0)],
    "signed_magnitude": [u * Signum(x) * Magnitude(x)],
    "cancel_terms": [1 - 1 / (1 + x**2), 1 / sqrt(1 + u) - u / (1 + u) ** sp.Rational(3, 2)],
    "product_with_binary_element": [event * (x + Where(sp.Eq(event, 1), row, u))],
    "own_term_apart": [at_risk, sl.sum(sp.cos(row * row[j]), over=j, where=event[j] > 0)],
    "number_out_of_sum": [sl.sum(-3 * row * row[j], over=j)],
    "log_of_shifted_sum": [
        log(at_risk),
        log(1 + sl.sum(event[j] * exp(row[j] - row), over=j)),
        log(a * exp(row) + u * (exp(x) + at_risk)),
        log(3 * exp(row) + exp(x) * at_risk + Where(event > 0, at_risk, 0)),
    ],
    "power_of_shifted_sum": [1 / at_risk],
    "common_factor": [u**2 * x + u * y],
}
RULES = {x.name: x for x in (*rules.TIDY, *rules.FINISH, split_on_column, split_on_labels)}
POINTS = typical_points(everything.signature, Type.FLOAT64)[:12]
POINTS = {
    name: values[:, :3] % 3 if name == "label" else values[:, :3]
    for name, values in POINTS.inputs.items()
}


def values(expression):
    return exact.evaluate([Lowering(DERIVATION)(translated(expression, FACTS))], POINTS)[0]


def exactly(number):
    # SymPy would try to factorise a rational power of a rational.
    return sp.Integer(number) if number.is_integer() else sp.Float(number, 40)


def by_sympy(expression):
    """SymPy's own value: the renaming rules cannot be checked through themselves."""
    symbols = everything.definition.symbols
    samples = (
        {symbol: exactly(POINTS[name][i, 0]) for name, symbol in symbols.items()} for i in range(12)
    )
    return np.array([[float(expression.xreplace(sample).evalf(30))] for sample in samples])


def holds(rule, before):
    after = rule.apply(before, FACTS)
    assert after is not None
    assert after != before
    is_renaming = rule in rules.TRANSLATE and not before.has(row)
    expected = by_sympy(before) if is_renaming else values(before)
    assert np.isfinite(expected).all()
    return np.allclose(values(sp.S(after)), expected, rtol=1e-13, atol=1e-30)


@pytest.mark.parametrize("name", RULES)
def test_a_rule_is_an_identity(name):
    assert RULES[name].reason
    for example in EXAMPLES[name]:
        assert holds(RULES[name], example), example


def test_a_false_rule_is_noticed():
    assert not holds(Rule("false", "", (sp.Add,), lambda *_: p.sigmoid(x)), 1 - p.sigmoid(x))


PRIMITIVES = [v for v in vars(p).values() if isinstance(v, type) and issubclass(v, Primitive)]


@pytest.mark.parametrize("primitive", PRIMITIVES, ids=lambda primitive: primitive.__name__)
def test_a_primitive_agrees_with_its_meaning_and_bounds(primitive):
    first = u + 1 if primitive is p.acosh else u / (1 + u)
    call = primitive(*(first, a)[: min(primitive.nargs)])
    meaning = call
    while meaning.has(Primitive):
        meaning = meaning.replace(lambda node: isinstance(node, Primitive), Primitive.written_out)
    found = values(call)
    np.testing.assert_allclose(found, by_sympy(meaning), rtol=1e-13)
    assert ((primitive.bounds[0] <= found) & (found <= primitive.bounds[1])).all()
    if primitive not in (
        p.trigamma_diff,
        p.bessel_curvature,
        p.binet_curvature,
    ):  # No Hessian differentiates these.
        np.testing.assert_allclose(values(call.diff(u)), by_sympy(meaning.diff(u)), rtol=1e-13)


def test_a_logarithm_splits_off_no_factor_of_unknown_sign():
    result = Rewriter(rules.LIFT, FACTS)(log(x * (x - y) * exp(u)))
    assert result == u + log(x * (x - y))
