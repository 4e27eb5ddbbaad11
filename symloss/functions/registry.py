"""What makes a mathematical function: its floating-point body, its slopes and its exact value."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from symloss.ir import ops
from symloss.ir.graph import Node, Operand, Type, constant

FUNCTIONS: dict[str, Function] = {}


@dataclass(frozen=True, eq=False)
class Function:
    """Called on real nodes it makes a `call` node; on floating-point nodes it inlines its body."""

    name: str
    # Branch-free machine operations, for float32, float64 and double-double alike.
    body: Callable[..., Node]
    # The partial derivatives, as formulas. SymPy differentiates with these too, so they may use
    # only functions and the operations of `derive.primitives._OPERATORS`.
    slopes: Callable[..., Sequence[Operand]]
    # The value for Arb balls, without cancellation, so that extreme arguments resolve.
    exact: Callable[..., Any]
    # The body's measured error, in units of eps * (|f| + sum |x df/dx|) where `conditioned`,
    # else of eps * |f|.
    error: float
    conditioned: bool
    # The body has no error at 0, where models start, although its value there is not 0.
    exact_at_zero: bool = False
    # For a body that cannot keep `error` everywhere: a bound on its further absolute error, from
    # the same operands. An output that calls such a function always runs in twice the precision.
    shortfall: Callable[..., Node] | None = None

    def __call__(self, *operands: Operand) -> Node:
        type = next((x.type for x in operands if isinstance(x, Node)), Type.REAL)
        if type is Type.REAL:
            return ops.CALL(*operands, data=self.name)
        return _inlined(self, *(x if isinstance(x, Node) else constant(x, type) for x in operands))


@functools.lru_cache(maxsize=1024)
def _inlined(function: Function, *args: Node) -> Node:
    """A build lowers the same calls again and again."""
    return function.body(*args)


def function(
    *,
    slopes: Callable[..., Sequence[Operand]],
    exact: Callable[..., Any],
    error: float,
    conditioned: bool = False,
    exact_at_zero: bool = False,
) -> Callable[[Callable[..., Node]], Function]:
    def register(body: Callable[..., Node]) -> Function:
        name = body.__name__
        FUNCTIONS[name] = Function(name, body, slopes, exact, error, conditioned, exact_at_zero)
        return FUNCTIONS[name]

    return register
