"""The CPU back end: numba kernels, and the compiler from a graph to a program for them."""
