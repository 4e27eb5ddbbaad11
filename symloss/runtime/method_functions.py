"""A method as a Python function with the loss's own argument names."""

import keyword
from collections.abc import Callable
from typing import Any

from symloss.errors import DefinitionError
from symloss.ir.methods import Method
from symloss.ir.signature import CALL_OPTIONS, IGNORED_LABEL, Signature

# A call whose arguments have the layout of an earlier one goes straight to that one's plan.
_TEMPLATE = """\
def {method}(
    {self}, {arrays}, *,
    {keywords}reduction=None, sample_weight=None, out=None, n_threads=None{groups}
):
    if {is_reshaped}:
        return {route}.reshaped({ids}, {arguments}, reduction, sample_weight, n_threads, out)
    try:
        return {route}.dispatch(
            {route}.plans, {route}.prepare, {arguments}, reduction, sample_weight, n_threads, out
        )
    except {route}.NeedsFloat64:
        pass
    return {route}.in_float64({arguments}, reduction, sample_weight, n_threads, out)
"""


def synthesise(method: Method, signature: Signature, route: Any) -> Callable[..., Any]:
    """The method as a function. It passes `route` its arguments in the order of a `Call`."""
    arrays = [array.name for array in signature.arrays]
    parameters = [parameter.name for parameter in signature.parameters]
    for name in (*arrays, *parameters):
        if not name.isidentifier() or keyword.iskeyword(name) or name in CALL_OPTIONS:
            raise DefinitionError(f"an argument of a loss cannot be called {name!r}")
    # Names that start with this are longer than any of the user's.
    hidden = "_" * max(map(len, (*arrays, *parameters)))
    vector = ["vector"] * method.takes_vector
    parts = [f"*{hidden}route.split(vector)" if len(signature.wrt) > 1 else x for x in vector]
    ids = "groups" if signature.takes_groups else "None"
    has_learned_vector = any(x.learned and x.vector for x in signature.arrays)
    source = _TEMPLATE.format(
        groups=", groups=None" * signature.takes_groups,
        ids=ids,
        is_reshaped=has_learned_vector or (signature.takes_groups and "groups is not None"),
        method=method.name,
        self=f"{hidden}self" if "self" in (*arrays, *parameters) else "self",
        arrays=", ".join(arrays),
        keywords="".join(f"{name}, " for name in (*vector, *parameters)),
        arguments=", ".join((*arrays, *parts, *parameters)),
        route=f"{hidden}route",
    )
    namespace = {f"{hidden}route": route, "__name__": __name__}
    exec(source, namespace)
    function = namespace[method.name]
    function.__kwdefaults__["reduction"] = signature.reduction
    function.__defaults__ = tuple(x.default for x in signature.arrays if x.default is not None)
    for parameter in signature.parameters:
        if parameter.default is not None or parameter.domain == IGNORED_LABEL:
            default = None if parameter.vector else parameter.default
            function.__kwdefaults__[parameter.name] = default
    function.__qualname__ = f"{signature.name}.{method.name}"
    return function
