"""Compiled vector kernels for the CPU. Only the compiler's own process imports Numba."""
