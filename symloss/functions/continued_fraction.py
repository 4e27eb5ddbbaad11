"""Continued fractions of a fixed depth, with their partial derivatives and a bound on their error.

A fraction is s₂, where s_k = p_k / (q_k + s_{k+1}). Graphs have no loops, so the depth cannot
follow the arguments. What the last level leaves out is bounded instead, and stated as the
function's `shortfall`, which sends the samples that need more levels on to Arb.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from symloss.functions.registry import FUNCTIONS, Function
from symloss.functions.taylor import Index, Taylor
from symloss.ir.float_types import FORMATS
from symloss.ir.graph import Node, Type, constant
from symloss.ir.ops import convert

# A Hessian takes the second derivatives, and its error bound the third.
_HIGHEST_ORDER = 3
# The last level is odd, so that the rest of the fraction is positive and below the level before.
_DEPTH = {Type.FLOAT32: 9, Type.FLOAT64: 57, Type.DOUBLE_DOUBLE: 129}
# The deeper levels matter so little that double-double leaves them to float64.
_WIDE_DEPTH = 25
# Over the span in which the value changes, a derivative's error is at most so many of the value's.
_GROWTH = 24
# Arb stops at the first depth once it has the first number of bits, and at the second in any case.
_EXACT_BITS, _EXACT_DEPTHS = 128, (1024, 16384)


class Terms(NamedTuple):
    """Polynomials, from the constant term up: p_2m+2 and p_2m+1 in m, and q_k in k."""

    even: Sequence[Any]
    odd: Sequence[Any]
    below: Sequence[Any]
    # Where a whole shape ends the fraction, its derivative goes on, with this for p_2m+1.
    least_odd: Sequence[Any]

    def above(self, k: int) -> Any:
        return _at(self.odd if k % 2 else self.even, (k - 1) // 2)


def _at(polynomial: Sequence[Any], n: int) -> Any:
    *lower, total = polynomial
    for coefficient in reversed(lower):
        total = total * n + coefficient
    return total


class _Level(NamedTuple):
    value: Taylor
    denominator: Taylor
    # At least the derivative of the value in that of the next level.
    damping: Node


@dataclass(frozen=True)
class ContinuedFraction:
    """A family of functions: a member for each partial derivative.

    Its arguments are the shapes, a position, and a `side` of 0 or 1 that chooses among fractions.
    """

    name: str
    shapes: int
    # Plain arithmetic on the arguments, for Taylor polynomials and for balls alike.
    terms: Callable[..., Terms]

    def __call__(self, *index: int) -> Function:
        return FUNCTIONS[self.name_of(index)]

    def name_of(self, index: Index) -> str:
        return f"{self.name}({', '.join(map(str, index))})"

    def indices(self) -> Iterator[Index]:
        candidates = itertools.product(range(_HIGHEST_ORDER + 1), repeat=self.shapes + 1)
        return (index for index in candidates if sum(index) <= _HIGHEST_ORDER)

    def register(self) -> ContinuedFraction:
        for index in self.indices():
            FUNCTIONS[self.name_of(index)] = Function(
                self.name_of(index),
                body=functools.partial(_body, self, index),
                slopes=functools.partial(self._slopes, index),
                exact=functools.partial(_exact, self, index),
                error=1,
                conditioned=False,
                shortfall=functools.partial(_shortfall, self, index),
            )
        return self

    def _slopes(self, index: Index, *args: Node) -> list[Node | int]:
        return [*(self(*raised(index, i))(*args) for i in range(len(index))), 0]


def raised(index: Index, place: int) -> Index:
    return tuple(n + (i == place) for i, n in enumerate(index))


def _factorial(index: Index) -> int:
    return math.prod(map(math.factorial, index))


@functools.lru_cache(maxsize=64)
def _levels(fraction: ContinuedFraction, index: Index, *args: Node) -> list[_Level]:
    """From s₂ down. Equal nodes are one, so a family's members share what they have in common."""
    type = args[0].type
    plain = _plain(type)

    @functools.cache
    def terms_in(type: Type) -> Terms:
        *moving, side = (convert(x, type) for x in args)
        return fraction.terms(*Taylor.variables(moving, index), Taylor.constant(side, index))

    levels: list[_Level] = []
    for k in range(_DEPTH[type], 1, -1):
        own = type if k <= _WIDE_DEPTH else plain
        terms = terms_in(own)
        above, below = terms.above(k), _at(terms.below, k)
        below = below + levels[-1].value.converted(own) if levels else below
        size = abs(convert(above.value, plain))
        size += _at(terms_in(plain).least_odd, k // 2).value if k % 2 else 0
        inverse = convert(1 / below.value, plain)
        levels.append(_Level(above / below, below, size * inverse * inverse))
    return levels[::-1]


def _plain(type: Type) -> Type:
    return Type.FLOAT64 if type is Type.DOUBLE_DOUBLE else type


def _vanishing(shapes: Sequence[Any]) -> Any:
    """A fraction of two shapes vanishes with their sum, so its derivatives are this much larger."""
    return 1 + 1 / sum(shapes) if len(shapes) > 1 else 1


def _body(fraction: ContinuedFraction, index: Index, *args: Node) -> Node:
    return _levels(fraction, index, *args)[0].value[index] * _factorial(index)


def _shortfall(fraction: ContinuedFraction, index: Index, *args: Node) -> Node:
    type, levels = args[0].type, _levels(fraction, index, *args)
    plain, top = _plain(type), levels[0]

    def size(x: Node) -> Node:
        return abs(convert(x, plain))

    def effect(of_level: int, through: int) -> Node:
        dampings = (level.damping for level in levels[:through])
        return functools.reduce(operator.mul, dampings, constant(1, plain)) * size(
            levels[of_level].value.value
        )

    below = size(top.denominator.value)
    # Near the mean of a large shape, the denominators cancel.
    cancellation = 2 + size(levels[1].value.value) / below
    rounding = effect(0, 0) * FORMATS[type].eps
    if type is not plain:
        rounding += effect(_WIDE_DEPTH - 1, _WIDE_DEPTH - 1) * FORMATS[plain].eps
    error = 2 * (effect(-2, len(levels)) + cancellation * rounding)
    if any(index):
        error *= _vanishing([size(x) for x in args[: fraction.shapes]])
    for place, order in enumerate(index):
        if order:
            slope = top.denominator[raised((0,) * len(index), place)]
            own = size(args[place]) + int(place < fraction.shapes)
            error *= (_GROWTH * (size(slope) / below + 1 / own)) ** order
    return error


def _exact_levels(terms: Terms, depth: int) -> Any:
    value: Any = 0
    for k in range(depth, 1, -1):
        value = terms.above(k) / (_at(terms.below, k) + value)
    return value


class _Converged(NamedTuple):
    depth: int
    value: Any
    # What the depth leaves out.
    rest: Any
    # How many times the first denominator is smaller than its terms.
    cancellation: Any


def _converge(terms: Terms, bits: int) -> _Converged | None:
    contracted = _at(terms.below, 2) + terms.above(3) / _at(terms.below, 3)
    if terms.above(2) > 2**30 and 16 * contracted**2 < terms.above(2):
        # No depth would do: the position is within a quarter of a huge shape's standard deviation.
        return None
    depth = 17
    while True:
        value: Any = 0
        rest: Any = 2
        for k in range(depth, 1, -1):
            above, below = terms.above(k), _at(terms.below, k) + value
            next_value, value = value, above / below
            size = abs(above) + _at(terms.least_odd, k // 2) if k % 2 else above
            rest *= size / (below * below) * (abs(value) if k == depth - 1 else 1)
        found = max(float((abs(value) / rest).log().mid()) / math.log(2), 1)
        is_enough = depth >= _EXACT_DEPTHS[0] and found >= _EXACT_BITS
        if not found < bits or is_enough or depth >= _EXACT_DEPTHS[1]:
            return _Converged(depth, value, rest, 2 + abs(next_value / below))
        depth = int(depth * min(max(bits / found, 1.5), 4)) | 1


class _Differences:
    """Central differences of one approximant, which is smooth, around one point."""

    def __init__(self, fraction: ContinuedFraction, point: Sequence[Any], bits: int) -> None:
        self._fraction, self._point = fraction, point
        self.converged = _converge(fraction.terms(*point), bits // 2 + 24)
        *self.sizes, _ = (x + int(i < fraction.shapes) for i, x in enumerate(point))
        self.step = type(point[0])(2) ** -(bits // 3)
        self._values = {(0,) * len(self.sizes): self.converged and self.converged.value}

    def _value(self, steps: Index) -> Any:
        if self.converged and steps not in self._values:
            *moving, side = self._point
            moves = zip(moving, self.sizes, steps, strict=True)
            terms = self._fraction.terms(*(x + n * self.step * size for x, size, n in moves), side)
            self._values[steps] = _exact_levels(terms, self.converged.depth)
        return self._values[steps]

    def derivative(self, index: Index) -> Any:
        total = 0
        for stencil in itertools.product(*(_STENCILS[order].items() for order in index)):
            steps, weights = zip(*stencil, strict=True)
            total += math.prod(weights) * self._value(steps)
        spans = ((self.step * size) ** n for size, n in zip(self.sizes, index, strict=True))
        return total / math.prod(spans)


_STENCILS = ({0: 1}, {1: 0.5, -1: -0.5}, {1: 1, 0: -2, -1: 1}, {2: 0.5, 1: -1, -1: 1, -2: -0.5})


@functools.lru_cache(maxsize=2048)
def _differences(fraction: ContinuedFraction, point: tuple[Any, ...], bits: int) -> _Differences:
    from flint import arb

    return _Differences(fraction, [arb(x) for x in point], bits)


def _exact(fraction: ContinuedFraction, index: Index, *args: Any) -> Any:
    """A ball with somewhat more than half the working precision."""
    from flint import arb, ctx

    *moving, side = args
    if not (side.is_exact() and all(x.is_finite() and x >= 0 for x in args)):
        return arb("nan")
    if moving[-1].is_zero() and not index[-1]:
        return arb(0)
    bits = ctx.prec
    with ctx.workprec(bits * 3 // 2):
        around = _differences(fraction, tuple(x.mid().man_exp() for x in args), bits)
        if around.converged is None:
            return arb("nan")
        _, value, rest, cancellation = around.converged
        # At most how fast anything changes with the logarithm of an argument.
        pace, sizes = _GROWTH * cancellation, around.sizes
        moved = sum(x.rad() / size for x, size in zip(moving, sizes, strict=True)) * pace
        error = rest + abs(value) * (moved + (around.step * pace) ** 2 * any(index))
        error *= _vanishing(moving[:-1]) if any(index) else 1
        for size, order in zip(sizes, index, strict=True):
            error *= (pace / size) ** order
        return around.derivative(index) + arb(0, 1) * error
