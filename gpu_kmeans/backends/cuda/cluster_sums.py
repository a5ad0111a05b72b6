"""The update step on the fused kernels: their buffers and launches. Nothing here waits for the device unasked."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
import triton
import triton.language as tl

from gpu_kmeans.backends.arrays.cluster_sums import ArrayClusterSums
from gpu_kmeans.backends.block import SPAN_ROWS, Array, Block, runs_of
from gpu_kmeans.backends.cuda import one_hot_sums
from gpu_kmeans.backends.cuda.assigners import ActiveFlags, DirectAssigner
from gpu_kmeans.backends.cuda.center_kernels import MAX_REPLICAS, center_shape, move_centers
from gpu_kmeans.backends.cuda.fallback import FallbackAssigner, KernelStatus
from gpu_kmeans.backends.cuda.launch import KernelError, Launcher, launch
from gpu_kmeans.backends.cuda.moved_rows import MOST_DEFERRING_CLUSTERS, decode_on_host
from gpu_kmeans.backends.cuda.recheck import Recheck
from gpu_kmeans.backends.cuda.rows import row_arguments, tile_count, tile_shape
from gpu_kmeans.backends.cuda.sum_kernels import WARP, add_rows, add_sorted_moves, allocate_sums, move_rows
from gpu_kmeans.backends.fixed_point import FixedPointScale
from gpu_kmeans.backends.protocol import Assigner, Device, Figures, Update
from gpu_kmeans.backends.staging import AsyncResult

# Sums are replicated up to this many cells a digit, so that atomics rarely meet.
REPLICA_CELLS = 1 << 18
# Sorting a row costs about as much as this many atomics, and saves them only in clusters of many rows.
SORT_FEATURES, SORT_ROWS = 32, 32
# Fewer values than these are not worth one more launch, or the several of a sort. Neither threshold has been timed.
PRODUCT_VALUES, SORTED_MOVE_VALUES = 1 << 18, 1 << 23
# A program that adds or moves rows mostly waits for one load after another. Programs of a single warp let a
# multiprocessor hold four times as many, and their tiles are filled by the few rows that move.
ROW_OPTIONS = {"num_warps": 1}
TILE_VALUES, SORTED_TILE_VALUES = 256, 1024
# A program moves no more tiles than this, even where sorted rows all move together.
PART_TILES = 64


def _copy_of(xp: Any, array: Array) -> Array:
    """By the driver. `ndarray.copy` would have a kernel compiled."""
    source, copy = xp.ascontiguousarray(array), xp.empty(array.shape, array.dtype)
    copy.data.copy_from_device_async(source.data, source.nbytes)
    return copy


def sums_by_product(block: Block, k: int, n_rows: int) -> bool:
    """Whether to add or move so many of the block's rows on the tensor cores."""
    is_small_model = block.n_segments * k <= one_hot_sums.MOST_CLUSTERS and block.n_features < SORT_FEATURES
    return is_small_model and n_rows * (block.n_features + 1) >= PRODUCT_VALUES


class FusedClusterSums(ArrayClusterSums):
    """A row costs an atomic for each value and digit, unless many are first added up: by a product, or after a sort.

    Once the kernels have failed, the inherited array code carries on with the same sums, in their first replica.
    """

    # These are made when needed: streamed rows move only in their windows' sums.
    _move_rows: Launcher | None
    _mover_lists: tuple[Array, Array] | None

    def __init__(
        self, device: Device, block: Block, fixed_point: FixedPointScale, k: int, status: KernelStatus
    ) -> None:
        super().__init__(device, block, fixed_point, k)
        self._status, self._recheck = status, Recheck(device, block, k)

    @cached_property
    def _figures(self) -> AsyncResult:
        return AsyncResult(self.block.xp, (self.block.n_segments, len(Figures._fields)))

    @cached_property
    def _move_centers(self) -> Launcher:
        block, xp, n_clusters = self.block, self.block.xp, self.target.n_clusters
        return Launcher(
            move_centers,
            n_clusters,
            *(*self.target, self.k, self._by_part, xp.asarray(self._first_parts)),
            *(xp.empty((n_clusters, len(Figures._fields))), xp.zeros(block.n_segments, np.int32), self._figures.array),
            **center_shape(block),
            PRECISION=getattr(tl, block.precision.name),
            SPHERICAL=block.spherical,
        )

    def totals(self) -> Array:
        return self._replicas.sum(axis=0) if len(self._replicas) > 1 else self._sums

    def record(self, labels: Array, centers: Array, active: np.ndarray) -> None:
        first_labels = self.labels is None
        if first_labels:
            self.labels = _copy_of(self.block.xp, labels)
            self._add_all(labels)
        else:
            step = labels, centers, active
            self._status.attempt(partial(self._move_on_kernels, *step), partial(self._move_in_array_code, *step))
        self._first_labels = first_labels
        if centers is not None:
            self._sample(centers)

    def assign_and_record(self, assigner: Assigner, centers: Array, active: np.ndarray) -> None:
        """The direct kernel lists the rows that move as it labels them, which saves a pass over both sets of labels."""
        one_by_one = partial(super().assign_and_record, assigner, centers, active)
        fused = assigner.fused if isinstance(assigner, FallbackAssigner) else None
        if self.labels is None or not isinstance(fused, DirectAssigner):
            return one_by_one()

        def together() -> None:
            labels = fused.list_moves(centers, active, self.labels, *self._movers())
            self._move_on_kernels(labels, centers, active, listed=True)
            self._first_labels = False
            self._sample(centers)

        return self._status.attempt(together, one_by_one)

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

    def _sample(self, centers: Array) -> None:
        self._status.attempt(partial(self._recheck.sample, self.block, centers, self.labels), lambda: None)

    def _movers(self) -> tuple[Array, Array]:
        """Room for each program of `move_rows` to list its movers, and for their number."""
        if self._mover_lists is None:
            xp = self.block.xp
            self._mover_lists = xp.empty(self.block.n_rows, np.int16), xp.empty(len(self._by_part), np.int32)
        return self._mover_lists

    def _move_on_kernels(self, labels: Array, centers: Array, active: np.ndarray, *, listed: bool = False) -> None:
        block, capacity = self.block, self._deferring_capacity()
        if self._move_rows is None:
            arguments = (*row_arguments(block), block.weights, *self.target, *self._movers(), self._by_part)
            self._move_rows = Launcher(move_rows, len(self._by_part), *arguments, **self._moving)
        # Without capacity the kernel touches no moves, so any array of their type serves.
        moves = block.xp.zeros(capacity + 1, np.int64) if capacity else self._replicas
        self._move_rows(self._active.of(active), centers, labels, self.labels, int(listed), moves, capacity)
        if capacity:
            self._status.attempt(partial(self._make_on_kernels, moves), partial(self._make_in_array_code, moves))

    def _deferring_capacity(self) -> int:
        """How many moves to leave for a product or a sort. 0 if too few are expected."""
        block, count = self.block, min(self._expected_moves, self.device.chunk_rows(16))
        is_large = count * block.n_features >= SORTED_MOVE_VALUES
        sorts = is_large and self._sorts(count) and self.target.n_clusters <= MOST_DEFERRING_CLUSTERS
        return count if sorts or sums_by_product(block, self.k, count) else 0

    def _sorts(self, n_rows: int) -> bool:
        return self.block.n_features >= SORT_FEATURES and n_rows >= SORT_ROWS * self.target.n_clusters

    def _make_on_kernels(self, moves: Array) -> None:
        block, count = self.block, len(moves) - 1
        if sums_by_product(block, self.k, count):
            one_hot_sums.add_by_product(block, self.target, None, moves)
            return
        moves[:count].sort()
        shape = tile_shape(block, SORTED_TILE_VALUES // 2)  # each row has two labels, and a whole tile would spill
        arguments = (*row_arguments(block)[:3], block.weights, *self.target, moves, count)
        launch(add_sorted_moves, triton.cdiv(count, shape["ROWS"]), *arguments, **shape, **ROW_OPTIONS)

    def _make_in_array_code(self, moves: Array) -> None:
        self.add(self._sums, *self.device.upload(decode_on_host(self.device.to_host(moves[:-1]))))

    def _move_in_array_code(self, labels: Array, centers: Array, active: np.ndarray) -> None:
        self._fetch_moves()
        super().record(labels, centers, active)

    def _update_on_kernels(self, centers: Array, active: np.ndarray) -> Update:
        block, first_labels = self.block, self._first_labels
        moved = block.xp.empty(centers.shape)
        self._move_centers(self._active.of(active), centers, moved)
        self._figures.send()
        # The next assignment is queued before the figures arrive, so it goes by earlier ones. Moves mostly get fewer.
        if first_labels:
            self._expected_moves = block.n_rows // 2

        def figures() -> Figures:
            found = Figures(*self._figures.receive().T)
            if first_labels:
                return found._replace(moved=block.sizes.astype(float))
            self._expected_moves = int(found.moved.sum())
            return found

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
        self._move_rows = self._mover_lists = None
        self._first_labels = True
        self._expected_moves = 0
        self._moves_on_device = True

    def _allocate(self) -> Array:
        block, fixed_point, n_clusters = self.block, self.fixed_point, self.block.n_segments * self.k
        replicas = max(1, min(REPLICA_CELLS // (n_clusters * block.n_features), MAX_REPLICAS, len(block.spans.start)))
        self.target = allocate_sums(block.xp, fixed_point, replicas, n_clusters, block.n_features)
        self._replicas = self.target.sums
        return self._replicas[0]

    def _add_all(self, labels: Array) -> None:
        block = self.block
        if sums_by_product(block, self.k, block.n_rows):
            on_kernel = partial(one_hot_sums.add_by_product, block, self.target, labels, None)
            self._status.attempt(on_kernel, partial(self.add, self._sums, slice(0, block.n_rows), labels))
            return
        sorting = self._sorts(block.n_rows)
        shape = tile_shape(block, SORTED_TILE_VALUES if sorting else TILE_VALUES)
        for run in runs_of(block.n_rows, self.device.chunk_rows(32) if sorting else block.n_rows):
            order = block.xp.argsort(labels[run]) if sorting else None
            arguments = (*row_arguments(block)[:3], block.weights, *self.target, labels, order, run.start, run.stop)
            programs = triton.cdiv(run.stop - run.start, shape["ROWS"])
            on_kernel = partial(launch, add_rows, programs, *arguments, **shape, **ROW_OPTIONS)
            self._status.attempt(on_kernel, partial(self.add, self._sums, run, labels[run]))
