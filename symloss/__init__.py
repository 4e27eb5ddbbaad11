"""Write a loss or a likelihood once; get checked, stable, fast kernels for its derivatives."""

# Generated kernels import this package and must not pay for SymPy, so names load on first use.

import importlib.util
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from symloss._public import *  # noqa: F403


def __getattr__(name: str) -> Any:
    # `from symloss import runtime` asks here first, and private names are probed by many tools.
    if name == "__all__" or not (name.startswith("_") or _is_submodule(name)):
        public = importlib.import_module("symloss._public")
        if name == "__all__" or name in public.__all__:
            return getattr(public, name)
    raise AttributeError(f"module 'symloss' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__getattr__("__all__")})


def _is_submodule(name: str) -> bool:
    return importlib.util.find_spec(f"symloss.{name}") is not None
