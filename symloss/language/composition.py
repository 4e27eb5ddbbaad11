"""A definition that is called on formulas, inside another definition."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import sympy as sp

from symloss.errors import DefinitionError
from symloss.ir.signature import (
    IGNORED_LABEL,
    LABEL,
    PROBABILITY,
    Array,
    Domain,
    Parameter,
    Signature,
)
from symloss.language.definition import Definition
from symloss.language.domains import contains
from symloss.language.rows import Indexed, RealFunction, is_vector
from symloss.language.symbolic_call import DOMAINS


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
        if wanted := _misfit(value, argument, signature):
            raise DefinitionError(f"`{argument.name}` of {name} takes {wanted}")
    return loss.xreplace(values)


def _misfit(value: sp.Expr, argument: Array | Parameter, signature: Signature) -> str | None:
    """What the argument takes, if `value` is plainly something else."""
    if signature.has_rows and value.has(Indexed):
        return "no element at an sl.Index, since it reads whole rows. Write its formula out"
    if signature.has_rows and not argument.vector and is_vector(value):
        return "one number, not a vector"
    if argument.vector and argument.name in signature.wrt and not is_vector(value):
        return f"a vector, not `{value}`"
    if argument.domain == LABEL and not value.is_integer:
        return f"an sl.Label, not `{value}`"
    if value.is_comparable and not contains(argument.domain, float(value)):
        return f"{argument.domain.rule}, not {float(value):g}"
    outer = DOMAINS.get({}).get(value)
    if outer and _clashes(outer, argument.domain):
        return f"{argument.domain.rule}, but `{value}` is declared as {outer.rule}"
    return None


def _clashes(outer: Domain, inner: Domain) -> bool:
    """A wider domain is no clash, since the call may stand in one case of a `Piecewise`."""
    if outer.two_valued:
        return not (contains(inner, outer.low) and contains(inner, outer.high))
    is_soft_label = inner.two_valued and outer == PROBABILITY
    return is_soft_label or outer.low >= inner.high or outer.high <= inner.low


def with_needed_constants(formula: Any, wrt: Collection[sp.Symbol]) -> Any:
    """Bring back those dropped terms that depend on what the outer definition differentiates."""

    def needed(terms: sp.Expr) -> sp.Expr:
        return sp.Add(*(term for term in sp.Add.make_args(terms) if term.has(*wrt)))

    return formula.replace(Dropped, needed) if formula.has(Dropped) else formula
