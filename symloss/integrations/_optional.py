"""What every adapter starts with: its framework, which may be missing, and its kernel."""

import importlib
from types import ModuleType

from symloss.errors import InputTypeError
from symloss.runtime.kernel import Kernel


def require(module: str, extra: str) -> ModuleType:
    """Import `module`, or say how to install the extra that provides it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"symloss.integrations.{extra} needs {error.name or module}, which is not installed. "
            f'In a clone of symloss, run: pip install ".[{extra}]"',
            name=error.name,
        ) from error


def as_kernel(loss: object) -> Kernel:
    """A generated kernel itself, or the kernel of a decorated definition."""
    # An `sl.Loss` is known by its attribute, as importing its class would load SymPy.
    kernel = getattr(loss, "on_demand", loss)
    if not isinstance(kernel, Kernel):
        raise InputTypeError(
            "expected a kernel from symloss_kernels or a definition decorated with @sl.loss or "
            f"@sl.likelihood, not {loss!r}"
        )
    return kernel
