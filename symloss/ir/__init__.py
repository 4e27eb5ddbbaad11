"""The one crossing out of SymPy: a derivation's expressions become the runtime's graph."""
