"""A mini-batch step in array code. On the host, each float operation and its order are those of the CPU kernels."""

from copy import copy
from typing import Self

import numpy as np

from gpu_kmeans.backends.batch_steps import Absorbed, Averages, LazyShiftScale
from gpu_kmeans.backends.block import Array, Block, runs_of
from gpu_kmeans.backends.fixed_point import FixedPointScale
from gpu_kmeans.backends.norms import squared_norms
from gpu_kmeans.backends.protocol import Backend, weighted_sums

ONE_SEGMENT = np.ones(1, bool)


class ArrayBatchSteps:
    """`BatchSteps`. The host adds a batch's rows as floats, in their order. A GPU has no order, so it adds exactly."""

    def __init__(
        self, backend: Backend, block: Block, shift_scale: LazyShiftScale, fixed_point: FixedPointScale, k: int
    ) -> None:
        self.backend, self.block, self.shift_scale, self.fixed_point, self.k = (
            backend,
            block,
            shift_scale,
            fixed_point,
            k,
        )

    def over(self, block: Block) -> Self:
        steps = copy(self)
        steps.block = block
        return steps

    def nearest(self, centers: Array) -> Array:
        return self.backend.assigner(self.block, self.shift_scale(), self.k, reused=False).assign(centers, ONE_SEGMENT)

    def sse(self, centers: Array, labels: Array) -> float:
        return self._sse(self._costs(centers, labels))

    def absorb(self, labels: Array, before: Averages) -> Absorbed:
        costs = self._costs(before.centers, labels)
        after, shift = _blend(self.block, before, *self._batch_means(labels, before))
        return Absorbed(after, costs, self._sse(costs), shift)

    def _costs(self, centers: Array, labels: Array) -> Array:
        return self.block.metric.costs(self.backend.own_distances(self.block, centers, labels))

    def _sse(self, costs: Array) -> float:
        if self.block.xp is not np:
            return float(weighted_sums(self.backend, self.block, costs)[0])
        weights = self.block.weights_at(slice(None))
        return float((costs if weights is None else costs * weights).sum())

    def _batch_means(self, labels: Array, before: Averages) -> tuple[Array, np.ndarray]:
        """Each cluster's (k, features) mean in the batch, any finite point if it has no rows, and its weight."""
        block = self.block
        if block.xp is not np:
            means, weights = self.backend.means(block, self.fixed_point, self._totals(labels))
            return means, self.backend.device.to_host(weights)
        weights = np.bincount(labels, block.weights_at(slice(None)), self.k).astype(np.float64)
        origins, sums = self._float_sums(labels, before)
        sums /= np.where(weights > 0, weights, 1.0)[:, None]
        sums += origins
        return sums, weights

    def _totals(self, labels: Array) -> Array:
        sums = self.backend.cluster_sums(self.block, self.fixed_point, self.k)
        sums.record(labels, None, ONE_SEGMENT)
        return sums.totals()

    def _float_sums(self, labels: np.ndarray, before: Averages) -> tuple[np.ndarray | float, np.ndarray]:
        """A point among each cluster's rows, and the weighted sum of their differences from it."""
        block, width = self.block, self.block.n_features
        origins = self._origins(labels, before)
        sums = np.zeros_like(origins)
        for run in runs_of(block.n_rows, self.backend.device.chunk_rows(24 * width)):
            differences = block.read(run, block.exact_type) - origins.take(labels[run], axis=0)
            if (weights := block.weights_at(run)) is not None:
                differences *= weights[:, None]
            cells = labels[run, None].astype(np.int64) * width + np.arange(width)
            np.add.at(sums.reshape(-1), cells.reshape(-1), differences.reshape(-1))
        return origins, sums

    def _origins(self, labels: np.ndarray, before: Averages) -> np.ndarray:
        """The centres. A seed may be so far away that differences would be lost, so its heaviest row stands in."""
        origins = before.centers[0].copy()
        positions = np.flatnonzero(before.counts[labels] == 0)
        if (weights := self.block.weights_at(positions)) is not None:
            positions = positions[np.argsort(-weights, kind="stable")]
        seeds, first = np.unique(labels[positions], return_index=True)
        origins[seeds] = self.block.read(positions[first])
        return origins


def _blend(block: Block, before: Averages, batch_means: Array, weights: np.ndarray) -> tuple[Averages, float]:
    """The averages with a batch's (k, features) means and (k,) weights taken in, and the means' squared shift."""
    xp, counts = block.xp, before.counts + weights
    shares = xp.asarray(weights / np.where(counts > 0, counts, 1.0))[:, None]
    steps = batch_means - before.means
    steps *= shares
    shift = float(squared_norms(xp, steps).sum())
    steps += before.means
    means = xp.where(shares == 1, batch_means, steps)  # a first mean is taken as it is
    if block.spherical:  # rows that cancel out give no direction
        means = xp.where(means.any(axis=1, keepdims=True), means, before.means)
    return Averages(means, block.round_centers(means[None]), counts), shift
