"""The table of symbols, and the meanings of the functions that a report uses."""

from collections.abc import Iterable, Iterator

import sympy as sp

from symloss.derive.calculus import derivative
from symloss.derive.primitives import SYMPY_TWINS, ndtr
from symloss.derive.row_functions import LogSoftmax, LogSumExp, Shift
from symloss.ir.signature import Array, Parameter
from symloss.language.pairs import AtMax, Constant
from symloss.language.primitive import Primitive, UserPrimitive
from symloss.language.rows import Element, OneHot, RowFunction, RowSum, is_vector
from symloss.report.analysis.forms import (
    Antilog,
    Diagonal,
    Expit,
    Indicator,
    Outer,
    Softmax,
    computable,
)
from symloss.report.analysis.variables import Variables
from symloss.report.document import Block, Code, Display, Equation, Inline, Table, Text, listed, say
from symloss.report.subject import Subject
from symloss.report.typeset.arithmetic import Place
from symloss.report.typeset.layout import Line
from symloss.report.typeset.letters import Letter
from symloss.report.typeset.math import (
    EQUALS,
    IDENTITY,
    LESS,
    ONES,
    SPACE,
    UNIT,
    Math,
    call,
    fenced,
    flat_partial,
    iverson,
    literal,
    subscript,
    upright,
)

_KRONECKER = Math(r"\delta_{jk}", "δⱼₖ", 1.2)
_NORMAL_SYMMETRY = Math(r"\Phi(-x) = 1 - \Phi(x)", "Φ(−x) = 1 − Φ(x)", 8)
HEADER = [["Symbol"], ["Name"], ["Takes"], ["Role"]]
_SPECIAL = {
    "loggamma": "the logarithm of the gamma function",
    "digamma": "the digamma function",
    "trigamma": "the trigamma function",
    "gamma": "the gamma function",
    "beta": "the beta function",
    "besseli": "the modified Bessel function of the first kind, with its order first",
    "erf": "the error function",
    "erfc": "the complementary error function",
}


def notation(subject: Subject) -> Iterator[Block]:
    yield Table(HEADER, [*argument_rows(subject), *_variable_rows(subject)])
    if text := conventions(subject):
        yield say(*text)
    if text := requirements(subject):
        yield say("The loss", *text)


def requirements(subject: Subject) -> list[Inline]:
    stated: list[Inline] = [subject.show(x) for x in subject.definition.requires]
    return [" requires ", *listed(stated), "."] if stated else []


def argument_rows(subject: Subject) -> Iterator[list[Text]]:
    signature = subject.definition.signature
    arguments: list[Array | Parameter] = [*signature.arrays, *signature.parameters]
    for argument in arguments:
        x = subject.definition.symbols.get(argument.name)
        symbol = [] if x is None else [subject.whole(x)]
        if x in subject.notation.links:
            symbol = [subject.whole(x) + EQUALS + subject.whole(_linked(subject, x))]
        takes = "a vector of " * argument.vector + argument.domain.rule
        yield [symbol, [Code(argument.name)], [takes], [_role(argument, subject)]]


def _variable_rows(subject: Subject) -> Iterator[list[Text]]:
    for x, name in subject.variables.names.items():
        yield [[subject.whole(x)], [Code(name)], [], ["intermediate"]]


def _linked(subject: Subject, x: sp.Symbol) -> sp.Expr:
    """An argument as the logarithm or the logit of its letter."""
    inverse = subject.notation.links[x]
    return sp.log(inverse if isinstance(inverse, Antilog) else inverse / (1 - inverse))


def _role(argument: Array | Parameter, subject: Subject) -> str:
    if isinstance(argument, Array) and argument.learned:
        return "learned parameter"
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
        text += [
            subject.show(first),
            ", counted from 0, and sums over ",
            *listed([*map(literal, "ij" if subject.notation.has_pairs else "j")]),
            " run over them. ",
        ]
    if subject.notation.has_pairs:
        text += ["The indices ", literal("k"), " and ", literal("l"), " are any two positions. "]
        text += ["A condition below a sum keeps the terms at which it holds. "]
        text += ["One sample is one set of these vectors. "]
    if subject.derivation.steps:
        text += [
            "A data set has ",
            subject.notation.samples,
            " samples, with index ",
            subject.notation.sample,
            ". ",
        ]
    lead = "A softmax is "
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
            ratio = subject.show.flat(power) + literal("/") + subject.show.flat(RowSum(power))
            text += [
                lead,
                subject.show(x)
                + EQUALS
                + subject.show.in_full(x, Place(small=True))
                + EQUALS
                + ratio,
                ". ",
            ]
            lead = "Likewise, "
    if any(map(subject.derivation.facts.varies, subject.loss.atoms(Softmax))):
        text += ["The elements of a softmax add up to 1. "]
        j, k = literal("j"), literal("k")
        text += ["The Kronecker delta ", _KRONECKER, " is 1 if ", j + EQUALS + k, ", and else 0. "]
    return text


def glossary(subject: Subject, expressions: Iterable[sp.Expr]) -> Iterator[Block]:
    """The meaning of each function in `expressions` that has not been explained yet."""
    pending = [x for e in expressions for x in sp.preorder_traversal(e)]
    equations: list[Equation] = []
    special: list[Inline] = []
    for node in pending:
        kind = type(node)
        for sign in (x for x in _signs(subject, node) if x not in subject.notation.explained):
            subject.notation.explained.add(sign)
            special += sign
        if kind.__name__ in _SPECIAL and not isinstance(node, UserPrimitive):
            if kind.__name__ not in subject.notation.explained:
                subject.notation.explained.add(kind.__name__)
                special += [subject.show.function_name(kind), f" is {_SPECIAL[kind.__name__]}. "]
        elif (
            isinstance(node, Primitive | LogSoftmax | LogSumExp)
            and kind not in subject.notation.explained
        ):
            subject.notation.explained.add(kind)
            args = [
                _placeholder(subject, n + (len(node.args) > 1), not isinstance(node, Primitive))
                for n in range(len(node.args))
            ]
            meaning = _meaning(kind(*args))
            if type(meaning).__name__ != kind.__name__:
                left = subject.show(kind(*args))
                equations += subject.layout.display((left, meaning)).equations
                pending += sp.preorder_traversal(meaning)
    if equations and len(equations) <= 2 and all(map(_is_short, equations)):
        special = ["Here ", *listed([_inline(x) for x in equations]), ". ", *special]
    elif equations:
        yield say("The functions in these formulas are:")
        yield Display(equations)
    if special:
        yield say(*special)


def _signs(subject: Subject, node: sp.Basic) -> Iterator[tuple[Math, str]]:
    """What brackets, constants and the notation of a matrix mean."""

    def is_bare(x: sp.Basic) -> bool:
        return isinstance(x, OneHot) and not subject.show.is_letter(x)

    if isinstance(node, Indicator | AtMax) or is_bare(node):
        yield iverson(Math(r"\cdot", "·", 0.3)), " is 1 if the condition in it holds, and else 0. "
    if isinstance(node, ndtr):
        yield _NORMAL_SYMMETRY, ", since it is the standard normal distribution function. "
    if isinstance(node, Constant):
        yield upright("const"), " is its argument, held fixed in every derivative. "
    if isinstance(node, Diagonal | Outer) and any(map(is_bare, node.atoms(OneHot))):
        yield subscript(UNIT, literal("k")), " is 1 at that position and 0 elsewhere. "
    if not isinstance(node, Diagonal | Outer):
        return
    if isinstance(node, Outer) and 1 in node.args:
        yield ONES, " is a vector of ones. "
    elif 1 in node.args:
        yield IDENTITY, " is the identity matrix. "
    elif isinstance(node, Diagonal):
        yield upright("diag"), " makes a diagonal matrix of a vector. "
    if any(sum(map(is_vector, x.args)) > 1 for x in node.atoms(sp.Mul)):
        yield Math(r"\odot", "⊙", 0.8), ", quotients and powers act on each element. "


def _is_short(equation: Equation) -> bool:
    return equation.right[0].width < 11 and equation.right[0].tex.count(r"\frac") < 2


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


def slope_rules(subject: Subject, expressions: Iterable[sp.Expr]) -> list[Inline]:
    """The derivatives of the letters and functions in them, unless they were given before."""
    variables = subject.variables
    nodes = (x for e in expressions for x in sp.preorder_traversal(variables.unmasked(e)))
    varying = dict.fromkeys(filter(variables.facts.varies, nodes))
    rules = dict.fromkeys(rule for node in varying for rule in _slope_rules(subject, node))
    new: list[Inline] = [rule for rule in rules if rule not in subject.notation.explained]
    subject.notation.explained.update(new)
    return new


def _slope_rules(subject: Subject, node: sp.Basic) -> Iterator[Math]:
    show, j = subject.show, Place(literal("j"))
    match node:
        case Antilog(args=(sp.Symbol() as x,)) | Expit(args=(sp.Symbol() as x,)):
            slope = subject.textbook(derivative(computable(node), x))
            yield flat_partial(show(node), show(x)) + EQUALS + show(slope)
        case Softmax(args=(row,)) if not row.has(RowFunction):
            for x in (x for x in subject.wrt if isinstance(x, Element) and row.has(x)):
                rate = subject.textbook(derivative(computable(row), x))
                slope = show(node, j) + SPACE + fenced(_KRONECKER + LESS + show(node))
                if rate != 1:
                    slope += SPACE + show.tight(rate, Place(small=True), sp.Add | sp.Mul | sp.Pow)
                yield flat_partial(show(node, j), show(x)) + EQUALS + slope
        case Primitive(args=(_,)) if type(node) not in SYMPY_TWINS.values() or node.latex:
            x = _placeholder(subject, 0, vector=False)
            name = show.function_name(type(node))
            prime = call((fenced(name) if " " in name.text else name) + literal("'"), show(x))
            yield prime + EQUALS + show.flat(subject.textbook(node.func(x).diff(x)))


def explained(
    subject: Subject, *lines: Line, variables: Variables | None = None
) -> Iterator[Block]:
    """A display, with the definition of each variable and function that is new in it."""
    variables, told = variables or subject.variables, subject.notation.explained
    told.update((x, right) for x, right in lines if x in variables.formulas)
    new = [
        (x, variables.formulas[x])
        for x in variables.needed(*(right for _, right in lines))
        if not variables.is_mask(x) and (x, variables.formulas[x]) not in told
    ]
    shifts = _new_shifts(subject, [right for _, right in lines])
    new += ((x, variables.folded(x.formula, only_whole=True)) for x in shifts)
    told.update(new)
    stated, where = (
        [(x if isinstance(x, Math) else variables.unmasked(x), variables.unmasked(y)) for x, y in z]
        for z in (lines, new)
    )
    yield subject.layout.display(*stated, where=where)
    yield from glossary(subject, [right for _, right in (*stated, *where)])
    if shifts:
        names = listed([*map(subject.show, shifts)])
        yield say("The result does not depend on ", *names, ", which keeps the powers in range.")


def _new_shifts(subject: Subject, expressions: Iterable[sp.Expr]) -> list[Shift]:
    """Those that have no letter yet. They get one."""
    found = []
    for x in (x for e in expressions for x in sp.ordered(e.atoms(Shift))):
        if x not in subject.notation.letters:
            subject.notation.name(x, "mM")
            found += [*_new_shifts(subject, [x.formula]), x]
    return found


def abbreviations(subject: Subject) -> Iterator[Equation]:
    """The letters that stand for a function of an argument, for equations without a table."""
    for x in subject.notation.letters:
        if isinstance(x, Softmax) and subject.loss.has(x):
            yield Equation(subject.show(x), [EQUALS + subject.show.in_full(x)], True)
        elif isinstance(x, OneHot) and x in subject.layout.printer.used:
            holds = subject.show(sp.Eq(x, 1))
            yield Equation(subject.show(x), [EQUALS + iverson(holds)], True)
    for x in subject.notation.links:
        yield Equation(subject.show(x), [EQUALS + subject.show(_linked(subject, x))], True)
