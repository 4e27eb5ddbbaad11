"""Adapters that put any kernel to work in PyTorch, LightGBM, XGBoost, SciPy and Dask."""
