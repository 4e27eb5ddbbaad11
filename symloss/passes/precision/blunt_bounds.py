"""Error bounds for float32 inputs that are computed in float64, which has 29 bits to spare."""

from collections.abc import Sequence

from symloss.ir import ops
from symloss.ir.float_types import rounded
from symloss.ir.graph import Node, Type, constant
from symloss.ir.ops import fma
from symloss.passes.precision.error_bounds import ErrorBounds
from symloss.passes.precision.values import Values

# Far below float32's range, and far enough above float64's subnormal numbers, which are slow.
_LEAST_ROUNDING = 2.0**-500


class BluntBounds(ErrorBounds):
    """They hold for a sample where none of the tests in `undecided` does."""

    def __init__(self, outputs: Sequence[Node]) -> None:
        self.undecided: list[Node] = []
        values = Values(outputs, Type.FLOAT64, input_type=Type.FLOAT32)
        super().__init__(outputs, values, sharp=False)

    def rounding(self, node: Node, underflow: Node | None = None) -> Node:
        return fma(self.roundoff, self.size(node), _LEAST_ROUNDING)

    def too_close(self, a: Node, b: Node) -> Node:
        self.undecided.append(super().too_close(a, b))
        return constant(False, Type.BOOL)

    def of_product(self, node: Node, a_error: Node, b_error: Node) -> Node:
        if all(map(_is_float32, node.args)):
            return constant(0, self.type)
        return super().of_product(node, a_error, b_error)


def _is_float32(node: Node) -> bool:
    is_number = node.op is ops.CONSTANT
    return rounded(node.data, Type.FLOAT32) == node.data if is_number else node.op is ops.INPUT
