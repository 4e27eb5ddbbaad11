"""Measuring a formula's error: to place its guards, and to grade the compiled kernel."""
