"""The update step: a segmented sum of the rows that moved, in integers so that no order matters, and the means."""

import threading
from collections.abc import Callable
from copy import copy
from typing import Self

import numpy as np

from gpu_kmeans.backends.arrays.reductions import even_chunks, span_sums
from gpu_kmeans.backends.arrays.scoring import direct_distances
from gpu_kmeans.backends.block import Array, Block, Chunk, Positions, runs_of
from gpu_kmeans.backends.fixed_point import FixedPointScale
from gpu_kmeans.backends.norms import ordered_sum, squared_norms
from gpu_kmeans.backends.protocol import Assigner, Device, Figures, Update


class ArrayClusterSums:
    """`ClusterSums`. On the host, each float operation and its order are those of the CPU kernels."""

    value_bytes = 48  # of scratch for each value that is added

    def __init__(self, device: Device, block: Block, fixed_point: FixedPointScale, k: int) -> None:
        self.device, self.block, self.fixed_point, self.k = device, block, fixed_point, k
        self.labels: Array | None = None
        self._lock = threading.Lock()
        self._sums = self._allocate()
        self._prepare_rows()

    def record(self, labels: Array, centers: Array, active: np.ndarray) -> None:
        device, block, xp, before = self.device, self.block, self.block.xp, self.labels
        if before is None:
            self.labels = labels.copy()
            self._moved[:] = block.sizes
            device.map(lambda run: self._add(self._sums, run, labels[run], None), self._runs(block.n_rows))
            return
        if not active.any():
            return

        def find_moved(chunk: Chunk) -> Array:
            return chunk.positions((labels[chunk.rows] != before[chunk.rows]).nonzero()[0])

        positions = xp.concatenate(device.map(find_moved, even_chunks(device, block, device.chunk_rows(4), active)))
        gains = xp.empty(len(positions))

        def move(run: slice) -> None:
            rows = positions[run]
            new = labels.take(rows)
            gains[run] = self._move(rows, new, before.take(rows), centers)
            before[rows] = new

        device.map(move, self._runs(len(positions)))
        subset = block.subset(positions)
        np.copyto(self._moved, subset.sizes, where=active)
        np.copyto(self._gain, self._sum_gains(subset, positions, gains), where=active)

    def assign_and_record(self, assigner: Assigner, centers: Array, active: np.ndarray) -> None:
        self.record(assigner.assign(centers, active), centers, active)

    def moves(self) -> Callable[[], tuple[np.ndarray, np.ndarray]]:
        moves = self._moved, self._gain
        return lambda: moves

    def totals(self) -> Array:
        return self._sums

    def update(self, centers: Array, active: np.ndarray) -> Update:
        return self.update_from(self._sums, centers, active)

    def add(self, sums: Array, rows: Positions, new: Array, old: Array | None = None) -> None:
        if isinstance(rows, slice):
            rows = self.block.xp.arange(rows.start, rows.stop)
        for run in self._runs(len(new)):
            self._add(sums, rows[run], new[run], None if old is None else old[run])

    def update_from(self, sums: Array, centers: Array, active: np.ndarray) -> Update:
        block, xp, totals = self.block, self.block.xp, self.totals()
        old = centers.reshape(-1, block.n_features)
        new = xp.empty_like(old)
        figures = xp.empty((3, len(old)))
        shifts, gains, empty = figures
        is_active = xp.asarray(active.repeat(self.k))

        def move(run: slice) -> None:
            means, weights = self.fixed_point.means(block, sums[:, run])
            empty[run] = is_active[run] & ~(weights > 0)
            moves = is_active[run] & (weights > 0) & block.metric.has_center(xp, means)
            new[run] = xp.where(moves[:, None], block.round_centers(means), old[run])
            if sums is not totals:
                means, weights = self.fixed_point.means(block, totals[:, run])
            # The squared error about a point is that about the mean, plus the weight times their squared distance.
            step = new[run] - old[run]
            shifts[run] = squared_norms(xp, step)
            means -= new[run]
            means *= step
            gains[run] = weights * (shifts[run] + 2 * ordered_sum(xp, means))

        self.device.map(move, runs_of(len(old), self.device.chunk_rows(32 * block.n_features, least=1)))
        return self._finish_update(new.reshape(centers.shape), figures)

    def over(self, block: Block, labels: Array | None) -> Self:
        view = copy(self)
        view.block, view.labels = block, labels
        view._prepare_rows()
        return view

    def verify(self) -> bool:
        return True

    def _add(self, sums: Array, positions: Positions, new: Array, old: Array | None) -> None:
        """`add` for few enough rows."""
        block, xp, width = self.block, self.block.xp, self.block.n_features + 1
        values = xp.empty((len(new), width))
        values[:, :-1] = block.read(positions)
        values[:, :-1] *= self.fixed_point.value_scale
        values[:, -1] = 2.0**self.fixed_point.bits
        if (weights := block.weights_at(positions)) is not None:
            values *= (weights * self.fixed_point.weight_scale)[:, None]

        def cells_of(labels: Array) -> Array:
            return (labels.astype(np.int64)[:, None] * width + xp.arange(width)).reshape(-1)

        self._scatter(sums, values.reshape(-1), cells_of(new), None if old is None else cells_of(old))

    def _scatter(self, sums: Array, values: Array, new_cells: Array, old_cells: Array | None) -> None:
        """Add each of the scaled `values` to one flat cell of `sums`, digit by digit, and take it from another."""
        xp = self.block.xp
        for place, digit in enumerate(self.fixed_point.digits(xp, values)):
            # CuPy adds unsigned integers atomically, and two's complement makes that serve for signed ones.
            total = sums[place].reshape(-1).view(np.uint64)
            with self._lock:
                xp.add.at(total, new_cells, digit.view(np.uint64))
                if old_cells is not None:
                    xp.add.at(total, old_cells, (-digit).view(np.uint64))

    def _move(self, positions: Array, new: Array, old: Array, centers: Array) -> Array:
        """Move rows between clusters, and return the fall in each one's squared distance."""
        self._add(self._sums, positions, new, old)
        before = direct_distances(self.block, positions, centers, old)
        return before - direct_distances(self.block, positions, centers, new)

    def _sum_gains(self, subset: Block, positions: Array, gains: Array) -> np.ndarray:
        """(segments,) weighted sums of the `gains` of a `subset`, whose rows are at `positions`."""
        if subset.xp is not np:
            return subset.spans.by_segment(span_sums(self.device, subset, gains[None])[0])
        # Row by row within a span of the whole block, then span by span.
        spans, weights = self.block.spans, self.block.weights_at(positions)
        span = spans.stop.searchsorted(positions, side="right")
        return spans.by_segment(np.bincount(span, gains if weights is None else gains * weights, len(spans.stop)))

    def _finish_update(self, centers: Array, by_cluster: Array) -> Update:
        """`by_cluster` is (3, segments * k): each cluster's squared shift, its gain, and 1 if it is empty."""
        terms = by_cluster.reshape(3, -1, self.k)
        # On the host they are added one by one, as the CPU kernels add them.
        by_segment = terms.cumsum(axis=2)[..., -1] if self.block.xp is np else self.device.to_host(terms.sum(axis=2))
        figures = Figures(self._moved.copy(), self._gain.copy(), by_segment[0], by_segment[1], by_segment[2])
        return Update(centers, lambda: figures)

    def _runs(self, n_rows: int) -> list[slice]:
        step = self.device.chunk_rows(self.value_bytes * self.block.row_width + 32)
        return runs_of(n_rows, self.device.even_step(n_rows, step))

    def _prepare_rows(self) -> None:
        """Make the state that belongs to the block, and so is not shared by `over`."""
        self._moved, self._gain = np.zeros((2, self.block.n_segments))

    def _allocate(self) -> Array:
        shape = (self.fixed_point.n_digits, self.block.n_segments * self.k, self.block.n_features + 1)
        return self.block.xp.zeros(shape, np.int64)
