"""The five methods of a kernel: what each returns, and its function with the loss's own names."""

import keyword
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from symloss.errors import DefinitionError
from symloss.runtime.formula import directions
from symloss.runtime.signature import CALL_OPTIONS, IGNORED_LABEL, Array, Signature


@dataclass(frozen=True)
class Method:
    name: str
    summary: str
    has_value: bool
    # Fields of `Formula`, in the order in which they are returned.
    derivatives: tuple[str, ...]

    @property
    def outputs(self) -> tuple[str, ...]:
        return ("value",) * self.has_value + self.derivatives

    @property
    def takes_vector(self) -> bool:
        return "hessian_product" in self.derivatives

    def arrays(self, signature: Signature) -> tuple[Array, ...]:
        """The loss's arrays, then the parts of `vector`."""
        return (*signature.arrays, *(directions(signature) if self.takes_vector else ()))

    def differentiated(self, signature: Signature) -> list[Array]:
        """For each array of derivatives that the method returns, the input it is shaped like."""
        by_name = {array.name: array for array in signature.arrays}
        return [by_name[name] for _ in self.derivatives for name in signature.wrt]

    def pack(self, results: Sequence[Any], wrt: int) -> Any:
        """The value and the derivatives, given in one flat sequence, as the method returns them."""
        if wrt == 1 or not self.derivatives:
            return results[0] if len(results) == 1 else tuple(results)
        if len(results) == wrt:
            return tuple(results)
        return results[0] if self.has_value else tuple(results[:wrt]), tuple(results[-wrt:])


METHODS = {
    method.name: method
    for method in (
        Method("value", "The loss.", True, ()),
        Method("grad", "The gradient of the loss.", False, ("gradient",)),
        Method("value_and_grad", "The loss and its gradient, in one pass.", True, ("gradient",)),
        Method(
            "grad_hess",
            "The gradient and the diagonal of the Hessian.",
            False,
            ("gradient", "hessian_diagonal"),
        ),
        Method("hvp", "The product of the Hessian and `vector`.", False, ("hessian_product",)),
    )
}

# A call whose arguments have the layout of an earlier one goes straight to that one's plan.
_TEMPLATE = """\
def {method}(
    {self}, {arrays}, *, {keywords}reduction=None, sample_weight=None, out=None, n_threads=None
):
    try:
        return {route}.dispatch(
            {route}.plans, {route}.prepare, {arguments}, reduction, sample_weight, n_threads, out
        )
    except {route}.NeedsFloat64:
        pass
    return {route}.in_float64({arguments}, reduction, sample_weight, n_threads, out)
"""


def synthesise(method: Method, signature: Signature, route: Any) -> Callable[..., Any]:
    """The method as a function. It passes `route` its arguments in the order of `intake.Call`."""
    arrays = [array.name for array in signature.arrays]
    parameters = [parameter.name for parameter in signature.parameters]
    for name in (*arrays, *parameters):
        if not name.isidentifier() or keyword.iskeyword(name) or name in CALL_OPTIONS:
            raise DefinitionError(f"an argument of a loss cannot be called {name!r}")
    # Names that start with this are longer than any of the user's.
    hidden = "_" * max(map(len, (*arrays, *parameters)))
    vector = ["vector"] * method.takes_vector
    parts = [f"*{hidden}route.split(vector)" if len(signature.wrt) > 1 else x for x in vector]
    source = _TEMPLATE.format(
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
    for parameter in signature.parameters:
        if parameter.default is not None or parameter.domain == IGNORED_LABEL:
            default = None if parameter.vector else parameter.default
            function.__kwdefaults__[parameter.name] = default
    function.__qualname__ = f"{signature.name}.{method.name}"
    return function
