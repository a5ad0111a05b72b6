"""The backend for compressed (CSR) rows, on NumPy or CuPy. It has no CPU kernels, so its array code is tuned."""
