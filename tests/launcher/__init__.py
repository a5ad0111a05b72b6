"""Triton's real compiler, loader and launcher on a mock CUDA driver: `python -m pytest tests/launcher`."""
