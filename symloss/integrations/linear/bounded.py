"""Parameters with a bounded domain, as functions of the real numbers that are fitted."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, logit

from symloss.errors import InputError
from symloss.integrations.scores.loss import Samples, ScoreLoss
from symloss.interpret.floats import evaluate
from symloss.ir.graph import Type
from symloss.ir.signature import Array
from symloss.passes.program import relation_nodes


@dataclass(frozen=True)
class Link:
    """A rising map of the real numbers onto an open interval. One end may be infinite."""

    low: float
    high: float

    def __call__(self, u: Any) -> Any:
        with np.errstate(over="ignore"):
            if self.high == math.inf:
                value = self.low + np.exp(u)
            elif self.low == -math.inf:
                value = self.high - np.exp(-u)
            else:
                value = self.low + (self.high - self.low) * expit(u)
        # Rounding must not reach an end that the domain leaves out.
        return np.clip(value, np.nextafter(self.low, self.high), np.nextafter(self.high, self.low))

    def inverse(self, value: float) -> float:
        if self.high == math.inf:
            return math.log(value - self.low)
        if self.low == -math.inf:
            return -math.log(self.high - value)
        return logit((value - self.low) / (self.high - self.low))

    def derivatives(self, u: Any) -> tuple[Any, Any]:
        """The first and the second."""
        if self.high == math.inf:
            return np.exp(u), np.exp(u)
        if self.low == -math.inf:
            return np.exp(-u), -np.exp(-u)
        slope = (self.high - self.low) * expit(u) * expit(-u)
        return slope, -slope * np.tanh(u / 2)


def linked(links: Mapping[int, Link], scores: np.ndarray) -> np.ndarray:
    """The scores, whose last axis is the parameters', as the kernel takes them."""
    values = scores.copy(order="F") if links else scores
    for column, link in links.items():
        values[..., column] = link(scores[..., column])
    return values


class BoundedLoss(ScoreLoss):
    """A loss of real scores, of which the `constants` reach the kernel through links.

    Scores that break one of the kernel's relations give NaN, like any outside the support.
    """

    def __init__(
        self, kernel: Any, parameters: Mapping[str, Any], constants: Collection[str]
    ) -> None:
        self._constants = constants
        self.links: dict[int, Link] = {}
        super().__init__(kernel, parameters)
        # Each method of a large kernel takes seconds to build, and two of them can do it all.
        self._shares_methods = len(self.predicted) > 1 or bool(self.links)
        self._supports = [
            x.text for x in self.signature.requires if x.reads & {*self.signature.wrt}
        ]

    def _admit_bounded(self, array: Array) -> None:
        if array.vector or array.domain.whole or array.name not in self._constants:
            super()._admit_bounded(array)
        place = self.predicted.index(array)
        # After a learned vector, whose length is yet to be found, columns count from the end.
        place -= len(self.predicted) * any(x.learned and x.vector for x in self.predicted[:place])
        self.links[place] = Link(array.domain.low, array.domain.high)

    def given_row(self, count: int) -> np.ndarray:
        row = super().given_row(count)
        for column, link in self.links.items():
            if not (np.isnan(row[column]) or link.low < row[column] < link.high):
                raise InputError(
                    f"`{self.predicted[column].name}` starts at {row[column]}, but must lie in "
                    f"({link.low:g}, {link.high:g})"
                )
            row[column] = link.inverse(row[column])
        return row

    def _call(self, method: str, scores: np.ndarray, samples: Samples, options: Any) -> Any:
        try:
            return super()._call(method, linked(self.links, scores), samples, options)
        except InputError as error:
            if not any(text in str(error) for text in self._supports):
                raise
        return super()._call(method, self._where_related(scores, samples), samples, options)

    def _where_related(self, scores: np.ndarray, samples: Samples) -> np.ndarray:
        """The kernel's arguments, with NaN in each row that breaks a relation."""
        values = np.array(linked(self.links, scores))
        inputs: dict[str, Any] = {x.name: x.default for x in self.signature.parameters}
        inputs |= {name: x for name, x in self.parameters.items() if x is not None}
        arrays = zip(
            (*self.predicted, *self.observed), (*self._parts(values), *samples.arrays), strict=True
        )
        inputs |= {x.name: part.reshape(len(values), -1) for x, part in arrays}
        for relation in self.signature.requires:
            (holds,) = evaluate(relation_nodes(relation, self.signature, Type.FLOAT64)[:1], inputs)
            values[~np.broadcast_to(np.atleast_2d(holds).all(axis=1), len(values))] = np.nan
        return values

    def _derivatives(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        first, second = np.ones_like(scores), np.zeros_like(scores)
        for column, link in self.links.items():
            first[:, column], second[:, column] = link.derivatives(scores[:, column])
        return first, second

    def value(self, scores: np.ndarray, samples: Samples, **options: Any) -> Any:
        if self._shares_methods:
            return self.value_and_gradient(scores, samples, **options)[0]
        return super().value(scores, samples, **options)

    def gradient(self, scores: np.ndarray, samples: Samples, **options: Any) -> np.ndarray:
        if self._shares_methods:
            return self.value_and_gradient(scores, samples, **options)[1]
        return super().gradient(scores, samples, **options)

    def value_and_gradient(
        self, scores: np.ndarray, samples: Samples, **options: Any
    ) -> tuple[float, np.ndarray]:
        value, gradient = super().value_and_gradient(scores, samples, **options)
        return value, gradient * self._derivatives(scores)[0] if self.links else gradient

    def gradient_and_diagonal(
        self, scores: np.ndarray, samples: Samples, **options: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        if not self._shares_methods:
            return super().gradient_and_diagonal(scores, samples, **options)
        if self.is_grouped:
            gradient, diagonal = super().gradient_and_diagonal(scores, samples, **options)
            first, second = self._derivatives(scores)
            return gradient * first, diagonal * first * first + gradient * second
        axes = np.eye(scores.shape[1])
        products = [self.hessian_product(scores, samples, x, **options) for x in axes]
        diagonal = np.column_stack([x[:, i] for i, x in enumerate(products)])
        return self.gradient(scores, samples, **options), diagonal

    def hessian_product(
        self, scores: np.ndarray, samples: Samples, vector: np.ndarray, **options: Any
    ) -> np.ndarray:
        if not self.links:
            return super().hessian_product(scores, samples, vector, **options)
        first, second = self._derivatives(scores)
        product = super().hessian_product(scores, samples, vector * first, **options)
        gradient = super().value_and_gradient(scores, samples, **options)[1]
        return product * first + gradient * second * vector
