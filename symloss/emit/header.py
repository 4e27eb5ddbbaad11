"""The docstring of a generated module, which is also its kernel's help."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from typing import Any

import sympy as sp

from symloss.derive.derivation import Derivation
from symloss.runtime.signature import Array, Parameter


class _AsDefined(sp.StrPrinter):
    """Prints row functions under the names that definitions call them by."""

    def _print_Function(self, call: Any) -> str:
        name = type(call).__name__
        name = {"RowSum": "sum", "RowProduct": "prod", "Pick": "pick", "OneHot": "one_hot"}.get(
            name, name
        )
        return f"{name}({self.stringify(call.args, ', ')})"


def module_doc(derivation: Derivation, grades: Mapping[str, str]) -> str:
    definition = derivation.definition
    formula = textwrap.fill(
        f"loss = {_AsDefined().doprint(derivation.loss)}",
        width=92,
        initial_indent=" " * 4,
        subsequent_indent=" " * 11,
        break_long_words=False,
    )
    arguments: list[Array | Parameter] = [
        *definition.signature.arrays,
        *definition.signature.parameters,
    ]
    domains = [f"    {x.name}: {'a row of ' * x.vector}{x.domain.rule}" for x in arguments]
    accuracy = ", ".join(f"{grade} in {dtype}" for dtype, grade in grades.items())
    parts = [definition.doc or f"The loss {definition.name}.", formula, "\n".join(domains)]
    return "\n\n".join([*parts, f"Accuracy: {accuracy}."])
