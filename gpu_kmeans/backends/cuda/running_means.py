"""A mini-batch step on the fused kernels, with one read of the device."""

from collections.abc import Callable
from functools import partial

import numpy as np
import triton
import triton.language as tl

from gpu_kmeans.backends.arrays.running_means import ONE_SEGMENT, ArrayBatchSteps
from gpu_kmeans.backends.batch_steps import Absorbed, Averages, LazyShiftScale
from gpu_kmeans.backends.block import Array, Block
from gpu_kmeans.backends.cuda import scan_kernels
from gpu_kmeans.backends.cuda.center_kernels import center_shape, cluster_weight, mean_at, sums_of
from gpu_kmeans.backends.cuda.cluster_sums import FusedClusterSums
from gpu_kmeans.backends.cuda.fallback import KernelStatus
from gpu_kmeans.backends.cuda.launch import launch
from gpu_kmeans.backends.fixed_point import FixedPointScale
from gpu_kmeans.backends.protocol import Backend


class FusedBatchSteps(ArrayBatchSteps):
    """Nothing of the averages before a step is overwritten, so array code can take the step over at any point."""

    def __init__(
        self,
        backend: Backend,
        block: Block,
        shift_scale: LazyShiftScale,
        fixed_point: FixedPointScale,
        k: int,
        status: KernelStatus,
        make_sums: Callable[[Block, FixedPointScale, int], FusedClusterSums],
    ) -> None:
        super().__init__(backend, block, shift_scale, fixed_point, k)
        self._status, self._make_sums = status, make_sums

    def absorb(self, labels: Array, before: Averages) -> Absorbed:
        step = labels, before
        return self._status.attempt(partial(self._absorb_on_kernels, *step), partial(super().absorb, *step))

    def _absorb_on_kernels(self, labels: Array, before: Averages) -> Absorbed:
        block, xp, k, n_spans = self.block, self.block.xp, self.k, len(self.block.spans.start)
        sums = self._make_sums(block, self.fixed_point, k)
        sums.record(labels, None, ONE_SEGMENT)
        costs = self._costs(before.centers, labels)

        figures = xp.empty(2 * k + n_spans)  # each cluster's weight and squared shift, then each span's SSE
        spans = (block.index, block.weights, block.span_table)
        launch(scan_kernels.span_sums, n_spans, costs, *spans, figures[2 * k :], block.n_rows, n_spans)
        means, centers = xp.empty(before.means.shape), xp.empty(before.centers.shape)
        launch(
            blend_means,
            k,
            *(*sums.target, xp.asarray(before.counts), xp.ascontiguousarray(before.means), means, centers, figures),
            **center_shape(block),
            PRECISION=getattr(tl, block.precision.name),
            SPHERICAL=block.spherical,
        )
        by_cluster, by_span = np.split(self.backend.device.to_host(figures), [2 * k])
        weights, shifts = by_cluster.reshape(k, 2).T
        sse = float(block.spans.by_segment(by_span)[0])
        return Absorbed(Averages(means, centers, before.counts + weights), costs, sse, float(shifts.sum()))


@triton.jit
def _blended(
    source: tl.tuple,
    old_means: tl.tensor,
    columns: tl.tensor,
    weight: tl.tensor,
    share: tl.tensor,
    D: tl.constexpr,
    REPLICAS: tl.constexpr,
) -> tl.tuple:
    """A cluster's old mean in the `columns`, its step towards the batch's mean, and its new mean."""
    old = tl.load(old_means + columns, columns < D, 0)
    mean = mean_at(source, columns, weight, D, REPLICAS)
    step = (mean - old) * share
    return old, step, tl.where(share == 1, mean, step + old)  # a first mean is taken as it is


@triton.jit(do_not_specialize=["n_replicas", "n_digits", "n_clusters"])
def blend_means(
    sums: tl.tensor,
    fixed_point: tl.tensor,
    n_replicas: int,
    n_digits: int,
    n_clusters: int,
    counts: tl.tensor,
    old_means: tl.tensor,
    means: tl.tensor,
    centers: tl.tensor,
    figures: tl.tensor,
    D: tl.constexpr,
    REPLICAS: tl.constexpr,
    COLUMNS: tl.constexpr,
    PRECISION: tl.constexpr,
    SPHERICAL: tl.constexpr,
) -> None:
    """One cluster's running mean with the batch's sums taken in, its centre, its weight in the batch and its shift."""
    cluster = tl.program_id(0).to(tl.int64)
    source, own = sums_of(sums, fixed_point, n_replicas, n_digits, n_clusters, cluster, D), old_means + cluster * D
    weight = cluster_weight(source, D, REPLICAS)
    added = weight / tl.load(fixed_point + 2)
    count = tl.load(counts + cluster) + added
    share = added / tl.where(count > 0, count, 1)
    largest, length = tl.full([], 1, tl.float64), tl.full([], 1, tl.float64)
    if SPHERICAL:
        largest = tl.zeros([], tl.float64)
        square, old_square = largest, largest
        for first in range(0, D, COLUMNS):
            old, step, new = _blended(source, own, first + tl.arange(0, COLUMNS), weight, share, D, REPLICAS)
            largest = tl.maximum(largest, tl.max(tl.abs(new), 0))
            square += tl.sum(new * new, 0)
            old_square += tl.sum(old * old, 0)
        square = tl.where(largest > 0, square, old_square)
        length = tl.sqrt(tl.where(square > 0, square, 1))
    shifts = tl.zeros([COLUMNS], tl.float64)
    for first in range(0, D, COLUMNS):
        columns = first + tl.arange(0, COLUMNS)
        old, step, new = _blended(source, own, columns, weight, share, D, REPLICAS)
        new = tl.where(largest > 0, new, old)  # rows that cancel out give no direction
        tl.store(means + cluster * D + columns, new, columns < D)
        tl.store(centers + cluster * D + columns, (new / length).to(PRECISION).to(tl.float64), columns < D)
        shifts += step * step
    tl.store(figures + 2 * cluster, added)
    tl.store(figures + 2 * cluster + 1, tl.sum(shifts, 0))
