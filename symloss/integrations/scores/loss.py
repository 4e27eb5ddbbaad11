"""A kernel with its parameters fixed, as a function of one row of raw scores per sample."""

import inspect
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symloss.calls.conversion import as_array
from symloss.errors import InputError, InputTypeError
from symloss.integrations._optional import as_kernel
from symloss.integrations.scores.frames import in_order
from symloss.ir.signature import LABEL, Array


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

    Values are summed over the samples and derivatives are per sample, both with their weights.
    """

    def __init__(self, kernel: Any, parameters: Mapping[str, Any]) -> None:
        self.kernel, self.parameters = as_kernel(kernel), dict(parameters)
        self.signature = signature = self.kernel.signature
        self.name = signature.name
        self.predicted = [x for name in signature.wrt for x in signature.arrays if x.name == name]
        self.observed = [x for x in signature.arrays if x.name not in signature.wrt]
        self.has_classes = self.predicted[0].vector
        self._require_raw_scores()
        self._require_parameters()

    def _require_raw_scores(self) -> None:
        if len(self.predicted) > 1 and any(x.vector for x in self.predicted):
            raise InputError(
                f"{self.name} differentiates several rows ({', '.join(self.signature.wrt)}), but "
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

    def samples(self, y: Any, weight: Any = None) -> Samples:
        """`y` is the observed array, or a tuple of them where the kernel has several."""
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
        if not self.has_classes:
            return len(self.predicted)
        rows = [x.shape[1] for x in samples.arrays if x.ndim == 2]
        rows += [np.size(x) for x in self.parameters.values() if np.ndim(x)]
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

    def offset_table(self, offset: Any, length: int, count: int) -> np.ndarray:
        return offset_table(offset, self.signature.wrt, self.has_classes, (length, count))

    def _read_names(self) -> set[str]:
        return {argument.name for argument in self.signature.inputs}

    def require_valid(self, samples: Samples, count: int) -> None:
        """Let the kernel see all the samples at once, so that its errors give the right row."""
        for array, values in zip(self.observed, samples.arrays, strict=True):
            require_finite(array.name, values)
        self.value(np.zeros((len(samples), count)), samples)

    def is_shift_invariant(self, samples: Samples, count: int) -> bool:
        """Whether adding one number to all of a sample's scores changes nothing, as in softmax."""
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
        declared = (*self.predicted, *self.observed)
        arrays = zip(declared, (*self._parts(scores), *samples.arrays), strict=True)
        return getattr(self.kernel, method)(
            **{array.name: values for array, values in arrays},
            **self.parameters,
            **{"reduction": "sum", "sample_weight": samples.weight, **options},
        )

    def _parts(self, table: np.ndarray) -> list[np.ndarray]:
        return [table] if self.has_classes else list(table.T)

    def _table(self, parts: Any) -> np.ndarray:
        if isinstance(parts, tuple):
            return np.stack(parts).T
        return parts if self.has_classes else parts[:, None]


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
