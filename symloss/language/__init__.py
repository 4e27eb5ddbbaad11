"""The definition language: domains, row operations, and tracing a function into a `Definition`."""
