"""Sums over the members of each cluster of a one-segment dataset. All are repeatable on a device."""

import numpy as np

from gpu_kmeans.backends.block import Array
from gpu_kmeans.datasets.resident import Dataset


def cluster_means(data: Dataset, centers: Array, labels: Array) -> tuple[Array, Array]:
    """Each cluster's mean (zeros if it is empty), neither rounded nor of unit length, and its weight."""
    tally = data.backend.tally(data.block, data.grid, centers.shape[1])
    tally.record(labels, centers, np.ones(1, bool))
    return data.grid.means(data.block, tally.totals())


def cluster_sums(data: Dataset, labels: Array, values: Array, k: int) -> np.ndarray:
    """Each cluster's weighted sum of one value a row."""
    xp = data.block.xp
    sizes = data.backend.to_host(xp.bincount(labels, minlength=k))
    order = xp.argsort(labels, kind="stable")
    sums = np.zeros(k)
    sums[sizes > 0] = data.backend.weighted_sums(data.select(order, sizes[sizes > 0]).block, values[order])
    return sums
