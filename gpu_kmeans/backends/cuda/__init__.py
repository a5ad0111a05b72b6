"""Fused Triton kernels that take over the hot operations on CuPy arrays."""
