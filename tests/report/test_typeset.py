import random
import re

import pytest
import sympy as sp
from sympy.parsing.sympy_parser import implicit_multiplication, parse_expr, standard_transformations

import symloss as sl
from symloss.report.subject import Subject
from symloss.report.typeset.layout import LINE
from symloss.report.typeset.letters import suggestions
from symloss.report.typeset.math import LOSS


@sl.loss
def host(x: sl.Real, y: sl.Probability, *, a: sl.Positive = 2.0):
    return a * (x - y) ** 2


SYMBOLS = list(host.definition.symbols.values())
POINT = {"x": 0.7, "y": 0.3, "a": 1.9}
GROUP = r"\{([^{}]*)\}"


@pytest.mark.parametrize(
    ("name", "tex"),
    [
        ("y_hat", r"\hat{y}"),
        ("λ", r"\lambda"),
        ("lambda_", r"\lambda"),
        ("x1", "x_{1}"),
        ("y_true", r"y_{\mathrm{true}}"),
        ("logits", "z"),
        ("prediction", r"\hat{y}"),
        ("class_weight", r"\omega"),
        ("distance", "d"),
    ],
)
def test_a_name_becomes_a_letter(name, tex):
    assert next(suggestions(name)).show().tex == tex


def test_arguments_never_share_a_letter_with_each_other_or_a_function(report):
    @sl.loss
    def crowded(score: sl.Real, logit: sl.Real, e: sl.Real, *, log_sigma: sl.Real = 0.5):
        return 1 / (1 + sp.exp(-score)) * (logit + e) / sp.exp(log_sigma)

    subject = Subject(crowded.derivation)
    letters = [subject.show(x).tex for x in crowded.definition.symbols.values()]
    assert len(set(letters)) == 4 and "e" not in letters
    text = report(crowded)
    assert r"\eta = \log \sigma" in text and r"\mathrm{sigmoid}(z)" in text


def random_expression(generator, depth):
    if depth == 0:
        return generator.choice([*SYMBOLS, *SYMBOLS, sp.Rational(generator.randint(-3, 4) or 1, 2)])
    a, b = (random_expression(generator, depth - 1) for _ in range(2))
    below = b if b != 0 else sp.S.One
    forms = [a + b, a - b, 1 - a, a * b, -2 * a * b, a / below, a**2, sp.exp(-a / 3)]
    return generator.choice([*forms, sp.log(1 + a**2) * b, sp.sqrt(2 + a**2) / 2])


def read_text(text):
    text = re.sub(r"[⁰¹²³⁴-⁹]+", lambda x: "^" + x[0].translate(SUPERSCRIPTS), text)
    return re.sub(r"√(\w+)", r"√(\1)", text).replace("√", " sqrt")


def read_tex(tex):
    tex = re.sub(r"\\(left|right|!|quad \{\})", "", tex).replace(r"\,", " ")
    tex = tex.replace(r"\mathrm{exp}", " exp").replace(r"\log", " log").replace("e^{", " E^{")
    while "{" in tex:
        tex = re.sub(r"\\frac" + 2 * GROUP, r" ((\1)/(\2)) ", tex)
        tex = re.sub(r"\\sqrt" + GROUP, r" sqrt(\1)", tex)
        tex = re.sub(r"\^" + GROUP, r"^(\1)", tex)
    return tex


SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹", "0123456789")


def value_of(source, known):
    source = re.sub(r"log (\w+)", r"log(\1)", source).replace("^", "**")
    rules = (*standard_transformations, implicit_multiplication)
    names = {name: sp.Symbol(name) for name in known}
    return float(parse_expr(source.strip(), names, rules).subs({names[x]: known[x] for x in known}))


@pytest.mark.parametrize("seed", range(40))
def test_what_is_printed_has_the_value_of_the_expression(seed):
    """A reader's view: both spellings are parsed back, shorthands and line breaks included."""
    generator = random.Random(seed)
    expression = sum(random_expression(generator, 3) for _ in range(1 + seed % 4))
    expected = float(expression.subs({x: POINT[x.name] for x in SYMBOLS}))
    main, *shorthands = Subject(host.derivation).layout.display((LOSS, expression)).equations
    for spelling, read in (("text", read_text), ("tex", read_tex)):
        known = dict(POINT)
        for equation in (*shorthands, main):
            right = " ".join(getattr(line, spelling) for line in equation.right)
            known[equation.left.text] = value_of(read(right.replace("=", "", 1)), known)
        assert known["ℓ"] == pytest.approx(expected, rel=1e-9), spelling


def test_a_huge_formula_is_cut_into_lines_that_fit():
    generator = random.Random(0)
    expression = sp.Mul(*(1 + random_expression(generator, 4) ** 2 for _ in range(6)))
    equations = Subject(host.derivation).layout.display((LOSS, expression)).equations
    assert len(equations) > 3
    assert max(line.width for x in equations for line in x.right) < LINE + 3
