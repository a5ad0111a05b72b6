"""Queries a part at a time, for large files and large results."""

from dataclasses import replace

import numpy as np

from gpu_kmeans.backends.block import Array, runs_of
from gpu_kmeans.backends.free_memory import free_bytes, held_bytes
from gpu_kmeans.datasets.local import LocalDataset
from gpu_kmeans.datasets.placement import ROW_STATE_BYTES, SMALL_BYTES
from gpu_kmeans.datasets.source import RowSource


class Part(RowSource):
    """A run of another source's rows. It is resident, so one reading serves its check, labels and costs."""

    def __init__(self, source: RowSource, run: slice) -> None:
        self._source, self.first_row, self.sequential = source, run.start, source.sequential
        super().__init__((run.stop - run.start, source.shape[1]), source.dtype)

    def read_into(self, start: int, out: np.ndarray) -> None:
        self._source.read_into(self.first_row + start, out)

    def whereabouts(self, row: int) -> str:
        return self._source.whereabouts(self.first_row + row)


def parts_of(source: RowSource, memory_limit: int | None) -> list[Part]:
    step = max(1, int(held_bytes(memory_limit) // (source.row_bytes + 2 * ROW_STATE_BYTES)))
    return [Part(source, run) for run in runs_of(len(source), step)]


def pairwise_for_host(data: LocalDataset, centers: Array) -> Array:
    """`data.pairwise`, collected on the host a run of rows at a time if the device has no room for the whole."""
    block, k = data.block, centers.shape[1]
    row_bytes = k * block.precision.itemsize
    if block.xp is np or block.n_rows * row_bytes < SMALL_BYTES:
        return data.pairwise(centers)
    step = max(1, int(free_bytes(block.xp) / 4 / row_bytes))  # the rest is for scratch and the allocator's waste
    if step >= block.n_rows:
        return data.pairwise(centers)
    backend = data.backend.within(min(data.spare_bytes, 3 * step * row_bytes))
    result = np.empty((block.n_rows, k), block.precision)
    for run in runs_of(block.n_rows, step):
        part = data.select(block.xp.arange(run.start, run.stop), np.array([run.stop - run.start]))
        result[run] = backend.device.to_host(
            replace(part, backend=backend).with_shift_scale(data.shift_scale).pairwise(centers)
        )
    return result
