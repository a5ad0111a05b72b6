"""The backend for compressed (CSR) rows: array code on NumPy or CuPy, and kernels that take over on the host."""
