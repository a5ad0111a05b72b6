"""The most memory that a call holds at once, beyond what was held before it, by each library's own allocator."""

import sys
import tracemalloc
from collections.abc import Callable
from typing import Any

import numpy as np


def host_peak(work: Callable[[], object]) -> int:
    """Counts NumPy's and Python's allocations, but not the buffers that BLAS or Cython code take directly."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def cupy_peak(work: Callable[[], object]) -> int:
    import cupy

    pool = cupy.get_default_memory_pool()
    levels = [pool.used_bytes()]

    class Watch(cupy.cuda.MemoryHook):
        name = "peak"

        def malloc_postprocess(self, **_: int) -> None:
            levels.append(pool.used_bytes())

    with Watch():
        work()
    return max(levels) - levels[0]


def torch_peak(work: Callable[[], object]) -> int:
    import torch

    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    work()
    return torch.cuda.max_memory_allocated() - before


def release_cached_memory(xp: Any) -> None:
    """CuPy and PyTorch each keep freed memory, which the other then cannot have."""
    if xp is not np:
        xp.get_default_memory_pool().free_all_blocks()
        if torch := sys.modules.get("torch"):
            torch.cuda.empty_cache()
