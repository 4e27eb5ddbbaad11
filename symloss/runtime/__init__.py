"""The `Kernel`, and how its methods find their machine code."""
