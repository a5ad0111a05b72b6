"""The update step on the fused kernels: their buffers and launches. Nothing here waits for the device unasked."""

from collections.abc import Callable
from typing import Any

import numpy as np
import triton
import triton.language as tl

from gpu_kmeans.backends.base import Backend
from gpu_kmeans.backends.block import SPAN_ROWS, Array, Block
from gpu_kmeans.backends.cuda.assigners import ActiveFlags
from gpu_kmeans.backends.cuda.launch import launch
from gpu_kmeans.backends.cuda.rows import row_arguments, tile_count, tile_shape
from gpu_kmeans.backends.cuda.tally_kernels import add_rows, move_centers, move_rows, sum_figures
from gpu_kmeans.backends.fixed_point import Grid
from gpu_kmeans.backends.tally import Figures, Tally, Update

# Sums are replicated up to this many cells a digit, so that atomics rarely meet.
REPLICA_CELLS = 1 << 18
MAX_REPLICAS = 256
# Sorting a row costs about as much as this many atomics.
SORT_FEATURES = 32


class FusedTally(Tally):
    def __init__(self, backend: Backend, block: Block, grid: Grid, k: int) -> None:
        import cupyx

        super().__init__(backend, block, grid, k)
        xp, n_clusters = block.xp, block.n_segments * k
        constants = xp.asarray(np.array([2.0**grid.bits, grid.value_scale, grid.weight_scale]))
        self._target = (self._sums, constants, len(self._sums), grid.n_digits, n_clusters)
        self._by_cluster = xp.empty((n_clusters, 3))
        self._figures = xp.empty((block.n_segments, len(Figures._fields)))
        self._pinned = cupyx.empty_pinned(self._figures.shape, np.float64)
        self._arrived = xp.cuda.Event(disable_timing=True)
        self._first_labels = True

    def totals(self) -> Array:
        return self._sums.sum(axis=0) if len(self._sums) > 1 else self._sums[0]

    def record(self, labels: Array, centers: Array, active: np.ndarray) -> None:
        self._first_labels = self.labels is None
        if self.labels is None:
            self.labels = labels.copy()
            self._add_all(labels)
            return
        block = self.block
        arguments = (self._active.of(active), centers, labels, self.labels, self._movers, self._by_part)
        constants: dict[str, Any] = {**tile_shape(block, 512), "PART": self._part, "enable_fp_fusion": False}
        constants["ROWS"] = min(constants["ROWS"], 128)  # few of a part's rows move
        launch(
            move_rows, len(self._by_part), *row_arguments(block), block.weights, *self._target, *arguments, **constants
        )

    def update(self, centers: Array, active: np.ndarray) -> Update:
        block, first_labels = self.block, self._first_labels
        moved = block.xp.empty_like(centers)
        shape = tile_shape(block, 2048)
        launch(
            move_centers,
            len(self._by_cluster),
            *(*self._target, self._active.of(active), centers, moved, self._by_cluster, self.k),
            D=block.n_features,
            REPLICAS=min(shape["ROWS"], MAX_REPLICAS) if shape["COLUMNS"] < 128 else 4,
            COLUMNS=shape["COLUMNS"],
            PRECISION=getattr(tl, block.precision.name),
            SPHERICAL=block.spherical,
            enable_fp_fusion=False,
        )
        tables = (self._by_part, self._device_first_parts, self._by_cluster, self._figures)
        launch(sum_figures, block.n_segments, *tables, self.k)
        self._figures.get(out=self._pinned, blocking=False)
        self._arrived.record()

        def figures() -> Figures:
            self._arrived.synchronize()
            found = Figures(*np.array(self._pinned).T)
            return found._replace(moved=block.sizes.astype(float)) if first_labels else found

        return Update(moved, figures)

    def last_gain(self) -> np.ndarray:
        return self.moves()()[1]

    def moves(self) -> Callable[[], tuple[np.ndarray, np.ndarray]]:
        to_host, by_part, firsts = self.backend.to_host, self._by_part, self._first_parts[:-1]
        added = self.block.sizes if self._first_labels else 0

        def fetch() -> tuple[np.ndarray, np.ndarray]:
            moved, gain = (np.add.reduceat(column, firsts) for column in to_host(by_part).T)
            return moved + added, gain

        return fetch

    def _prepare_rows(self) -> None:
        super()._prepare_rows()
        block, xp = self.block, self.block.xp
        self._active = ActiveFlags(block)
        self._part = SPAN_ROWS if block.n_features <= 64 else SPAN_ROWS // 4
        self._first_parts = block.spans.first.astype(np.int64) * (SPAN_ROWS // self._part)
        self._device_first_parts = xp.asarray(self._first_parts)
        self._movers = xp.empty(block.n_rows, np.int16)
        self._by_part = xp.zeros((tile_count(block, self._part), 2))

    def _allocate(self) -> Array:
        block, n_clusters = self.block, self.block.n_segments * self.k
        replicas = min(REPLICA_CELLS // (n_clusters * block.n_features), MAX_REPLICAS, len(block.spans.start))
        return block.xp.zeros((max(1, replicas), self.grid.n_digits, n_clusters, block.n_features + 1), np.int64)

    def _add_all(self, labels: Array) -> None:
        block, shape = self.block, tile_shape(self.block, 1024)
        sorting = block.n_features >= SORT_FEATURES and block.n_rows >= 4 * shape["ROWS"] * len(self._by_cluster)
        step = self.backend.chunk_rows(32) if sorting else block.n_rows
        for start in range(0, block.n_rows, step):
            stop = min(start + step, block.n_rows)
            order = block.xp.argsort(labels[start:stop]) if sorting else None
            arguments = (*row_arguments(block)[:3], block.weights, *self._target, labels, order, start, stop)
            launch(add_rows, triton.cdiv(stop - start, shape["ROWS"]), *arguments, **shape, enable_fp_fusion=False)
