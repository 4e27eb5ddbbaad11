"""What a kernel is compared with: the user's own expression, in certified arithmetic."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from flint import arb

from symloss.accuracy.bound import certified, resolution_of
from symloss.accuracy.points import Points
from symloss.check.evaluator import Evaluator
from symloss.check.jets import Jet, Order
from symloss.derive.derivation import Derivation, as_written, translated
from symloss.derive.lowering.expressions import Lowering
from symloss.interpret.balls import each, precision
from symloss.ir import ops
from symloss.ir.float_types import FORMATS
from symloss.ir.formula import OUTPUTS, Formula, directions
from symloss.ir.graph import Node, Type

_PRECISIONS = {Type.FLOAT32: (128, 512), Type.FLOAT64: (192, 1280)}
# Far below float64's resolution, so that the truncation error does not matter.
_STEP = 2.0**-48
# Each column of a row that is differentiated takes a sweep of its own.
_COLUMNS = 2
# The direction of the Hessian-vector product's vector.
_VECTOR = "vector"
# In an array of balls, an entry that no precision will supply.
_NOT_ASKED: Any = None

# For some of `OUTPUTS`, one array per node. NaN marks a value that is not known.
Expected = dict[str, list[np.ndarray]]


class Reference(NamedTuple):
    """The definition's values, and the rewritten formula's where the first are not known."""

    expected: Expected
    # For each output, the samples at which the definition gave no value, and those at which the
    # rewritten formula has another value than the definition, rounding aside.
    stands_in: dict[str, np.ndarray]
    differs: dict[str, np.ndarray]
    rewritten: Expected


class References:
    def __init__(self, derivation: Derivation) -> None:
        self.derivation = derivation
        self._lower = Lowering(derivation)
        self.stable = self._lower.formula(derivation.stable)
        self.signature = self.stable.signature
        self._loss = derivation.definition.expression
        if self.signature.likelihood:
            assert not derivation.dropped.has(*derivation.definition.wrt)
            minus_log = sp.Mul(-1, sp.log(self._loss, evaluate=False), evaluate=False)
            self._loss = sp.Add(minus_log, -derivation.dropped, evaluate=False)

    @cached_property
    def written(self) -> Formula:
        """The definition and its derivatives without a rewrite."""
        return self._lower.formula(as_written(self.derivation))

    @cached_property
    def asymptotic(self) -> Formula | None:
        outputs = self.derivation.asymptotic
        return None if outputs is None else self._lower.formula(outputs)

    @cached_property
    def written_value(self) -> Node:
        return self._lower(translated(self._loss, self.derivation.facts))

    @cached_property
    def dropped(self) -> Node | None:
        """A fit asks for these terms once, so twice the precision spares a search for guards."""
        if not self.signature.likelihood:
            return None
        # A lowering of its own, since what one has met shapes the graphs that it gives later.
        node = Lowering(self.derivation)(translated(self.derivation.dropped, self.derivation.facts))
        return ops.widened(node) if node.args else node

    def definition(self, points: Points, names: Sequence[str] = OUTPUTS) -> Reference:
        """`1 - sigmoid(1e6)` would take over a million bits, so there the rewritten form stands in.

        It also does at kinks, poles and infinite inputs, and in a row's other columns.
        """
        written = self._resolved(lambda some: self._derivatives(some, names), points)
        reference = Reference({}, {}, {}, self.exact(self.stable, names, points))
        limits = FORMATS[points.type]
        for name, parts in written.items():
            others = reference.rewritten[name]
            pairs = list(zip(parts, others, strict=True))
            reference.expected[name] = [np.where(np.isnan(a), b, a) for a, b in pairs]
            reference.stands_in[name] = np.any([np.isnan(a).all(axis=1) for a in parts], axis=0)
            true, mine = np.hstack(parts), np.hstack(others)
            agree = np.isclose(true, mine, 2 * limits.eps, limits.smallest_normal)
            reference.differs[name] = (~agree & ~np.isnan(true) & ~np.isnan(mine)).any(axis=1)
        return reference

    def exact(self, formula: Formula, names: Sequence[str], points: Points) -> Expected:
        """A formula's own outputs, without rounding."""
        nodes = [node for name in names for node in formula.outputs[name]]
        values = iter(certified(nodes, points, self.signature.wrt))
        return {name: [next(values) + x for x in self._blanks(name, points)] for name in names}

    def closed_form(self, points: Points) -> Expected:
        definition = self.derivation.definition
        value = None if definition.closed_value is None else [definition.closed_value]
        stated = {"value": value, "gradient": definition.closed_gradient}

        def evaluate(some: Points) -> Expected:
            at = self._evaluator(some)
            return {
                name: list(map(np.add, (at(x).value for x in forms), self._blanks(name, some)))
                for name, forms in stated.items()
                if forms
            }

        return self._resolved(evaluate, points)

    def variables(self, points: Points) -> Expected:
        """The values of the definition's own local variables."""

        def evaluate(some: Points) -> Expected:
            at, blank = self._evaluator(some), self._blanks("value", some)[0]
            return {name: [at(x).value + blank] for name, x in self.derivation.definition.variables}

        return self._resolved(evaluate, points)

    def mean_weight(self, points: Points) -> np.ndarray:
        return self.value_of(self.derivation.definition.mean_weight, points)

    def value_of(self, term: sp.Expr, points: Points) -> np.ndarray:
        def evaluate(some: Points) -> Expected:
            return {"value": [self._evaluator(some)(term).value + self._blanks("value", some)[0]]}

        return self._resolved(evaluate, points)["value"][0]

    def finite_differences(self, points: Points) -> Expected:
        """Central differences of the value alone, at one element of each array a sample."""
        return self._resolved(self._differences, points)

    def _differences(self, points: Points) -> Expected:
        expected: Expected = {name: [] for name in OUTPUTS[1:]}
        vector = self._vector(points)

        def value(moves: Mapping[str, np.ndarray]) -> np.ndarray:
            return self._evaluator(points, moves=moves)(self._loss).value

        def along(name: str, step: np.ndarray, side: int) -> np.ndarray:
            moves = {x: v * (side * _STEP) for x, v in vector.items()}
            return value(moves | {name: moves[name] + step})

        centre = value({})
        for name in self.signature.wrt:
            chosen = _columns(points, name)[0]
            step = _balls(chosen * _STEP)
            above, below = value({name: step}), value({name: -step})
            corners = [along(name, i * step, j) * i * j for i in (1, -1) for j in (1, -1)]
            quotients = (
                (above - below) / (2 * _STEP),
                (above - 2 * centre + below) / _STEP**2,
                sum(corners) / (4 * _STEP**2),
            )
            for parts, quotient in zip(expected.values(), quotients, strict=True):
                parts.append(np.where(chosen, quotient, _NOT_ASKED))
        return expected

    def _derivatives(self, points: Points, names: Sequence[str]) -> Expected:
        columns = {name: _columns(points, name) for name in self.signature.wrt}
        seeds: dict[str, dict[Order, np.ndarray]] = {
            name: {((name, i),): _balls(x) for i, x in enumerate(chosen)}
            for name, chosen in columns.items()
        }
        orders: dict[str, Callable[[Order], Order]] = {
            "gradient": lambda own: own,
            "hessian_diagonal": lambda own: own * 2,
            "hessian_product": lambda own: (*own, _VECTOR),
        }
        wanted = [
            orders[x](own)
            for x in names
            if x != "value"
            for own in itertools.chain(*seeds.values())
        ]
        pairs = [order for order in wanted if len(order) == 2]
        if "hessian_product" in names:
            for name, part in self._vector(points).items():
                seeds[name][_VECTOR,] = part
        jet = self._evaluator(points, seeds, pairs)(self._loss)

        def entries(output: str, name: str) -> np.ndarray:
            result = np.full(points.inputs[name].shape, _NOT_ASKED)
            for i, chosen in enumerate(columns[name]):
                result = np.where(chosen, jet[orders[output](((name, i),))], result)
            # Nothing that has no value has a derivative.
            return np.where(each(arb.is_finite, jet.value).astype(bool), result, _NOT_ASKED)

        return {
            output: [jet.value + self._blanks(output, points)[0]]
            if output == "value"
            else [entries(output, name) for name in self.signature.wrt]
            for output in names
        }

    def _evaluator(
        self,
        points: Points,
        seeds: Mapping[str, Mapping[Order, np.ndarray]] | None = None,
        pairs: Sequence[Order] = (),
        moves: Mapping[str, np.ndarray] | None = None,
    ) -> Evaluator:
        jets = {}
        for name, symbol in self.derivation.definition.symbols.items():
            values = _balls(points.inputs[name])
            values = values + moves[name] if moves and name in moves else values
            jets[symbol] = Jet(values, (seeds or {}).get(name, {}), pairs)
        return Evaluator(jets, points.columns, self._evaluator(points) if moves else None)

    def _vector(self, points: Points) -> dict[str, np.ndarray]:
        parts = zip(self.signature.wrt, directions(self.signature), strict=True)
        return {name: _balls(points.inputs[part.name]) for name, part in parts}

    def _blanks(self, output: str, points: Points) -> list[np.ndarray]:
        """Zeros of each result's shape, since an expression may vary less than its place."""
        if output == "value":
            return [np.zeros((len(points), 1), int)]
        return [np.zeros(points.inputs[name].shape, int) for name in self.signature.wrt]

    @staticmethod
    def _resolved(evaluate: Callable[[Points], Expected], points: Points) -> Expected:
        """The floats of the balls that `evaluate` gives, with more bits where those are wide."""
        resolution, pending = resolution_of(points.type), np.arange(len(points))
        results: Expected = {}
        for bits in _PRECISIONS[points.type]:
            with precision(bits):
                found, is_open = evaluate(points[pending]), np.zeros(len(pending), bool)
                for name, parts in found.items():
                    results.setdefault(name, [np.full(x.shape, np.nan) for x in parts])
                    for result, balls in zip(results[name], parts, strict=True):
                        asked = balls != _NOT_ASKED
                        floats = np.full(balls.shape, np.nan)
                        floats[asked] = resolution.floats(balls[asked])
                        result[pending] = floats
                        is_open |= (np.isnan(floats) & asked).any(axis=1)
            pending = pending[is_open & np.isfinite(points.magnitude[pending])]
            if not len(pending):
                break
        return results


def _balls(values: np.ndarray) -> np.ndarray:
    """An infinite input stands for a limit, which the reference does not take."""
    return each(arb, np.where(np.isinf(values), np.nan, values.astype(float)))


def _columns(points: Points, name: str) -> list[np.ndarray]:
    """Masks of the elements to differentiate in: any one of a row, and then its largest."""
    values = np.ascontiguousarray(points.inputs[name])
    columns = np.arange(values.shape[1])
    # From the values' own bits, so that a sample has the same columns in any batch.
    first = np.bitwise_count(values.view(np.uint64)).sum(axis=1, keepdims=True) % len(columns)
    largest = values.argmax(axis=1)[:, None]
    second = np.where(first == largest, (first + 1) % len(columns), largest)
    return [columns == chosen for chosen in (first, second)[: min(_COLUMNS, len(columns))]]
