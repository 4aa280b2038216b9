"""Shared numba kernels and the thread pool. Inputs and outputs are arrays and scalars."""
