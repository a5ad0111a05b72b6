"""Queries on large files a part at a time. A part is resident, so one reading serves its check, labels and costs."""

import numpy as np

from gpu_kmeans.backends.free_memory import held_bytes
from gpu_kmeans.backends.source import RowSource, runs_of
from gpu_kmeans.datasets.placement import ROW_STATE_BYTES


class Part(RowSource):
    """A run of another source's rows."""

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
