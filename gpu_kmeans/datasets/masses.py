"""Where the error lies: rows drawn by their cost, and what each centre saves."""

from collections.abc import Sequence
from functools import singledispatch

import numpy as np

from gpu_kmeans.backends.block import Array, Positions
from gpu_kmeans.backends.seed_distances import RTOL
from gpu_kmeans.datasets.members import cluster_sums
from gpu_kmeans.datasets.resident import Dataset
from gpu_kmeans.datasets.units import rows_by_units

# A segment's mass in all: 512 units a row at the most rows, and room in int64 for 2**23 segments.
SEGMENT_UNITS = 2.0**40


def draw_rows(data: Dataset, costs: Array, totals: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """Host positions drawn in proportion to weight times cost, one for each of (segments, draws) `fractions`.

    `totals` holds each segment's sum of those products. Where it is 0, the first row is drawn.
    """
    backend, block, xp = data.backend, data.block, data.block.xp
    totals = backend.by_row(block, xp.asarray(np.where(totals > 0, totals, 1.0)))
    masses = (costs if block.weights is None else costs * block.weights_at(slice(None))) / totals
    masses *= SEGMENT_UNITS
    masses = masses.astype(np.int64)
    return rows_by_units(data, masses, fractions)


@singledispatch
def distinct_by_weight(data: Dataset, k: int, generators: Sequence[np.random.RandomState]) -> list[np.ndarray]:
    """For each segment, k different rows, or all that have any weight. They are counted within the segment."""
    weights, chosen = data.backend.to_host(data.block.weights_at(slice(None))), []
    for generator, start, size in zip(generators, data.block.offsets, data.sizes, strict=False):
        odds = weights[start : start + size] / weights[start : start + size].sum()
        chosen.append(generator.choice(size, min(k, int(np.count_nonzero(odds))), replace=False, p=odds))
    return chosen


def utilities(data: Dataset, centers: Array, labels: Array) -> np.ndarray:
    """How much the SSE would rise if each centre alone were removed, in the frame's units. For one segment."""
    return np.sum(data.each(_utilities, centers, labels), axis=0)


def _utilities(data: Dataset, centers: Array, labels: Array) -> np.ndarray:
    backend, block, xp, k = data.backend, data.block, data.block.xp, centers.shape[1]
    margins = xp.empty(block.n_rows)

    def measure(positions: Positions, distances: Array) -> None:
        own = labels[positions], xp.arange(distances.shape[1])
        nearest = distances[own]
        distances[own] = np.inf
        margins[positions] = xp.maximum(distances.min(axis=0) - nearest, 0)

    backend.map_distances(measure, block, data.shift_scale, xp.asarray(centers), np.float32, RTOL[np.dtype(np.float32)])
    return cluster_sums(data, labels, margins, k)
