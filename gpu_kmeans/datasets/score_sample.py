"""A sample of rows on which clusterings are compared, for the scores that would be quadratic on all rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from gpu_kmeans.backends.block import Array, runs_of
from gpu_kmeans.datasets.local import LocalDataset
from gpu_kmeans.datasets.sampling import StratifiedSampler


class ScoreSample:
    """Up to `size` rows of a one-segment dataset whose rows all have weight, and the weight that each stands for."""

    def __init__(self, data: LocalDataset, size: int, generator: np.random.RandomState) -> None:
        weights = data.row_weights()
        if data.n_rows <= size:
            positions = np.arange(data.n_rows)
            weights = None if weights is None else data.to_host(weights)
        else:
            drawn = StratifiedSampler(data.xp, data.n_rows, weights).draw(size, generator)
            positions, weights = np.unique(data.to_host(drawn), return_counts=True)
        self.size = len(positions)
        self.weights = np.ones(self.size) if weights is None else weights / weights.mean()
        self._positions = data.xp.asarray(positions)
        rows = data.select(self._positions, np.array([self.size]))
        # Float32 distances could overflow or vanish.
        self._rows = replace(rows, block=replace(rows.block, precision=np.dtype(np.float64)))

    def labels_among(self, labels: Array) -> np.ndarray:
        """The sample's part of the whole dataset's labels."""
        return self._rows.to_host(labels[self._positions])

    def silhouettes(self, labellings: Sequence[np.ndarray]) -> np.ndarray:
        """The mean silhouette under each labelling, or NaN for one cluster. All share one pass of distances."""
        rows, xp = self._rows, self._rows.xp
        weights = xp.asarray(self.weights)
        compact = [np.unique(labels, return_inverse=True)[1] for labels in labellings]
        cluster_weights = [np.bincount(labels, self.weights) for labels in compact]
        totals = np.array([0.0 if len(mass) > 1 else np.nan for mass in cluster_weights])
        for part in self._parts(self.size):
            distances = rows.pairwise(rows.centers_at(part)[None]) * weights[:, None]
            for number in np.flatnonzero(~np.isnan(totals)):
                labels, mass = compact[number], cluster_weights[number]
                membership = (xp.arange(len(mass))[:, None] == xp.asarray(labels)).astype(np.float64)
                sums = rows.to_host(membership @ distances)
                totals[number] += _silhouettes(sums, mass, labels[part], self.weights[part]) @ self.weights[part]
        return totals / self.weights.sum()

    def depths(self, centers: Array, labels: Array) -> np.ndarray:
        """Where each row lies on the line from its second-nearest centre to its own: 0 midway, 1 at its own.

        Uses the leave-one-out mean of the row's cluster. Otherwise wide, small clusters would all seem distinct.
        """
        rows, xp = self._rows, self._rows.xp
        others = xp.bincount(labels, minlength=centers.shape[1]) - 1
        numbers, squares = rows.two_nearest(centers, np.float64)
        squares /= rows.shift_scale.scale**2
        found = []
        for part in runs_of(self.size, rows.chunk_rows(32 * rows.n_features + 64)):
            (nearest, second), (own, far) = numbers[:, part], squares[:, part]
            apart = ((centers[0][nearest] - centers[0][second]) ** 2).sum(axis=1)
            recoil = 1 / xp.maximum(others[nearest], 1)
            apart += recoil * (apart + own - far) + recoil**2 * own
            depths = (far - own * (1 + recoil) ** 2) / xp.where((apart > 0) & (others[nearest] > 0), apart, np.inf)
            found.append(rows.to_host(depths))
        return np.concatenate(found)

    def _parts(self, width: int) -> Iterator[np.ndarray]:
        step = self._rows.backend.device.chunk_rows(16 * (width + self._rows.n_features))
        return (np.arange(at, min(at + step, self.size)) for at in range(0, self.size, step))


def _silhouettes(sums: np.ndarray, cluster_weights: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """From each row's weighted sum of distances to each cluster, as (clusters, rows). A row on its own scores 0."""
    own = labels, np.arange(len(labels))
    company = cluster_weights[labels] - weights
    within = sums[own] / np.where(company > 0, company, 1)
    means = sums / cluster_weights[:, None]
    means[own] = np.inf
    between = means.min(axis=0)
    larger = np.maximum(within, between)
    return np.where(company > 0, between - within, 0) / np.where(larger > 0, larger, 1)
