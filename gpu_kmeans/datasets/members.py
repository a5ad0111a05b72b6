"""Sums over the members of each cluster of a one-segment dataset. All are repeatable on a device."""

import numpy as np

from gpu_kmeans.backends.block import Array, runs_of
from gpu_kmeans.backends.sparse_block import Compressed, SparseBlock
from gpu_kmeans.datasets.local import LocalDataset
from gpu_kmeans.datasets.protocol import Dataset

# Up to so many clusters, a dense matrix of memberships is quicker than a sparse one (1,024 rows, Zen 5).
DENSE_CLUSTERS = 16
# More values than these are worth the threads of exact sums.
ROUNDED_VALUES = 1 << 21
RUN_VALUES = 1 << 16  # as float64 they stay in a core's cache


def cluster_means(data: Dataset, labels: Array, k: int) -> tuple[Array, Array]:
    """Each cluster's mean (zeros if it is empty), neither rounded nor of unit length, and its weight."""
    return data.means_of(data.cluster_totals(labels, k))


def may_round(data: LocalDataset) -> bool:
    """Whether `rounded_means` serves. Only the host adds floats in a fixed order."""
    return data.xp is np and data.metric.is_builtin and data.n_rows * data.row_width <= ROUNDED_VALUES


def rounded_means(
    data: LocalDataset, centers: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`cluster_means` by float64 sums, so right to the rounding of the `centers`, and each row's cost.

    An empty cluster's mean is any finite point. The order of the sums depends on the shape alone.
    """
    block, (_, k, width) = data.block, centers.shape
    row_weights = block.weights_at(slice(None))
    weights = np.bincount(labels, row_weights, k).astype(np.float64)
    shares = (1.0 if row_weights is None else row_weights) / np.where(weights > 0, weights, 1.0).take(labels)
    if isinstance(block, SparseBlock):
        means = np.zeros((k, width))
        for run in runs_of(len(labels), data.chunk_rows(20 * block.row_width + 32)):
            rows = block.entries(run)
            values = rows.data * rows.per_entry(np, shares[run])
            np.add.at(means.reshape(-1), rows.cells(np, labels[run], width), values)
        return means, weights, data.costs(centers, labels)
    means = centers[0].copy()
    for run in runs_of(len(labels), max(RUN_VALUES // (width + DENSE_CLUSTERS), 2 * k)):
        differences, places = centers[0].take(labels[run], axis=0), np.arange(len(labels[run]) + 1)
        differences -= block.read(run, block.exact_type)
        if k <= DENSE_CLUSTERS:
            membership = np.zeros((k, len(differences)))
            membership[labels[run], places[:-1]] = shares[run]
        else:
            membership = Compressed(shares[run], labels[run], places, k).for_scipy().T
        means -= membership @ differences
    return means, weights, data.costs(centers, labels)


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
