"""Graphs as Python statements that trace back to the same graphs."""

import collections
import re
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from symloss.emit.names import names_by_role, suggest_name
from symloss.ir import ops
from symloss.ir.graph import Node, walk

# Parts of a longer expression get names of their own.
_MAX_WIDTH = 58
# A longer name is not repeated in the names of what is computed from it.
_MAX_QUOTED_NAME = 18
# Of a name and its expression, leaving room in a line of 100 for the indent and a number.
_MAX_STATEMENT = 90
_MAX_LINE = 96

_COMPARISON, _OR, _AND, _SUM, _PRODUCT, _UNARY, _POWER, _ATOM = range(8)
_PRECEDENCE = {"<": _COMPARISON, "<=": _COMPARISON, "|": _OR, "&": _AND}
_PRECEDENCE |= {"+": _SUM, "-": _SUM, "*": _PRODUCT, "/": _PRODUCT}


class _Text(NamedTuple):
    code: str
    precedence: int = _ATOM
    # Those of a call.
    arguments: tuple[str, ...] = ()

    def inside(self, precedence: int) -> str:
        return self.code if self.precedence >= precedence else f"({self.code})"


class PythonPrinter:
    """Prints the body of one function. `imports` collects the runtime's names that it uses."""

    def __init__(
        self,
        inputs: Mapping[str, str],
        reserved: frozenset[str] = frozenset(),
        variables: Mapping[Node, str] | None = None,
    ) -> None:
        self.imports: set[str] = set()
        self.statements: list[str] = []
        self._inputs = inputs
        self._taken = {*reserved, *inputs.values()}
        self._variables = variables or {}
        # The nodes whose names say what they are, and so may be quoted in other names.
        self._meaningful: set[Node] = set()
        self._by_role: dict[Node, str] = {}
        self._texts: dict[Node, _Text] = {}

    def results(self, outputs: Sequence[Node], roles: Sequence[str]) -> list[str]:
        """An expression for each output, after adding the statements that those rely on.

        `roles` has a name for each output.
        """
        self._by_role = names_by_role(outputs, roles)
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
            is_shared = uses[node] > 1 and node.args and not _is_trivial(node)
            if node in self._variables or is_shared or len(text.code) > _MAX_STATEMENT:
                self._name(node)
        return [self._texts[node].code for node in outputs]

    def _longest_unnamed(self, node: Node) -> Node | None:
        unnamed = [x for x in node.args if x.args and not self._texts[x].code.isidentifier()]
        return max(unnamed, key=lambda x: len(self._texts[x].code), default=None)

    def _name(self, node: Node) -> None:
        stem = self._stem(node)
        name = next(
            name
            for number in range(1, len(self._taken) + 2)
            if (name := stem if number == 1 else f"{stem}_{number}") not in self._taken
        )
        self._taken.add(name)
        self.statements += _assignment(name, self._texts[node])
        self._texts[node] = _Text(name)

    def _stem(self, node: Node) -> str:
        stem = self._variables.get(node) or suggest_name(node, self._name_of)
        fits = stem and len(stem) + len(self._texts[node].code) <= _MAX_STATEMENT
        if stem and (node in self._variables or fits):
            self._meaningful.add(node)
            return stem
        return self._by_role[node]

    def _name_of(self, node: Node) -> str:
        code = self._texts[node].code
        is_named = node in self._meaningful or node.op is ops.INPUT
        return code if is_named and len(code) <= _MAX_QUOTED_NAME else ""

    def _print(self, node: Node) -> _Text:
        args = [self._texts[arg] for arg in node.args]
        if node.op is ops.INPUT:
            return _Text(self._inputs[node.data])
        if node.op is ops.CONSTANT:
            return self._constant(node.data)
        if node.op is ops.PI:
            return _Text(self._use("pi"))
        if node.op is ops.multiply and node.args[0] is node.args[1]:
            is_name = args[0].code.isidentifier()
            return _Text(args[0].inside(_ATOM) + ("**2" if is_name else " ** 2"), _POWER)
        if node.op.symbol and len(args) == 1:
            return _Text(node.op.symbol + args[0].inside(_UNARY), _UNARY)
        if node.op.symbol:
            sign, precedence = node.op.symbol, _PRECEDENCE[node.op.symbol]
            if precedence == _COMPARISON and node.args[0].op is ops.CONSTANT:
                sign, args = sign.replace("<", ">"), args[::-1]
            # Operators group from the left; floating-point ones must not be regrouped.
            left = args[0].inside(precedence + (precedence == _COMPARISON))
            return _Text(f"{left} {sign} {args[1].inside(precedence + 1)}", precedence)
        codes = [arg.code for arg in args]
        if node.op in (ops.ESTIMATED, ops.TRACKED):
            for kind in (True, False):
                codes.append(f"[{', '.join(self._inputs[x] for x, k in node.data if k is kind)}]")
        if node.op.along and node.data:
            codes.append(f"data={node.data}")
        name = node.data if node.op is ops.CALL else node.op.name
        function = name if name == "abs" else self._use(name)
        return _Text(f"{function}({', '.join(codes)})", arguments=tuple(codes))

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


def _assignment(name: str, text: _Text) -> list[str]:
    """Its lines. A call that is too long for one is laid out as ruff would."""
    line, listed = f"{name} = {text.code}", ", ".join(text.arguments)
    if len(line) <= _MAX_LINE or not text.arguments:
        return [line]
    inner = [listed] if len(listed) + 4 <= _MAX_LINE else [f"{x}," for x in text.arguments]
    return [line.removesuffix(f"{listed})"), *(f"    {x}" for x in inner), ")"]


def describe(node: Node) -> str:
    """One expression for a node, for a message."""
    printer = PythonPrinter({x.data: x.data for x in walk([node]) if x.op is ops.INPUT})
    (result,) = printer.results([node], ["result"])
    return "; ".join([*printer.statements, result])


def _operands(node: Node) -> tuple[Node, ...]:
    """A square mentions its operand once."""
    return node.args[:1] if node.op is ops.multiply and node.args[0] is node.args[1] else node.args


def _is_trivial(node: Node) -> bool:
    return node.op is ops.negative and not node.args[0].args
