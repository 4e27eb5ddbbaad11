"""The inputs at which a formula is measured."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from symloss import interpret
from symloss.accuracy.draws import GRADED_UP_TO, Draws
from symloss.accuracy.feasible import LONGEST_REQUIRED_ROW, satisfying
from symloss.functions import log
from symloss.interpret import exact
from symloss.ir import ops
from symloss.ir.formula import Formula, directions, input_node
from symloss.ir.graph import Node, Type, Varies, variable, walk
from symloss.ir.signature import NON_NEGATIVE, PROBABILITY, Array, Parameter, Signature
from symloss.language.domains import contains
from symloss.passes.precision import lower
from symloss.passes.specialise import defaults_of

DTYPES: dict[Type, Any] = {Type.FLOAT32: np.float32, Type.FLOAT64: np.float64}
# (row length, samples).
_ELEMENTWISE = ((1, 1800),)
_ROWS = ((1, 60), (2, 300), (3, 180), (5, 60), (12, 24))
# These reach the kernels' other schedule, and show little new about a formula.
_LONG_ROWS = ((150, 6),)
# The work on pairs grows with the square of a row's length.
_ROWS_OF_PAIRS = ((1, 30), (2, 240), (3, 120), (5, 30))
_LONG_ROWS_OF_PAIRS = ((19, 6),)
_SCREENED_ELEMENTWISE = ((1, 100_000),)
_SCREENED_ROWS = ((2, 24_000), (4, 12_000))
_SCREENED_ORDINARY = 30_000
_ORDINARY_SHARE = 6
_DECAYING = (
    "exp",
    "invexpm1",
    "log1mexp",
    "sigmoid",
    "softplus",
    "sech",
    "ndtr",
    "log_ndtr",
    "mills",
)


@dataclass(frozen=True)
class Points:
    """Samples of one row length. Each input is an (N, 1) or (N, K) array of float64."""

    type: Type
    inputs: dict[str, np.ndarray]
    # Samples of one group share their parameters, so one call of a kernel serves them.
    group: np.ndarray
    ordinary: np.ndarray
    # The data arrays in which an infinity is a usual value, as in a censoring bound.
    bounds: frozenset[str] = frozenset()

    def __len__(self) -> int:
        return len(self.group)

    def __getitem__(self, samples: Any) -> Points:
        inputs = {name: x[samples] for name, x in self.inputs.items()}
        return Points(self.type, inputs, self.group[samples], self.ordinary[samples], self.bounds)

    @property
    def columns(self) -> int:
        return max(x.shape[1] for x in self.inputs.values())

    @cached_property
    def magnitude(self) -> np.ndarray:
        sizes = (
            np.where(np.isinf(x), 0, abs(x)) if name in self.bounds else abs(x)
            for name, x in self.inputs.items()
        )
        return np.hstack(list(sizes)).max(axis=1)

    @property
    def graded(self) -> np.ndarray:
        return self.magnitude <= GRADED_UP_TO

    def describe(self, sample: int) -> str:
        def text(row: np.ndarray) -> str:
            values = [str(DTYPES[self.type](x)) for x in row]
            return values[0] if len(values) == 1 else f"[{', '.join(values)}]"

        shown = ((name, x) for name, x in self.inputs.items() if name.isidentifier())
        return ", ".join(f"{name}={text(x[sample])}" for name, x in shown)


def sample_points(
    formula: Formula, type: Type, seed: int, share: float = 1, *, long_rows: bool = True
) -> list[Points]:
    """Ordinary, extreme, nearly equal and infinite inputs, and those at a zero or an underflow."""
    sizes = _ROWS + _LONG_ROWS * long_rows if formula.signature.has_rows else _ELEMENTWISE
    if ops.has_second_index(formula.nodes):
        sizes = _ROWS_OF_PAIRS + _LONG_ROWS_OF_PAIRS * long_rows
    draws = Draws(DTYPES[type], seed)
    return _sample(formula, type, draws, _scaled(sizes, share)) or _sample(
        formula, type, draws, _scaled([(LONGEST_REQUIRED_ROW, 48)], share)
    )


def screening_points(formula: Formula, seed: int, share: float = 1) -> list[Points]:
    """Many more of the same, in float32."""
    sizes = _SCREENED_ROWS if formula.signature.has_rows else _SCREENED_ELEMENTWISE
    draws = Draws(np.float32, seed)
    shortest, *rest = _sample(formula, Type.FLOAT32, draws, _scaled(sizes, share)) or _sample(
        formula, Type.FLOAT32, draws, _scaled([(LONGEST_REQUIRED_ROW, 4000)], share)
    )
    # A miss matters most at ordinary inputs, and they cancel most in short rows.
    count = math.ceil(_SCREENED_ORDINARY * share)
    ordinary = _independent(formula.signature, Type.FLOAT32, draws, count, shortest.columns, 1)
    return [joined([shortest, satisfying(formula.signature, ordinary)]), *rest]


def _scaled(sizes: Sequence[tuple[int, int]], share: float) -> list[tuple[int, int]]:
    return [(columns, max(math.ceil(count * share), _ORDINARY_SHARE)) for columns, count in sizes]


def _sample(
    formula: Formula, type: Type, draws: Draws, sizes: Sequence[tuple[int, int]]
) -> list[Points]:
    batches = []
    with np.errstate(all="ignore"):
        for columns, count in sizes:
            points = _independent(formula.signature, type, draws, count, columns, _ORDINARY_SHARE)
            _relate(formula.signature, points, draws)
            if ops.has_second_index(formula.nodes):
                _make_ties(formula.signature, points, draws)
            if not formula.signature.has_rows:
                _move_to_edges(formula, points, draws)
            _make_infinite(formula.signature, points, draws)
            points = with_open_bounds(formula, points, draws, 0.1)
            batches.append(satisfying(formula.signature, points))
    return [points for points in batches if len(points)]


def joined(batches: Sequence[Points]) -> Points:
    """Batches of one type and row length as one."""
    first = batches[0]
    inputs = {name: np.vstack([x.inputs[name] for x in batches]) for name in first.inputs}
    group, ordinary = (np.hstack([getattr(x, n) for x in batches]) for n in ("group", "ordinary"))
    return Points(first.type, inputs, group, ordinary, first.bounds)


def typical_points(signature: Signature, type: Type, columns: int = 48, count: int = 250) -> Points:
    """Typical inputs at the default parameters: what must stay on the fast path."""
    draws, columns = Draws(DTYPES[type], 0), columns if signature.has_rows else 1
    inputs = {}
    for argument in (*signature.inputs, *directions(signature)):
        values = draws.ordinary(
            argument.domain, (count, columns if argument.vector else 1), columns
        )
        if argument.default is not None:
            values[:] = argument.default
        elif argument.name not in signature.wrt and argument.domain in (PROBABILITY, NON_NEGATIVE):
            values[::2] = np.round(values[::2])
        if isinstance(argument, Array) and argument.vector and argument.domain == PROBABILITY:
            values[1::2] = draws.rounded(values[1::2] / values[1::2].cumsum(axis=1)[:, -1:])
        inputs[argument.name] = values
    points = Points(type, inputs, np.zeros(count, int), np.ones(count, bool))
    return satisfying(signature, points, same_count=True)


def _independent(
    signature: Signature, type: Type, draws: Draws, count: int, columns: int, ordinary_share: int
) -> Points:
    groups = max(2, count // 12)
    group = np.where(draws.chance(0.3, (count, 1)), 0, draws.integers(0, groups, (count, 1)))
    group = group[:, 0].astype(int) * bool(signature.parameters)
    ordinary = np.arange(count) < count // ordinary_share
    # The first few groups have ordinary parameters, and hold the ordinary samples.
    group[ordinary] %= min(4, groups)
    graded = draws.chance(0.75, (count, 1))
    inputs = {}
    for argument in (*signature.inputs, *directions(signature)):
        domain, width = argument.domain, columns if argument.vector else 1
        if isinstance(argument, Parameter):
            values = draws.extreme(domain, (groups, width), columns, graded=True)
            values[:4] = draws.ordinary(domain, (groups, width), columns)[:4]
            if argument.default is not None:
                values[draws.chance(0.3, (groups, 1))[:, 0] | (np.arange(groups) == 0)] = (
                    argument.default
                )
            inputs[argument.name] = draws.rounded(values)[group]
            continue
        shape = (count, width)
        # The product is linear in its vector, so a huge one would show nothing new.
        may_be_huge = argument in signature.arrays
        near, far = (
            draws.extreme(domain, shape, columns, graded=x) for x in (True, not may_be_huge)
        )
        plain = ordinary[:, None] | draws.chance(0 if may_be_huge else 0.6, (count, 1))
        values = np.where(
            plain, draws.ordinary(domain, shape, columns), np.where(graded, near, far)
        )
        inputs[argument.name] = _shape_rows(argument, values, ordinary, draws)
    return Points(type, inputs, group, ordinary)


def _shape_rows(array: Array, values: np.ndarray, ordinary: np.ndarray, draws: Draws) -> np.ndarray:
    """Rows that are one-hot, add up to 1, or sit on a large common offset."""
    count, columns = values.shape
    if columns == 1:
        return values
    if array.domain == PROBABILITY:
        one_hot = np.arange(columns) == draws.integers(0, columns, (count, 1))
        shaped = np.where(
            draws.chance(0.4, (count, 1)), one_hot, values / values.cumsum(axis=1)[:, -1:]
        )
    else:
        shaped = values + draws.spread(0, 19, (count, 1)) * draws.chance(0.3, (count, 1))
    chosen = draws.chance(0.5, (count, 1)) & ~ordinary[:, None]
    return draws.within(array.domain, np.where(chosen, shaped, values), values)


def _relate(signature: Signature, points: Points, draws: Draws) -> None:
    """Bring arrays close to one another, as a good prediction is to its target."""
    arrays = [array for array in signature.arrays if not array.domain.two_valued]
    (logarithm,) = lower([log(variable("x", Varies.BY_ELEMENT))], Type.FLOAT64).outputs
    for array in arrays:
        for other in arrays:
            if array is other or array.domain.whole or array.vector != other.vector:
                continue
            values, source = points.inputs[array.name], points.inputs[other.name]
            rows = (len(points), 1)
            links = [source, source, interpret.evaluate([logarithm], {"x": source}, rough=True)[0]]
            if array.vector:
                links.append(source * draws.spread(-12, 12, rows))
            distance = (draws.nudge(rows) - 1) * (2 * draws.uniform(values.shape) - 1)
            related = draws.choice(links, rows) * (1 + distance)
            chosen = draws.chance(0.3 / len(arrays) ** 1.5, rows) & ~points.ordinary[:, None]
            values[:] = draws.within(array.domain, np.where(chosen, related, values), values)


def _make_ties(signature: Signature, points: Points, draws: Draws) -> None:
    """Conditions on pairs compare a row's elements, and real data have ties."""
    for array in (x for x in signature.arrays if x.vector):
        values = points.inputs[array.name]
        source = draws.integers(0, values.shape[1], values.shape).astype(int)
        chance = 0.1 if array.name in signature.wrt else 0.5
        is_free = ~points.ordinary[:, None] | (array.name not in signature.wrt)
        chosen = draws.chance(chance, (len(points), 1)) & is_free
        values[:] = np.where(chosen, np.take_along_axis(values, source, axis=1), values)


def _move_to_edges(formula: Formula, points: Points, draws: Draws) -> None:
    """Move a prediction next to a zero of an output, or to where a function turns subnormal.

    Cancellation is at its worst at the first. At the second a factor has few digits left.
    """
    outputs = [*formula.gradient * 3, formula.value, *formula.outputs["hessian_diagonal"]]
    decaying = [x for x in walk(outputs) if x.op is ops.CALL and x.data in _DECAYING]
    arrays = [array for array in formula.signature.arrays if array.name in formula.signature.wrt]
    end, limits = len(points), draws.limits
    for nodes, share, most in ((outputs, 4, 1500), (list(map(abs, decaying)), 8, 5000)):
        count = min(len(points) // share, most) // len(arrays)
        for array in arrays if nodes else ():
            powers = draws.integers(limits.minexp - limits.nmant - 2, limits.minexp, (count, 1))
            level = np.ldexp(float(nodes is not outputs), powers.astype(int))
            _move_to_level(nodes, level, array, points[end - count : end], draws)
            if nodes is not outputs:
                _enlarge_vector(formula.signature, points[end - count : end], draws)
            end -= count


def _enlarge_vector(signature: Signature, points: Points, draws: Draws) -> None:
    """A large vector lifts the error of a subnormal factor into the normal range."""
    for part in directions(signature):
        values = points.inputs[part.name]
        larger = np.ldexp(values, draws.integers(0, 20, values.shape).astype(int))
        values[:] = np.where(abs(larger) <= GRADED_UP_TO, larger, values)


def _move_to_level(
    nodes: Sequence[Node], level: np.ndarray, array: Array, points: Points, draws: Draws
) -> None:
    """Change one array so that in each sample one of the nodes is next to that sample's level."""
    lowered, rows = lower(nodes, points.type).outputs, (len(points), 1)
    which = draws.integers(0, len(nodes), rows).astype(int)
    ends = [draws.extreme(array.domain, rows, 1, graded=True) for _ in range(3)]
    ends += [draws.ordinary(array.domain, rows, 1) for _ in range(6)]
    if level.any():
        ends[-2:] = (draws.within(array.domain, np.full(rows, x), ends[0]) for x in (-800, 800))
    grid = np.sort(np.hstack(ends), axis=1)
    for _ in range(draws.limits.nmant // 4):
        values = interpret.evaluate(lowered, {**points.inputs, array.name: grid}, rough=True)
        above = np.stack([np.broadcast_to(x > level, grid.shape) for x in values])
        above = np.take_along_axis(above, which[None], axis=0)[0]
        first = (above[:, 1:] != above[:, :1]).argmax(axis=1)[:, None]
        low, high = (np.take_along_axis(grid, first + step, axis=1) for step in (0, 1))
        grid = draws.rounded(low + (high - low) * (np.arange(9) / 8))
    near = grid[:, 4:5] * draws.nudge(rows)
    points.inputs[array.name][:] = draws.within(array.domain, near, points.inputs[array.name])


def _make_infinite(signature: Signature, points: Points, draws: Draws) -> None:
    """An infinite first prediction, such as a masked logit, must give the limit."""
    array = next(array for array in signature.arrays if array.name == signature.wrt[0])
    ends = [end for end in (array.domain.low, array.domain.high) if math.isinf(end)]
    values = points.inputs[array.name]
    if ends:
        column = draws.integers(0, values.shape[1], (len(points), 1))
        chosen = draws.chance(0.03, (len(points), 1)) & (np.arange(values.shape[1]) == column)
        values[:] = np.where(
            chosen & ~points.ordinary[:, None], draws.choice(ends, values.shape), values
        )


def with_open_bounds(formula: Formula, points: Points, draws: Draws, chance: float) -> Points:
    """The points with some of their censoring and truncation bounds at the end of their range."""
    inputs, ends = dict(points.inputs), _open_ends(formula.signature, formula.value)
    for name, end in ends:
        inputs[name] = np.where(draws.chance(chance, inputs[name].shape), end, inputs[name])
    return replace(points, inputs=inputs, bounds=frozenset(name for name, _ in ends))


@functools.lru_cache(maxsize=16)
def _open_ends(signature: Signature, value: Node) -> list[tuple[str, float]]:
    """The data arrays that can run to an infinity while the loss stays finite, and that end."""
    points, found = typical_points(signature, Type.FLOAT64, columns=2, count=12), []
    for array in signature.arrays:
        domain, values = array.domain, points.inputs[array.name]
        if array.name in signature.wrt or domain.whole or input_node(array) not in walk([value]):
            continue
        if array.vector and ops.has_second_index([value]):
            # A key that is only compared may be infinite too, but is no bound.
            continue
        for end in (x for x in (domain.low, domain.high) if math.isinf(x) and contains(domain, x)):
            inputs = {**points.inputs, array.name: np.full_like(values, end)}
            (limits,) = exact.evaluate([value], inputs, exact.Resolution(8), exact.PRECISIONS[:1])
            found += [(array.name, end)] * bool(np.isfinite(limits).sum() > len(points) / 4)
    return found


def is_flagged(outputs: Sequence[Node], points: Points) -> np.ndarray:
    """For each sample, whether a guard of the outputs fails."""
    (flags,) = interpret.evaluate([lower(outputs, points.type).flag], points.inputs)
    return np.broadcast_to(flags, (len(points), 1))[:, 0]


def at_defaults(signature: Signature, points: Points) -> np.ndarray:
    """For each sample, whether all parameters that have a default are at it."""
    found = np.ones(len(points), bool)
    for name, default in defaults_of(signature, points.type).items():
        found &= (points.inputs[name] == default).all(axis=1)
    return found
