"""The two devices: the host, with NumPy on a pool of threads, and a GPU, with CuPy. See `protocol.Device`."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from copy import copy
from typing import Any, Self

import numpy as np

from gpu_kmeans.backends.block import Array
from gpu_kmeans.backends.protocol import LEAST_CHUNK_ROWS, Item, Result
from gpu_kmeans.backends.staging import fetch, to_device
from gpu_kmeans.backends.threads import process_threads

WIDE_CHUNKS = 4  # a chunk of very wide rows takes the scratch of no more than this many usual ones
CHUNKS_PER_THREAD = 4  # of memory, with the temporaries
# On smaller chunks two threads are hardly faster than one, or slower (2-core Zen 3). So a limit takes threads first.
THREADED_BYTES = 1 << 21
# Less of a chunk than this is not worth waking a thread for (2-core Zen 5).
LEAST_SHARE = 0.5
# Up to here, a product for each line is quicker than one for all, for which BLAS repacks its operands.
VECTOR_LINES = 3
# NumPy copies lines shorter than its buffer before it broadcasts over them, which takes three times as long (Zen 5).
BUFFER_VALUES = 1024


class _MemoryBudget:
    chunk_bytes: int
    spare_bytes: float = math.inf

    def within(self, spare_bytes: float) -> Self:
        limited = copy(self)
        limited.spare_bytes = spare_bytes
        return limited

    def chunk_rows(self, row_bytes: int, least: int = LEAST_CHUNK_ROWS) -> int:
        least = min(least, WIDE_CHUNKS * self.chunk_bytes // row_bytes)
        wanted = max(least, self.chunk_bytes // row_bytes)
        return int(max(1, min(wanted, self._most_scratch() / row_bytes)))

    def _most_scratch(self) -> float:
        """What one chunk may take. That leaves room for several threads and for their temporaries."""
        return self.spare_bytes / 64


class HostDevice(_MemoryBudget):
    name = "cpu"
    xp: Any = np
    # Of 1 to 8 MB the best on two Zen 5 cores: with shorter calls, threads queue for the interpreter's lock.
    chunk_bytes = 1 << 22

    @contextmanager
    def activate(self) -> Iterator[None]:
        with process_threads().borrowed(), _numpy_settings():
            yield

    def upload(self, array: Array) -> np.ndarray:
        return np.ascontiguousarray(array)

    def to_host(self, array: Array) -> np.ndarray:
        return np.asarray(array)

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        if len(items) < 2 or (n_threads := min(self.n_threads(), len(items))) < 2:
            return list(map(work, items))
        results: list[Any] = [None] * len(items)
        remaining = list(enumerate(items))[::-1]

        def drain() -> None:
            with _numpy_settings():
                while True:
                    try:
                        number, item = remaining.pop()
                    except IndexError:
                        return
                    results[number] = work(item)

        helpers = []
        with suppress(RuntimeError):  # Python is shutting down, so the caller does all the items
            for _ in range(n_threads - 1):
                helpers.append(process_threads().pool.submit(drain))
        try:
            drain()
        finally:
            remaining.clear()  # on an error or Ctrl-C, stop the helpers too
            started = [helper for helper in helpers if not helper.cancel()]
            for helper in started:
                helper.exception()  # waits
        for helper in started:
            helper.result()
        return results

    def matmul(self, left: Array, right: Array, out: Array) -> None:
        if len(right) == 1:  # NumPy does not hand this to BLAS
            np.multiply(left, right, out=out)
        elif len(left) <= VECTOR_LINES:
            np.matmul(left[:, None], right, out=out[:, None])
        else:
            np.matmul(left, right, out=out)

    def even_step(self, n_rows: int, step: int) -> int:
        useful_threads = int(n_rows / (step * LEAST_SHARE))
        if useful_threads < 2:
            return step
        n_threads = min(useful_threads, self.n_threads())
        n_chunks = math.ceil(n_rows / step / n_threads) * n_threads
        return math.ceil(n_rows / n_chunks)

    def n_threads(self) -> int:
        """As many as are allowed, and have room under the limit with one thread's share left over."""
        share = CHUNKS_PER_THREAD * min(self.chunk_bytes, max(1.0, self._most_scratch()))
        return int(max(1, min(process_threads().count, self.spare_bytes / share - 1)))

    def kernel_threads(self) -> int:
        """As many as are allowed. Kernels have no temporaries, and fit their own scratch to the limit."""
        return process_threads().count

    def _most_scratch(self) -> float:
        return max(super()._most_scratch(), min(THREADED_BYTES, self.spare_bytes / 2 / CHUNKS_PER_THREAD))


@contextmanager
def _numpy_settings() -> Iterator[None]:
    # Overflow in a float32 product is expected and handled.
    with np.errstate(over="ignore", under="ignore", invalid="ignore"):
        np.setbufsize(BUFFER_VALUES)  # until the state is restored
        yield


HOST = HostDevice()


class GpuDevice(_MemoryBudget):
    chunk_bytes = 1 << 26

    def __init__(self, ordinal: int) -> None:
        import cupy

        self.xp: Any = cupy
        self.ordinal = ordinal
        self.name = f"cuda:{ordinal}"
        # With TF32, float32 products would have 10 bits, and break the error bounds.
        has_tf32 = any(os.environ.get(name, "0") != "0" for name in ("CUPY_TF32", "NVIDIA_TF32_OVERRIDE"))
        self.least_product_type = np.dtype(np.float64 if has_tf32 else np.float32)

    def activate(self) -> AbstractContextManager[object]:
        return self.xp.cuda.Device(self.ordinal)

    def upload(self, array: Array) -> Array:
        return self.xp.ascontiguousarray(to_device(self.xp, array))

    def to_host(self, array: Array) -> np.ndarray:
        return fetch(array)

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        return [work(item) for item in items]

    def matmul(self, left: Array, right: Array, out: Array) -> None:
        if out.dtype.itemsize >= self.least_product_type.itemsize:
            self.xp.matmul(left, right, out=out)
        else:
            out[...] = left.astype(np.float64) @ right.astype(np.float64)

    def even_step(self, n_rows: int, step: int) -> int:
        return step
