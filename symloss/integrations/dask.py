"""A kernel's methods on Dask arrays: lazy, and one task for each chunk of samples."""

import contextlib
import functools
import inspect
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from symloss.calls import argument_checks
from symloss.calls.conversion import as_array, as_parameter
from symloss.calls.groups import Groups
from symloss.errors import InputError, InputTypeError
from symloss.integrations._optional import as_kernel, require
from symloss.ir.formula import directions
from symloss.ir.methods import METHODS, Method
from symloss.ir.signature import Array
from symloss.passes.validation import WEIGHT
from symloss.runtime.dispatch import split_vector
from symloss.runtime.kernel import Kernel

if TYPE_CHECKING:
    import dask.array as da
else:
    da = require("dask.array", "dask")

from symloss.integrations import dask_groups

__all__ = ["grad", "grad_hess", "hvp", "value", "value_and_grad"]

# For each axis of the samples, the lengths of its chunks.
_Grid = tuple[tuple[float, ...], ...]
# A checked call, its arrays that are not shared, and how those are all cut.
_Cut = tuple[argument_checks.Call, dict[str, Any], _Grid]
_FIND_SIZES = "call `compute_chunk_sizes()` on the arrays whose chunks have unknown sizes"


def value(kernel: Any, /, *arrays: Any, **options: Any) -> Any:
    """The loss, as a Dask array. All five functions take the arguments of the kernel's method."""
    return _lazily(kernel, "value", arrays, options)


def grad(kernel: Any, /, *arrays: Any, **options: Any) -> Any:
    """The gradient of the loss."""
    return _lazily(kernel, "grad", arrays, options)


def value_and_grad(kernel: Any, /, *arrays: Any, **options: Any) -> Any:
    """The loss and its gradient. Computed together, they share one pass over each chunk."""
    return _lazily(kernel, "value_and_grad", arrays, options)


def grad_hess(kernel: Any, /, *arrays: Any, **options: Any) -> Any:
    """The gradient and the diagonal of the Hessian."""
    return _lazily(kernel, "grad_hess", arrays, options)


def hvp(kernel: Any, /, *arrays: Any, **options: Any) -> Any:
    """The product of the Hessian and `vector`."""
    return _lazily(kernel, "hvp", arrays, options)


def _lazily(loss: Any, name: str, arrays: Sequence[Any], options: dict[str, Any]) -> Any:
    kernel, method = as_kernel(loss), METHODS[name]
    signature = kernel.signature
    given = _bind(kernel, method, arrays, options)
    has_groups = signature.takes_groups and given["groups"] is not None
    call, chunked, grid = (_in_groups if has_groups else _in_samples)(kernel, method, given)
    by_group = [x.name for x in _declared(call) if has_groups and _is_by_group(x, given)]
    given |= {x: given[x].rechunk(-1) for x in by_group if _is_lazy(given[x])}
    rows = {x.name for x in _declared(call) if x.vector and not has_groups}
    lazy = chunked | {x: given[x] for x in given if x not in chunked and _is_lazy(given[x])}
    job = _Job(
        kernel,
        method,
        fixed={name: x for name, x in given.items() if name not in lazy},
        lazy=tuple(lazy),
        padded=tuple(name for name in chunked if name not in rows),
        chunked=tuple(chunked),
        by_group=tuple(by_group),
        grid=grid,
    )
    cells = (*((1,) * len(lengths) for lengths in grid), (1,))

    def each_chunk(function: Any, *inputs: Any, chunks: Any = cells, dtype: Any = float) -> Any:
        meta = np.empty((0,) * len(chunks), dtype)
        return da.map_blocks(function, *inputs, chunks=chunks, dtype=dtype, meta=meta)

    shares = total = layout = None
    if has_groups:
        layout = dask_groups.layout(each_chunk(job.distinct, chunked["groups"], dtype=object))
    if call.reduction == "mean":
        # A denominator is free of the predictions, so none of them waits in memory for the total.
        unread = {x.name for x in method.arrays(signature)[len(signature.arrays) :]}
        unread.update(signature.wrt)
        blind = [da.zeros_like(x) if name in unread else x for name, x in lazy.items()]
        shares = each_chunk(job.denominator, layout, *blind)
        total = shares.sum()
    packed = each_chunk(job.results, shares, total, layout, *lazy.values(), dtype=object)

    results = []
    for index, array in enumerate([None] * method.has_value + method.differentiated(signature)):
        is_row = array is not None and array.name in rows
        is_summed = call.reduction != "none" and (array is None or call.is_shared(array))
        part = functools.partial(_part, index, len(grid), is_row, is_summed)
        last = (call.columns if is_row else 1,)
        if is_summed:
            parts = each_chunk(part, packed, chunks=(*cells[:-1], last))
            result = parts.sum(axis=tuple(range(len(grid)))).astype(call.dtype)
        elif has_groups and not (array and array.vector):
            results.append(dask_groups.by_group(each_chunk(part, packed), layout, call.dtype))
            continue
        else:
            result = each_chunk(part, packed, chunks=(*grid, last), dtype=call.dtype)
        results.append(result if is_row else result[..., 0])
    return method.pack(results, len(signature.wrt))


def _is_lazy(x: Any) -> bool:
    return hasattr(x, "__dask_graph__") and x.__dask_graph__() is not None


def _is_shared_vector(array: Array, given: dict[str, Any]) -> bool:
    return array.learned and array.vector and given[array.name].ndim < 2


def _is_by_group(array: Array, given: dict[str, Any]) -> bool:
    return not array.vector and np.ndim(given[array.name]) > 0


def _declared(call: argument_checks.Call) -> list[Array]:
    return [x for x in (*call.method.arrays(call.signature), WEIGHT) if x.name in call.arrays]


def _bind(
    kernel: Kernel, method: Method, arrays: Sequence[Any], options: dict[str, Any]
) -> dict[str, Any]:
    """All the arguments by name, with the arrays as Dask's or NumPy's and `vector` in its parts."""
    signature = kernel.signature
    # Dask runs chunks side by side already.
    bound = inspect.signature(getattr(kernel, method.name)).bind(
        *arrays, **{"n_threads": 1, **options}
    )
    bound.apply_defaults()
    given = bound.arguments
    if given.pop("out") is not None:
        raise InputTypeError("a lazy result cannot be written to `out`; use `dask.array.store`")
    if method.takes_vector:
        vector = given.pop("vector")
        parts = split_vector(signature, vector) if len(signature.wrt) > 1 else [vector]
        given.update(zip((x.name for x in directions(signature)), parts, strict=True))
    for name in (x.name for x in (*method.arrays(signature), WEIGHT)):
        if _is_lazy(given[name]):
            given[name] = da.asanyarray(given[name])
        elif name != WEIGHT.name or given[name] is not None:
            given[name] = as_array(name, given[name])
    for array in method.arrays(signature):
        if _is_shared_vector(array, given):
            given[array.name] = np.asarray(given[array.name])
    return given | {x.name: as_parameter(x, given[x.name]) for x in signature.parameters}


def _checked(kernel: Kernel, method: Method, given: dict[str, Any]) -> argument_checks.Call:
    """The kernel's own rules, applied to the whole arrays before anything is computed."""
    signature = kernel.signature
    names = [x.name for x in method.arrays(signature)] + [x.name for x in signature.parameters]
    arguments = [given[x] for x in (*names, "reduction", WEIGHT.name, "n_threads")]
    empty = [np.empty(0, x.dtype) if _is_lazy(x) else x for x in arguments]
    converted = argument_checks.convert(signature, method, (*empty, None))
    for index, x in enumerate(arguments):
        if _is_lazy(x):
            # Tuples that hold one and the same NaN are equal.
            shape = tuple(math.nan if math.isnan(length) else length for length in x.shape)
            dtype = np.dtype(float) if x.dtype == object else x.dtype
            converted[index] = SimpleNamespace(
                shape=shape, ndim=x.ndim, dtype=dtype, itemsize=dtype.itemsize
            )
    declared = method.arrays(signature)
    shared = {i: x.name for i, x in enumerate(declared) if _is_shared_vector(x, given)}
    own = [(x, converted[i]) for i, x in enumerate(declared) if not x.learned]
    samples = max((a.shape[: a.ndim - x.vector] for x, a in own), key=len)
    # A learned vector is checked as a row of every sample, which never widens the dtype.
    for index in shared:
        shape = (*samples, max(given[x].size for x in shared.values()))
        converted[index] = SimpleNamespace(shape=shape, ndim=len(shape), dtype=np.dtype(int))
    try:
        call = argument_checks.Call.of(signature, method, converted)
        call.arrays |= {name: given[name] for name in shared.values()}
    except InputError as error:
        if re.search(r"shape \([^)]*nan", str(error)):
            raise InputError(f"{error}. If the shapes are right, {_FIND_SIZES}") from None
        raise
    if math.isnan(call.columns):
        raise InputError(f"the length of the rows must be known: {_FIND_SIZES}")
    return call


def _in_samples(kernel: Kernel, method: Method, given: dict[str, Any]) -> _Cut:
    call, arrays = _checked(kernel, method, given), {}
    for array in _declared(call):
        if call.arrays[array.name].shape == call.shape(array):
            x = given[array.name]
            arrays[array.name] = x if array.vector else x[..., None]
    return call, *_cut_alike(arrays, call.samples)


def _in_groups(kernel: Kernel, method: Method, given: dict[str, Any]) -> _Cut:
    signature, ids = kernel.signature, given["groups"]
    if _is_lazy(ids):
        ids = da.asanyarray(ids)
    else:
        groups = Groups.of(ids)
        ids = groups.ids[groups.codes]
    # The parameters and the dtypes are checked on no groups at all.
    columns = max((np.size(given[x.name]) for x in signature.parameters), default=1)
    flat: dict[str, Any] = {}
    empty = {}
    for array in (*method.arrays(signature), WEIGHT):
        x = given[array.name]
        if array.learned and array.vector:
            raise InputError(f"in Dask, the learned vector `{array.name}` cannot go with `groups`")
        if np.ndim(x):
            empty[array.name] = np.empty((0, columns)[: 1 + array.vector], x.dtype)
            flat |= {array.name: x} if array.vector else {}
    call, flat = _checked(kernel, method, given | empty), flat | {"groups": ids}
    lengths = {x.size for x in flat.values() if not math.isnan(x.size)}
    if len(lengths) > 1 or any(x.ndim != 1 for x in flat.values()):
        shapes = ", ".join(f"`{name}` has shape {x.shape}" for name, x in flat.items())
        raise InputError(f"`groups` takes flat vectors, and an id for each element, but {shapes}")
    if lengths and any(math.isnan(x.size) for x in flat.values()):
        raise InputError(f"only some of the vectors have a known length: {_FIND_SIZES}")
    return call, *_cut_alike({name: x[:, None] for name, x in flat.items()}, ids.shape)


def _cut_alike(arrays: dict[str, Any], samples: Sequence[float]) -> tuple[dict[str, Any], _Grid]:
    """Each array has a last axis that is not cut at all."""
    lazy = {name: x.rechunk({-1: -1}) for name, x in arrays.items() if _is_lazy(x)}
    leader = next(iter(lazy or arrays))
    model = lazy[leader] if lazy else da.from_array(arrays[leader], name=False).rechunk({-1: -1})
    grid = model.chunks[:-1]
    known = {axis: grid[axis] for axis, length in enumerate(samples) if not math.isnan(length)}
    for name, x in arrays.items():
        x = lazy[name].rechunk(known) if name in lazy else da.from_array(x, (*grid, -1))
        if x.numblocks != model.numblocks:
            raise InputError(f"`{name}` and `{leader}` are chunked differently: {_FIND_SIZES}")
        arrays[name] = x
    return arrays, grid


@dataclass(frozen=True)
class _Job:
    """What a worker needs besides the chunks. The names say where each of those goes."""

    kernel: Kernel
    method: Method
    fixed: dict[str, Any]
    lazy: tuple[str, ...]
    padded: tuple[str, ...]
    chunked: tuple[str, ...]
    by_group: tuple[str, ...]
    grid: _Grid

    def distinct(self, ids: np.ndarray, block_id: tuple[int, ...] = ()) -> np.ndarray:
        with self._locating(block_id, None):
            return Groups(ids[:, 0]).ids

    def denominator(self, layout: Any, *chunks: Any, block_id: tuple[int, ...] = ()) -> np.ndarray:
        arguments = self._arguments(chunks, layout, block_id)
        arguments.pop("vector", None)
        with self._locating(block_id, layout):
            return np.full((1,) * len(block_id), self.kernel.denominator(**arguments))

    def results(
        self, share: Any, total: Any, layout: Any, *chunks: Any, block_id: tuple[int, ...] = ()
    ) -> list[np.ndarray]:
        """This chunk's part of each result. For a mean, `share` is its part of the `total`."""
        arguments = self._arguments(chunks, layout, block_id)
        # A chunk's own mean cannot overflow. One without weight has none, but may have a sum.
        if share is not None and not (share := share.item()):
            arguments["reduction"], share = "sum", 1.0
        with self._locating(block_id, layout):
            results = _flat(getattr(self.kernel, self.method.name)(**arguments))
        if share is None:
            return results
        # The factor may be beyond the range of float32 although the products are not.
        for index, x in enumerate(results):
            if total:
                np.multiply(x, np.float64(share / total), out=x, casting="same_kind")
            else:
                x.fill(math.nan if index < self.method.has_value else 0)
        return results

    def _arguments(
        self, chunks: Sequence[Any], layout: Any, block: Sequence[int]
    ) -> dict[str, Any]:
        arguments = self.fixed | dict(zip(self.lazy, chunks, strict=True))
        for name in self.padded:
            arguments[name] = arguments[name][..., 0]
        for name in self.by_group:
            arguments[name] = layout.part(name, arguments[name], block[0])
        if self.method.takes_vector:
            parts = tuple(arguments.pop(x.name) for x in directions(self.kernel.signature))
            arguments["vector"] = parts if len(parts) > 1 else parts[0]
        return arguments

    @contextlib.contextmanager
    def _locating(self, block: tuple[int, ...], layout: Any) -> Iterator[None]:
        """Turn the index in a kernel's error, which counts from the chunk, into the whole's."""
        try:
            yield
        except (InputError, InputTypeError) as error:
            starts = [sum(lengths[:at]) for lengths, at in zip(self.grid, block, strict=False)]
            if any(map(math.isnan, starts)):
                raise type(error)(f"in chunk {block[:-1]}: {error}") from None

            def shifted(match: re.Match[str]) -> str:
                if match[1] in self.by_group:
                    return f"but {match[1]}[{layout.places[block[0]][int(match[2])]}]"
                index = map(sum, zip(map(int, match[2].split(",")), (*starts, 0), strict=False))
                return f"but {match[1]}[{', '.join(map(str, index))}]"

            names = "|".join(map(re.escape, (*self.chunked, *self.by_group)))
            place = rf"but ({names})\[([\d, ]+)\]"
            raise type(error)(re.sub(place, shifted, str(error))) from None


def _flat(results: Any) -> list[np.ndarray]:
    if isinstance(results, tuple):
        return [array for part in results for array in _flat(part)]
    return [np.asarray(results)]


def _part(
    index: int, rank: int, is_row: bool, is_summed: bool, results: list[np.ndarray]
) -> np.ndarray:
    if is_summed:
        return results[index].reshape(*(1,) * rank, -1)
    return results[index] if is_row else results[index][..., None]
