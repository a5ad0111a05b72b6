"""Seeds for thousands of centres: about the root of k coarse clusters, each then clustered by its share of the k."""

import math

import numpy as np

from gpu_kmeans.algorithms.lloyd import Clustering, Stopping, lloyd
from gpu_kmeans.algorithms.seeding import auto
from gpu_kmeans.backends.block import Array
from gpu_kmeans.datasets.local import LocalDataset
from gpu_kmeans.datasets.members import cluster_sums
from gpu_kmeans.datasets.protocol import Dataset, Generators

LEAST_CLUSTERS = 2048
ITERATIONS = 5  # at each level
# Shares are rounded to this part of the mean share. Coarse clusters with equal shares are clustered in the same passes.
STEPS_PER_SHARE = 8


def two_levels(data: Dataset, k: int, generators: Generators) -> Array:
    """A `Seeding` for one segment. It is the default seeding for few centres, or under two rows a centre."""
    assert isinstance(data, LocalDataset)
    rows, xp = data.weighted_part(), data.xp
    if k < LEAST_CLUSTERS or rows.n_rows < 2 * k:
        return auto(data, k, generators)
    n_coarse = math.isqrt(k)
    coarse = _cluster(rows, n_coarse, generators)
    errors = cluster_sums(rows, coarse.labels, coarse.costs, n_coarse).ravel()
    labels = rows.to_host(coarse.labels)
    del coarse
    sizes = np.bincount(labels, minlength=n_coarse)
    shares = apportion(k, errors, sizes, max(1, k // n_coarse // STEPS_PER_SHARE))
    members = np.split(np.argsort(labels, kind="stable"), np.cumsum(sizes)[:-1])
    centers = []
    for share in np.unique(shares[shares > 0]).tolist():
        alike = np.flatnonzero(shares == share)
        groups = rows.select(np.concatenate([members[cluster] for cluster in alike]), sizes[alike])
        centers.append(_cluster(groups, share, [*generators] * len(alike)).centers.reshape(-1, data.n_features))
    return xp.concatenate(centers)[None]


def _cluster(data: Dataset, k: int, generators: Generators) -> Clustering:
    return lloyd(data, auto(data, k, generators), Stopping(ITERATIONS))


def apportion(k: int, claims: np.ndarray, sizes: np.ndarray, step: int) -> np.ndarray:
    """Share out k centres in proportion to `claims`, and no more to a cluster than its size.

    Each cluster with rows gets one. The rest go `step` at a time, by Sainte-Laguë's method of highest averages.
    """
    shares = np.minimum(sizes, 1)
    n_left = k - int(shares.sum())
    room = np.minimum(sizes - shares, k) // step  # the steps that each cluster could take
    owners = np.arange(len(sizes)).repeat(room)
    earlier = np.arange(len(owners)) - (np.cumsum(room) - room)[owners]
    winners = owners[np.argsort(-claims[owners] / (earlier + 0.5), kind="stable")[: -(-n_left // step)]]
    shares += step * np.bincount(winners, minlength=len(sizes))
    shares[winners[-1]] -= -n_left % step
    return shares
