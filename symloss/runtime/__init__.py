"""All that a generated kernel imports. Nothing here loads SymPy."""
