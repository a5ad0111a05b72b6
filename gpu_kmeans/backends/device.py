"""The CuPy backend in array code: what runs on a GPU where the fused kernels cannot."""

import os
from collections.abc import Iterable
from contextlib import AbstractContextManager

import numpy as np

from gpu_kmeans.backends.base import Backend
from gpu_kmeans.backends.block import SPAN_ROWS, Array, Block
from gpu_kmeans.backends.sparse_block import Compressed
from gpu_kmeans.backends.staging import fetch, to_device

SLAB_ENTRIES = 32


class CupyBackend(Backend):
    chunk_bytes = 1 << 26

    def __init__(self, device_id: int) -> None:
        import cupy

        self.xp = cupy
        self.device_id = device_id
        self.name = f"cuda:{device_id}"
        if os.environ.get("CUPY_TF32", "0") != "0":
            self.screen_type = np.float64  # float32 products would have 10 bits, and break the error bound

    def activate(self) -> AbstractContextManager[object]:
        return self.xp.cuda.Device(self.device_id)

    def to_host(self, array: Array) -> np.ndarray:
        return fetch(array)

    def upload(self, array: Array) -> Array:
        return super().upload(to_device(self.xp, array))

    def keeps_copy(self, block: Block, copy_bytes: int) -> bool:
        return False  # a float32 copy would double the data, and packing is cheap beside the product

    def scatter_add(self, sums: Array, digits: Iterable[Array], new: Array, old: Array | None) -> None:
        for place, digit in enumerate(digits):
            # CuPy adds unsigned integers atomically, and two's complement makes that serve for signed ones.
            total, whole = sums[place].view(np.uint64), digit.astype(np.int64)
            self.xp.add.at(total, new, whole.view(np.uint64))
            if old is not None:
                self.xp.add.at(total, old, (-whole).view(np.uint64))

    def span_sums(self, block: Block, values: Array) -> np.ndarray:
        # CuPy's reduceat goes through a running sum, which is neither precise nor repeatable.
        xp, table = self.xp, block.span_table
        sums = xp.empty((len(values), len(table)))
        step = self.chunk_rows(SPAN_ROWS * 8 * (2 * len(values) + 2), least=1)
        for at in range(0, len(table), step):
            start, stop = table[at : at + step, 0:1], table[at : at + step, 1:2]
            positions = start + xp.arange(SPAN_ROWS)
            weights = (positions < stop).astype(np.float64)
            positions = xp.minimum(positions, stop - 1)
            if block.weights is not None:
                weights *= block.weights_at(positions)
            sums[:, at : at + step] = (values.take(positions, axis=1) * weights).sum(axis=2)
        return self.to_host(sums)

    def sparse_product(self, rows: Compressed, table: Array) -> Array:
        # cuSPARSE does not promise the same bits on every run, so take a slab of each row's entries at a time.
        xp, lengths = self.xp, self.xp.diff(rows.starts)
        product = xp.zeros((len(lengths), table.shape[1]), table.dtype)
        step = self.chunk_rows(2 * SLAB_ENTRIES * (table.shape[1] * table.dtype.itemsize + 8), least=1)
        for done in range(0, int(lengths.max()), SLAB_ENTRIES):
            unfinished, slab = xp.flatnonzero(lengths > done), done + xp.arange(SLAB_ENTRIES)
            for live in (unfinished[at : at + step] for at in range(0, len(unfinished), step)):
                length = lengths[live][:, None]
                cells = rows.starts[live][:, None] + xp.minimum(slab, length - 1)
                data = xp.where(slab < length, rows.data[cells], 0)
                product[live] += (table.take(rows.columns[cells], axis=0) * data[..., None]).sum(axis=1)
        return product
