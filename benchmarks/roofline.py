"""The least time that this machine could take over a given amount of arithmetic and memory traffic."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from benchmarks.machine import blas_threads
from benchmarks.timing import Clock, timed, wait_until_idle

_TRIES = 8


class Roofline(NamedTuple):
    operations_per_second: float
    bytes_per_second: float

    def seconds(self, operations: float, traffic: float) -> float:
        return max(operations / self.operations_per_second, traffic / self.bytes_per_second)


def measure_roofline(xp: Any, clock: Clock, quick: bool) -> Roofline:
    """The best rates of a large matrix product, in float16 on a GPU and float32 on the CPU, and of a large copy."""
    side, size = (64, 2**16) if quick else (2048, 2**28) if xp is np else (8192, 2**30)
    matrix = xp.random.default_rng(0).random((2, side, side), dtype=np.float32)
    left, right = matrix.astype(np.float32 if xp is np else np.float16)
    product = min(timed(lambda: xp.dot(left, right), xp, clock)[0] for _ in range(_TRIES))

    wait_until_idle()
    threads = blas_threads() if xp is np else 1
    source = xp.ones((threads, size // 8 // threads), np.float64)
    target = xp.zeros_like(source)
    with ThreadPoolExecutor(threads) as pool:
        spread = pool.map if xp is np else map
        copy = min(timed(lambda: list(spread(xp.copyto, target, source)), xp, clock)[0] for _ in range(_TRIES))
    return Roofline(2 * side**3 / product, 2 * source.nbytes / copy)
