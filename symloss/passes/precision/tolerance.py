"""The absolute error that an output may have where it cancels to nothing, as at an optimum.

A result of 0 has no leading digits to keep, so twice the precision could never certify it. But it
is as good as exact for inputs that are off in their last bits, and the loss's own derivatives say
by how much those would move it. In a tail they vanish, and with them this tolerance.
"""

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import NamedTuple

from symloss.ir import ops
from symloss.ir.float_types import FORMATS, WIDER
from symloss.ir.formula import Formula, directions, input_node
from symloss.ir.graph import Node, Type, Varies, constant, substitute, walk
from symloss.ir.guarding import unguarded
from symloss.ir.ops import equal, minimum, row_max, row_sum, where
from symloss.passes.precision.term_sizes import term_sizes

# The floor, in units of the wider type's eps. Error bounds run to thousands of those.
_FLOOR = 2**18
# Large inputs or slopes raise it, up to so many times.
_MOST_FLOORS = 2**10
# A value has a floor where its predictions are all 0, or its squared gradient is below this
# multiple of its curvature.
_NEAR_OPTIMUM = Fraction(1, 2**8)
# The inputs' rounding that counts, in eps. Derivatives are evaluated in float64 with no error
# bound, so for float64 it is little enough that their own noise excuses nothing.
_MOVED = {Type.FLOAT32: Fraction(4), Type.FLOAT64: Fraction(1, 2**20)}
_LARGEST = Fraction(FORMATS[Type.FLOAT64].largest)
# Up to here the square of an exponential, and the sixth power of a norm, is a normal float64.
_LARGEST_EXPONENT = 354
_SMALLEST_NORM = Fraction(1, 2**170)
# Beyond this norm, the rounding of x² times the curvature would pass for a floor.
_LARGEST_NORM = Fraction(2**30)
# Two values of these functions are equal only if their arguments are, short of an underflow.
_UNSATURATED = ("exp", "log")


class Tolerance(NamedTuple):
    """What is allowed beside an output's relative error."""

    # The effect of rounding the inputs.
    moved: Node
    # What stays where the inputs are 0, as logits are at the start. It never varies by column.
    floor: Node
    # The formula has no third derivatives, so a second one is differentiated in these inputs, and
    # this multiple of the effect is allowed too.
    inputs: tuple[str, ...] = ()
    per_effect: float = 0


def tolerances(formula: Formula, name: str, type: Type) -> list[Tolerance]:
    """One for each node of the output."""
    signature, parts = formula.signature, _Parts(formula)
    eps = Fraction(FORMATS[type].eps)
    if name == "value":
        first = parts.total(
            _scaled(abs(g), x) for x, g in zip(parts.wrt, parts.gradient, strict=True)
        )
        moved = [first * (_MOVED[type] * eps) + parts.second_order * (16 * eps) ** 2]
    elif name == "hessian_diagonal":
        moved = [constant(0)] * len(parts.wrt)
    else:
        along = parts.wrt if name == "gradient" else parts.vector
        effects = (_sum(_scaled(h, along[j]) for j, h in row.items()) for row in parts.hessian)
        moved = [effect * (_MOVED[type] * eps) for effect in effects]

    pairs = zip(moved, term_sizes(formula.outputs[name]), strict=True)
    moved = [effect + terms * (4 * eps) for effect, terms in pairs]
    if name == "value" or signature.has_rows:
        # An element's derivative also moves with the rest of its row.
        curvature = minimum(1, parts.total(parts.diagonal))
        share = curvature + minimum(_MOST_FLOORS, parts.second_order)
        if name == "value":
            steepness = parts.total(g * g for g in parts.gradient)
            at_start = equal(parts.total(map(abs, parts.wrt)), 0)
            share = where((steepness <= _NEAR_OPTIMUM * curvature) | at_start, share, 0)
        shares = [share] * len(moved)
    else:
        shares = [minimum(_MOST_FLOORS, _sum(row.values())) for row in parts.hessian]
    # With nothing to match, a function of one number is held to every digit.
    is_matched = len(signature.arrays) > 1 or signature.has_rows
    floor = _FLOOR * Fraction(FORMATS[WIDER[type]].eps) * is_matched
    floors = ((share + where(parts.at_tie, 1, 0)) * floor for share in shares)
    inputs = signature.wrt if name.startswith("hessian") and not signature.has_rows else ()
    per_effect = float(_MOVED[type] * eps)
    tolerance = list(zip(moved, floors, strict=True))
    is_lost = _leaves_the_range([x for pair in tolerance for x in pair])
    return [
        Tolerance(where(is_lost, 0, a), where(is_lost, 0, b), inputs, per_effect)
        for a, b in tolerance
    ]


def _leaves_the_range(nodes: Sequence[Node]) -> Node:
    """Whether an exponential or a norm is so extreme that even float64's derivatives are garbage.

    A row's elements are left out: a softmax is right although some of them underflow.
    """
    tests = []
    for node in (x for x in walk(nodes) if x.varies == Varies.BY_SAMPLE):
        if node.op is ops.CALL and node.data == "exp":
            size = abs(node.args[0])
            tests.append((size > _LARGEST_EXPONENT) & (size < math.inf))
        elif node.op is ops.sqrt:
            tests.append((node > _LARGEST_NORM) | ((node > 0) & (node < _SMALLEST_NORM)))
    return functools.reduce(operator.or_, tests, constant(False, Type.BOOL))


class _Parts:
    def __init__(self, formula: Formula) -> None:
        signature = formula.signature
        arrays = {array.name: array for array in signature.arrays}
        self._arrays = [arrays[name] for name in signature.wrt]
        self.wrt = list(map(input_node, self._arrays))
        self.vector = list(map(input_node, directions(signature)))
        self._value, *self.gradient = unguarded([formula.value, *formula.gradient])
        self.diagonal = list(map(abs, unguarded(formula.outputs["hessian_diagonal"])))
        self._products = unguarded(formula.outputs["hessian_product"])
        self._has_rows = signature.has_rows

    @property
    def hessian(self) -> list[dict[int, Node]]:
        """The sizes of each row's entries, by column. Of vectors, only the diagonal is at hand."""
        rows = [{i: entry} for i, entry in enumerate(self.diagonal)]
        for j, part in enumerate(() if self._has_rows else self.vector):
            column = substitute(self._products, {x: constant(int(x is part)) for x in self.vector})
            for row, entry in zip(rows, column, strict=True):
                row.setdefault(j, abs(entry))
        return rows

    @property
    def second_order(self) -> Node:
        pairs = zip(self.wrt, self.diagonal, strict=True)
        return self.total(_scaled(h, x) * _size(x) for x, h in pairs)

    def total(self, terms: Iterable[Node]) -> Node:
        """The sum of one term for each differentiated array, over all its elements."""
        pairs = zip(self._arrays, terms, strict=True)
        return _sum(row_sum(x) if array.vector else x for array, x in pairs)

    @property
    def at_tie(self) -> Node:
        """Whether a prediction meets the data at a kink, where the slopes of both sides cancel."""
        ties = [constant(False, Type.BOOL)]
        for node in (x for x in walk([self._value]) if Varies.BY_J not in x.varies):
            if node.op in (ops.minimum, ops.maximum) and all(map(_can_tie, node.args)):
                tie = equal(*node.args)
                is_row = Varies.BY_COLUMN in tie.varies
                ties.append(row_max(where(tie, 1, 0)) > 0 if is_row else tie)
        return functools.reduce(operator.or_, ties)


def _sum(terms: Iterable[Node]) -> Node:
    return sum(terms, constant(0))


def _size(x: Node) -> Node:
    """Finite, so that a masked logit adds nothing."""
    return minimum(abs(x), _LARGEST)


def _scaled(slope: Node, x: Node) -> Node:
    return slope * _size(x)


def _can_tie(side: Node) -> bool:
    calls = (x.data for x in walk([side]) if x.op is ops.CALL)
    return Varies.BY_SAMPLE in side.varies and all(name in _UNSATURATED for name in calls)
