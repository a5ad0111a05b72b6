"""The reference backend: plain array code, the same on NumPy and CuPy."""
