"""The warning for work that a fault keeps off its fastest path."""

NUMBA_CURE = "Run `pip install --upgrade numba`, and leave NUMBA_DISABLE_JIT unset."


class SlowPathWarning(RuntimeWarning):
    """A fault of the installation or the card keeps the work off the GPU, or off the fused kernels."""
