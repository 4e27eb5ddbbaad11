"""Truncated Taylor polynomials in several variables, whose coefficients are nodes."""

import itertools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from symloss.ir.graph import Node, Type, constant, is_constant
from symloss.ir.ops import convert, fma

# How many derivatives are taken in each variable.
type Index = tuple[int, ...]


@dataclass(frozen=True)
class Taylor:
    """Has the coefficients up to `top` in each variable. One that is absent is 0."""

    coefficients: dict[Index, Node]
    top: Index

    @classmethod
    def constant(cls, value: Node, top: Index) -> Taylor:
        return cls({(0,) * len(top): value}, top)

    @classmethod
    def variables(cls, values: Sequence[Node], top: Index) -> Iterator[Taylor]:
        for place, value in enumerate(values):
            own = tuple(int(i == place) for i in range(len(top)))
            slope = {own: constant(1, value.type)} if top[place] else {}
            yield cls({(0,) * len(top): value, **slope}, top)

    @property
    def value(self) -> Node:
        return self.coefficients[(0,) * len(self.top)]

    def __getitem__(self, index: Index) -> Node:
        return self.coefficients.get(index, constant(0, self.value.type))

    def converted(self, type: Type) -> Taylor:
        return Taylor({i: convert(x, type) for i, x in self.coefficients.items()}, self.top)

    def _like(self, other: Taylor | int) -> Taylor:
        if isinstance(other, Taylor):
            return other
        return Taylor.constant(constant(other, self.value.type), self.top)

    def __add__(self, other: Taylor | int) -> Taylor:
        other = self._like(other)
        indices = self.coefficients | other.coefficients
        return Taylor({i: self[i] + other[i] for i in indices}, self.top)

    __radd__ = __add__

    def __neg__(self) -> Taylor:
        return Taylor({i: -x for i, x in self.coefficients.items()}, self.top)

    def __sub__(self, other: Taylor | int) -> Taylor:
        return self + -self._like(other)

    def __rsub__(self, other: int) -> Taylor:
        return -self + other

    def __mul__(self, other: Taylor | int) -> Taylor:
        other, zero = self._like(other), constant(0, self.value.type)
        sums = {
            index: _convolution(self.coefficients, other.coefficients, index, zero)
            for index in _up_to(self.top)
        }
        return Taylor({i: x for i, x in sums.items() if x is not zero or not any(i)}, self.top)

    __rmul__ = __mul__

    def __truediv__(self, other: Taylor) -> Taylor:
        inverse, opposite = 1 / other.value, (-other).coefficients
        quotient: dict[Index, Node] = {}
        for index in _up_to(self.top):
            quotient[index] = _convolution(quotient, opposite, index, self[index]) * inverse
        return Taylor(quotient, self.top)


def _up_to(top: Index) -> Iterator[Index]:
    return itertools.product(*(range(n + 1) for n in top))


def _convolution(a: dict[Index, Node], b: dict[Index, Node], index: Index, total: Node) -> Node:
    """`total` plus that coefficient of the product, summed in an order that `top` leaves alone."""
    for own in _up_to(index):
        other = tuple(map(operator.sub, index, own))
        if own in a and other in b:
            x, y = a[own], b[other]
            total = x * y if is_constant(total, 0) else fma(x, y, total)
    return total
