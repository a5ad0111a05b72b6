"""The rows that lie nearest to each centre."""

from typing import Any, NamedTuple

import numpy as np

from gpu_kmeans.backends.block import Array
from gpu_kmeans.datasets.local import LocalDataset

RUN_BYTES = 1 << 25


class _Candidates(NamedTuple):
    """Pairs of a centre and a row, as flat arrays."""

    centers: Array
    positions: Array
    distances: Array


def nearest_rows(data: LocalDataset, centers: Array, m: int) -> Array:
    """The (k, m) positions of one segment's rows, nearest first. The earlier of two equally near rows comes first."""
    xp, k = data.xp, centers.shape[1]
    best = _Candidates(xp.arange(k * m) // m, xp.zeros(k * m, np.int64), xp.full(k * m, np.inf))
    waiting, n_waiting = [], 0
    for run, rows in data.in_runs(RUN_BYTES, row_bytes=16 * k):
        table = rows.pairwise(centers)  # (rows, k)
        if run.start < m:  # nothing is known yet to be too far
            last = min(m, len(table)) - 1
            within = table <= xp.partition(table, last, axis=0)[last]
        else:
            within = table < best.distances[m - 1 :: m].astype(table.dtype)
        row, center = within.nonzero()
        # A distance may overflow the table's type, and must still come before a place that is not filled.
        distances = xp.minimum(table[row, center].astype(np.float64), np.finfo(table.dtype).max)
        waiting.append(_Candidates(center, row + run.start, distances))
        n_waiting += len(row)
        if n_waiting >= k * m:  # a merge sorts all of `best`, which would take longer than a run's distances
            best = _merged(xp, [best, *waiting], k, m)
            waiting, n_waiting = [], 0
    return _merged(xp, [best, *waiting], k, m).positions.reshape(k, m)


def _merged(xp: Any, parts: list[_Candidates], k: int, m: int) -> _Candidates:
    """Each centre's first m candidates, in order of centre, distance and position."""
    centers, positions, distances = map(xp.concatenate, zip(*parts, strict=True))
    order = xp.lexsort(xp.stack([positions.astype(np.float64), distances, centers.astype(np.float64)]))
    firsts = xp.searchsorted(centers[order], xp.arange(k))
    kept = order[(firsts[:, None] + xp.arange(m)).ravel()]
    return _Candidates(centers[kept], positions[kept], distances[kept])
