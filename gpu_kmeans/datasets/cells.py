"""Groups of rows that can be joined without another pass over the rows."""

import numpy as np

from gpu_kmeans.backends.block import Array
from gpu_kmeans.datasets.resident import Dataset


class Cells:
    """The exact sums of the rows under each flat label, of which every segment has `count`."""

    def __init__(self, data: Dataset, labels: Array, count: int) -> None:
        self._data = data
        cluster_sums = data.backend.cluster_sums(data.block, data.fixed_point, count)
        cluster_sums.record(labels, None, np.ones(data.n_segments, bool))  # a first record has no use for centres
        self._sums = cluster_sums.totals()

    def occupied(self) -> np.ndarray:
        """The cells that have any weight."""
        return np.flatnonzero(self._data.backend.to_host(self._sums[:, :, -1].any(axis=0)))

    def means(self, cells: np.ndarray) -> tuple[Array, Array]:
        """The means and the weights of `cells`."""
        data = self._data
        return data.fixed_point.means(data.block, self._sums.take(data.block.xp.asarray(cells), axis=1))

    def join(self, leavers: np.ndarray, takers: np.ndarray) -> None:
        """Add each leaver to its taker. No cell may be both."""
        xp = self._data.block.xp
        sources, targets = xp.asarray(np.stack([leavers, takers]))
        # CuPy adds unsigned integers atomically, and two's complement makes that serve for signed ones.
        for digit in self._sums.view(np.uint64):
            xp.add.at(digit, targets, digit[sources])
