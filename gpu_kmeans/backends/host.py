"""The NumPy backend: cache-sized chunks on a thread pool."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from joblib import cpu_count
from scipy.sparse import csc_array
from threadpoolctl import ThreadpoolController

from gpu_kmeans.backends.base import Backend, Item, Result
from gpu_kmeans.backends.block import Array, Block
from gpu_kmeans.backends.fixed_point import EXACT_ROWS
from gpu_kmeans.backends.sparse_block import Compressed

# Below this many values, building a sparse matrix costs more than it saves.
SMALL_SCATTER = 4096


class _Threads:
    """Takes over BLAS's threads while any call runs: chunks in parallel are faster, and give the same bits."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._blas = ThreadpoolController().select(user_api="blas")
        self._cores = self.count = cpu_count()
        self.pool = ThreadPoolExecutor(self._cores, thread_name_prefix="gpu_kmeans")

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        with self._lock:
            if self._users == 0:
                self.count = min([self._cores, *(library.num_threads for library in self._blas.lib_controllers)])
                self._limiter = self._blas.limit(limits=1)
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if self._users == 0:
                    self._limiter.restore_original_limits()


@cache
def _threads_of(process: int) -> _Threads:
    """One for each process, since threads do not survive a fork."""
    return _Threads()


def _quiet() -> Any:
    # Overflow in the low-precision pass is expected and handled.
    return np.errstate(over="ignore", under="ignore", invalid="ignore")


class NumpyBackend(Backend):
    name = "cpu"
    xp = np
    chunk_bytes = 1 << 20

    def __init__(self) -> None:
        self._sums_lock = threading.Lock()

    @contextmanager
    def activate(self) -> Iterator[None]:
        with _threads_of(os.getpid()).borrowed(), _quiet():
            yield

    def to_host(self, array: Array) -> np.ndarray:
        return np.asarray(array)

    def map(self, work: Callable[[Item], Result], items: Sequence[Item], *, parallel: bool = True) -> list[Result]:
        threads = _threads_of(os.getpid())
        if not parallel or min(threads.count, len(items)) < 2:
            return super().map(work, items)
        results: list[Any] = [None] * len(items)
        remaining = list(enumerate(items))[::-1]

        def drain() -> None:
            with _quiet():
                while True:
                    try:
                        number, item = remaining.pop()
                    except IndexError:
                        return
                    results[number] = work(item)

        helpers = [threads.pool.submit(drain) for _ in range(min(threads.count, len(items)) - 1)]
        try:
            drain()
        finally:
            remaining.clear()  # on an error or Ctrl-C, stop the helpers too
            started = [helper for helper in helpers if not helper.cancel()]
            wait(started)
        for helper in started:
            helper.result()
        return results

    def sum_rows(self, row_width: int) -> int:
        return min(super().sum_rows(row_width), EXACT_ROWS)

    def scatter_add(self, sums: Array, digits: Iterable[Array], new: Array, old: Array | None) -> None:
        count, width = len(new), sums.shape[2]
        if width == 1 or count * width <= SMALL_SCATTER:
            cells = [
                labels.astype(np.intp)[:, None] * width + np.arange(width)
                for labels in (new, old)
                if labels is not None
            ]
            with self._sums_lock:
                for total, digit in zip(sums, digits, strict=True):
                    for operation, where in zip((np.add, np.subtract), cells, strict=False):
                        operation.at(total.reshape(-1), where.ravel(), digit.astype(np.int64).ravel())
            return
        clusters = new[:, None] if old is None else np.stack([new, old], axis=1)
        ends = clusters.shape[1]
        touched: Any = slice(None)
        n_touched = sums.shape[1]
        if n_touched > count:
            touched, clusters = np.unique(clusters, return_inverse=True)
            n_touched = len(touched)
        signs = np.ones((count, ends))
        signs[:, 1:] = -1
        columns = np.arange(0, count * ends + 1, ends, dtype=np.int32)
        membership = csc_array((signs.ravel(), clusters.ravel(), columns), shape=(n_touched, count))
        for total, digit in zip(sums, digits, strict=True):
            change = (membership @ digit).astype(np.int64)
            with self._sums_lock:
                total[touched] += change

    def span_sums(self, block: Block, values: Array) -> np.ndarray:
        weights = block.weights_at(slice(None))
        if weights is None:
            return np.add.reduceat(values, block.spans.start, axis=1).astype(np.float64)
        return np.array([np.add.reduceat(line * weights, block.spans.start) for line in values])

    def sparse_product(self, rows: Compressed, table: Array) -> Array:
        if table.shape[1] == 2:  # two products with a vector take half the time of one with a matrix
            return np.stack([rows.for_scipy() @ column for column in table.T], axis=1)
        return rows.for_scipy() @ table
