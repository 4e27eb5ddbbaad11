"""A definition that is called on formulas, inside another definition."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import sympy as sp

from symloss.errors import DefinitionError
from symloss.ir.signature import IGNORED_LABEL, LABEL
from symloss.language.definition import Definition
from symloss.language.rows import RealFunction, is_vector


class Dropped(RealFunction):
    """What an inner likelihood drops as constant. In the outer definition it may vary."""


def applied(
    definition: Definition,
    function: Callable[..., Any],
    loss: sp.Expr,
    arrays: Sequence[Any],
    keywords: Mapping[str, Any],
) -> sp.Expr:
    """`loss`, a formula of the definition's own arguments, at the given ones."""
    name, signature = definition.name, definition.signature
    try:
        bound = inspect.signature(function).bind(*arrays, **keywords)
    except TypeError as error:
        cause = f"inside a definition, {name} takes its own arguments alone: {error}"
        raise DefinitionError(cause) from None
    bound.apply_defaults()
    for parameter in signature.parameters:
        if parameter.domain == IGNORED_LABEL and bound.arguments[parameter.name] is not None:
            raise DefinitionError(
                f"`{parameter.name}` leaves out whole samples, so declare it in the outer "
                f"definition and do not pass it to {name}"
            )
    values = {}
    for argument in signature.inputs:
        given = bound.arguments[argument.name]
        if not isinstance(given, sp.Expr | int | float):
            raise DefinitionError(f"`{argument.name}` of {name} takes a formula, not {given!r}")
        value = values[definition.symbols[argument.name]] = sp.sympify(given)
        if signature.has_rows and not argument.vector and is_vector(value):
            raise DefinitionError(f"`{argument.name}` of {name} takes one number, not a vector")
        if argument.vector and argument.name in signature.wrt and not is_vector(value):
            raise DefinitionError(f"`{argument.name}` of {name} takes a vector, not `{value}`")
        if argument.domain == LABEL and not value.is_integer:
            raise DefinitionError(f"`{argument.name}` of {name} takes an sl.Label, not `{value}`")
    return loss.xreplace(values)


def with_needed_constants(formula: Any, wrt: Collection[sp.Symbol]) -> Any:
    """Bring back those dropped terms that depend on what the outer definition differentiates."""

    def needed(terms: sp.Expr) -> sp.Expr:
        return sp.Add(*(term for term in sp.Add.make_args(terms) if term.has(*wrt)))

    return formula.replace(Dropped, needed) if formula.has(Dropped) else formula
