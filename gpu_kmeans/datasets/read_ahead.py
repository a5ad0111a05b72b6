"""Random batches of streamed rows, many of which are read in one sweep through the files."""

from collections import deque
from collections.abc import Iterator
from itertools import islice

import numpy as np

from gpu_kmeans.backends.block import Array
from gpu_kmeans.datasets.local import LocalDataset
from gpu_kmeans.datasets.placement import ROW_STATE_BYTES
from gpu_kmeans.datasets.windows import StreamedRows, gathered

# Batches need no state for each row, so they take half of that allowance. Gathering briefly takes the other half.
BYTES_PER_ROW = ROW_STATE_BYTES // 2
MOST_BYTES = 1 << 28
GROWTH = 4  # of the number of batches that are read together, each time that all were used


class ReadAhead:
    """Selects one batch after another. A wrong forecast of the next ones costs time, and changes no result."""

    def __init__(self, data: LocalDataset) -> None:
        self._data, self._n_batches = data, 1
        self._ready: deque[tuple[Array, LocalDataset]] = deque()

    def select(self, positions: Array, forecast: Iterator[Array]) -> LocalDataset:
        """The rows at `positions` as one segment. `forecast` lazily gives those of the next batches, all as long."""
        data, sizes = self._data, np.array([len(positions)])
        rows = data.block.values
        if not isinstance(rows, StreamedRows):
            return data.select(positions, sizes)
        if self._ready and not self._is_next(positions):
            self._ready.clear()
            self._n_batches = 1
        if not self._ready:
            room = rows.window_rows + min(BYTES_PER_ROW * data.n_rows, MOST_BYTES) // rows.source.row_bytes
            self._n_batches = min(self._n_batches, room // len(positions))
            if not self._n_batches:
                self._n_batches = 1
                return data.select(positions, sizes)
            self._read([positions, *islice(forecast, self._n_batches - 1)])
            self._n_batches *= GROWTH
        return self._ready.popleft()[1]

    def _is_next(self, positions: Array) -> bool:
        expected = self._ready[0][0]
        return len(expected) == len(positions) and bool((expected == positions).all())

    def _read(self, batches: list[Array]) -> None:
        data, size = self._data, len(batches[0])
        positions = data.xp.concatenate(batches)
        block = gathered(data.block.select(positions, np.array([0, len(positions)])))
        for number, own in enumerate(batches):
            batch = block.select(data.xp.arange(number * size, (number + 1) * size), np.array([0, size]))
            self._ready.append(
                (own, LocalDataset(data.backend, batch, data.magnitudes, data.fixed_point, data.progress))
            )
