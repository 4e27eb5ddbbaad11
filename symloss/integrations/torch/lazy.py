"""The output of a linear layer, as its factors."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from symloss.errors import InputError, InputTypeError
from symloss.integrations.torch.layouts import require_dense

# By default a block has a 32nd of the rows. Fewer rows than the first of these would slow the
# matrix products, and more than the second would gain nothing.
_BLOCKS, _FEWEST_ROWS, _MOST_ROWS = 32, 256, 2048
# Short rows get larger blocks, or Python would take most of the time.
_FEWEST_ELEMENTS = 1 << 20


class LazyLogits:
    """Stands for `F.linear(hidden, weight, bias)` as an array of rows in a call of a loss.

    The loss forms it `block_rows` rows at a time. Autocast and `torch.no_grad` count as they are
    where the object is made, as they would for `F.linear`.
    """

    def __init__(
        self,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        *,
        block_rows: int | None = None,
    ) -> None:
        factors = [hidden, weight] if bias is None else [hidden, weight, bias]
        dtype = _product_dtype(factors)
        if not hidden.ndim or weight.ndim != 2 or hidden.shape[-1] != weight.shape[1]:
            raise InputError(
                "`hidden` and `weight` take the shapes (..., D) and (K, D), "
                f"not {tuple(hidden.shape)} and {tuple(weight.shape)}"
            )
        if bias is not None and bias.shape != weight.shape[:1]:
            raise InputError(f"`bias` takes the shape ({len(weight)},), not {tuple(bias.shape)}")
        if block_rows is not None and not (isinstance(block_rows, int) and block_rows > 0):
            raise InputError(f"`block_rows` takes a whole number from 1 up, not {block_rows!r}")
        if not torch.is_grad_enabled():
            factors = [x.detach() if x.requires_grad else x for x in factors]
        # The weight keeps its own dtype, in which its gradient is added up.
        self.factors = [factors[0].to(dtype), *factors[1:]]
        self.block_rows = block_rows
        self.shape = torch.Size((*hidden.shape[:-1], weight.shape[0]))
        self.ndim, self.dtype = hidden.ndim, dtype

    def __repr__(self) -> str:
        return f"<LazyLogits of shape {tuple(self.shape)} and dtype {self.dtype}>"

    @property
    def requires_grad(self) -> bool:
        return any(x.requires_grad for x in self.factors)

    def is_floating_point(self) -> bool:
        return True


def _product_dtype(factors: Sequence[Any]) -> torch.dtype:
    for name, x in zip(("hidden", "weight", "bias"), factors, strict=False):
        if not isinstance(x, Tensor) or not x.is_floating_point():
            kind = x.dtype if isinstance(x, Tensor) else type(x)
            raise InputTypeError(f"`{name}` takes a tensor of floats, not {kind}")
    require_dense(*factors)
    device, dtypes = factors[0].device, [x.dtype for x in factors]
    if torch.is_autocast_enabled(device.type):
        narrow = torch.get_autocast_dtype(device.type)
        dtypes = [x if x is torch.float64 else narrow for x in dtypes]
    if any(x != dtypes[0] for x in dtypes) or any(x.device != device for x in factors):
        found = ", ".join(f"{x.dtype} on {x.device}" for x in factors)
        raise InputTypeError(f"the factors of LazyLogits take one dtype and device, not {found}")
    return dtypes[0]


def formed(factors: Sequence[Tensor]) -> Tensor:
    """All the logits at once, through autograd."""
    hidden, *others = factors
    return torch.nn.functional.linear(hidden, *[x.to(hidden.dtype) for x in others])


def default_block_rows(shape: Sequence[int]) -> int:
    rows = min(max(math.prod(shape[:-1]) // _BLOCKS, _FEWEST_ROWS), _MOST_ROWS)
    return max(rows, _FEWEST_ELEMENTS // max(shape[-1], 1))
