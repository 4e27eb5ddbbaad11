"""Adapters that put any kernel to work in PyTorch, JAX, boosters, scikit-learn, SciPy and Dask."""
