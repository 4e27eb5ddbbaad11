"""Graphs as Python statements that trace back to the same graphs."""

import collections
import re
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from symloss.emit.names import suggest_name
from symloss.runtime.graph import Node, walk

# Parts of a longer expression get names of their own.
_MAX_WIDTH = 58
# A longer name is not repeated in the names of what is computed from it.
_MAX_QUOTED_NAME = 18
_MAX_NAME = 30
# Of a name and its expression, leaving room in a line of 100 for the indent and a number.
_MAX_STATEMENT = 90

_COMPARISON, _OR, _AND, _SUM, _PRODUCT, _UNARY, _POWER, _ATOM = range(8)
_INFIX = {
    "less": ("<", _COMPARISON),
    "less_equal": ("<=", _COMPARISON),
    "or": ("|", _OR),
    "and": ("&", _AND),
    "add": ("+", _SUM),
    "subtract": ("-", _SUM),
    "multiply": ("*", _PRODUCT),
    "divide": ("/", _PRODUCT),
}
_PREFIX = {"negative": "-", "not": "~"}


class _Text(NamedTuple):
    code: str
    precedence: int = _ATOM

    def inside(self, precedence: int) -> str:
        return self.code if self.precedence >= precedence else f"({self.code})"


class Printer:
    """Prints the body of one function. `imports` collects the runtime's names that it uses."""

    def __init__(self, inputs: Mapping[str, str], reserved: frozenset[str] = frozenset()) -> None:
        self.imports: set[str] = set()
        self.statements: list[str] = []
        self._inputs = inputs
        self._taken = {*reserved, *inputs.values()}
        self._texts: dict[Node, _Text] = {}

    def results(self, outputs: Sequence[Node]) -> list[str]:
        """An expression for each output, after adding the statements that those rely on."""
        nodes = walk(outputs)
        uses = collections.Counter(arg for node in nodes for arg in _operands(node))
        uses.update(outputs)
        for node in nodes:
            text = self._print(node)
            while (
                len(text.code) > _MAX_WIDTH and (longest := self._longest_unnamed(node)) is not None
            ):
                self._name(longest)
                text = self._print(node)
            self._texts[node] = text
            if uses[node] > 1 and node.args and not _is_trivial(node):
                self._name(node)
        return [self._texts[node].code for node in outputs]

    def _longest_unnamed(self, node: Node) -> Node | None:
        unnamed = [x for x in node.args if x.args and not self._texts[x].code.isidentifier()]
        return max(unnamed, key=lambda x: len(self._texts[x].code), default=None)

    def _name(self, node: Node) -> None:
        stem = suggest_name(node, self._name_of)[:_MAX_NAME]
        if len(stem) + len(self._texts[node].code) > _MAX_STATEMENT:
            stem = suggest_name(node, lambda operand: "")
        name = next(
            name
            for number in range(1, len(self._taken) + 2)
            if (name := stem if number == 1 else f"{stem}_{number}") not in self._taken
        )
        self._taken.add(name)
        self.statements.append(f"{name} = {self._texts[node].code}")
        self._texts[node] = _Text(name)

    def _name_of(self, node: Node) -> str:
        code = self._texts[node].code
        return code if code.isidentifier() and len(code) <= _MAX_QUOTED_NAME else ""

    def _print(self, node: Node) -> _Text:
        args = [self._texts[arg] for arg in node.args]
        if node.op == "input":
            return _Text(self._inputs[node.data])
        if node.op == "constant":
            return self._constant(node.data)
        if node.op == "pi":
            return _Text(self._use("pi"))
        if node.op == "multiply" and node.args[0] is node.args[1]:
            is_name = args[0].code.isidentifier()
            return _Text(args[0].inside(_ATOM) + ("**2" if is_name else " ** 2"), _POWER)
        if node.op in _PREFIX:
            return _Text(_PREFIX[node.op] + args[0].inside(_UNARY), _UNARY)
        if node.op in _INFIX:
            sign, precedence = _INFIX[node.op]
            if precedence == _COMPARISON and node.args[0].op == "constant":
                sign, args = sign.replace("<", ">"), args[::-1]
            # Operators group from the left; floating-point ones must not be regrouped.
            left = args[0].inside(precedence + (precedence == _COMPARISON))
            return _Text(f"{left} {sign} {args[1].inside(precedence + 1)}", precedence)
        codes = [arg.code for arg in args]
        if node.op in ("estimated", "tracked"):
            for kind in (True, False):
                codes.append(f"[{', '.join(self._inputs[x] for x, k in node.data if k is kind)}]")
        name = node.data if node.op == "call" else node.op
        return _Text(f"{name if name == 'abs' else self._use(name)}({', '.join(codes)})")

    def _constant(self, value: Fraction | float | bool) -> _Text:
        if isinstance(value, bool):
            return _Text(f"{self._use('equal')}(0, {int(not value)})")
        if isinstance(value, float):
            return _Text(f'float("{value}")')
        short = value.denominator in (2, 4, 8) and abs(value) < 1000
        if value.denominator == 1 or short:
            return _Text(str(float(value) if short else value), _UNARY if value < 0 else _ATOM)
        return _Text(f"{self._use('ratio')}({value.numerator}, {value.denominator})")

    def _use(self, name: str) -> str:
        # A function of a family is called as `series(log1p, 1)(x)`.
        self.imports.update(re.findall(r"[a-z]\w*", name))
        return name


def describe(node: Node) -> str:
    """One expression for a node, for a message."""
    printer = Printer({x.data: x.data for x in walk([node]) if x.op == "input"})
    (result,) = printer.results([node])
    return "; ".join([*printer.statements, result])


def _operands(node: Node) -> tuple[Node, ...]:
    """A square mentions its operand once."""
    return node.args[:1] if node.op == "multiply" and node.args[0] is node.args[1] else node.args


def _is_trivial(node: Node) -> bool:
    return node.op == "negative" and not node.args[0].args
