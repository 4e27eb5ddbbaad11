"""The document tree, printed as LaTeX or Markdown."""
