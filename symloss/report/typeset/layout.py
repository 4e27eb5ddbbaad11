"""Equations that fit a page: repeated and long parts get letters, and long sums get more lines."""

from __future__ import annotations

import collections
from collections.abc import Iterator
from typing import Any

import sympy as sp

from symloss.derive.kinks import Where
from symloss.derive.rows import Others
from symloss.language.rows import RowFunction
from symloss.report.analysis.forms import Diagonal, Outer
from symloss.report.document import Display, Equation
from symloss.report.typeset.math import EMPTY, EQUALS, Math
from symloss.report.typeset.notation import Notation
from symloss.report.typeset.printer import Place, Printer

# In ems: what a right side may take of a line, and the length from which repeats get letters.
LINE = 33.0
_COMFORTABLE = 26.0
_WORTH_A_LETTER = 7.0
_INDENT = Math(r"\quad {}", "  ", 1)
_CASES = Where | sp.Piecewise

Left = Math | sp.Expr


class Layout:
    """Typesets the formulas of one loss. A shorthand is defined once in each section."""

    def __init__(self, notation: Notation) -> None:
        self.notation = notation
        self.printer = Printer(notation)
        # For inline mathematics, which has no room to define shorthands.
        self.inline = Printer(notation)

    def new_section(self) -> None:
        self.printer = Printer(self.notation)

    def display(self, *equations: tuple[Left, sp.Expr], at: Place = Place()) -> Display:
        known = set(self.printer.named)
        roots = [x for pair in equations for x in pair if not isinstance(x, Math)]
        self._name_parts(roots, at)
        for left, _ in equations:
            if not isinstance(left, Math):
                self._shrink(left, LINE / 2.5, at)
        lines = [
            Equation(x if isinstance(x, Math) else self.printer(x, at), self._lines(right, at))
            for x, right in equations
        ]
        new = [x for x in self._inside_out(roots, known) if x in self.printer.named]
        for node in new:
            lines.append(Equation(self.printer.letter(node), self._lines(node, Place()), True))
        return Display(lines)

    def _name_parts(self, roots: list[sp.Expr], at: Place) -> None:
        printer = self.printer
        nodes = list(self._inside_out(roots, printer.named))
        uses = collections.Counter(x for node in nodes for x in self._parts(node))
        # A tree can be far larger than its distinct nodes, so it is only printed if it is small.
        crowded = len(nodes) > 40 or any(printer(x, at).width > _COMFORTABLE for x in roots)
        for node in nodes:
            for part in self._parts(node):
                if isinstance(part, _CASES) and not isinstance(node, _CASES):
                    self._name(part)
            if not node.is_Add:
                self._shrink(node, LINE - 3, at)
            repeats = uses[node] - 1 + (uses[-node] if node.is_Add else 0)
            if crowded and repeats and node not in roots and not isinstance(node, Others):
                width = printer(node).width
                if width >= 2.4 and repeats * width >= _WORTH_A_LETTER and self._is_unit(node):
                    self._name(node)

    def _shrink(self, node: sp.Basic, room: float, at: Place) -> None:
        """Name the widest parts until the rest fits."""
        for part in sorted(self._parts(node), key=lambda x: -self.printer(x).width):
            if self.printer.in_full(node, at).width <= room:
                return
            if self.printer(part).width > 3:
                self._name(part)

    def _name(self, node: sp.Basic) -> None:
        printer = self.printer
        if not (printer.is_letter(node) or (node.is_Add and printer.is_letter(-node))):
            self.notation.abbreviate(node)
            printer.named.add(node)

    def _is_unit(self, node: Any) -> bool:
        """Whether the printer keeps it in one piece, so that its letter would be seen."""
        reciprocal = node.is_Pow and node.exp.is_negative
        is_notation = (
            isinstance(node, RowFunction | Diagonal | Outer) and self.printer(node).width < 5
        )
        return not (
            reciprocal or is_notation or node.could_extract_minus_sign() and not node.is_Add
        )

    def _parts(self, node: Any) -> Iterator[sp.Expr]:
        """The largest expressions inside a node, conditions looked through."""
        for arg in node.args:
            if not isinstance(arg, sp.Expr) or (node.is_Mul and arg.is_Pow and arg.exp.is_negative):
                yield from self._parts(arg)
            elif arg.args:
                yield arg

    def _inside_out(self, roots: list[sp.Expr], leaves: set[sp.Basic]) -> Iterator[sp.Expr]:
        seen = set(leaves) | (self.notation.letters.keys() - self.notation.shorthands)

        def visit(node: sp.Expr) -> Iterator[sp.Expr]:
            if node not in seen and not (node.is_Add and -node in leaves):
                seen.add(node)
                for part in self._parts(node):
                    yield from visit(part)
                yield node

        for root in roots:
            yield from visit(root)

    def _lines(self, node: sp.Expr, at: Place) -> list[Math]:
        printer = self.printer
        plain_letter = printer.is_letter(node) and node not in printer.named
        whole = printer(node, at) if plain_letter else printer.in_full(node, at)
        if whole.width <= LINE or not node.is_Add:
            return [EQUALS + whole]
        lines = [EQUALS + EMPTY]
        for count, term in enumerate(printer.terms(node, at)):
            if count and lines[-1].width + term.width > LINE:
                lines.append(_INDENT)
            lines[-1] += term
        return lines
