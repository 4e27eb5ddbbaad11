"""The three things that a kernel is compared with, each evaluated with certified precision."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from functools import cached_property

import numpy as np

from symloss.check.bound import certified, replace_inputs, step_input
from symloss.check.points import Points
from symloss.derive.derivation import Derivation, as_written, translated
from symloss.ir.lower import Lowering
from symloss.runtime.formula import OUTPUTS, Formula, directions, input_node
from symloss.runtime.graph import Node
from symloss.runtime.signature import Array

# Far below float64's resolution, so that the truncation error does not matter.
_STEP = Fraction(1, 2**48)

# For some of `OUTPUTS`, one array per node. NaN marks a value that is not known.
Expected = dict[str, list[np.ndarray]]


class References:
    def __init__(self, derivation: Derivation) -> None:
        self.derivation = derivation
        self.signature = derivation.definition.signature
        self._lower = Lowering(derivation)
        self.stable = self._lower.formula(derivation.stable)

    @cached_property
    def written(self) -> Formula:
        return self._lower.formula(as_written(self.derivation))

    @cached_property
    def closed_forms(self) -> dict[str, list[Node]]:
        definition, facts = self.derivation.definition, self.derivation.facts
        value = None if definition.closed_value is None else [definition.closed_value]
        stated = {"value": value, "gradient": definition.closed_gradient}
        return {
            name: [self._lower(translated(form, facts)) for form in forms]
            for name, forms in stated.items()
            if forms
        }

    def definition(self, points: Points) -> Expected:
        """The definition as written; where 4,096 bits do not resolve that, its rewritten form.

        `1 - sigmoid(1e6)` would take over a million bits. The two forms are equal on paper, and the
        kernel is compared with the written one at all other points.
        """
        expected = self._evaluate({name: self.written.outputs(name) for name in OUTPUTS}, points)
        unknown = np.isnan(np.hstack([x for parts in expected.values() for x in parts])).any(axis=1)
        if unknown.any():
            rewritten = self._evaluate(
                {name: self.stable.outputs(name) for name in OUTPUTS},
                points[unknown],
                self.signature.wrt,
            )
            for name, parts in expected.items():
                for part, other in zip(parts, rewritten[name], strict=True):
                    part[unknown] = np.where(np.isnan(part[unknown]), other, part[unknown])
        return expected

    def closed_form(self, points: Points) -> Expected:
        return self._evaluate(self.closed_forms, points) if self.closed_forms else {}

    def finite_differences(self, points: Points) -> Expected:
        """Central differences of the written value alone, at one element of each array a sample."""
        arrays = {array.name: array for array in self.signature.arrays}
        expected: Expected = {name: [] for name in OUTPUTS[1:]}
        for name in self.signature.wrt:
            width = points.inputs[name].shape[1]
            step = np.arange(width) == np.arange(len(points))[:, None] % width
            inputs = {**points.inputs, step_input(arrays[name]).data: step.astype(float)}
            stepped = Points(points.type, inputs, points.group, points.ordinary)
            values = certified(self._differences(arrays[name]), stepped)
            for parts, value in zip(expected.values(), values, strict=True):
                parts.append(np.where(step, value, np.nan))
        return expected

    def _differences(self, array: Array) -> list[Node]:
        arrays = {x.name: input_node(x) for x in self.signature.arrays}
        vector = dict(
            zip(self.signature.wrt, map(input_node, directions(self.signature)), strict=True)
        )

        def central(function: Callable[[int], Node]) -> Node:
            return (function(1) - function(-1)) / (2 * _STEP)

        def value(steps: int, along_vector: int = 0) -> Node:
            moved = {
                arrays[name]: arrays[name] + along_vector * _STEP * v for name, v in vector.items()
            }
            moved[input_node(array)] += steps * _STEP * step_input(array)
            return replace_inputs([self.written.value], moved)[0]

        return [
            central(value),
            (value(1) - 2 * value(0) + value(-1)) / _STEP**2,
            central(lambda along: central(lambda steps: value(steps, along))),
        ]

    def _evaluate(
        self, outputs: Mapping[str, Sequence[Node]], points: Points, limits_in: Sequence[str] = ()
    ) -> Expected:
        values = iter(
            certified([node for nodes in outputs.values() for node in nodes], points, limits_in)
        )
        # A node may vary less than its place.
        blanks = [np.zeros_like(points.inputs[name]) for name in self.signature.wrt]
        return {
            name: [next(values) + (0 if name == "value" else blanks[i]) for i in range(len(nodes))]
            for name, nodes in outputs.items()
        }
