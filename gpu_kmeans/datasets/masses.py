"""Where the error lies: rows drawn by their cost, and what each centre saves."""

import numpy as np

from gpu_kmeans.backends.block import Array, Positions
from gpu_kmeans.backends.coverage import RTOL
from gpu_kmeans.datasets.members import cluster_sums
from gpu_kmeans.datasets.resident import Dataset

# A segment's mass in all: 512 units a row at the most rows, and room in int64 for 2**23 segments.
SEGMENT_UNITS = 2.0**40


def draw_rows(data: Dataset, costs: Array, totals: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """Host positions drawn in proportion to weight times cost, one for each of (segments, draws) `fractions`.

    `totals` holds each segment's sum of those products. Where it is 0, the first row is drawn.
    """
    backend, block, xp = data.backend, data.block, data.block.xp
    running = costs.copy() if block.weights is None else costs * block.weights_at(slice(None))
    running /= backend.by_row(block, xp.asarray(np.where(totals > 0, totals, 1.0)))
    running *= SEGMENT_UNITS
    running = running.astype(np.int64)  # a running sum of floats is not repeatable on a device
    running = running.cumsum()
    ends = backend.to_host(running[xp.asarray(block.offsets[1:] - 1)])[:, None]
    units = np.diff(ends, axis=0, prepend=0)
    targets = ends - units + np.minimum((fractions * units).astype(np.int64), units - 1)
    positions = backend.to_host(xp.searchsorted(running, xp.asarray(targets.ravel()), side="right"))
    return np.clip(positions.reshape(targets.shape), block.offsets[:-1, None], block.offsets[1:, None] - 1)


def utilities(data: Dataset, centers: Array, labels: Array) -> np.ndarray:
    """How much the SSE would rise if each centre alone were removed, in the frame's units. For one segment."""
    backend, block, xp, k = data.backend, data.block, data.block.xp, centers.shape[1]
    margins = xp.empty(block.n_rows)

    def measure(positions: Positions, distances: Array) -> None:
        own = labels[positions], xp.arange(distances.shape[1])
        nearest = distances[own]
        distances[own] = np.inf
        margins[positions] = xp.maximum(distances.min(axis=0) - nearest, 0)

    backend.map_distances(measure, block, data.frame, centers, np.float32, RTOL[np.dtype(np.float32)])
    return cluster_sums(data, labels, margins, k)
