"""Random values of one argument, from ordinary to extreme.

Guards are placed from these and generated code must be the same on every machine, so only uniform
variates and exactly rounded arithmetic are used.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from symloss.ir.signature import LABEL, Domain
from symloss.language.domains import contains

# Losses are graded up to this magnitude, and parameters are drawn up to it.
GRADED_UP_TO = 1e6

Shape = tuple[int, int]


class Draws:
    def __init__(self, dtype: type[np.floating[Any]], seed: int) -> None:
        self.dtype = dtype
        self.limits = np.finfo(dtype)
        self.uniform = np.random.Generator(np.random.PCG64(seed)).random

    def chance(self, probability: float, shape: Shape) -> np.ndarray:
        return self.uniform(shape) < probability

    def integers(self, low: int, high: int, shape: Shape) -> np.ndarray:
        return np.floor(low + self.uniform(shape) * (high - low))

    def choice(self, options: list[Any], shape: Shape) -> np.ndarray:
        return np.choose(self.integers(0, len(options), shape).astype(int), options)

    def spread(self, low: int, high: int, shape: Shape) -> np.ndarray:
        """Either sign, with the binary exponent uniform from `low` to below `high`."""
        size = np.ldexp(1 + self.uniform(shape), self.integers(low, high, shape).astype(int))
        return np.where(self.chance(0.5, shape), size, -size)

    def nudge(self, shape: Shape) -> np.ndarray:
        """Factors near 1, by every distance down to none."""
        return 1 + self.spread(-self.limits.nmant - 6, -1, shape)

    def ordinary(self, domain: Domain, shape: Shape, columns: int) -> np.ndarray:
        """What a model in training produces."""
        if domain == LABEL:
            return self.integers(0, columns, shape)
        if domain.two_valued:
            return self.choice([domain.low, domain.high], shape)
        bell = 3 * (sum((self.uniform(shape) for _ in range(3)), self.uniform(shape)) - 2)
        if math.isfinite(domain.high - domain.low):
            values = domain.low + (domain.high - domain.low) * (0.01 + 0.98 * self.uniform(shape))
        else:
            values = self._into(domain, bell * (3 if domain.whole else 1))
        return self.rounded(np.floor(values) if domain.whole else values)

    def extreme(self, domain: Domain, shape: Shape, columns: int, *, graded: bool) -> np.ndarray:
        """A mixture of magnitudes, of one kind in most rows. It goes past 1e6 unless `graded`."""
        ordinary = self.ordinary(domain, shape, columns)
        if domain == LABEL or domain.two_valued:
            return ordinary
        top = 19 if graded or domain.whole else self.limits.maxexp - 2
        edges = np.array(
            [x for x in (domain.low, domain.high, 0, 1, -1, 0.5, 2) if math.isfinite(x)]
        )
        exponents = ((-8, 8), (-30, 19), (8, top), (self.limits.minexp - 2, 0))
        reals: list[Callable[[Shape], np.ndarray]] = [
            *(functools.partial(self._up_to, reach) for reach in (1, 25, 120, 800)),
            *(functools.partial(self.spread, low, high) for low, high in exponents),
        ]
        # Two kinds more are the edges, and two stay ordinary.
        by_row, by_element = (
            self.integers(0, len(reals) + 4, (shape[0], n)) for n in (1, shape[1])
        )
        kind = np.where(self.chance(0.3, (shape[0], 1)), by_element, by_row) - 4
        values = ordinary.copy()
        chosen = kind < -2
        values[chosen] = edges[self.integers(0, len(edges), (chosen.sum(), 1))[:, 0].astype(int)]
        for index, draw in enumerate(reals):
            chosen = kind == index
            values[chosen] = self._into(domain, draw((chosen.sum(), 1))[:, 0])
        return self.within(domain, values, ordinary)

    def _up_to(self, reach: float, shape: Shape) -> np.ndarray:
        return reach * (2 * self.uniform(shape) - 1)

    def within(self, domain: Domain, values: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
        """`values` as floats of the dtype, where those are finite members of the domain."""
        values = self.rounded(np.floor(values) if domain.whole else values)
        inside = np.isfinite(values) & (values >= domain.low) & (values <= domain.high)
        for end in (domain.low, domain.high):
            inside &= (values != end) | (math.isinf(end) or contains(domain, end))
        return np.where(inside, values, otherwise)

    def rounded(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.asarray(values, np.float64).astype(self.dtype).astype(np.float64)

    @staticmethod
    def _into(domain: Domain, reals: np.ndarray) -> np.ndarray:
        """Map the real line into the domain, so that tiny values land next to its ends."""
        low, high, size = domain.low, domain.high, abs(reals)
        if math.isinf(low):
            return reals if math.isinf(high) else high - size
        if math.isinf(high):
            return low + size
        inset = (high - low) * (size / (1 + size))
        return np.where(reals > 0, low + inset, high - inset)
