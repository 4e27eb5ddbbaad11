"""The entry for `torch.compile`. Importing it loads the compiler, so eager code never does."""

from typing import Any

import torch
from torch import Tensor

from symloss.integrations.torch import blocks, operator, registry


# The compiler's front end would run every branch of a backward rule, the Hessian's included.
@torch.compiler.allow_in_graph
def loss(
    key: str, keywords: tuple[str, ...], reduction: str, method: str, *arguments: Any
) -> Tensor:
    return operator.evaluate(registry.call_of(key, keywords, reduction), method, arguments)[0]


@torch.compiler.allow_in_graph
def lazy_loss(key: str, keywords: tuple[str, ...], reduction: str, *arguments: Any) -> Tensor:
    return blocks.loss(registry.call_of(key, keywords, reduction), *arguments)
