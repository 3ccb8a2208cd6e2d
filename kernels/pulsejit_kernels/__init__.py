"""Numba kernels on raw pointers. They know nothing of graphs."""
