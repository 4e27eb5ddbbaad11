"""Formulas as plain text, with row functions under the names that definitions call them by."""

from typing import Any

import sympy as sp

from symloss.language.rows import POSITION

_NAMES = {"RowSum": "sum", "RowProduct": "prod", "Pick": "pick", "OneHot": "one_hot"}
_NAMES |= {"RowMax": "max", "Constant": "constant"}


class _AsDefined(sp.StrPrinter):
    def _print_Function(self, call: Any) -> str:
        name = type(call).__name__
        return f"{_NAMES.get(name, name)}({self.stringify(call.args, ', ')})"

    def _print_AtJ(self, element: Any) -> str:
        return "j" if element.args[0] == POSITION else f"{self._print(element.args[0])}[j]"

    def _print_SumOverJ(self, call: Any, name: str = "sum") -> str:
        term, condition = call.args
        where = "" if condition is sp.true else f", where={self._print(condition)}"
        return f"{name}({self._print(term)}, over=j{where})"

    def _print_MaxOverJ(self, call: Any) -> str:
        return self._print_SumOverJ(call, "max")


def as_defined(formula: sp.Basic) -> str:
    return str(_AsDefined().doprint(formula))
