"""Kernels as differentiable JAX functions, on the CPU."""

# ruff: noqa: E402
from symloss.integrations._optional import require

require("jax", "jax")

from symloss.integrations.jax.function import KernelFunction, as_function

__all__ = ["KernelFunction", "as_function"]
