"""The CuPy backend in array code: what runs on a GPU where the fused kernels cannot."""

import os
from collections.abc import Iterable
from contextlib import AbstractContextManager

import numpy as np

from gpu_kmeans.backends.base import Backend
from gpu_kmeans.backends.block import SPAN_ROWS, Array, Block, runs_of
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
        if any(os.environ.get(name, "0") != "0" for name in ("CUPY_TF32", "NVIDIA_TF32_OVERRIDE")):
            self.screen_type = np.float64  # float32 products would have 10 bits, and break the error bound

    def activate(self) -> AbstractContextManager[object]:
        return self.xp.cuda.Device(self.device_id)

    def to_host(self, array: Array) -> np.ndarray:
        return fetch(array)

    def upload(self, array: Array) -> Array:
        return super().upload(to_device(self.xp, array))

    def product(self, left: Array, right: Array, out: Array) -> Array:
        """Every float32 product of array code comes here, so that none is left to TF32."""
        if out.dtype.itemsize >= np.dtype(self.screen_type).itemsize:
            return super().product(left, right, out)
        out[...] = left.astype(np.float64) @ right.astype(np.float64)
        return out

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
        most_entries = self.chunk_rows(2 * (table.shape[1] * table.dtype.itemsize + 8), least=1)
        done, longest = 0, int(lengths.max())
        while done < longest:
            width = max(SLAB_ENTRIES, min(done, most_entries))  # slabs double, so that a long row takes few
            unfinished, slab = xp.flatnonzero(lengths > done), done + xp.arange(width)
            for run in runs_of(len(unfinished), max(1, most_entries // width)):
                live = unfinished[run]
                length = lengths[live][:, None]
                cells = rows.starts[live][:, None] + xp.minimum(slab, length - 1)
                data = xp.where(slab < length, rows.data[cells], 0)
                product[live] += (table.take(rows.columns[cells], axis=0) * data[..., None]).sum(axis=1)
            done += width
        return product
