"""The base of backends that change how rows are held, and not where the arithmetic runs."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager

import numpy as np

from gpu_kmeans.backends.base import Backend, Item, Result
from gpu_kmeans.backends.block import Array, Block
from gpu_kmeans.backends.sparse_block import Compressed


class LayeredBackend(Backend):
    """Runs on the arrays and threads of an `inner` backend."""

    def __init__(self, inner: Backend) -> None:
        self.inner = inner
        self.name, self.xp = inner.name, inner.xp
        self.chunk_bytes, self.spare_bytes = inner.chunk_bytes, inner.spare_bytes

    def activate(self) -> AbstractContextManager[object]:
        return self.inner.activate()

    def to_host(self, array: Array) -> np.ndarray:
        return self.inner.to_host(array)

    def upload(self, array: Array) -> Array:
        return self.inner.upload(array)

    def map(self, work: Callable[[Item], Result], items: Sequence[Item], *, parallel: bool = True) -> list[Result]:
        return self.inner.map(work, items, parallel=parallel)

    def product(self, left: Array, right: Array, out: Array) -> Array:
        return self.inner.product(left, right, out)

    def most_scratch(self, spare_bytes: float) -> float:
        return self.inner.most_scratch(spare_bytes)

    def shared(self, n_rows: int, step: int) -> int:
        return self.inner.shared(n_rows, step)

    def sum_rows(self, row_width: int) -> int:
        return self.inner.sum_rows(row_width)

    def scatter_add(self, sums: Array, digits: Iterable[Array], new: Array, old: Array | None) -> None:
        self.inner.scatter_add(sums, digits, new, old)

    def span_sums(self, block: Block, values: Array) -> np.ndarray:
        return self.inner.span_sums(block, values)

    def sparse_product(self, rows: Compressed, table: Array) -> Array:
        return self.inner.sparse_product(rows, table)
