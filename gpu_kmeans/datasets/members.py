"""Sums over the members of each cluster of a one-segment dataset. All are repeatable on a device."""

import numpy as np

from gpu_kmeans.backends.arrays.scoring import squared_norms
from gpu_kmeans.backends.block import Array, runs_of
from gpu_kmeans.backends.sparse_block import Compressed, SparseBlock
from gpu_kmeans.datasets.resident import Dataset

# Up to so many clusters, a dense matrix of memberships is quicker than a sparse one (1,024 rows, Zen 5).
DENSE_CLUSTERS = 16
# More values than these are worth the threads of an exact tally.
ROUNDED_VALUES = 1 << 21
RUN_VALUES = 1 << 16  # as float64 they stay in a core's cache


def cluster_means(data: Dataset, centers: Array, labels: Array) -> tuple[Array, Array]:
    """Each cluster's mean (zeros if it is empty), neither rounded nor of unit length, and its weight."""
    cluster_sums = data.backend.cluster_sums(data.block, data.fixed_point, centers.shape[1])
    cluster_sums.record(labels, centers, np.ones(1, bool))
    return data.fixed_point.means(data.block, cluster_sums.totals())


def may_round(data: Dataset) -> bool:
    """Whether `rounded_means` serves. Only the host adds floats in a fixed order."""
    block = data.block
    return block.xp is np and block.metric is None and block.n_rows * block.row_width <= ROUNDED_VALUES


def rounded_means(data: Dataset, centers: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`cluster_means` by float64 sums, so right to the rounding of the `centers`, and each row's cost.

    An empty cluster's mean is any finite point. The order of the sums depends on the shape alone.
    """
    block, (_, k, width) = data.block, centers.shape
    row_weights = block.weights_at(slice(None))
    weights = np.bincount(labels, row_weights, k).astype(np.float64)
    shares = (1.0 if row_weights is None else row_weights) / np.where(weights > 0, weights, 1.0).take(labels)
    if isinstance(block, SparseBlock):
        means = np.zeros((k, width))
        for run in runs_of(len(labels), data.backend.sum_rows(block.row_width)):
            rows = block.entries(run)
            values = rows.data * rows.per_entry(np, shares[run])
            np.add.at(means.reshape(-1), rows.cells(np, labels[run], width), values)
        return means, weights, data.costs(centers, labels)
    means, costs = centers[0].copy(), np.empty(len(labels))
    for run in runs_of(len(labels), max(RUN_VALUES // (width + DENSE_CLUSTERS), 2 * k)):
        differences, places = centers[0].take(labels[run], axis=0), np.arange(len(labels[run]) + 1)
        differences -= block.read(run, block.exact_type)
        costs[run] = squared_norms(np, differences) * data.cost_factor
        if k <= DENSE_CLUSTERS:
            membership = np.zeros((k, len(differences)))
            membership[labels[run], places[:-1]] = shares[run]
        else:
            membership = Compressed(shares[run], labels[run], places, k).for_scipy().T
        means -= membership @ differences
    return means, weights, costs


def cluster_sums(data: Dataset, labels: Array, values: Array, k: int) -> np.ndarray:
    """Each cluster's weighted sum of one value a row."""
    xp = data.block.xp
    if xp is np:  # which adds in the order of the rows
        weights = data.block.weights_at(slice(None))
        return np.bincount(labels, values if weights is None else values * weights, k)
    sizes = data.backend.to_host(xp.bincount(labels, minlength=k))
    order = xp.argsort(labels, kind="stable")
    sums = np.zeros(k)
    sums[sizes > 0] = data.backend.weighted_sums(data.select(order, sizes[sizes > 0]).block, values[order])
    return sums
