"""The update step on the fused kernels: their buffers and launches. Nothing here waits for the device unasked."""

from collections.abc import Callable
from functools import partial

import numpy as np
import triton
import triton.language as tl

from gpu_kmeans.backends.arrays.cluster_sums import ArrayClusterSums
from gpu_kmeans.backends.block import SPAN_ROWS, Array, Block, runs_of
from gpu_kmeans.backends.cuda.assigners import ActiveFlags
from gpu_kmeans.backends.cuda.fallback import KernelStatus
from gpu_kmeans.backends.cuda.launch import KernelError, Launcher, launch
from gpu_kmeans.backends.cuda.recheck import Recheck
from gpu_kmeans.backends.cuda.rows import row_arguments, tile_count, tile_shape
from gpu_kmeans.backends.cuda.sum_kernels import WARP, add_rows, move_centers, move_rows
from gpu_kmeans.backends.fixed_point import FixedPointScale
from gpu_kmeans.backends.protocol import Device, Figures, Update
from gpu_kmeans.backends.staging import AsyncResult

# Sums are replicated up to this many cells a digit, so that atomics rarely meet.
REPLICA_CELLS = 1 << 18
MAX_REPLICAS = 256
# Sorting a row costs about as much as this many atomics, and saves them only in clusters of many rows.
SORT_FEATURES, SORT_ROWS = 32, 32
# A program that adds or moves rows mostly waits for one load after another. Programs of a single warp let a
# multiprocessor hold four times as many, and their tiles are filled by the few rows that move.
ROW_OPTIONS = {"num_warps": 1}
TILE_VALUES, SORTED_TILE_VALUES = 256, 1024
# A program moves no more tiles than this, even where sorted rows all move together.
PART_TILES = 64


class FusedClusterSums(ArrayClusterSums):
    """Once the kernels have failed, the inherited array code carries on with the same sums, in their first replica."""

    _move_rows: Launcher | None  # made when needed: streamed rows move only in their windows' sums

    def __init__(
        self, device: Device, block: Block, fixed_point: FixedPointScale, k: int, status: KernelStatus
    ) -> None:
        super().__init__(device, block, fixed_point, k)
        self._status, self._recheck = status, Recheck(device, block, k)
        xp, n_clusters, shape = block.xp, block.n_segments * k, tile_shape(block, 2048)
        self._figures = AsyncResult(xp, (block.n_segments, len(Figures._fields)))
        self._move_centers = Launcher(
            move_centers,
            n_clusters,
            *(*self._target, k, self._by_part, xp.asarray(self._first_parts)),
            *(xp.empty((n_clusters, len(Figures._fields))), xp.zeros(block.n_segments, np.int32), self._figures.array),
            D=block.n_features,
            REPLICAS=min(shape["ROWS"], MAX_REPLICAS) if shape["COLUMNS"] < 128 else 4,
            COLUMNS=shape["COLUMNS"],
            PRECISION=getattr(tl, block.precision.name),
            SPHERICAL=block.spherical,
        )

    def totals(self) -> Array:
        return self._replicas.sum(axis=0) if len(self._replicas) > 1 else self._sums

    def record(self, labels: Array, centers: Array, active: np.ndarray) -> None:
        first_labels = self.labels is None
        if first_labels:
            self.labels = labels.copy()
            self._add_all(labels)
        else:
            step = labels, centers, active
            self._status.attempt(partial(self._move_on_kernels, *step), partial(self._move_in_array_code, *step))
        self._first_labels = first_labels
        if centers is not None:
            self._status.attempt(partial(self._recheck.sample, self.block, centers, self.labels), lambda: None)

    def update(self, centers: Array, active: np.ndarray) -> Update:
        step = centers, active
        return self._status.attempt(partial(self._update_on_kernels, *step), partial(self._update_in_array_code, *step))

    def verify(self) -> bool:
        try:
            self._recheck.verify(self._replicas, self.fixed_point)
        except KernelError as error:
            self._status.fail(error)
            return False
        return True

    def moves(self) -> Callable[[], tuple[np.ndarray, np.ndarray]]:
        if not self._moves_on_device:
            return super().moves()
        to_host, by_part, firsts = self.device.to_host, self._by_part, self._first_parts[:-1]
        added = self.block.sizes if self._first_labels else 0

        def fetch() -> tuple[np.ndarray, np.ndarray]:
            moved, gain = (np.add.reduceat(column, firsts) for column in to_host(by_part).T)
            return moved + added, gain

        return fetch

    def _move_on_kernels(self, labels: Array, centers: Array, active: np.ndarray) -> None:
        if self._move_rows is None:
            block = self.block
            arguments = (*row_arguments(block), block.weights, *self._target, block.xp.empty(block.n_rows, np.int16))
            self._move_rows = Launcher(move_rows, len(self._by_part), *arguments, self._by_part, **self._moving)
        self._move_rows(self._active.of(active), centers, labels, self.labels)

    def _move_in_array_code(self, labels: Array, centers: Array, active: np.ndarray) -> None:
        self._fetch_moves()
        super().record(labels, centers, active)

    def _update_on_kernels(self, centers: Array, active: np.ndarray) -> Update:
        block, first_labels = self.block, self._first_labels
        moved = block.xp.empty(centers.shape)
        self._move_centers(self._active.of(active), centers, moved)
        self._figures.send()

        def figures() -> Figures:
            found = Figures(*self._figures.receive().T)
            return found._replace(moved=block.sizes.astype(float)) if first_labels else found

        return Update(moved, figures)

    def _update_in_array_code(self, centers: Array, active: np.ndarray) -> Update:
        self._fetch_moves()
        return self.update_from(self.totals(), centers, active)

    def _fetch_moves(self) -> None:
        """Array code keeps the latest moves on the host."""
        self._moved[:], self._gain[:] = self.moves()()
        self._moves_on_device = False

    def _prepare_rows(self) -> None:
        super()._prepare_rows()
        block, xp, shape = self.block, self.block.xp, tile_shape(self.block, TILE_VALUES)
        shape["ROWS"] = min(shape["ROWS"], WARP.value)
        shape["PART"] = part = min(SPAN_ROWS, PART_TILES * shape["ROWS"])
        self._active = ActiveFlags(block)
        self._first_parts = block.spans.first.astype(np.int64) * (SPAN_ROWS // part)
        self._by_part = xp.zeros((tile_count(block, part), 2))
        self._moving = shape | ROW_OPTIONS
        self._move_rows = None
        self._first_labels = True
        self._moves_on_device = True

    def _allocate(self) -> Array:
        block, fixed_point, n_clusters = self.block, self.fixed_point, self.block.n_segments * self.k
        replicas = max(1, min(REPLICA_CELLS // (n_clusters * block.n_features), MAX_REPLICAS, len(block.spans.start)))
        sums = block.xp.zeros((replicas, fixed_point.n_digits, n_clusters, block.n_features + 1), np.int64)
        constants = block.xp.asarray(
            np.array([2.0**fixed_point.bits, fixed_point.value_scale, fixed_point.weight_scale])
        )
        self._target = (sums, constants, replicas, fixed_point.n_digits, n_clusters)
        self._replicas = sums
        return sums[0]

    def _add_all(self, labels: Array) -> None:
        block = self.block
        sorting = block.n_features >= SORT_FEATURES and block.n_rows >= SORT_ROWS * block.n_segments * self.k
        shape = tile_shape(block, SORTED_TILE_VALUES if sorting else TILE_VALUES)
        for run in runs_of(block.n_rows, self.device.chunk_rows(32) if sorting else block.n_rows):
            order = block.xp.argsort(labels[run]) if sorting else None
            arguments = (*row_arguments(block)[:3], block.weights, *self._target, labels, order, run.start, run.stop)
            programs = triton.cdiv(run.stop - run.start, shape["ROWS"])
            on_kernel = partial(launch, add_rows, programs, *arguments, **shape, **ROW_OPTIONS)
            self._status.attempt(on_kernel, partial(self.add, self._sums, run, labels[run]))
