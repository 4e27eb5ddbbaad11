"""Write a loss or a likelihood once; get checked, stable, fast kernels for its derivatives."""
