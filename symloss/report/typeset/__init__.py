"""Expressions as lines of mathematics, in LaTeX and in Unicode text at once."""
