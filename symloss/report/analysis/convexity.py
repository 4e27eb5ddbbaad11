"""Convexity: proved by rules, refuted at a point, or left open."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import sympy as sp

from symloss.derive.derivation import Derivation, direction_symbols
from symloss.derive.facts import Facts
from symloss.derive.kinks import Extreme, Length, Magnitude, Where
from symloss.derive.row_functions import LogSoftmax, LogSumExp
from symloss.derive.terms import base_and_power, partition
from symloss.language.primitive import Primitive
from symloss.language.rows import Element, Pick, RowSum
from symloss.report.analysis.behaviour import kinks
from symloss.report.analysis.numbers import Numbers
from symloss.report.analysis.shortening import simplest

SEARCHED = 64
_ROUND_VALUES = (-4, -3, -2, -1, -0.5, 0.25, 0.5, 0.75, 1, 2, 3, 4)
# The signs that a function's curvature is known to have: an affine function has both.
_AFFINE, _UNKNOWN = frozenset({-1, 1}), frozenset[int]()


@dataclass(frozen=True)
class Witness:
    """A point at which the loss bends downwards."""

    point: dict[sp.Symbol, Sequence[float]]
    # The second derivative in `variable`, or else along the direction that `point` includes.
    curvature: float
    variable: sp.Symbol | None = None
    # For a fault at a kink: a larger `variable`, where the slope has changed by `curvature`.
    further: float | None = None


def proof(derivation: Derivation, variables: Sequence[sp.Symbol]) -> str | None:
    """How convexity in `variables` jointly follows: "curvature", "kinks", "composition" or None."""
    facts, wrt = derivation.facts, derivation.definition.wrt
    if len(variables) == 1 and not derivation.definition.signature.has_rows:
        index = wrt.index(variables[0])
        joins = kinks(derivation, index)
        curves_up = facts.sign(derivation.stable.hessian_diagonal[index]) == 1
        rises = (
            x.is_continuous and facts.sign(simplest(x.right - x.left)) == 1 for x in joins or []
        )
        if joins is not None and curves_up and all(rises):
            return "kinks" if joins else "curvature"
    return "composition" if 1 in _bends(derivation.lifted, tuple(variables), facts) else None


def witness(
    derivation: Derivation, numbers: Numbers, defaults: Mapping[sp.Symbol, sp.Expr]
) -> Witness | None:
    wrt, stable = derivation.definition.wrt, derivation.stable
    directions = direction_symbols(derivation.definition)
    points = numbers.scatter(SEARCHED, _ROUND_VALUES)
    points |= {x: np.full_like(points[x], float(value)) for x, value in defaults.items()}

    def at(row: int, *omitted: sp.Symbol) -> dict[sp.Symbol, Sequence[float]]:
        return {x: list(values[row]) for x, values in points.items() if x not in omitted}

    if len(wrt) > 1 or isinstance(wrt[0], Element):
        products = zip(stable.hessian_product, directions, strict=True)
        along = sp.Add(*(RowSum(h * v) if isinstance(v, Element) else h * v for h, v in products))
    else:
        along = sp.S.Zero
    scalars = [i for i, x in enumerate(wrt) if not isinstance(x, Element)]
    for i in scalars:
        (curvature,) = numbers([stable.hessian_diagonal[i]], points)
        if (row := _most_negative(curvature)) is not None:
            return Witness(at(row, *directions), curvature[row, 0], wrt[i])
    (curvature,) = numbers([along], points)
    if (row := _most_negative(curvature)) is not None:
        return Witness(at(row), curvature[row, 0])
    for i in scalars:
        moved = points | {wrt[i]: np.maximum(points[wrt[i]], np.roll(points[wrt[i]], 1))}
        (before,), (after,) = (numbers([stable.gradient[i]], x) for x in (points, moved))
        with np.errstate(invalid="ignore"):
            change = after - before
        if (row := _most_negative(change)) is not None:
            return Witness(at(row, *directions), change[row, 0], wrt[i], moved[wrt[i]][row, 0])
    return None


def _most_negative(values: np.ndarray) -> int | None:
    moderate = np.where(abs(values[:, 0]) < 1e4, values[:, 0], 0)
    return int(moderate.argmin()) if moderate.min() < -1e-9 else None


def _bends(node: sp.Expr, variables: tuple[sp.Symbol, ...], facts: Facts) -> frozenset[int]:
    """The rules of disciplined convex programming."""

    def bends(part: sp.Expr) -> frozenset[int]:
        return _bends(part, variables, facts)

    if node in variables or not node.has(*variables):
        return _AFFINE
    u = node.args[0]
    match node:
        case sp.Add():
            return _AFFINE.intersection(*map(bends, node.args))
        case sp.Mul():
            moving, scale = partition(node, lambda x: x.has(*variables))
            inner = _UNKNOWN if moving.is_Mul else bends(moving)
            return (
                inner if inner == _AFFINE else frozenset(facts.sign(scale) * x for x in inner) - {0}
            )
        case Where() if not u.has(*variables):
            return bends(node.args[1]) & bends(node.args[2])
        case RowSum() | Pick():
            return bends(u)
        case Extreme():
            return bends(u) & bends(node.args[1]) & {node.direction}
        case LogSumExp():
            return bends(u) & {1}
        case Magnitude() | LogSoftmax() if bends(u) == _AFFINE:
            return frozenset({1 if isinstance(node, Magnitude) else -1})
        case Length(args=(RowSum(args=(square,)),)):
            base, power = base_and_power(square)
            return frozenset({1}) if power == 2 and bends(base) == _AFFINE else _UNKNOWN
        case sp.Pow() | sp.exp() | sp.log() | Primitive():
            has_pole = (
                node.is_Pow and facts.sign(u) == 0 and not (node.exp.is_Integer and node.exp > 0)
            )
            if has_pole or any(x.has(*variables) for x in node.args[1:]):
                return _UNKNOWN
            t = sp.Symbol("the argument", real=True)
            outer = node.func(t, *node.args[1:])
            slope, curvature = (facts.sign(outer.diff(t, n).xreplace({t: u})) for n in (1, 2))
            inner = bends(u)
            if curvature and (inner == _AFFINE or slope * curvature in inner):
                return frozenset({curvature})
    return _UNKNOWN
