"""The table of symbols, and the meanings of the functions that a report uses."""

from collections.abc import Iterable, Iterator

import sympy as sp

from symloss.derive.row_functions import LogSoftmax, LogSumExp
from symloss.ir.signature import Array, Parameter
from symloss.language.primitive import Primitive
from symloss.language.rows import Element, OneHot, RowSum
from symloss.report.analysis.forms import Antilog, Softmax
from symloss.report.document import Block, Code, Display, Equation, Inline, Table, Text, listed, say
from symloss.report.subject import Subject
from symloss.report.typeset.arithmetic import Place
from symloss.report.typeset.letters import Letter
from symloss.report.typeset.math import (
    EQUALS,
    LESS,
    SPACE,
    Math,
    call,
    fenced,
    flat_partial,
    literal,
)

_KRONECKER = Math(r"\delta_{jk}", "δⱼₖ", 1.2)
HEADER = [["Symbol"], ["Argument"], ["Takes"], ["Role"]]
_SPECIAL = {
    "loggamma": "the logarithm of the gamma function",
    "digamma": "the digamma function",
    "trigamma": "the trigamma function",
}


def notation(subject: Subject) -> Iterator[Block]:
    yield Table(HEADER, list(symbol_rows(subject)))
    if text := conventions(subject):
        yield say(*text)
    if text := requirements(subject):
        yield say("The loss", *text)


def requirements(subject: Subject) -> list[Inline]:
    stated: list[Inline] = [subject.show(x) for x in subject.definition.requires]
    return [" requires ", *listed(stated), "."] if stated else []


def symbol_rows(subject: Subject) -> Iterator[list[Text]]:
    signature = subject.definition.signature
    arguments: list[Array | Parameter] = [*signature.arrays, *signature.parameters]
    for argument in arguments:
        x = subject.definition.symbols.get(argument.name)
        symbol = [] if x is None else [subject.whole(x)]
        if x is not None and Antilog(x) in subject.notation.letters:
            symbol = [subject.whole(x) + EQUALS + subject.whole(sp.log(Antilog(x)))]
        takes = "a vector of " * argument.vector + argument.domain.rule
        yield [symbol, [Code(argument.name)], [takes], [_role(argument, subject)]]


def _role(argument: Array | Parameter, subject: Subject) -> str:
    if isinstance(argument, Array):
        return "prediction" if argument.name in subject.definition.signature.wrt else "data"
    if argument.name not in subject.definition.symbols:
        return "a label to skip"
    return "parameter" + ("" if argument.default is None else f", default {argument.default:g}")


def conventions(subject: Subject) -> list[Inline]:
    text: list[Inline] = []
    if subject.definition.signature.has_rows:
        first = next(x for x in subject.definition.symbols.values() if isinstance(x, Element))
        text += ["A vector ", subject.whole(first), " has ", literal("K"), " elements "]
        text += [subject.show(first), ". "]
    if subject.derivation.steps:
        text += [
            "A data set has ",
            subject.notation.samples,
            " samples, with index ",
            literal("i"),
            ". ",
        ]
    for x in subject.notation.letters:
        if isinstance(x, OneHot):
            text += [
                "The one-hot vector of ",
                subject.show(x.args[0]),
                " is ",
                subject.whole(x),
                ". ",
            ]
        elif isinstance(x, Softmax) and subject.loss.has(x):
            power = sp.exp(x.args[0])
            ratio = subject.show(power) + literal("/") + subject.show(RowSum(power))
            text += [
                "The softmax is ",
                subject.show(x) + EQUALS + subject.show.in_full(x) + EQUALS + ratio,
                ". ",
            ]
    return text


def glossary(subject: Subject, expressions: Iterable[sp.Expr]) -> Iterator[Block]:
    """The meaning of each function in `expressions` that has not been explained yet."""
    pending = [x for e in expressions for x in sp.preorder_traversal(e)]
    equations: list[Equation] = []
    special: list[Inline] = []
    for node in pending:
        kind = type(node)
        if (
            isinstance(node, Primitive | LogSoftmax | LogSumExp)
            and kind not in subject.notation.explained
        ):
            subject.notation.explained.add(kind)
            args = [
                _placeholder(subject, n + (len(node.args) > 1), not isinstance(node, Primitive))
                for n in range(len(node.args))
            ]
            meaning = _meaning(kind(*args))
            if kind.__name__ in _SPECIAL:
                special += [subject.show.function_name(kind), f" is {_SPECIAL[kind.__name__]}. "]
            elif type(meaning).__name__ != kind.__name__:
                left = subject.show(kind(*args))
                equations += subject.layout.display((left, meaning)).equations
                pending += sp.preorder_traversal(meaning)
    if equations and len(equations) <= 2 and all(x.right[0].width < 11 for x in equations):
        special = ["Here ", *listed([_inline(x) for x in equations]), ". ", *special]
    elif equations:
        yield say("The functions in these formulas are:")
        yield Display(equations)
    if special:
        yield say(*special)


def _inline(equation: Equation) -> Math:
    return equation.left + equation.right[0]


def _placeholder(subject: Subject, count: int, vector: bool) -> sp.Symbol:
    symbol = (Element if vector else sp.Symbol)(f"placeholder {count}", real=True)
    subject.notation.letters[symbol] = Letter("x", tag=str(count or ""))
    return symbol


def _meaning(node: sp.Expr) -> sp.Expr:
    if isinstance(node, Primitive):
        return node.written_out()
    total = sp.log(RowSum(sp.exp(node.args[0])))
    return total if isinstance(node, LogSumExp) else node.args[0] - total


def slope_rules(subject: Subject) -> list[Inline]:
    """The derivatives of the letters and functions in the loss, unless they were given before."""
    nodes = filter(subject.derivation.facts.varies, sp.preorder_traversal(subject.loss))
    rules = dict.fromkeys(filter(None, (_slope_rule(subject, node) for node in nodes)))
    new: list[Inline] = [rule for rule in rules if rule not in subject.notation.explained]
    subject.notation.explained.update(new)
    return new


def _slope_rule(subject: Subject, node: sp.Basic) -> Math | None:
    show, j = subject.show, Place(literal("j"))
    match node:
        case Antilog(args=(sp.Symbol() as x,)):
            return flat_partial(show(node), show(x)) + EQUALS + show(node)
        case Softmax(args=(sp.Symbol() as x,)):
            slope = show(node, j) + SPACE + fenced(_KRONECKER + LESS + show(node))
            return flat_partial(show(node, j), show(x)) + EQUALS + slope
        case Primitive(args=(_,)) if node.latex and type(node).__name__ not in _SPECIAL:
            x = _placeholder(subject, 0, vector=False)
            prime = call(show.function_name(type(node)) + literal("'"), show(x))
            return prime + EQUALS + show(subject.textbook(node.func(x).diff(x)))
    return None


def abbreviations(subject: Subject) -> Iterator[Equation]:
    """The letters that stand for a function of an argument, for equations without a table."""
    for x in subject.notation.letters:
        if isinstance(x, Softmax) and subject.loss.has(x):
            yield Equation(subject.show(x), [EQUALS + subject.show.in_full(x)], True)
        elif isinstance(x, OneHot) and x in subject.layout.printer.used:
            holds = subject.show(sp.Eq(x, 1))
            yield Equation(subject.show(x), [EQUALS + fenced(holds, ("[", "]"), "[]")], True)
        elif isinstance(x, Antilog):
            yield Equation(subject.show(x.args[0]), [EQUALS + subject.show(sp.log(x))], True)
