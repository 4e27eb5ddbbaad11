"""Calls that run as other calls: on rows by group, and with a learned vector in every sample.

`run` takes a method's arguments in the order of a `Call`, and returns what the method does.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from symloss.calls.argument_checks import check_writable, flattened, working_dtype
from symloss.calls.conversion import as_array, is_on_gpu
from symloss.calls.groups import Groups
from symloss.errors import InputError, InputTypeError
from symloss.ir.methods import Method
from symloss.ir.signature import LABEL, Array, Signature
from symloss.passes.validation import WEIGHT, contains, out_of_domain, takes_nan

type Run = Callable[..., Any]


def with_learned_vectors(signature: Signature, method: Method, run: Run, *arguments: Any) -> Any:
    """Each sample reads the vector through a view, and the samples' derivatives are summed."""
    if not (shared := _shared_vectors(signature, method, arguments)):
        return run(*arguments)
    *flat, reduction, weight, n_threads, out = with_views(signature, method, arguments)
    results = flattened(run(*flat, reduction, weight, n_threads, None))
    for index, x in enumerate(method.differentiated(signature), method.has_value):
        if x in shared and reduction != "none":
            each = results[index].reshape(-1, results[index].shape[-1])
            results[index] = each.sum(axis=0, dtype=np.float64).astype(each.dtype)
    return _returned(signature, method, results, out, flat)


def _shared_vectors(signature: Signature, method: Method, arguments: Sequence[Any]) -> list[Array]:
    pairs = zip(method.arrays(signature), arguments, strict=False)
    return [x for x, value in pairs if x.vector and x.learned and len(np.shape(value)) < 2]


def with_views(signature: Signature, method: Method, arguments: Sequence[Any]) -> Sequence[Any]:
    """The arguments, with each learned vector as one row for every sample."""
    if not (shared := _shared_vectors(signature, method, arguments)):
        return arguments
    _refuse_gpu(f"a learned vector, such as `{shared[0].name}`,", arguments)
    arrays = _arrays(signature, method, arguments)
    dtype = working_dtype([a for x, a in arrays.items() if not x.learned and x.domain != LABEL])
    for x, shape in shapes_by_sample({x: value.shape for x, value in arrays.items()}).items():
        _require_domain(x, arrays[x], signature)
        arrays[x] = np.broadcast_to(arrays[x].astype(dtype), shape)
    return [*arrays.values(), *arguments[len(arrays) :]]


def shapes_by_sample(shapes: Mapping[Array, tuple[int, ...]]) -> dict[Array, tuple[int, ...]]:
    """For each learned vector that the samples share, its shape with one row for every sample."""
    shared = [x for x, shape in shapes.items() if x.vector and x.learned and len(shape) < 2]
    others = (shape[: len(shape) - x.vector] for x, shape in shapes.items() if x not in shared)
    samples = max(others, key=len)
    columns = next((shape[-1] for x, shape in shapes.items() if x.vector and shape), 0)
    for x in shared:
        if not columns or shapes[x] not in ((), (columns,)):
            raise InputError(
                f"`{x.name}` has shape {shapes[x]}, but takes a vector of "
                f"{columns or 'one or more'} elements"
            )
    return dict.fromkeys(shared, (*samples, columns))


def in_groups(
    signature: Signature, method: Method, run: Run, total_weight: Run, ids: Any, *arguments: Any
) -> Any:
    """The groups of each length make one call. `total_weight` gives such a call's denominator."""
    _refuse_gpu("`groups`", arguments)
    groups, (*_, reduction, weight, _, out) = Groups.of(ids), arguments
    calls = by_bucket(signature, method, groups, arguments)
    try:
        divisor = sum(total_weight(*call) for call in calls) if reduction == "mean" else 1
        if is_far_from_one(divisor):
            shares = np.divide(_weights(weight), divisor, dtype=np.float64)
            scaled = (*arguments[:-3], shares, *arguments[-2:])
            calls, divisor = by_bucket(signature, method, groups, scaled), 1
        parts = [flattened(run(*call)) for call in calls]
    except InputError as error:
        for x, value in _arrays(signature, method, arguments).items():
            _require_domain(x, value, signature)
        _require_domain(WEIGHT, _weights(weight), signature)
        error.add_note("With `groups`, a row's index counts only the groups of its own length.")
        raise
    outputs = [None] * method.has_value + method.differentiated(signature)
    results = []
    with np.errstate(all="ignore"):
        for array, pieces in zip(outputs, zip(*parts, strict=True), strict=True):
            result = _joined(array, pieces, groups, is_reduced=reduction != "none")
            if divisor == 0:
                # A mean of nothing is NaN, and its derivatives are 0.
                result = np.full_like(result, np.nan if array is None else 0)[()]
            elif divisor != 1:
                result = result / np.float64(divisor)
            results.append(result.astype(pieces[0].dtype, copy=False))
    return _returned(signature, method, results, out, arguments[:-1])


def is_far_from_one(divisor: float) -> bool:
    """Whether a mean's weights must be divided first, to keep its sums within float32's range."""
    return 0 < divisor < 1e-6 or 1e12 < divisor < math.inf


def _weights(weight: Any) -> np.ndarray:
    return as_array(WEIGHT.name, 1 if weight is None else weight)


def by_bucket(
    signature: Signature, method: Method, ids: Any, arguments: Sequence[Any]
) -> list[Any]:
    """The arguments of one call for the groups of each length. A mean becomes a sum."""
    groups, arrays = Groups.of(ids), _arrays(signature, method, arguments)
    *parameters, reduction, weight, n_threads, _ = arguments[len(arrays) :]
    weights = None if weight is None else as_array(WEIGHT.name, weight)
    columns = [_in_buckets(x, value, groups) for x, value in (*arrays.items(), (WEIGHT, weights))]
    reduction = "sum" if reduction == "mean" else reduction
    return [
        (*rows, *parameters, reduction, weights, n_threads, None)
        for *rows, weights in zip(*columns, strict=True)
    ]


def _arrays(signature: Signature, method: Method, arguments: Sequence[Any]) -> dict[Array, Any]:
    pairs = zip(method.arrays(signature), arguments, strict=False)
    return {x: as_array(x.name, value) for x, value in pairs}


def _refuse_gpu(feature: str, arguments: Sequence[Any]) -> None:
    if any(map(is_on_gpu, arguments)):
        raise InputTypeError(f"{feature} does not run on a GPU yet: move the arrays to the CPU")


def _in_buckets(array: Array, value: np.ndarray | None, groups: Groups) -> list[Any]:
    """Without any group there is one call still, on no rows."""
    if value is None or not value.ndim or (array.learned and array.vector):
        return [value] * max(len(groups.buckets), 1)
    require_flat(array, value.shape, groups)
    if not groups.buckets:
        return [value.reshape(0, 1) if array.vector else value]
    return list(groups.rows(value)) if array.vector else [value[x.groups] for x in groups.buckets]


def require_flat(array: Array, shape: tuple[int, ...], groups: Groups) -> None:
    count, each = (len(groups.codes), "element") if array.vector else (len(groups), "group")
    if shape != (count,):
        raise InputError(
            f"`{array.name}` has shape {shape}, but with `groups` it takes one value for "
            f"each {each}, and `groups` has {count}"
        )


def _joined(array: Array | None, pieces: Sequence[Any], groups: Groups, is_reduced: bool) -> Any:
    """One result from those of the buckets. `array` is the one that it is a derivative in."""
    if not np.ndim(pieces[0]) or (array and array.learned and array.vector and is_reduced):
        return np.sum(pieces, axis=0, dtype=np.float64)
    if array and array.vector and not array.learned:
        flat = [x.reshape(-1) for x in pieces]
        return groups.restored(flat[0] if len(flat) == 1 else np.concatenate(flat))
    result = np.empty((len(groups), *pieces[0].shape[1:]), pieces[0].dtype)
    for bucket, piece in zip(groups.buckets, pieces, strict=False):
        result[bucket.groups] = piece
    return result


def _require_domain(array: Array, value: np.ndarray, signature: Signature) -> None:
    """So that the error gives the index at which the caller has the value."""
    if array.domain != LABEL:
        allowed = contains(array.domain, value, takes_nan(array, signature))
        if not np.all(allowed):
            index = np.unravel_index(np.argmin(allowed), value.shape)
            raise out_of_domain(array.name, array.domain.rule, value[index], index) from None


def _returned(
    signature: Signature, method: Method, results: list[Any], out: Any, arguments: Sequence[Any]
) -> Any:
    if out is not None:
        targets = flattened(out)
        first = len(results) - len(targets)
        shapes = [(np.shape(x), x.dtype) for x in results[max(first, 0) :]]
        if first not in (0, method.has_value) or shapes != [
            (getattr(x, "shape", None), getattr(x, "dtype", None)) for x in targets
        ]:
            wanted = " and ".join(f"of shape {shape} and dtype {dtype}" for shape, dtype in shapes)
            raise InputError(f"`out` of {method.name} takes arrays {wanted}")
        inputs = _arrays(signature, method, arguments)
        check_writable(targets, {x.name: value for x, value in inputs.items()})
        for index, target in enumerate(targets, first):
            target[...], results[index] = results[index], target
    return method.pack(results, len(signature.wrt))
