"""Lowering: a graph over the reals becomes machine operations, and a flag for more precision."""

from symloss.passes.precision.lowering import Lowered, lower, lower_blunt, lower_each, lower_wide

__all__ = ["Lowered", "lower", "lower_blunt", "lower_each", "lower_wide"]
