"""The IR's values: in NumPy with the bits of machine code, and in Arb's ball arithmetic."""

from symloss.interpret.floats import FoldOrder, evaluate

__all__ = ["FoldOrder", "evaluate"]
