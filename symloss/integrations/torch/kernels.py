"""The drop-ins' kernels as attributes, each loaded when it is first used."""

from __future__ import annotations

import importlib

import symloss_kernels
from symloss.integrations.torch.function import KernelFunction, as_function


def __getattr__(name: str) -> KernelFunction:
    source = symloss_kernels
    if name.startswith("torch_") and name not in source.__all__:
        source = importlib.import_module("symloss.integrations.torch_definitions")
    if name.startswith("_") or not hasattr(source, name):
        raise AttributeError(f"there is no kernel called {name!r}")
    globals()[name] = function = as_function(getattr(source, name))
    return function
