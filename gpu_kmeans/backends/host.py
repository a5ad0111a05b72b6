"""The NumPy backend: cache-sized chunks on a thread pool."""

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csc_array

from gpu_kmeans.backends.base import Backend, Item, Result
from gpu_kmeans.backends.block import SPAN_ROWS, Array, Block, runs_of
from gpu_kmeans.backends.fixed_point import EXACT_ROWS
from gpu_kmeans.backends.sparse_block import Compressed
from gpu_kmeans.backends.threads import process_threads

# Up to so many clusters, or clusters * rows * (columns + 16), a dense matrix of memberships is quicker (Zen 5).
DENSE_CLUSTERS, DENSE_WORK = 4, 1 << 19
# Up to here, a product for each line is quicker than one for all, for which BLAS repacks its operands.
VECTOR_LINES = 3
# NumPy copies lines shorter than its buffer before it broadcasts over them, which takes three times as long (Zen 5).
BUFFER_VALUES = 1024
# Less of a chunk than this is not worth waking a thread for (2-core Zen 5).
LEAST_SHARE = 0.5
# On smaller chunks two threads are hardly faster than one, or slower (2-core Zen 3). So a limit takes threads first.
THREADED_BYTES = 1 << 21
CHUNKS_PER_THREAD = 4  # of memory, with the temporaries


@contextmanager
def _quiet() -> Iterator[None]:
    # Overflow in the low-precision pass is expected and handled.
    with np.errstate(over="ignore", under="ignore", invalid="ignore"):
        np.setbufsize(BUFFER_VALUES)  # until the state is restored
        yield


def _membership(new: np.ndarray, old: np.ndarray | None, n_clusters: int, width: int) -> tuple[Any, Any]:
    """The clusters touched, and their (clusters, rows) matrix: 1 where a row joins and -1 where it leaves."""
    count, ends = len(new), 1 if old is None else 2
    slots: np.ndarray = np.empty((count, ends), np.int32)
    slots[:, 0] = new
    if old is not None:
        slots[:, 1] = old
    touched: Any = slice(None)
    size = n_clusters
    if size > DENSE_CLUSTERS and size * count * (width + 16) > DENSE_WORK:
        low, high = int(slots.min()), int(slots.max()) + 1
        touched, size = slice(low, high), high - low
        slots -= low
        if size > count:
            touched, inverse = np.unique(slots, return_inverse=True)
            touched, slots, size = touched + low, inverse.reshape(count, ends), len(touched)
    if size <= DENSE_CLUSTERS or size * count * (width + 16) <= DENSE_WORK:
        matches = (slots.T.copy()[:, None] == np.arange(size, dtype=slots.dtype)[:, None]).view(np.int8)
        return touched, (matches[0] if old is None else matches[0] - matches[1]).astype(np.float64)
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
        with process_threads().borrowed(), _quiet():
            yield

    def to_host(self, array: Array) -> np.ndarray:
        return np.asarray(array)

    def map(self, work: Callable[[Item], Result], items: Sequence[Item], *, parallel: bool = True) -> list[Result]:
        if len(items) < 2 or not parallel or (n_threads := min(self.n_threads(), len(items))) < 2:
            return list(map(work, items))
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

        helpers = [process_threads().pool.submit(drain) for _ in range(n_threads - 1)]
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

    def product(self, left: Array, right: Array, out: Array) -> Array:
        if len(right) == 1:  # NumPy does not hand this to BLAS
            return np.multiply(left, right, out=out)
        if len(left) > VECTOR_LINES:
            return np.matmul(left, right, out=out)
        np.matmul(left[:, None], right, out=out[:, None])
        return out

    def most_scratch(self, spare_bytes: float) -> float:
        return max(super().most_scratch(spare_bytes), min(THREADED_BYTES, spare_bytes / 2 / CHUNKS_PER_THREAD))

    def shared(self, n_rows: int, step: int) -> int:
        if (n_threads := int(n_rows / (step * LEAST_SHARE))) < 2:
            return step
        n_threads = min(n_threads, self.n_threads())
        return math.ceil(n_rows / (math.ceil(n_rows / step / n_threads) * n_threads))

    def compacted(self, block: Block) -> Block:
        values, index = block.values, block.index
        if index is None or not self.keeps_copy(block, 2 * len(index) * values[0].nbytes):
            return block
        rows = np.empty((len(index), block.n_features), values.dtype)
        runs = runs_of(len(index), self.shared(len(index), self.chunk_rows(2 * values[0].nbytes)))
        self.map(lambda run: values.take(index[run], 0, rows[run], "clip"), runs)  # the default mode copies twice
        weights, norms = (None if part is None else part.take(index) for part in (block.weights, block.inverse_norms))
        return replace(block, values=rows, index=None, weights=weights, inverse_norms=norms)

    def subset_sums(self, block: Block, positions: Array, values: Array) -> tuple[np.ndarray, np.ndarray]:
        # Row by row within a span, then span by span, as the CPU kernels add them.
        weights, spans = block.weights_at(positions), block.spans
        counts = np.diff(positions.searchsorted(spans.stop.astype(positions.dtype)), prepend=0)
        terms = values if weights is None else values * weights
        by_span = np.bincount(np.arange(len(counts)).repeat(counts), terms, len(counts))
        return np.bincount(spans.segment, counts), np.bincount(spans.segment, by_span)

    def sum_rows(self, row_width: int) -> int:
        return min(super().sum_rows(row_width), EXACT_ROWS)

    def scatter_add(self, sums: Array, digits: Iterable[Array], new: Array, old: Array | None) -> None:
        if (width := sums.shape[2]) == 1:
            for place, digit in enumerate(digits):
                total, whole = sums[place, :, 0], digit[:, 0].astype(np.int64, copy=False)
                with self._sums_lock:
                    np.add.at(total, new, whole)
                    if old is not None:
                        np.subtract.at(total, old, whole)
            return
        touched, membership = _membership(new, old, sums.shape[1], width)
        for place, digit in enumerate(digits):
            wide = digit.astype(np.float64, copy=False)
            if isinstance(membership, np.ndarray):
                change = self.product(membership, wide, np.empty((len(membership), width)))
            else:
                change = membership @ wide
            with self._sums_lock:
                sums[place, touched] += change.astype(np.int64)

    def span_sums(self, block: Block, values: Array) -> np.ndarray:
        spans, sums = block.spans, np.empty((len(values), len(block.spans.start)))

        def add(run: slice) -> None:
            rows = slice(spans.start[run.start], spans.stop[run.stop - 1])
            weights = block.weights_at(rows)
            terms = values[:, rows] if weights is None else values[:, rows] * weights
            sums[:, run] = np.add.reduceat(terms, spans.start[run] - rows.start, axis=1)

        self.map(add, runs_of(sums.shape[1], -(-self.chunk_rows(8 * len(values)) // SPAN_ROWS)))
        return sums

    def sparse_product(self, rows: Compressed, table: Array) -> Array:
        if table.shape[1] == 2:  # two products with a vector take half the time of one with a matrix
            return np.stack([rows.for_scipy() @ column for column in table.T], axis=1)
        return rows.for_scipy() @ table

    def n_threads(self) -> int:
        """As many as are allowed, and have room under the limit with one thread's share left over."""
        share = CHUNKS_PER_THREAD * min(self.chunk_bytes, max(1.0, self.most_scratch(self.spare_bytes)))
        return int(max(1, min(process_threads().count, self.spare_bytes / share - 1)))
