"""The update step on the CPU kernels: the sums' replicas, and the launches that keep them."""

import math

import numpy as np

from gpu_kmeans.backends.arrays.cluster_sums import ArrayClusterSums
from gpu_kmeans.backends.block import Block
from gpu_kmeans.backends.cpu.arguments import (
    LANES,
    Bounds,
    Centers,
    Filter,
    Labels,
    Means,
    Moves,
    Output,
    Packed,
    Sums,
    Tasks,
    Workspace,
    absent,
    padded,
)
from gpu_kmeans.backends.cpu.assigner import KernelAssigner
from gpu_kmeans.backends.cpu.launch import Launch, rows_of
from gpu_kmeans.backends.cpu.library import Library
from gpu_kmeans.backends.device import HostDevice
from gpu_kmeans.backends.fixed_point import FixedPointScale
from gpu_kmeans.backends.protocol import Assigner, Update

# Each thread has its own replica of the sums while all take no more than this for each value of the rows. Larger sums
# have many clusters, so threads that share them seldom meet at a cluster's lock.
REPLICA_BYTES_PER_VALUE = 0.5
REPLICA_GAP = 512  # cells: a page, so that one thread does not prefetch what another writes


class KernelClusterSums(ArrayClusterSums):
    device: HostDevice
    _moves: list[Packed]  # for each thread
    _moved: np.ndarray
    _gain: np.ndarray

    def __init__(
        self, device: HostDevice, library: Library, block: Block, fixed_point: FixedPointScale, k: int
    ) -> None:
        self._library, self._max_threads = library, device.kernel_threads()
        super().__init__(device, block, fixed_point, k)
        count, cycles = block.n_segments * k, 2 * self._sums.size + 4 * self._sums[0].size
        self._move_centers = Launch(library, "move_centers", count, cycles, self._max_threads)
        self._figures = np.empty((3, count))
        kinds = block.n_features, block.precision == np.float32, block.spherical
        scratch = np.empty((self._move_centers.n_threads, self._sums.shape[-1] + LANES))  # a cache line apart
        self._means = [(Packed(Means(self._figures, *kinds, row)),) for row in scratch]

    def totals(self) -> np.ndarray:
        first, *others = self._sums
        for replica in others:  # gathered in the first, as the update does
            first += replica
            replica.fill(0)
        return first[..., : self.block.n_features + 1].transpose(1, 0, 2)

    def assign_and_record(self, assigner: Assigner, centers: np.ndarray, active: np.ndarray) -> None:
        """In one sweep, while a span's rows are in the cache."""
        if not (isinstance(assigner, KernelAssigner) and assigner.block is self.block and assigner.runs_on_spans):
            return super().assign_and_record(assigner, centers, active)
        active = self._begin(active, assigner.n_threads)
        assigner.sweep(centers, active, self._packed_sums, self._moves)
        self._end()

    def record(self, labels: np.ndarray, centers: np.ndarray | None, active: np.ndarray) -> None:
        block = self.block
        cycles = block.n_rows * (2 * block.n_features + 24) / (1 if self.labels is None else 8)  # later, few rows move
        sweep = Launch(self._library, "sweep", len(self._by_span), cycles, self._max_threads)
        active = self._begin(active, sweep.n_threads)
        shared = [
            Packed(Tasks(block.span_table)),
            rows_of(block),
            Packed(Centers(None if centers is None else np.ascontiguousarray(centers), self.k, active)),
            Packed(Labels(np.ascontiguousarray(labels, np.int32))),
            absent(Filter),
            absent(Bounds),
            self._packed_sums,
            absent(Workspace),
        ]
        sweep.run(shared, [(each,) for each in self._moves])
        self._end()

    def update(self, centers: np.ndarray, active: np.ndarray) -> Update:
        moved = np.empty(centers.shape)
        old, new = Packed(Centers(np.ascontiguousarray(centers), self.k, active)), Packed(Output(moved))
        self._move_centers.run((old, self._packed_sums, new), self._means)
        return self._finish_update(moved, self._figures)

    def _begin(self, active: np.ndarray, n_threads: int) -> np.ndarray:
        """Prepare each thread's `Moves`, and return the segments to record: at first, all."""
        is_first, n_replicas = self.labels is None, len(self._sums)
        if is_first:
            self.labels, active = np.empty(self.block.n_rows, np.int32), np.ones_like(active)
        if len(self._moves) != n_threads or self._moves[0].group.is_first:
            locks = self._locks if n_threads > n_replicas else None
            shared = self.labels, is_first, self._by_span
            self._moves = [Packed(Moves(*shared, thread % n_replicas, locks)) for thread in range(n_threads)]
        return active

    def _end(self) -> None:
        """The spans of a segment that sat out keep their earlier figures."""
        segments = self.block.spans.segment
        self._moved = np.bincount(segments, self._by_span[:, 0])
        self._gain = np.bincount(segments, self._by_span[:, 1])

    def _prepare_rows(self) -> None:
        super()._prepare_rows()
        self._by_span = np.zeros((len(self.block.spans.start), 2))
        self._moves = []

    def _allocate(self) -> np.ndarray:
        block, fixed_point = self.block, self.fixed_point
        shape = block.n_segments * self.k, fixed_point.n_digits, padded(block.n_features + 1, LANES)
        size = math.prod(shape)
        room = min(REPLICA_BYTES_PER_VALUE * block.n_rows * block.row_width, self.device.spare_bytes / 8)
        n_replicas = int(max(1, min(self._max_threads, room // (8 * size))))
        memory = np.zeros((n_replicas, size + REPLICA_GAP), np.int64)
        cells = memory[:, :size].reshape(n_replicas, *shape)
        self._locks = np.zeros(cells.shape[:2], np.int32)
        scales = 2.0**fixed_point.bits, fixed_point.value_scale, fixed_point.weight_scale
        self._packed_sums = Packed(Sums(memory, n_replicas, size + REPLICA_GAP, *shape[:2], *scales))
        return cells
