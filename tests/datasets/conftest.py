from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from gpu_kmeans.datasets import placement
from gpu_kmeans.datasets.source import ArraySource


class WatchedSource(ArraySource):
    """Stands for a file, and notes each run of rows that is read."""

    def __init__(self, array):
        super().__init__(array)
        self.mapped, self.reads = True, []

    def read_into(self, start, out):
        self.reads.append((start, start + len(out)))
        super().read_into(start, out)

    def in_place(self):
        return None

    def rows_read(self):
        return sum(stop - start for start, stop in self.reads)


@pytest.fixture
def windows_of(monkeypatch):
    """Make windows of `rows` rows, and return the `memory_limit` under which `kept` of them stay resident."""

    def arrange(X, rows, kept=0):
        row_bytes = X[0].nbytes
        window_bytes = rows * (row_bytes + placement.ROW_STATE_BYTES)
        for name in ("DEVICE_WINDOW_BYTES", "HOST_WINDOW_BYTES", "LEAST_WINDOW_BYTES"):
            monkeypatch.setattr(placement, name, window_bytes)
        assert X.nbytes > 2 * window_bytes + kept * rows * row_bytes, "these rows would be resident"
        state = 2 * placement.ROW_STATE_BYTES * len(X)
        return state + placement.WORKING_WINDOWS * window_bytes + kept * rows * row_bytes

    return arrange


def write_shards(folder, X, cuts, suffix=".npy", **parquet):
    """Files of the rows between the cuts. Parquet gets a name and an embedding for each row."""
    paths = []
    for number, (start, stop) in enumerate(pairwise([0, *cuts, len(X)])):
        paths.append(folder / f"part-{number}{suffix}")
        if suffix == ".npy":
            np.save(paths[-1], X[start:stop])
        else:
            names = pa.array([f"item {row}" for row in range(start, stop)], pa.string())
            vectors = pa.FixedSizeListArray.from_arrays(pa.array(X[start:stop].ravel()), X.shape[1])
            pyarrow.parquet.write_table(pa.table({"name": names, "vector": vectors}), paths[-1], **parquet)
    return paths
