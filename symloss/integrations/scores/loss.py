"""A kernel with its parameters fixed, as a function of one row of raw scores per sample."""

import copy
import inspect
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from symloss.calls.argument_checks import flattened
from symloss.calls.conversion import as_array
from symloss.errors import InputError, InputTypeError
from symloss.integrations._optional import as_kernel
from symloss.integrations.scores.frames import in_order
from symloss.integrations.scores.learned import shapes, shortest_length
from symloss.ir.methods import METHODS
from symloss.ir.signature import LABEL, Array
from symloss.runtime.kernel import Kernel

# So many samples show what a loss is like on the data.
PROBED_ROWS = 512


@dataclass(frozen=True)
class Samples:
    """The kernel's arrays that are not predicted, in its order, and the samples' weights."""

    arrays: tuple[np.ndarray, ...]
    weight: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.arrays[0])

    def __getitem__(self, rows: Any) -> Samples:
        weight = None if self.weight is None else self.weight[rows]
        return Samples(tuple(array[rows] for array in self.arrays), weight)

    def unweighted(self) -> Samples:
        return Samples(self.arrays)

    def equals(self, other: Samples) -> bool:
        pairs = zip((*self.arrays, self.weight), (*other.arrays, other.weight), strict=True)
        return all(a is b or np.array_equal(a, b) for a, b in pairs)  # type: ignore[arg-type]

    def some_rows(self, count: int) -> np.ndarray:
        """About `count` rows that stand for them all."""
        return spread_rows(len(self), count)

    def arguments(self, loss: ScoreLoss) -> dict[str, Any]:
        """By the kernel's names."""
        arrays = dict(zip((x.name for x in loss.observed), self.arrays, strict=True))
        return arrays | {"sample_weight": self.weight}

    def run(self, loss: ScoreLoss, method: str, arguments: Mapping[str, Any]) -> Any:
        return getattr(loss.kernel, method)(**{**self.arguments(loss), **arguments})

    def fine_length(self) -> float:
        """A length that is small both for a logit and for a score in the observations' units."""
        ranges = (float(x.max()) - float(x.min()) for x in self.arrays)
        return 1e-3 * min(1.0, *(x or 1.0 for x in ranges))


def spread_rows(length: int, count: int) -> np.ndarray:
    """At most `count` rows from all over a table. A fixed stride could fall in step with it."""
    if length <= count:
        return np.arange(length)
    stride = length // count
    return np.arange(count) * stride + np.random.default_rng(0).integers(stride, size=count)


class ScoreLoss:
    """Scores have shape (n, K): a column per class, or per name in the kernel's `wrt`.

    A learned vector has a column for each element. The names in `held` have none: they take the
    values in the dict of that name. Values are summed over the samples and derivatives are per
    sample, both with their weights.
    """

    # The defaults serve what was pickled before there were these.
    is_grouped = False
    held: dict[str, Any] = {}  # noqa: RUF012
    given: dict[str, Any] = {}  # noqa: RUF012

    def __init__(
        self, kernel: Any, parameters: Mapping[str, Any], held: Collection[str] = ()
    ) -> None:
        self.kernel = as_kernel(kernel)
        self.signature = signature = self.kernel.signature
        self.name = signature.name
        wrt = [x for name in signature.wrt for x in signature.arrays if x.name == name]
        # The value of a learned parameter is where its fit starts.
        learned = {x.name for x in wrt if x.learned}
        self.given = {name: x for name, x in parameters.items() if name in learned}
        self.parameters = {name: x for name, x in parameters.items() if name not in learned}
        self.held = {x.name: _plain_value(x) for x in wrt if x.name in held}
        self.predicted = [x for x in wrt if x.name not in held]
        self.observed = [x for x in signature.arrays if x.name not in signature.wrt]
        self.has_classes = any(x.vector and not x.learned for x in self.predicted)
        self._require_raw_scores()
        self._require_parameters()

    def _require_raw_scores(self) -> None:
        rows = [x.name for x in self.signature.arrays if x.vector and x.name in self.signature.wrt]
        if len(rows) > 1:
            raise InputError(
                f"{self.name} differentiates several rows ({', '.join(rows)}), but "
                "a model gives one row of scores: use symloss.integrations.torch"
            )
        for array in self.predicted:
            if array.domain.low > -math.inf or array.domain.high < math.inf:
                self._admit_bounded(array)
        if not self.observed:
            raise InputError(f"{self.name} has no array of observations to fit")

    def _admit_bounded(self, array: Array) -> None:
        raise InputError(
            f"`{array.name}` of {self.name} takes {array.domain.rule}, but a model's raw scores "
            "are any real numbers: use a loss that applies the link itself, such as one "
            "of logits or of a logarithm"
        )

    def _require_parameters(self) -> None:
        known = [parameter.name for parameter in self.signature.parameters]
        for name in self.parameters:
            if name not in known:
                has = ", ".join(known) or "none"
                raise InputTypeError(f"{self.name} has no parameter `{name}`; it has {has}")
        declared = inspect.signature(self.kernel.value).parameters
        for name in known:
            if name not in self.parameters and declared[name].default is inspect.Parameter.empty:
                raise InputTypeError(f"{self.name} needs its parameter `{name}`")

    def over_groups(self) -> Self:
        """The same loss, where a sample has one element of its group's row."""
        if not (self.has_classes and self.signature.takes_groups):
            raise InputError(f"{self.name} is no loss of rows of scores, so it takes no `groups`")
        twin = copy.copy(self)
        twin.is_grouped, twin.has_classes = True, False
        twin.observed = [replace(x, vector=False) for x in self.observed]
        return twin

    def through(self, kernel: Kernel, parameters: Mapping[str, Any]) -> Self:
        """The same scores for another kernel, which may have more observations and parameters."""
        twin = copy.copy(self)
        twin.kernel, twin.signature = kernel, kernel.signature
        twin.observed = self.observed + list(kernel.signature.arrays[len(self.signature.arrays) :])
        twin.parameters = self.parameters | dict(parameters)
        return twin

    @property
    def learned_vector(self) -> Array | None:
        return next((x for x in self.predicted if x.learned and x.vector), None)

    def owners(self, count: int) -> list[str]:
        """For each column of the scores, the name in `wrt` that it belongs to."""
        width = count - len(self.predicted) + 1
        return [x.name for x in self.predicted for _ in range(width if x.vector else 1)]

    def given_row(self, count: int) -> np.ndarray:
        """The scores that the learned parameters were given, and NaN for the others."""
        row, owners = np.full(count, np.nan), np.array(self.owners(count))
        for array in (x for x in self.predicted if x.name in self.given):
            values, own = as_array(array.name, self.given[array.name]), owners == array.name
            require_finite(array.name, np.atleast_1d(values))
            if values.shape != (own.sum(),) * array.vector:
                raise InputError(
                    f"`{array.name}` has shape {values.shape}, but must have shape "
                    f"{(int(own.sum()),) * array.vector}"
                )
            row[own] = values
        return row

    def plain_rows(self, count: int) -> list[np.ndarray]:
        """Scores of 0, with a learned vector in each of the shapes that it may need."""
        if self.learned_vector is None:
            return [np.zeros(count)]
        own = np.equal(self.owners(count), self.learned_vector.name)
        return [shape @ np.eye(count)[own] for shape in shapes(own.sum())]

    def samples(self, y: Any, weight: Any = None) -> Samples:
        """`y` is the observed array, or a tuple of them where the kernel has several."""
        if self.has_classes and len(self.signature.wrt) > 1:
            raise InputError(
                f"{self.name} differentiates more than its row of scores "
                f"({', '.join(self.signature.wrt)}), which a model fits only with `groups`: use "
                "symloss.integrations.torch"
            )
        names = [array.name for array in self.observed]
        given = y if len(names) > 1 and isinstance(y, tuple) else (y,)
        if len(given) != len(names):
            raise InputError(f"{self.name} takes its observations as a tuple ({', '.join(names)})")
        arrays = tuple(map(as_array, names, given))
        weight = None if weight is None else as_array("sample_weight", weight)
        length = arrays[0].shape[:1]
        shapes = [(x.name, a.shape, x.vector) for x, a in zip(self.observed, arrays, strict=True)]
        if weight is not None:
            shapes.append(("sample_weight", weight.shape, False))
        for name, shape, vector in shapes:
            if len(shape) != 1 + vector:
                expected = "(n, K)" if vector else "(n,)"
                raise InputError(f"`{name}` has shape {shape}, but must have shape {expected}")
            if shape[:1] != length:
                raise InputError(f"`{name}` has {shape[0]} rows, but `{names[0]}` has {length[0]}")
        if not length[0] or (weight is not None and not weight.any()):
            raise InputError("there is no sample with a weight above 0")
        return Samples(arrays, weight)

    def count_scores(self, samples: Samples) -> int:
        """K, as far as the observations and the parameters show it."""
        if not (self.has_classes or self.learned_vector):
            return len(self.predicted)
        rows = [x.shape[1] for x in samples.arrays if x.ndim == 2]
        rows += [np.size(x) for x in self.parameters.values() if np.ndim(x)]
        if self.learned_vector:
            rows += [np.size(x) for x in self.given.values() if np.ndim(x)]
            return len(self.predicted) - 1 + (rows[0] if rows else self._shortest(samples))
        if rows:
            return rows[0]
        labels = [
            x for x, kind in zip(samples.arrays, self.observed, strict=True) if kind.domain == LABEL
        ]
        if not labels:
            raise InputError(f"no label or row of {self.name} shows how many scores a sample has")
        ignored = [x for name, x in self.parameters.items() if name not in self._read_names()]
        kept = (x[np.isfinite(x) & ~np.isin(x, ignored)] for x in labels)
        return max(2, 1 + int(max(x.max(initial=0) for x in kept)))

    def _shortest(self, samples: Samples) -> int:
        assert self.learned_vector
        self.require_finite_observations(samples)
        # A relation with a length is hardest to meet at the ends of the observations.
        ends = [end(x) for x in samples.arrays for end in (np.argmin, np.argmax)]
        few = samples[np.union1d(ends, samples.some_rows(256))]
        inputs = {x.name: self.parameters.get(x.name, x.default) for x in self.signature.parameters}
        for array, values in zip(self.observed, few.arrays, strict=True):
            inputs[array.name] = values[:, None].astype(np.float64)
        return shortest_length(self.signature, self.learned_vector.name, inputs)

    def offset_table(self, offset: Any, length: int, count: int) -> np.ndarray:
        names = [x.name for x in self.predicted]
        return offset_table(offset, names, self.has_classes, (length, count))

    def _read_names(self) -> set[str]:
        return {argument.name for argument in self.signature.inputs}

    def require_finite_observations(self, samples: Samples) -> None:
        for array, values in zip(self.observed, samples.arrays, strict=True):
            require_finite(array.name, values)

    def require_valid(self, samples: Samples, count: int) -> None:
        """Let the kernel see all the samples at once, so that its errors give the right row."""
        self.require_finite_observations(samples)
        self.value(np.tile(self.plain_rows(count)[0], (len(samples), 1)), samples)

    def is_shift_invariant(self, samples: Samples, count: int) -> bool:
        """Whether adding one number to all of a sample's scores changes nothing, as in softmax.

        Over groups, the number is added to the whole row.
        """
        if self.is_grouped:
            is_row = np.array([x.vector for x in self.predicted])
            scores = np.random.default_rng(0).normal(size=(len(samples), 1)) * is_row
            slopes = self.gradient(scores, samples)[:, is_row]
            return bool(abs(slopes.sum()) <= 1e-11 * abs(slopes).sum())
        if not self.has_classes:
            return False
        few = samples[spread_rows(len(samples), 256)].unweighted()
        gradient = self.gradient(np.random.default_rng(0).normal(size=(len(few), count)), few)
        return bool(np.all(abs(gradient.sum(axis=1)) <= 1e-12 * abs(gradient).sum(axis=1)))

    def value(self, scores: np.ndarray, samples: Samples, **options: Any) -> Any:
        return self._call("value", scores, samples, options)

    def gradient(self, scores: np.ndarray, samples: Samples, **options: Any) -> np.ndarray:
        return self._table(self._call("grad", scores, samples, options))

    def value_and_gradient(
        self, scores: np.ndarray, samples: Samples, **options: Any
    ) -> tuple[float, np.ndarray]:
        value, gradient = self._call("value_and_grad", scores, samples, options)
        return value, self._table(gradient)

    def gradient_and_diagonal(
        self, scores: np.ndarray, samples: Samples, **options: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        gradient, diagonal = self._call("grad_hess", scores, samples, options)
        return self._table(gradient), self._table(diagonal)

    def hessian_product(
        self, scores: np.ndarray, samples: Samples, vector: np.ndarray, **options: Any
    ) -> np.ndarray:
        parts = self._parts(np.broadcast_to(vector, scores.shape))
        options["vector"] = tuple(parts) if len(parts) > 1 else parts[0]
        return self._table(self._call("hvp", scores, samples, options))

    def _call(self, method: str, scores: np.ndarray, samples: Samples, options: Any) -> Any:
        arrays = dict(zip((x.name for x in self.predicted), self._parts(scores), strict=True))
        arguments = {**arrays, **self.held, **self.parameters, "reduction": "sum", **options}
        results = samples.run(self, method, arguments)
        if not self.held:
            return results
        kind = METHODS[method]
        outputs = [None] * kind.has_value + [x.name for x in kind.differentiated(self.signature)]
        pairs = zip(outputs, flattened(results), strict=True)
        return kind.pack([x for name, x in pairs if name not in self.held], len(self.predicted))

    def _parts(self, table: np.ndarray) -> list[np.ndarray]:
        if self.has_classes:
            return [table]
        if self.learned_vector is None:
            return list(table.T)
        start = self.predicted.index(self.learned_vector)
        stop = start + table.shape[1] - len(self.predicted) + 1
        return [*table.T[:start], table[:, start:stop], *table.T[stop:]]

    def _table(self, parts: Any) -> np.ndarray:
        if isinstance(parts, tuple):
            return np.vstack([x.T for x in parts]).T
        return parts if parts.ndim == 2 else parts[:, None]


def _plain_value(array: Array) -> float:
    """One in the domain, for until a fit has a better one."""
    low, high = array.domain.low, array.domain.high
    margin = min(1.0, (high - low) / 2)
    return min(max(0.0, low + margin), high - margin)


def offset_table(
    offset: Any, names: Sequence[str], has_classes: bool, shape: tuple[int, ...]
) -> np.ndarray:
    """One number per sample is added to the first of several predicted parameters."""
    offset = as_array("offset", in_order(offset, names))
    require_finite("offset", np.atleast_1d(offset))
    table, length = np.zeros(shape), shape[0]
    if offset.shape == shape:
        table[:] = offset
    elif offset.shape in ((length,), (length, 1), ()) and not has_classes:
        table[:, 0] = offset.ravel()
    else:
        expected = shape if has_classes else (length,)
        raise InputError(f"`offset` has shape {offset.shape}, but must have shape {expected}")
    return table


def require_finite(name: str, values: np.ndarray) -> None:
    finite = np.isfinite(values)
    if not finite.all():
        index = np.unravel_index(np.argmin(finite), values.shape)
        place = ", ".join(map(str, index))
        raise InputError(f"`{name}` takes finite numbers, but {name}[{place}] is {values[index]}")
