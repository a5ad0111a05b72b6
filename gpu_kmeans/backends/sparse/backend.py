"""The operations that read rows, for a `SparseBlock`. Their cost follows the stored values, not the columns."""

from functools import partial
from typing import Any, Protocol, cast, runtime_checkable

import numpy as np

from gpu_kmeans.backends.arrays.assigner import ArrayAssigner
from gpu_kmeans.backends.arrays.backend import ArrayBackend
from gpu_kmeans.backends.arrays.cluster_sums import ArrayClusterSums
from gpu_kmeans.backends.arrays.running_means import ArrayBatchSteps
from gpu_kmeans.backends.arrays.scoring import Scorer
from gpu_kmeans.backends.batch_steps import Averages, BatchSteps, LazyShiftScale
from gpu_kmeans.backends.block import Array, Block, Positions, runs_of
from gpu_kmeans.backends.fixed_point import FixedPointScale
from gpu_kmeans.backends.protocol import Assigner, Backend, ClusterSums, weighted_sums
from gpu_kmeans.backends.shift_scale import ShiftScale
from gpu_kmeans.backends.sparse.distances import SparseDistances
from gpu_kmeans.backends.sparse.product import sparse_product
from gpu_kmeans.backends.sparse.pruning import PruningAssigner
from gpu_kmeans.backends.sparse.scoring import PairScorer, SparseScorer
from gpu_kmeans.backends.sparse_block import Compressed, SparseBlock


@runtime_checkable
class HasSparseKernel(Protocol):
    def sparse_product(self, rows: Compressed, table: Array) -> Array: ...


class SparseBackend(ArrayBackend):
    """Runs on the device of a `dense` backend, and on its kernels where they apply."""

    def __init__(self, dense: Backend) -> None:
        super().__init__(dense.device)
        self.dense = dense
        product = dense.sparse_product if isinstance(dense, HasSparseKernel) else partial(sparse_product, dense.device)
        self._distances = SparseDistances(product)

    def assigner(self, block: Block, shift_scale: ShiftScale, k: int, *, reused: bool) -> Assigner:
        if not block.metric.is_builtin or block.shortlists is not None:
            return super().assigner(block, shift_scale, k, reused=reused)
        scorer_type = self._scorer_type(for_pairs=k == 2, for_labels=True)
        arguments = self.device, self._distances, _sparse(block), shift_scale.scale
        scorer = scorer_type(*arguments, np.float32, reused=reused and k > 1)
        finer_type = self._scorer_type(for_pairs=False, for_labels=True)
        make_float64_scorer = partial(finer_type, *arguments, np.float64, reused=False)
        if reused and k > 2:  # margins need distances, which a `PairScorer` does not know
            return PruningAssigner(scorer, make_float64_scorer, k)
        return ArrayAssigner(scorer, make_float64_scorer, k)

    def cluster_sums(self, block: Block, fixed_point: FixedPointScale, k: int) -> ClusterSums:
        return SparseClusterSums(self, self._distances, block, fixed_point, k)

    def batch_steps(
        self, block: Block, shift_scale: LazyShiftScale, fixed_point: FixedPointScale, k: int
    ) -> BatchSteps:
        return SparseBatchSteps(self, block, shift_scale, fixed_point, k)

    def split_samples(self, samples: Array) -> Array:
        return self.dense.split_samples(samples)

    def span_sums(self, block: Block, values: Array) -> np.ndarray:
        return self.dense.span_sums(block, values)

    def moments(self, block: Block, origin: Array, fixed_point: FixedPointScale) -> tuple[np.ndarray, Array]:
        """`origin` must be zero, as that of a sparse block's `ShiftScale` is."""
        cluster_sums = self.cluster_sums(block, fixed_point, 1)
        cluster_sums.record(block.first_labels(1), None, np.ones(block.n_segments, bool))
        means, counts = fixed_point.means(block, cluster_sums.totals())
        squares = self._distances.squares(self.device, _sparse(block), slice(None))
        return self.device.to_host(means * counts[:, None]), squares.copy()

    def _scorer(self, block: Block, shift_scale: ShiftScale, dtype: Any, *, reused: bool) -> Scorer:
        if not block.metric.is_builtin:
            return super()._scorer(block, shift_scale, dtype, reused=reused)
        scorer_type = self._scorer_type(for_pairs=False, for_labels=False)
        return scorer_type(self.device, self._distances, _sparse(block), shift_scale.scale, dtype, reused=reused)

    def _scorer_type(self, *, for_pairs: bool, for_labels: bool) -> type[SparseScorer]:
        return PairScorer if for_pairs else SparseScorer

    def _is_narrow(self, block: Block) -> bool:
        return False

    def _direct_distances(self, block: Block, positions: Positions, centers: Array, labels: Array) -> Array:
        return self._distances.direct(self.device, _sparse(block), positions, centers, labels)

    def _stored_values(self, block: Block, positions: Positions) -> Array:
        data = _sparse(block).entries(positions).data
        return data if len(data) else block.xp.zeros(1)


class SparseClusterSums(ArrayClusterSums):
    block: SparseBlock
    value_bytes = 20  # for each of `row_width`, which counts an entry twice

    def __init__(
        self, backend: Backend, distances: SparseDistances, block: Block, fixed_point: FixedPointScale, k: int
    ) -> None:
        super().__init__(backend.device, block, fixed_point, k)
        self._backend, self._distances = backend, distances

    def _add(self, sums: Array, positions: Positions, new: Array, old: Array | None) -> None:
        self._add_entries(sums, self.block.entries(positions), self.block.weights_at(positions), new, old)

    def _move(self, positions: Array, new: Array, old: Array, centers: Array) -> Array:
        rows = self.block.entries(positions)
        self._add_entries(self._sums, rows, self.block.weights_at(positions), new, old)
        measure = partial(self._distances.direct, self.device, self.block, positions, centers, rows=rows)
        return measure(old) - measure(new)

    def _sum_gains(self, subset: Block, positions: Array, gains: Array) -> np.ndarray:
        if subset.xp is np:
            return super()._sum_gains(subset, positions, gains)
        return weighted_sums(self._backend, subset, gains)

    def _add_entries(self, sums: Array, rows: Compressed, weights: Array | None, new: Array, old: Array | None) -> None:
        xp, scale, n_rows, width = self.block.xp, self.fixed_point, len(new), self.block.n_features + 1
        values = xp.multiply(rows.data, scale.value_scale, dtype=np.float64)
        shares = xp.ones(n_rows)
        if weights is not None:
            shares = weights * scale.weight_scale
            values *= rows.per_entry(xp, shares)
        last_column = Compressed(shares * 2.0**scale.bits, xp.full(n_rows, width - 1), xp.arange(n_rows + 1), width)
        for entries in (rows._replace(data=values), last_column):
            old_cells = None if old is None else entries.cells(xp, old, width)
            self._scatter(sums, entries.data, entries.cells(xp, new, width), old_cells)


class SparseBatchSteps(ArrayBatchSteps):
    block: SparseBlock
    gathers = True  # whether its passes want scattered rows side by side

    def nearest(self, centers: Array) -> Array:
        if self.gathers:
            self.block.keep_gathered(self.backend.device.spare_bytes)
        return super().nearest(centers)

    def _float_sums(self, labels: np.ndarray, before: Averages) -> tuple[float, np.ndarray]:
        """About zero, since differences from any other point would be dense."""
        block, sums = self.block, np.zeros_like(before.means)
        for run in runs_of(block.n_rows, self.backend.device.chunk_rows(20 * block.row_width + 32)):
            rows, weights = block.entries(run), block.weights_at(run)
            values = rows.data.astype(np.float64) if weights is None else rows.data * rows.per_entry(np, weights)
            np.add.at(sums.reshape(-1), rows.cells(np, labels[run], block.n_features), values)
        return 0.0, sums


def _sparse(block: Block) -> SparseBlock:
    return cast(SparseBlock, block)
