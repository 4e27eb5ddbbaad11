"""The gradient and the curvature that trees are grown on.

A leaf's value is -Σ gradient / Σ curvature. The Hessian is the right curvature unless it is
negative, zero or so small that the step overshoots, and no booster notices any of those. So the
loss is probed on the training data, and a rule that mends its Hessian is compiled into a kernel.
"""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from symloss.errors import InputError
from symloss.integrations.boosting.probes import (
    CurvatureRule,
    choose_rule,
    has_bounded_observations,
    own_minima,
)
from symloss.integrations.scores.loss import PROBED_ROWS, Samples, ScoreLoss, spread_rows
from symloss.ir.formula import Formula, input_node
from symloss.ir.graph import Node, constant
from symloss.ir.methods import METHODS
from symloss.ir.ops import maximum, where
from symloss.ir.signature import REAL, Array, Parameter
from symloss.runtime.kernel import Kernel

# Boosters keep gradients and curvatures in float32.
LARGEST = 1e38
_TYPICAL_STEPS = 4
# Inputs of the mended kernel: each sample's own minimum, and how near to it counts as there.
_MINIMUM, _SLACK = Array("_own_minimum_", REAL), Array("_own_slack_", REAL)


class ClassCurvature(NamedTuple):
    """Class scores all move in the same round, so each library damps their steps in some way."""

    # What the curvature is multiplied by, and the share of |gradient| that it has at least.
    factor: float = 1.0
    slope_share: float = 0.0


class Curvature:
    """Made for one training set, at `start`: scores near the best constant.

    With `can_refit`, a loss that is all but piecewise linear on these data is treated as one.
    """

    def __init__(
        self,
        loss: ScoreLoss,
        samples: Samples,
        start: np.ndarray,
        of_classes: ClassCurvature,
        can_refit: bool = False,
    ) -> None:
        rows = spread_rows(len(samples), PROBED_ROWS)
        rule = choose_rule(loss, samples[rows].unweighted(), start[rows], can_refit)
        extras = own_minima(loss, samples, start) if CurvatureRule.SECANT in rule else ()
        self.is_flat = CurvatureRule.FLAT in rule
        formula = loss.kernel.formula_for(METHODS["grad_hess"])
        self._loss, self._kernel = loss, _mended_kernel(formula, rule)
        self._samples = Samples((*samples.arrays, *extras), samples.weight)
        ones = np.ones(len(loss.predicted))
        numbers = {"scale": ones, "fisher": ones, "floor": 0 * ones}
        damping = of_classes if loss.has_classes else ClassCurvature()
        numbers |= {name: ones * x for name, x in damping._asdict().items()}
        if CurvatureRule.FISHER in rule:
            gradient, diagonal = loss.gradient_and_diagonal(start, samples.unweighted())
            numbers["floor"][1:] = self._ratio(abs(diagonal), np.ones_like(diagonal))[1:]
            if not loss.signature.likelihood:
                numbers["fisher"] = self._ratio(abs(diagonal), gradient**2)
        self._bind(numbers)
        if self.is_flat or not has_bounded_observations(loss):
            self._bind(numbers | {"scale": self._fitting_scale(start)})

    def __call__(self, scores: np.ndarray, **options: Any) -> tuple[np.ndarray, np.ndarray]:
        """Both are weighted, and shaped like the scores."""
        return self.mended.gradient_and_diagonal(scores, self._samples, **options)

    def _bind(self, numbers: Mapping[str, np.ndarray]) -> None:
        """Each of the mended kernel's numbers has a value for each predicted name."""
        wrt = self._loss.signature.wrt
        named = {_name(key, i): 1.0 for key in numbers for i in range(len(wrt))}
        for key, values in numbers.items():
            for array, x in zip(self._loss.predicted, values, strict=True):
                named[_name(key, wrt.index(array.name))] = float(x)
        self.mended = self._loss.through(self._kernel, named)

    def _ratio(self, above: np.ndarray, below: np.ndarray) -> np.ndarray:
        """Of the weighted sums, for each name in `wrt`; 1 where there is none."""
        weight = 1 if self._samples.weight is None else self._samples.weight[:, None]
        axis = None if self._loss.has_classes else 0
        with np.errstate(all="ignore"):
            ratio = np.atleast_1d((weight * above).sum(axis) / (weight * below).sum(axis))
        return np.where(np.isfinite(ratio) & (ratio > 0), ratio, 1)

    def _fitting_scale(self, start: np.ndarray) -> np.ndarray:
        gradient, curvature = self.mended.gradient_and_diagonal(start, self._samples.unweighted())
        slope, ones = abs(gradient), np.ones_like(gradient)
        if self.is_flat:
            # A power of two, so that slopes which cancel in a leaf still do so exactly.
            return np.exp2(np.round(np.log2(self._ratio(ones, slope))))
        steps = np.divide(slope, curvature, out=np.zeros_like(slope), where=curvature > 0)
        return _scale_for(self._ratio(slope, steps), self._ratio(slope * steps, ones))


class GroupCurvature:
    """For a loss over groups, in which a sample has no minimum of its own to measure steps by.

    It is the size of the Hessian's diagonal, raised where a sample's own step would be more than
    a few typical ones. Cox's earliest events, for one, have a whole slope and next to no curvature.
    """

    is_flat = False

    def __init__(self, loss: ScoreLoss, samples: Samples, start: np.ndarray) -> None:
        self._loss, self._samples = loss, samples
        # Where all scores are equal, a loss of their differences may be at a point of inflection.
        scattered = start + np.random.default_rng(0).normal(size=start.shape)
        gradient, diagonal = self._derivatives(scattered, samples.unweighted())
        slope, curvature = (float(abs(x).mean(dtype=np.float64)) for x in (gradient, diagonal))
        if slope and not curvature:
            raise InputError(
                f"{loss.name} is piecewise linear, and leaves cannot be refitted where samples "
                "share a group: round its corners, as with `sl.softplus` for a hinge"
            )
        step = slope / curvature if slope else 1.0
        self._reach = _TYPICAL_STEPS * step
        self._scale = float(_scale_for(curvature, slope * step)) if slope else 1.0

    def __call__(self, scores: np.ndarray, **options: Any) -> tuple[np.ndarray, np.ndarray]:
        gradient, diagonal = self._derivatives(scores, self._samples, **options)
        least = abs(gradient)
        least /= self._reach
        curvature = np.maximum(np.abs(diagonal, out=diagonal), least, out=diagonal)
        if self._scale != 1:
            gradient *= self._scale
            curvature *= self._scale
        return gradient, curvature

    def _derivatives(self, scores: np.ndarray, samples: Samples, **options: Any) -> Any:
        # Boosters keep the results in float32, but wider keys must not be rounded into ties.
        is_narrow = all(x.dtype == np.float32 for x in samples.arrays)
        scores = scores.astype(np.float32 if is_narrow else np.float64, copy=False)
        return self._loss.gradient_and_diagonal(scores, samples, **options)


type AnyCurvature = Curvature | GroupCurvature


def curvature_of(
    loss: ScoreLoss,
    samples: Samples,
    start: np.ndarray,
    of_classes: ClassCurvature,
    can_refit: bool = False,
) -> AnyCurvature:
    if loss.is_grouped:
        return GroupCurvature(loss, samples, start)
    return Curvature(loss, samples, start, of_classes, can_refit)


def _scale_for(curvature: Any, gain: Any) -> Any:
    """From a typical sample's, a factor for gradient and curvature alike, which keeps the steps.

    Boosters have absolute limits on a leaf's curvature and a split's gain. A loss of very large
    or very small targets falls short of them, and gives a constant model.
    """
    return np.maximum(np.where(curvature < 1 / 16, 1 / curvature, 1), 1e-2 / gain)


def _name(number: str, index: int) -> str:
    return f"_{number}_{index}_"


@functools.lru_cache(maxsize=64)
def _mended_kernel(formula: Formula, rule: CurvatureRule) -> Kernel:
    """A kernel whose `grad_hess` gives what the trees are grown on, in one pass."""
    signature, parameters = formula.signature, []

    def number(name: str, index: int) -> Node:
        parameters.append(Parameter(_name(name, index), REAL))
        return input_node(parameters[-1])

    gradients, curvatures = [], []
    by_name = {array.name: array for array in signature.arrays}
    for i, name in enumerate(signature.wrt):
        gradient, curvature = formula.gradient[i], formula.outputs["hessian_diagonal"][i]
        scale, fisher, floor, factor, slope_share = (
            number(x, i) for x in ("scale", "fisher", "floor", *ClassCurvature._fields)
        )
        if CurvatureRule.FISHER in rule:
            curvature = maximum(maximum(floor, fisher * gradient * gradient / 2), abs(curvature))
        if CurvatureRule.SECANT in rule:
            distance = abs(input_node(by_name[name]) - input_node(_MINIMUM)) + input_node(_SLACK)
            curvature = maximum(abs(gradient) / (2 * distance), curvature)
        if signature.has_rows:
            curvature = maximum(slope_share * abs(gradient), curvature)
        gradients.append(gradient * scale)
        curvature = constant(1) if CurvatureRule.FLAT in rule else curvature * (scale * factor)
        # So one look at the curvature shows whether all is finite.
        curvatures.append(where(abs(gradients[-1]) < LARGEST, curvature, np.inf))
    signature = replace(
        signature,
        arrays=signature.arrays + (_MINIMUM, _SLACK) * (CurvatureRule.SECANT in rule),
        parameters=(*signature.parameters, *parameters),
    )
    formula = formula.with_outputs("gradient", gradients).with_outputs(
        "hessian_diagonal", curvatures
    )
    return Kernel(replace(formula, signature=signature))
