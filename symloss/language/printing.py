"""Formulas as plain text, with row functions under the names that definitions call them by."""

from typing import Any

import sympy as sp

_NAMES = {"RowSum": "sum", "RowProduct": "prod", "Pick": "pick", "OneHot": "one_hot"}


class _AsDefined(sp.StrPrinter):
    def _print_Function(self, call: Any) -> str:
        name = type(call).__name__
        return f"{_NAMES.get(name, name)}({self.stringify(call.args, ', ')})"


def as_defined(formula: sp.Basic) -> str:
    return str(_AsDefined().doprint(formula))
