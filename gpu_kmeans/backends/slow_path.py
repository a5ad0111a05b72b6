"""The warning for work that a fault keeps off its fastest path."""

NUMBA_CURE = "Run `pip install --upgrade numba`, and leave NUMBA_DISABLE_JIT unset."

reported_failures: set[str] = set()  # of the CPU kernels, whose sets usually fail for one reason


class SlowPathWarning(RuntimeWarning):
    """A fault of the installation or the card keeps the work off the GPU, or off the fused kernels."""
