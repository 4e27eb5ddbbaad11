"""Groups and learned parameters as views and gathers, which autograd undoes on any device."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from symloss.calls.groups import Groups
from symloss.calls.reshaping import require_flat, shapes_by_sample
from symloss.integrations.torch.dtypes import TENSORS, working_type
from symloss.integrations.torch.lazy import LazyLogits
from symloss.ir.signature import LABEL, Array


def with_learned(declared: Sequence[Array], data: list[Any], learned: Sequence[Any]) -> list[Any]:
    """The data, and then each learned parameter in their dtype, with a value for every sample."""
    dtype = working_type(*(x for x, a in zip(data, declared, strict=False) if a.domain != LABEL))
    device = next((_plain(x).device for x in data if isinstance(x, TENSORS)), None)
    tensors = [torch.as_tensor(x, dtype=dtype, device=device) for x in learned]
    arrays = dict(zip(declared, [*data, *tensors], strict=True))
    for array in declared[len(data) :]:
        if not array.vector and arrays[array].numel() == 1:
            arrays[array] = arrays[array].reshape(())
    shapes = shapes_by_sample({a: tuple(getattr(x, "shape", ())) for a, x in arrays.items()})
    return [x.expand(shapes[a]) if a in shapes else x for a, x in arrays.items()]


def _plain(x: Tensor | LazyLogits) -> Tensor:
    return x.factors[0] if isinstance(x, LazyLogits) else x


def groups_of(ids: Any) -> Groups:
    return Groups.of(ids.cpu().numpy() if isinstance(ids, Tensor) else ids)


def in_buckets(array: Array, value: Any, groups: Groups) -> list[Any]:
    """For the groups of each length, their rows or their own values."""
    if not isinstance(value, Tensor) or not value.ndim or array.learned:
        return [value] * max(len(groups.buckets), 1)
    require_flat(array, tuple(value.shape), groups)
    if not groups.buckets:
        return [value.reshape(0, 1) if array.vector else value]
    counts = [len(x.groups) for x in groups.buckets]
    if not array.vector:
        return list(value[_by_length(groups, value)].split(counts))
    # One gather and one split, whose gradients take one pass each however many buckets there are.
    order = torch.as_tensor(groups.arranged(np.arange(len(value))), device=value.device)
    parts = value[order].split([x.length * len(x.groups) for x in groups.buckets])
    return [part.reshape(count, -1) for part, count in zip(parts, counts, strict=True)]


def by_sorted_id(values: Sequence[Tensor], groups: Groups) -> Tensor:
    joined = torch.cat(list(values))
    return joined[_by_length(groups, joined).argsort()] if groups.buckets else joined


def _by_length(groups: Groups, like: Tensor) -> Tensor:
    return torch.as_tensor(np.concatenate([x.groups for x in groups.buckets]), device=like.device)
