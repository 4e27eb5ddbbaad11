"""Machine code: the loops and launches around a program, for the CPU and for CUDA."""
