"""Reading a kernel's signature from a Python function's."""

import inspect
import math
import numbers
import traceback
from collections.abc import Callable, Sequence
from typing import Any

from symloss.errors import DefinitionError
from symloss.ir.signature import (
    CALL_OPTIONS,
    IGNORED_LABEL,
    LABEL,
    REDUCTIONS,
    Array,
    Parameter,
    Signature,
)
from symloss.language.domains import contains, read_annotation

MAX_ARGUMENTS = 24


def read_signature(
    function: Callable[..., Any], wrt: str | Sequence[str] | None, reduction: str, likelihood: bool
) -> Signature:
    try:
        declared = inspect.signature(
            function, eval_str=True, locals=_scope(function)
        ).parameters.values()
    except (NameError, AttributeError) as error:
        raise DefinitionError(f"an annotation cannot be read: {error}") from None
    if len(declared) > MAX_ARGUMENTS:
        raise DefinitionError(f"it has {len(declared)} arguments; the limit is {MAX_ARGUMENTS}")
    if not function.__name__.isidentifier():
        raise DefinitionError("a definition needs a name, so write it with `def`")
    if reduction not in REDUCTIONS:
        raise DefinitionError(f"reduction is {reduction!r}, not one of {', '.join(REDUCTIONS)}")
    arguments = [_read_argument(argument) for argument in declared]
    arrays = tuple(argument for argument in arguments if isinstance(argument, Array))
    parameters = tuple(argument for argument in arguments if isinstance(argument, Parameter))
    if not arrays:
        raise DefinitionError("a definition needs at least one positional argument")
    names = (arrays[0].name,) if wrt is None else (wrt,) if isinstance(wrt, str) else tuple(wrt)
    learned = sorted(
        (x for x in parameters if x.name in names), key=lambda x: x.default is not None
    )
    arrays += tuple(Array(x.name, x.domain, x.vector, True, x.default) for x in learned)
    parameters = tuple(x for x in parameters if x not in learned)
    signature = Signature(function.__name__, arrays, parameters, names, reduction, likelihood)
    _require_differentiable(signature)
    _require_rows_where_needed(signature)
    return signature


def _scope(function: Callable[..., Any]) -> dict[str, Any]:
    """The local names where the function is being defined, which postponed annotations may use."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if any(constant is function.__code__ for constant in frame.f_code.co_consts):
            return dict(frame.f_locals)
    return {}


def _read_argument(argument: inspect.Parameter) -> Array | Parameter:
    name = argument.name
    if argument.kind in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD):
        raise DefinitionError(f"`{argument}` hides the arguments; name each one")
    if name in CALL_OPTIONS:
        raise DefinitionError(f"`{name}` is an option of every kernel; rename the argument")
    domain, vector = read_annotation(argument.annotation)
    if domain is None:
        raise DefinitionError(
            f"`{name}` needs a domain as its annotation, such as sl.Real, sl.Probability or "
            "sl.Vector[sl.Real]"
        )
    default = None if argument.default is argument.empty else argument.default
    if domain == LABEL and (vector or argument.kind is argument.KEYWORD_ONLY):
        raise DefinitionError(f"`{name}`: a Label is a positional argument with one value a sample")
    if argument.kind is not argument.KEYWORD_ONLY:
        if argument.default is not argument.empty or domain == IGNORED_LABEL:
            raise DefinitionError(f"`{name}` looks like a parameter; put it after a `*`")
        return Array(name, domain, vector)
    if default is None:
        return Parameter(name, domain, None, vector)
    if not (isinstance(default, numbers.Real) and math.isfinite(default)):
        raise DefinitionError(f"the default of `{name}` is {default!r}, not a finite number")
    number = float(default)
    if not contains(domain, number):
        raise DefinitionError(f"`{name}` takes {domain.rule}, but its default is {default}")
    return Parameter(name, domain, int(number) if domain.whole else number, vector)


def _require_differentiable(signature: Signature) -> None:
    arrays = {array.name: array for array in signature.arrays}
    if not signature.wrt or len(set(signature.wrt)) < len(signature.wrt):
        raise DefinitionError("wrt must name at least one argument, and each only once")
    for name in signature.wrt:
        if name not in arrays:
            known = ", ".join(x.name for x in signature.inputs)
            raise DefinitionError(f"wrt names {name!r}, which is not one of {known}")
        if arrays[name].domain.whole:
            raise DefinitionError(
                f"`{name}` takes {arrays[name].domain.rule}, so it has no derivative; "
                "put the prediction first or name it with wrt="
            )


def _require_rows_where_needed(signature: Signature) -> None:
    labels = [array for array in signature.arrays if array.domain == LABEL]
    for name in [x.name for x in labels] + [x.name for x in signature.parameters if x.vector]:
        if not signature.has_rows:
            raise DefinitionError(
                f"`{name}` refers to columns, but no positional argument is a Vector; "
                "a whole number that indexes nothing is an sl.Count"
            )
    ignored = [p for p in signature.parameters if p.domain == IGNORED_LABEL]
    if ignored and (len(ignored), len(labels)) != (1, 1):
        raise DefinitionError("an IgnoredLabel goes with exactly one Label argument")
