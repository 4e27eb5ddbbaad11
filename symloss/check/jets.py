"""Jets: a value with its first and second derivatives along some directions, as arrays of balls."""

import functools
import itertools
import operator
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from flint import arb

# One direction for a first derivative, and two for a second.
Order = tuple[Hashable, ...]
ZERO: Any = np.array([[arb(0)]], object)
NAN: Any = np.array([[arb("nan")]], object)


@dataclass(frozen=True)
class Jet:
    """Arrays are (N, 1) or (N, K), or broadcast to those. A derivative that is absent is 0."""

    value: np.ndarray
    derivatives: Mapping[Order, np.ndarray]
    # The second derivatives to carry.
    pairs: Sequence[Order] = ()

    def __getitem__(self, order: Order) -> np.ndarray:
        return self.derivatives.get(order, ZERO) if order else self.value

    def __add__(self, other: Jet) -> Jet:
        derivatives = _summed([*self.derivatives.items(), *other.derivatives.items()])
        return Jet(self.value + other.value, derivatives, self.pairs or other.pairs)

    def __mul__(self, other: Jet) -> Jet:
        terms = [
            *((order, x * other.value) for order, x in self.derivatives.items()),
            *((order, x * self.value) for order, x in other.derivatives.items()),
            *self._crossed(other),
            *other._crossed(self),
        ]
        return Jet(self.value * other.value, _summed(terms), self.pairs or other.pairs)

    def linear(self, function: Callable[[np.ndarray], np.ndarray]) -> Jet:
        derivatives = {order: function(x) for order, x in self.derivatives.items()}
        return Jet(function(self.value), derivatives, self.pairs)

    def chain(self, derivative: Callable[[int], np.ndarray]) -> Jet:
        """A function of this jet, given the function's n-th derivative at its value."""
        derivative = functools.cache(derivative)
        terms = [(order, derivative(1) * x) for order, x in self.derivatives.items()]
        terms += [(order, derivative(2) * x) for order, x in self._crossed(self)]
        return Jet(derivative(0), _summed(terms), self.pairs)

    def _crossed(self, other: Jet) -> list[tuple[Order, np.ndarray]]:
        return [
            ((a, b), self[a,] * other[b,])
            for a, b in self.pairs
            if (a,) in self.derivatives and (b,) in other.derivatives
        ]


def composed(args: Sequence[Jet], derivative: Callable[..., np.ndarray]) -> Jet:
    """A function of several jets, given its derivative in those at some ascending places."""
    moving = list(enumerate(args))
    terms = [(order, derivative(i) * x) for i, a in moving for order, x in a.derivatives.items()]
    for (i, a), (j, b) in itertools.product(moving, repeat=2):
        terms += [(order, derivative(*sorted((i, j))) * x) for order, x in a._crossed(b)]
    return Jet(derivative(), _summed(terms), max((x.pairs for x in args), key=len))


def select(first: np.ndarray, second: np.ndarray, smooth: np.ndarray, a: Jet, b: Jet) -> Jet:
    """`a` where `first`, `b` where `second`, else NaN. Derivatives are NaN unless `smooth`."""
    value = np.where(first, a.value, np.where(second, b.value, NAN))
    derivatives = {
        order: np.where(smooth, np.where(first, a[order], b[order]), NAN)
        for order in {**a.derivatives, **b.derivatives}
    }
    return Jet(value, derivatives, a.pairs or b.pairs)


def _summed(terms: Iterable[tuple[Order, np.ndarray]]) -> dict[Order, np.ndarray]:
    groups: dict[Order, list[np.ndarray]] = {}
    for order, term in terms:
        groups.setdefault(order, []).append(term)
    return {order: functools.reduce(operator.add, group) for order, group in groups.items()}
