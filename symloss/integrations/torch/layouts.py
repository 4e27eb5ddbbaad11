"""The kinds of tensor that kernels cannot read."""

from typing import Any

import torch
from torch import Tensor

from symloss.errors import InputTypeError


def require_dense(*arrays: Any) -> None:
    for x in arrays:
        if not isinstance(x, Tensor):
            continue
        if x.is_nested:
            raise InputTypeError(
                "kernels take no nested tensors: pass `.values()` of a jagged one, or pad it"
            )
        if x.layout is not torch.strided:
            raise InputTypeError(
                f"kernels take no tensors of layout {x.layout}: call `.to_dense()`"
            )
        # It is known by its attribute, as importing its class would load the compiler.
        if type(x) is not Tensor and hasattr(x, "placements"):
            raise InputTypeError(
                "kernels take no DTensor: pass `.full_tensor()`, or `.to_local()` for the loss "
                "of this rank's samples"
            )
