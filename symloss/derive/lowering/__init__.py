"""The one crossing out of SymPy: a derivation's expressions become the IR's graph."""
