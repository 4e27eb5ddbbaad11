"""The docstring of a generated module, which is also its kernel's help."""

import textwrap
from collections.abc import Mapping

from symloss.derive.derivation import Derivation
from symloss.ir.signature import Array, Parameter
from symloss.language.printing import as_defined


def module_doc(derivation: Derivation, grades: Mapping[str, str]) -> str:
    definition = derivation.definition
    formula = textwrap.fill(
        f"loss = {as_defined(derivation.loss)}",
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
    domains += [f"    requires {as_defined(relation)}" for relation in definition.requires]
    accuracy = ", ".join(f"{grade} in {dtype}" for dtype, grade in grades.items())
    parts = [definition.doc or f"The loss {definition.name}.", formula, "\n".join(domains)]
    return "\n\n".join([*parts, f"Accuracy: {accuracy}."])
