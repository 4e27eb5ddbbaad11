"""The five methods of a kernel, and what each returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from symloss.ir.formula import directions
from symloss.ir.signature import Array, Signature


@dataclass(frozen=True)
class Method:
    name: str
    summary: str
    has_value: bool
    # Outputs of a `Formula`, in the order in which they are returned.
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
