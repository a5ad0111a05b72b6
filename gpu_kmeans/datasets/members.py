"""Sums over the members of each cluster of a one-segment dataset. All are repeatable on a device."""

import numpy as np

from gpu_kmeans.backends.block import Array
from gpu_kmeans.datasets.local import LocalDataset
from gpu_kmeans.datasets.protocol import Dataset


def cluster_means(data: Dataset, labels: Array, k: int) -> tuple[Array, Array]:
    """Each cluster's mean (zeros if it is empty), neither rounded nor of unit length, and its weight."""
    return data.means_of(data.cluster_totals(labels, k))


def cluster_sums(data: LocalDataset, labels: Array, values: Array, k: int) -> np.ndarray:
    """Each cluster's weighted sum of one value a row."""
    xp = data.xp
    if xp is np:  # which adds in the order of the rows
        weights = data.row_weights()
        return np.bincount(labels, values if weights is None else values * weights, k)
    sizes = data.to_host(xp.bincount(labels, minlength=k))
    order = xp.argsort(labels, kind="stable")
    sums = np.zeros(k)
    sums[sizes > 0] = data.select(order, sizes[sizes > 0]).weighted_sums(values[order])
    return sums


def utilities(data: Dataset, centers: Array, labels: Array) -> np.ndarray:
    """How much the SSE would rise if each centre alone were removed, up to a common factor."""
    return np.sum(data.each(_utilities, centers, labels), axis=0)


def _utilities(data: LocalDataset, centers: Array, labels: Array) -> np.ndarray:
    xp = data.xp
    numbers, squares = data.two_nearest(xp.asarray(centers), np.float32)
    # From each row's own centre to its second nearest. If another seems the nearest, they are as good as tied.
    margins = xp.where(numbers[0] == labels, squares[1] - squares[0], 0).astype(np.float64)
    del numbers, squares
    return cluster_sums(data, labels, margins, centers.shape[1])


def same_partition(data: Dataset, labels: Array, others: Array, k: int) -> bool:
    """Whether each cluster of `labels` lies within one cluster of `others`."""
    renamings = data.each(_renaming, labels, others, k)
    if any(renaming is None for renaming in renamings):
        return False
    found = np.array(renamings)  # (processes, k)
    return bool(((found == found.max(axis=0)) | (found == -1)).all())


def _renaming(data: LocalDataset, labels: Array, others: Array, k: int) -> np.ndarray | None:
    """What `others` calls each cluster, or -1 for an empty one. None if it splits any."""
    renaming = data.xp.full(k, -1, others.dtype)
    data.xp.maximum.at(renaming, labels, others)
    return data.to_host(renaming) if (renaming[labels] == others).all() else None
