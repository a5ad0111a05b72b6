"""The rows that lie nearest to each centre."""

import numpy as np

from gpu_kmeans.backends.block import Array
from gpu_kmeans.datasets.local import LocalDataset

RUN_BYTES = 1 << 25


def nearest_rows(data: LocalDataset, centers: Array, m: int) -> Array:
    """The (k, m) positions of one segment's rows, nearest first. The earlier of two equally near rows comes first."""
    xp, k = data.xp, centers.shape[1]
    positions, distances = xp.zeros((k, m), np.int64), xp.full((k, m), np.inf)
    for run, rows in data.in_runs(RUN_BYTES, row_bytes=16 * k):
        table = rows.pairwise(centers)  # (rows, k)
        if run.start < m:  # nothing is known yet to be too far
            last = min(m, len(table)) - 1
            within = table <= xp.partition(table, last, axis=0)[last]
        else:
            within = table < distances[:, -1].astype(table.dtype)
        row, center = within.nonzero()
        held = xp.arange(k * m) // m
        owners = xp.concatenate([held, center])
        all_positions = xp.concatenate([positions.ravel(), row + run.start])
        # A distance may overflow the table's type, and must still come before a place that is not filled.
        found = xp.minimum(table[row, center].astype(np.float64), np.finfo(table.dtype).max)
        all_distances = xp.concatenate([distances.ravel(), found])
        order = xp.lexsort(xp.stack([all_positions.astype(np.float64), all_distances, owners.astype(np.float64)]))
        kept = order[xp.searchsorted(owners[order], xp.arange(k))[:, None] + xp.arange(m)]
        positions, distances = all_positions[kept], all_distances[kept]
    return positions
