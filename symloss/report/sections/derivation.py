"""From the definition to the loss, its derivatives, and the weights of a linear model."""

from collections.abc import Iterator

import sympy as sp

from symloss.derive.instances import SampleProduct, SampleSum
from symloss.derive.kinks import Where
from symloss.ir.signature import REAL
from symloss.language.rows import Element
from symloss.report.analysis.familiar import INNER, Chain
from symloss.report.analysis.numbers import SAMPLES
from symloss.report.analysis.shortening import cost
from symloss.report.document import Block, Display, Equation, Inline, listed, say
from symloss.report.sections.symbols import glossary, slope_rules
from symloss.report.subject import Subject
from symloss.report.typeset import math as m
from symloss.report.typeset.arithmetic import Place
from symloss.report.typeset.math import EQUALS, LOSS, PLUS, Math, literal, partial

PROBABILITY, LIKELIHOOD = literal("P"), literal("L")
_LOG_LIKELIHOOD = Math(r"\log L", "log L", 2.2)
TOTAL_LOSS = Math(r"\sum_i \ell_i", "Σᵢ ℓᵢ", 2.4)
_NABLA = Math(r"\nabla", "∇", 0.85)
_NABLA_SQUARED = m.superscript(_NABLA, literal("2"))
_QUANTITIES = {
    "probability": PROBABILITY,
    "likelihood": LIKELIHOOD,
    "log-likelihood": _LOG_LIKELIHOOD,
    "negative log-likelihood": m.MINUS + _LOG_LIKELIHOOD,
    "loss": TOTAL_LOSS,
}

Line = tuple[Math, sp.Expr]


def model(subject: Subject) -> Iterator[Block]:
    """The recorded steps from a likelihood, or else the definition."""
    steps = subject.derivation.steps
    lines: list[tuple[Line, str]] = []
    for step in steps:
        line = (_QUANTITIES[step.quantity], _keeping_logs(subject, step.expression))
        # In textbook notation a step may only lead back to an earlier one.
        earlier = [x for x, _ in lines]
        lines = (
            lines[: earlier.index(line) + 1] if line in earlier else [*lines, (line, step.reason)]
        )
    for line, reason in lines:
        yield say(reason)
        yield subject.layout.display(line)
        yield from glossary(subject, [line[1]])
    yield say("So the loss of one sample is" if steps else "The loss of one sample is defined as")
    yield subject.layout.display((LOSS, subject.loss))
    yield from glossary(subject, [subject.loss])


def _keeping_logs(subject: Subject, step: sp.Expr) -> sp.Expr:
    """A step in textbook notation. SymPy would take its outer logarithm a step too early."""
    if isinstance(step, sp.log):
        return sp.log(_keeping_logs(subject, step.args[0]), evaluate=False)
    if isinstance(step, SampleSum | SampleProduct):
        return step.func(_keeping_logs(subject, step.args[0]))
    return subject.textbook(step)


def derivatives(subject: Subject) -> Iterator[Block]:
    found, of = subject.familiar, LOSS
    if found.chain:
        of = subject.show(INNER)
        yield from _chain(subject, found.chain)
    else:
        rules = slope_rules(subject)
        yield say(*(["With ", *listed(rules), ", the"] if rules else ["The"]), " gradient is")
    yield subject.layout.display(*gradient_lines(subject, of))
    if found.hessian:
        yield say("and the Hessian is")
        yield subject.layout.display(*hessian_lines(subject, of))
    else:
        yield say("The Hessian is too long to print. The generated module has it in full.")
    yield from glossary(subject, [*found.gradient, *found.hessian.values()])


def how_checked() -> Block:
    return say(
        "These are the derivatives that the kernel evaluates, rewritten for reading. "
        f"The two forms were compared at {SAMPLES} points in ball arithmetic."
    )


def definition_lines(subject: Subject) -> list[Line]:
    """The loss, after its probability if it has one."""
    probability = (PROBABILITY, subject.textbook(subject.definition.expression))
    return [probability] * bool(subject.derivation.steps) + [(LOSS, subject.loss)]


def gradient_lines(subject: Subject, of: Math = LOSS) -> list[Line]:
    found, lines = subject.familiar, list[Line]()
    for x, rough, slope in zip(
        subject.wrt, found.uncollected or found.gradient, found.gradient, strict=True
    ):
        left = partial(of, subject.show(x))
        is_step = cost(rough) > cost(slope) + 3 and not rough.has(Where)
        lines += [(left, rough), (m.EMPTY, slope)] if is_step else [(left, slope)]
    return lines


def hessian_lines(subject: Subject, of: Math = LOSS) -> list[Line]:
    lines = []
    for (i, j), entry in subject.familiar.hessian.items():
        a, b = subject.wrt[i], subject.wrt[j]
        if isinstance(a, Element) and isinstance(b, Element):
            blocks = [subject.whole(a), subject.whole(b)] if len(subject.wrt) > 1 else []
            sign = m.subscript(_NABLA_SQUARED, *([m.EMPTY.join(blocks)] if blocks else []))
            lines.append((sign + of, entry))
        else:
            lines.append((partial(of, subject.show(a), subject.show(b)), entry))
    return lines


def _chain(subject: Subject, chain: Chain) -> Iterator[Block]:
    u = subject.show(INNER)
    slope, curvature = partial(LOSS, u), partial(LOSS, u, u)
    lines = [(slope, chain.slope), (curvature, chain.curvature)]
    if isinstance(chain.inner, Where) and subject.loss.has(chain.inner):
        # Cases always get a letter, so the reader has met this one.
        yield say("The loss depends on the prediction through ", u, " alone, with")
    else:
        yield say("The loss depends on the prediction through one quantity alone:")
        lines = [(u, chain.inner), (LOSS, chain.outer), *lines]
    yield subject.layout.display(*lines)
    yield say("So by the chain rule")
    second = slope + m.SPACE + _NABLA_SQUARED + u
    if chain.curvature != 0:
        second += PLUS + m.SPACE.join([curvature, _NABLA + u, _NABLA + u + m.TRANSPOSED])
    first = Equation(_NABLA + LOSS, [EQUALS + slope + m.SPACE + _NABLA + u])
    yield Display([first, Equation(_NABLA_SQUARED + LOSS, [EQUALS + second])])
    constant: list[Inline] = ["Where ", u, " is a constant, its derivatives are 0. Elsewhere the"]
    yield say(*(["The"] if chain.condition is sp.true else constant), " gradient of ", u, " is")


def with_parameters(subject: Subject) -> Iterator[Block]:
    """The general results, for a loss whose derivation was shown at its defaults."""
    yield say("For any value of the parameters, the same steps give")
    yield subject.layout.display(*definition_lines(subject))
    yield from derivatives(subject)


def linear_model(subject: Subject) -> Iterator[Block]:
    """The chain rule from the first prediction back to weights and a bias."""
    z, alphabet, found = subject.wrt[0], subject.notation.alphabet, subject.familiar
    index = [literal("k")] * isinstance(z, Element)
    weights, features, bias = (alphabet.take(wishes) for wishes in ("wβθ", "xφ", "bβαc"))
    w, x, b = weights.show(*index, bold=True), features.show(bold=True), bias.show(*index)
    shown = subject.show(z)
    line = shown + EQUALS + w + Math(r" \cdot ", "·", 0.7) + x + PLUS + b
    limit = "" if subject.derivation.facts.domains[z] == REAL else ", while that is in its domain"
    rule: list[Inline] = ["Its derivatives in ", w, " and ", b, " are ", x, " and 1"]
    yield say("Let ", line, " for features ", x, f"{limit}. ", *rule, ", so by the chain rule")
    slope = partial(LOSS, shown)
    explicit = None if found.chain else subject.show.factor(found.gradient[0], Place())
    by_weights, by_bias = EQUALS + slope + m.SPACE + x, EQUALS + slope
    if explicit and explicit.width < 22 and "cases" not in explicit.tex:
        by_weights += EQUALS + explicit + m.SPACE + x
        by_bias += EQUALS + subject.show(found.gradient[0])
    outer = m.SPACE.join([partial(LOSS, shown, shown), x, x + m.TRANSPOSED])
    equations = [
        Equation(m.subscript(_NABLA, w) + LOSS, [by_weights]),
        Equation(partial(LOSS, b), [by_bias]),
        Equation(m.subscript(_NABLA_SQUARED, w) + LOSS, [EQUALS + outer]),
    ]
    yield Display(equations)
    if len(subject.wrt) > 1:
        yield say("A linear model of any other prediction has the same form.")
