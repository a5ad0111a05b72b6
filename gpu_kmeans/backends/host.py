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

# Up to either size, a dense matrix of memberships is quicker than a sparse one (2-core Zen 5).
DENSE_CLUSTERS, DENSE_CELLS = 4, 2048
# Up to here, a product for each line is quicker than one for all, for which BLAS repacks its operands.
VECTOR_LINES = 3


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


def _membership(clusters: np.ndarray) -> tuple[Any, Any]:
    """The clusters touched, and their (clusters, rows) matrix: 1 where a row joins and -1 where it leaves."""
    (count, ends), low, high = clusters.shape, int(clusters.min()), int(clusters.max()) + 1
    touched: Any = slice(low, high)
    slots, size = clusters - low, high - low
    if size > count:
        touched, slots = np.unique(clusters, return_inverse=True)
        slots, size = slots.reshape(count, ends), len(touched)
    if size <= DENSE_CLUSTERS or size * count <= DENSE_CELLS:
        matches = slots.T[:, None] == np.arange(size, dtype=slots.dtype)[:, None]
        return touched, matches[0].astype(np.float64) if ends == 1 else np.subtract(*matches, dtype=np.float64)
    signs = np.ones((count, ends))
    signs[:, 1:] = -1
    columns = np.arange(0, count * ends + 1, ends, dtype=np.int32)
    return touched, csc_array((signs.ravel(), slots.ravel(), columns), shape=(size, count))


class NumpyBackend(Backend):
    name = "cpu"
    xp = np
    # Of 1 to 8 MB the best on two Zen 5 cores: with shorter calls, threads queue for the interpreter's lock.
    chunk_bytes = 1 << 22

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

    def product(self, left: Array, right: Array, out: Array) -> Array:
        if len(left) > VECTOR_LINES:
            return super().product(left, right, out)
        np.matmul(left[:, None], right, out=out[:, None])
        return out

    def sum_rows(self, row_width: int) -> int:
        return min(super().sum_rows(row_width), EXACT_ROWS)

    def scatter_add(self, sums: Array, digits: Iterable[Array], new: Array, old: Array | None) -> None:
        clusters = new[:, None] if old is None else np.stack([new, old], axis=1)
        if sums.shape[2] == 1:
            for total, digit in zip(sums, digits, strict=True):
                whole = digit[:, 0].astype(np.int64)
                with self._sums_lock:
                    for operation, cells in zip((np.add, np.subtract), clusters.T, strict=False):
                        operation.at(total[:, 0], cells, whole)
            return
        touched, membership = _membership(clusters)
        for total, digit in zip(sums, digits, strict=True):
            wide = digit.astype(np.float64, copy=False)
            if isinstance(membership, np.ndarray):
                change = self.product(membership, wide, np.empty((len(membership), wide.shape[1])))
            else:
                change = membership @ wide
            with self._sums_lock:
                total[touched] += change.astype(np.int64)

    def span_sums(self, block: Block, values: Array) -> np.ndarray:
        weights = block.weights_at(slice(None))
        if weights is None:
            return np.add.reduceat(values, block.spans.start, axis=1).astype(np.float64)
        return np.array([np.add.reduceat(line * weights, block.spans.start) for line in values])

    def sparse_product(self, rows: Compressed, table: Array) -> Array:
        if table.shape[1] == 2:  # two products with a vector take half the time of one with a matrix
            return np.stack([rows.for_scipy() @ column for column in table.T], axis=1)
        return rows.for_scipy() @ table
