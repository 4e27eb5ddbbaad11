"""Equations that fit a page: repeated and long parts get letters, and long sums get more lines."""

import collections
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import sympy as sp

from symloss.derive.kinks import Where
from symloss.language.pairs import AtJ, reads_j
from symloss.report.analysis.forms import Diagonal, Outer, Slope
from symloss.report.document import Display, Equation
from symloss.report.typeset.arithmetic import Place, as_vector, is_squared_norm
from symloss.report.typeset.math import EMPTY, EQUALS, Math
from symloss.report.typeset.notation import Notation
from symloss.report.typeset.printer import MathPrinter

# In ems: what a right side may take of a line, what is too short for a letter, and the saving
# that is worth one.
LINE = 33.0
_PART = LINE - 3
_SHORT = 3.6
_WORTH_A_LETTER = 7.0
_INDENT = Math(r"\quad {}", "  ", 1)
_CASES = Where | sp.Piecewise

Line = tuple[Math | sp.Expr, sp.Expr]


class Layout:
    """Typesets the formulas of one loss. A shorthand is defined once in each section."""

    def __init__(self, notation: Notation) -> None:
        self.notation = notation
        self.new_section()
        # For inline mathematics, which has no room to define shorthands.
        self.inline = MathPrinter(notation)

    def new_section(self) -> None:
        self.printer = MathPrinter(self.notation)
        self._order: list[sp.Basic] = []
        self._defined: set[sp.Basic] = set()

    def display(self, *stated: Line, where: Sequence[Line] = ()) -> Display:
        printer = self.printer
        equations = tuple((left, _into_cases(right)) for left, right in (*stated, *where))
        roots = [x for pair in equations for x in pair if not isinstance(x, Math)]
        self._name_parts(roots)
        for left, _ in equations:
            if not isinstance(left, Math):
                self._shrink(left, LINE / 2)
        earlier, printer.used = printer.used, set()
        lines = [
            Equation(x if isinstance(x, Math) else printer(x), self._lines(right), n >= len(stated))
            for n, (x, right) in enumerate(equations)
        ]
        # Only printing tells which shorthands are seen.
        definitions: dict[sp.Basic, list[Math]] = {}
        while new := [x for x in self._order if x in printer.used and x not in self._defined]:
            self._defined.update(new)
            definitions |= {x: self._lines(x) for x in new}
        lines += (
            Equation(printer.letter(x), definitions[x], True)
            for x in self._order
            if x in definitions
        )
        printer.used |= earlier
        return Display(list(_run_in(lines)))

    def _name_parts(self, roots: list[sp.Expr]) -> None:
        printer = self.printer
        nodes = list(self._inside_out(roots))
        uses = collections.Counter(x for node in nodes for x in self._parts(node))
        # A tree can be far larger than its distinct nodes, so it is only printed if it is small.
        crowded = len(nodes) > 50 or any(printer(x).width > _PART for x in roots)
        for node in nodes:
            for part in self._parts(node):
                if isinstance(part, _CASES) and (uses[part] > 1 or not isinstance(node, _CASES)):
                    self._name(part)
            if not node.is_Add:
                self._shrink(node, _PART)
            repeats = uses[node] - 1 + (uses[-node] if node.is_Add else 0)
            if repeats > 0 and node not in roots and _is_unit(node):
                width = printer(node).width
                if width >= _SHORT and repeats * width >= (
                    _WORTH_A_LETTER if crowded else LINE / 2
                ):
                    self._name(node)

    def _shrink(self, node: sp.Basic, room: float) -> None:
        """Name the widest parts until the rest fits."""
        for part in sorted(self._parts(node), key=lambda x: -self.printer(x).width):
            if self.printer.in_full(node).width <= room:
                return
            if self.printer(part).width > 3:
                self._name(part)

    def _name(self, node: sp.Basic) -> None:
        printer = self.printer
        node = as_vector(-node if node.is_Add and printer.is_negative(node) else node)
        if not (printer.is_letter(node) or (node.is_Add and printer.is_letter(-node))):
            self.notation.abbreviate(node)
            printer.named.add(node)
            self._order.append(node)

    def _parts(self, node: Any) -> Iterator[sp.Expr]:
        """The largest expressions inside a node, conditions looked through."""
        for arg in node.args:
            is_divisor = node.is_Mul and arg.is_Pow and arg.exp.is_negative
            if not isinstance(arg, sp.Expr) or is_divisor or isinstance(arg, AtJ):
                yield from self._parts(arg)
            elif arg.args and not isinstance(arg, Slope):
                yield arg

    def _inside_out(self, roots: list[sp.Expr]) -> Iterator[sp.Expr]:
        leaves = self.printer.named
        seen = leaves | (self.notation.letters.keys() - self.notation.shorthands)

        def visit(node: sp.Expr) -> Iterator[sp.Expr]:
            if node not in seen and not (node.is_Add and -node in leaves):
                seen.add(node)
                for part in self._parts(node):
                    yield from visit(part)
                yield node

        for root in roots:
            yield from visit(root)

    def _lines(self, node: sp.Expr) -> list[Math]:
        printer = self.printer
        is_letter = printer.is_letter(node) and node not in printer.named
        # In the formula of a pair, j is taken.
        at = Place(depth=int(reads_j(node)))
        whole = printer(node, at) if is_letter else printer.in_full(node, at)
        if whole.width <= LINE or not node.is_Add:
            return [EQUALS + whole]
        parts = printer.terms(node, at)
        lines = [EQUALS + parts[0]]
        for part in parts[1:]:
            if lines[-1].width + part.width > LINE:
                lines.append(_INDENT)
            lines[-1] += part
        return lines


def _run_in(equations: list[Equation]) -> Iterator[Equation]:
    """With each further form of a right side on the line of the one before, if there is room."""
    held, *rest = equations
    for equation in rest:
        line = held.right[-1] + equation.right[0]
        if equation.left == EMPTY and line.width <= _PART and "\n" not in line.text:
            held = replace(held, right=[*held.right[:-1], line, *equation.right[1:]])
        else:
            yield held
            held = equation
    yield held


def _into_cases(node: sp.Expr) -> sp.Expr:
    """A number times cases, as cases."""
    scale, cases = node.as_coeff_Mul()
    if scale == 1 or not isinstance(cases, Where):
        return node
    return Where(cases.args[0], *(_into_cases(scale * x) for x in cases.args[1:]))


def _is_unit(node: sp.Expr) -> bool:
    """Whether a reader would take it as one thing that deserves a letter."""
    is_signed = node.could_extract_minus_sign() and not node.is_Add
    is_reciprocal = node.is_Pow and node.exp.is_negative
    return not (is_signed or is_reciprocal or is_squared_norm(node) or node.has(Diagonal, Outer))
