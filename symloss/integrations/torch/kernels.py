"""The drop-ins' kernels as attributes, each loaded when it is first used."""

import symloss_kernels
from symloss.integrations.torch.function import KernelFunction, as_function


def __getattr__(name: str) -> KernelFunction:
    if name not in symloss_kernels.__all__:
        raise AttributeError(f"there is no kernel called {name!r}")
    globals()[name] = function = as_function(getattr(symloss_kernels, name))
    return function
