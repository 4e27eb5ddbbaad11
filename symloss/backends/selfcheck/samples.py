"""The inputs on which new machine code is checked, drawn from the arguments' domains."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from symloss.calls.satisfy import repaired
from symloss.ir import ops
from symloss.ir.signature import IGNORED_LABEL, LABEL, Array, Domain, Parameter
from symloss.passes.program import IGNORING, SCALES, Program, in_range, is_ignored
from symloss.passes.scaling import Scales
from symloss.passes.validation import WEIGHT, contains

# To try in turn: some formulas are finite, or free of special cases, only for small or large input.
SIZES = (1.0, 1.0, 0.1, 10.0, 1e-3, 1e3, 1e-6, 1e6, 1e12)
_ORDINARY_SIZES = (0.1, 1.0, 1.0, 3.0)
_UNUSUAL_SIZES = (1e-9, 1e-4, 1.0, 1.0, 12.0, 100.0, 1e4)


@dataclass(frozen=True)
class Samples:
    """The first half are ordinary. The others may be tiny, huge, special or invalid."""

    # Of shape (N, 1) or (N, K), or (1, K) for a vector parameter.
    arrays: dict[str, np.ndarray]
    # By their names in the program.
    numbers: dict[str, float]
    labels: list[str]
    ignored: int | None
    count: int
    columns: int

    @property
    def ordinary(self) -> np.ndarray:
        return np.arange(self.count) < self.count // 2

    @property
    def inputs(self) -> dict[str, Any]:
        """What the interpreter takes."""
        inputs: dict[str, Any] = {**self.arrays, **self.numbers}
        for name in self.labels:
            label = self.arrays[name]
            inputs[in_range(name).data] = (label >= 0) & (label < self.columns)
            inputs[is_ignored(name).data] = label == self.ignored
        # The interpreter takes the length of a row from its widest input.
        return inputs | {"[row]": np.zeros((1, self.columns))}


def draw(
    program: Program,
    rng: np.random.Generator,
    shape: tuple[int, int],
    *,
    size: float = 1.0,
    scales: Scales | None = None,
    ignored: int | None = None,
    dtypes: Mapping[str, np.dtype] | None = None,
) -> Samples:
    """So many samples and columns, whose ordinary values are of about this size.

    Without `scales` all weights are 1. Arrays that are not among `dtypes` have the program's.
    """
    (count, columns), dtype, signature = shape, np.dtype(program.type.value), program.signature
    half = count // 2
    sizes = np.r_[rng.choice(_ORDINARY_SIZES, half), rng.choice(_UNUSUAL_SIZES, count - half)]
    # Half of the other samples get one special value, in one of their arrays.
    special_in = np.r_[np.full(half, -1), rng.integers(2 * len(program.arrays), size=count - half)]
    arrays = {}
    with np.errstate(all="ignore"):
        for position, array in enumerate(program.arrays):
            stored = np.dtype(np.int64) if array.domain == LABEL else dtype
            stored = (dtypes or {}).get(array.name, stored)
            if isinstance(array, Parameter):
                values = _inside(array.domain, np.ones((1, columns)), rng)
            elif array == WEIGHT and scales is None:
                values = np.ones((count, 1))
            else:
                values = _values(array, size * sizes[:, None], columns, rng)
                if program.has_second_index and array.name not in signature.wrt:
                    # Ties, in every other sample.
                    values[::2] = values[::2, rng.integers(values.shape[1], size=values.shape[1])]
                chosen = np.flatnonzero(special_in == position)
                places = chosen, rng.integers(values.shape[1], size=len(chosen))
                values[places] = rng.choice(_special(array, program, stored, columns), len(chosen))
            arrays[array.name] = _stored(array.domain, values, stored)

    if not any(x.domain == IGNORED_LABEL for x in signature.parameters):
        ignored = None
    numbers = dict(zip(SCALES, scales or Scales(derivative=0.3), strict=True))
    numbers[IGNORING] = float(ignored is not None)
    for parameter in signature.parameters:
        if parameter.name in program.numbers:
            value = _inside(parameter.domain, np.array(size), rng)
            numbers[parameter.name] = float(_stored(parameter.domain, value, dtype))
    if signature.requires:
        _relate(program, arrays, numbers, np.arange(count) < half)
    labels = [x.name for x in program.arrays if x.domain == LABEL]
    return Samples(arrays, numbers, labels, ignored, count, columns)


def _relate(
    program: Program, arrays: dict[str, np.ndarray], numbers: dict[str, float], ordinary: np.ndarray
) -> None:
    """Make the samples satisfy the relations, but for some unusual ones, which test the refusal."""
    dtypes = {name: x.dtype for name, x in arrays.items()}
    values, _ = repaired(program.signature, arrays | numbers, program.type, ordinary, dtypes)
    chosen = ordinary | (np.arange(len(ordinary)) % 4 > 0)
    for name, array in arrays.items():
        np.copyto(array, values[name][: len(array)], "unsafe", chosen[: len(array), None])
    numbers |= {name: float(values[name][0, 0]) for name in numbers}


def _values(array: Array, sizes: np.ndarray, columns: int, rng: np.random.Generator) -> np.ndarray:
    if array.domain == LABEL:
        return rng.integers(columns, size=sizes.shape)
    if array == WEIGHT:
        return rng.uniform(0.5, 4, sizes.shape) * (np.arange(len(sizes)) % 8 != 5)[:, None]
    return _inside(array.domain, sizes.repeat(columns if array.vector else 1, axis=1), rng)


def _inside(domain: Domain, sizes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    low, high = domain.low, domain.high
    distance = sizes * rng.uniform(0.05, 2, sizes.shape)
    upward = rng.random(sizes.shape) < 0.5
    if domain.two_valued:
        return np.where(upward, float(high), low)
    if math.isfinite(high - low):
        distance = distance / (1 + distance) * (high - low)
        return np.where(upward, low + distance, high - distance)
    distance *= 3 if domain.whole else 1
    if math.isfinite(low) or math.isfinite(high):
        return np.asarray(low + distance if math.isfinite(low) else high - distance)
    return np.where(upward, distance, -distance)


def _stored(domain: Domain, values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if domain.whole or dtype.kind != "f":
        values = np.rint(values)
    return values.astype(dtype)


def _special(array: Array, program: Program, dtype: np.dtype, columns: int) -> np.ndarray:
    """A program that does not validate is never given NaN or a value outside a domain."""
    validates = (program.general or program).valid.op is not ops.CONSTANT
    domain = array.domain
    if domain == LABEL:
        return np.array([0, columns - 1, *[-100, -1, columns] * validates])
    sizes = [0.0, 1.0, 2.0**40]
    if dtype.kind == "f":
        limits = np.finfo(dtype)
        sizes += [0.5, limits.smallest_subnormal, limits.tiny**0.75, limits.max, math.inf]
    values = np.array([*sizes, *np.negative(sizes), domain.low, domain.high, *[math.nan] * 2])
    values = values if dtype.kind == "f" else values[np.isfinite(values)]
    return values if validates else values[contains(domain, values)]
