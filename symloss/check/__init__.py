"""Grading a kernel against its definition, at other points than those that placed its guards."""
