"""The dtype that a loss is computed in, and the one that it is returned in."""

from typing import Any

import torch
from torch import Tensor

from symloss.integrations.torch.lazy import LazyLogits

TENSORS = (Tensor, LazyLogits)
WORKING = (torch.float32, torch.float64)


def widened(tensor: Tensor) -> Tensor:
    """Floats narrower than float32 are computed in float32."""
    is_narrow = tensor.dtype not in WORKING and tensor.is_floating_point()
    return tensor.float() if is_narrow else tensor


def promoted(*arrays: Any) -> torch.dtype | None:
    """PyTorch's promotion of the floating tensors, in which scalars beside others do not count."""
    floats = [x for x in arrays if isinstance(x, TENSORS) and x.is_floating_point()]
    dtype = None
    for x in [x for x in floats if x.ndim] or floats:
        dtype = x.dtype if dtype in (None, x.dtype) else torch.promote_types(dtype, x.dtype)
    return dtype


def working_type(*arrays: Any) -> torch.dtype:
    dtype = promoted(*arrays) or torch.get_default_dtype()
    return dtype if dtype in WORKING else torch.float32


def rounded(loss: Tensor, *arrays: Any) -> Tensor:
    """The loss in the promoted dtype of `arrays`, and under autocast in float32 at least.

    The loss is at least as wide as that dtype.
    """
    first = arrays[0]
    if isinstance(first, Tensor) and first.dtype is loss.dtype and first.ndim:
        return loss
    dtype = promoted(*arrays) or loss.dtype
    if dtype not in WORKING and torch.is_autocast_enabled(loss.device.type):
        dtype = torch.float32
    return loss.to(dtype)
