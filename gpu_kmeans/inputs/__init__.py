"""What users pass: its checks, and its exchange with NumPy, CuPy and PyTorch."""
