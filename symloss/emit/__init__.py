"""A formula as the source of a Python module."""
