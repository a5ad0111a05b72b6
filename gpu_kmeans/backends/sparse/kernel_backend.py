"""`SparseBackend` on the host, with its hot operations taken over by compiled kernels that give the same bits."""

from functools import cached_property
from typing import Any, cast

import numpy as np

from gpu_kmeans.backends.arrays.cluster_sums import ArrayClusterSums
from gpu_kmeans.backends.arrays.scoring import PackedCenters
from gpu_kmeans.backends.batch_steps import Absorbed, Averages, BatchSteps, LazyShiftScale
from gpu_kmeans.backends.block import Block, Chunk, Positions, runs_of
from gpu_kmeans.backends.cpu.arguments import Packed
from gpu_kmeans.backends.cpu.backend import NumbaBackend
from gpu_kmeans.backends.cpu.cluster_sums import KernelClusterSums
from gpu_kmeans.backends.cpu.launch import Launch
from gpu_kmeans.backends.cpu.library import Library
from gpu_kmeans.backends.cpu.minibatch import Absorber
from gpu_kmeans.backends.cpu.sparse_arguments import Departures
from gpu_kmeans.backends.device import HostDevice
from gpu_kmeans.backends.fixed_point import FixedPointScale, Magnitudes
from gpu_kmeans.backends.protocol import ClusterSums
from gpu_kmeans.backends.sparse import launches
from gpu_kmeans.backends.sparse.backend import SparseBackend, SparseBatchSteps, SparseClusterSums
from gpu_kmeans.backends.sparse.distances import SparseDistances
from gpu_kmeans.backends.sparse.leaves import split_leaves, suits_threads
from gpu_kmeans.backends.sparse.product import SparseProduct
from gpu_kmeans.backends.sparse.scoring import VECTOR_CENTERS, PairScorer, SparseScorer
from gpu_kmeans.backends.sparse_block import Compressed, SparseBlock
from gpu_kmeans.backends.splits import Splits

ROW_SCRATCH = 64  # bytes of the temporaries of a direct distance
TASKS_PER_THREAD = 8  # of the sums, so that threads end together


class KernelSparseBackend(SparseBackend):
    device: HostDevice
    dense: NumbaBackend

    def __init__(self, dense: NumbaBackend, library: Library) -> None:
        super().__init__(dense)
        self.library, self._has_same_products = library, launches.rounds_like_scipy(library)
        self._distances = KernelDistances(self._distances.product, library, dense.device.kernel_threads())

    def cluster_sums(self, block: Block, fixed_point: FixedPointScale, k: int) -> ClusterSums:
        return KernelSparseSums(self, self._distances, block, fixed_point, k)

    def batch_steps(
        self, block: Block, shift_scale: LazyShiftScale, fixed_point: FixedPointScale, k: int
    ) -> BatchSteps:
        return KernelSparseSteps(self, block, shift_scale, fixed_point, k)

    def split_at_once(
        self, block: Block, fixed_point: FixedPointScale, seeds: np.ndarray, max_iter: int, cost_tol: np.ndarray
    ) -> Splits | None:
        rows, device = cast(SparseBlock, block), self.device
        if seeds.shape[1] != 2 or not self._has_same_products or not suits_threads(device, rows):
            return None
        squares = self._distances.squares(device, rows, slice(None))
        run = fixed_point, seeds, max_iter, cost_tol
        return split_leaves(self, self.library, device.n_threads(), rows, squares, *run)

    def magnitudes(self, block: Block) -> Magnitudes:
        rows = cast(SparseBlock, block)
        if block.index is None and not block.spherical and len(data := rows.entries(slice(None)).data):
            return self.dense.magnitudes(Block(np, data[:, None], block.precision, np.array([0, len(data)])))
        return super().magnitudes(block)

    def _scorer_type(self, *, for_pairs: bool, for_labels: bool) -> type[SparseScorer]:
        if not for_labels and not self._has_same_products:  # no label depends on the bits of a score
            return SparseScorer
        return KernelPairScorer if for_pairs else KernelScorer

    def _euclidean_distances(self, block: Block, centers: np.ndarray, labels: np.ndarray) -> np.ndarray:
        if not self._has_same_products:
            return super()._euclidean_distances(block, centers, labels)
        rows = cast(SparseBlock, block)
        if ROW_SCRATCH * block.n_rows <= self.device.spare_bytes / 2:  # one launch, with threads of its own
            return self._distances.direct(self.device, rows, slice(None), centers, labels)
        return self.distances_at(rows, np.arange(block.n_rows), centers, labels)

    def distances_at(
        self, block: SparseBlock, positions: np.ndarray, centers: np.ndarray, labels: np.ndarray
    ) -> np.ndarray:
        """Direct distances, on all threads. Kernels copy no rows, so their runs can be long."""
        device, distances, squares = self.device, self._distances, np.empty(len(labels))
        distances.center_sums(np, centers)  # or each thread would work them out
        distances.squares(device, block, slice(0))

        def measure(run: slice) -> None:
            squares[run] = distances.direct(device, block, positions[run], centers, labels[run])

        step = device.chunk_rows((4 if self._has_same_products else 16) * block.row_width + ROW_SCRATCH)
        device.map(measure, runs_of(len(labels), device.even_step(len(labels), step)))
        return squares


class KernelDistances(SparseDistances):
    def __init__(self, product: SparseProduct, library: Library, n_threads: int) -> None:
        super().__init__(product)
        self.library, self.n_threads = library, n_threads

    def _lengths(self, xp: Any, vectors: np.ndarray) -> np.ndarray:
        return launches.center_lengths(self.library, self.n_threads, vectors)

    def _own_products(
        self, block: SparseBlock, positions: Positions, centers: np.ndarray, labels: np.ndarray, rows: Compressed | None
    ) -> np.ndarray:
        if not launches.rounds_like_scipy(self.library):
            return super()._own_products(block, positions, centers, labels, rows)
        return launches.dots(self.library, block, positions, centers, labels)


class KernelScorer(SparseScorer):
    _distances: KernelDistances
    gathers = False
    gives_distances = True  # whose bits count

    def _fill_table(self, centers: np.ndarray, factors: np.ndarray, table: np.ndarray) -> None:
        if centers.shape[1] <= VECTOR_CENTERS:
            return super()._fill_table(centers, factors, table)
        return launches.pack_table(self._distances.library, self._distances.n_threads, centers, factors, table)

    def _fill_scores(self, chunk: Chunk, packed: PackedCenters, scored: np.ndarray | None, out: np.ndarray) -> None:
        if scored is not None:
            return super()._fill_scores(chunk, packed, scored, out)
        library, block, table, scales = self._distances.library, self.block, packed.table, self.shift_scale.scale
        segments = np.broadcast_to(block.spread(np.arange(block.n_segments), chunk), chunk.size)
        if len(out) > VECTOR_CENTERS:
            return launches.score(library, block, chunk.rows, segments, table, scales, out)
        constants = block.spread(table[:, -1], chunk).T
        out[: self.first_product] = constants[: self.first_product]
        for j in range(self.first_product, len(out)):
            vectors, numbers = table.transpose(0, 2, 1), segments * len(out) + j
            products = launches.dots(library, block, chunk.rows, vectors, numbers, in_order=self.gives_distances)
            products *= block.spread(scales, chunk)
            np.add(products, constants[j], out=out[j])
        return None


class KernelPairScorer(PairScorer, KernelScorer):
    gives_distances = False


class KernelSparseSums(KernelClusterSums):
    """The dense kernels' sums and their update, with rows that come and go as in array code."""

    block: SparseBlock
    record = ArrayClusterSums.record

    def __init__(
        self,
        backend: KernelSparseBackend,
        distances: SparseDistances,
        block: Block,
        fixed_point: FixedPointScale,
        k: int,
    ) -> None:
        super().__init__(backend.device, backend.dense.library, block, fixed_point, k)
        self._backend, self._distances = backend, distances

    def add(self, sums: np.ndarray, rows: Positions, new: np.ndarray, old: np.ndarray | None = None) -> None:
        self._in_array_code().add(sums, rows, new, old)

    def _runs(self, n_rows: int) -> list[slice]:
        return [slice(0, n_rows)] if n_rows else []  # the launch has threads, and needs no scratch

    def _add(self, sums: np.ndarray, positions: Positions, new: np.ndarray, old: np.ndarray | None) -> None:
        block, n_threads = self.block, self.device.kernel_threads()
        n_tasks = min(block.n_segments * self.k, TASKS_PER_THREAD * n_threads)
        cycles = len(new) * block.row_width * (3 if old is None else 6)
        departures = Departures(None if old is None else old.astype(np.int32, copy=False), n_tasks, block.n_features)
        rows = launches.entries_of(block), launches.picks_of(block, positions, new)
        launch = Launch(self._backend.library, "move_entries", n_tasks, cycles, n_threads)
        launch.run((*rows, Packed(departures), self._packed_sums))

    def _move(self, positions: np.ndarray, new: np.ndarray, old: np.ndarray, centers: np.ndarray) -> np.ndarray:
        self._add(self._sums, positions, new, old)
        # A row's two distances come side by side, so that it is read once.
        labels = np.column_stack([old, new]).reshape(-1)
        squares = self._backend.distances_at(self.block, positions.repeat(2), centers, labels)
        return squares[::2] - squares[1::2]

    def _in_array_code(self) -> SparseClusterSums:
        return SparseClusterSums(self._backend, self._distances, self.block, self.fixed_point, 0)


class KernelSparseSteps(SparseBatchSteps):
    backend: KernelSparseBackend
    gathers = False

    @cached_property
    def _absorber(self) -> Absorber:
        """`over` hands it on."""
        return Absorber(self.backend.device, self.backend.library, "absorb_entries", self.block, self.k)

    def absorb(self, labels: np.ndarray, before: Averages) -> Absorbed:
        costs = self._costs(before.centers, labels)
        # The centres' lengths are remembered by identity, so they get a new view. Unrounded, they need no array.
        is_rounded = self.block.precision != np.float64 or self.block.spherical
        after = before._replace(centers=before.centers.view() if is_rounded else before.means[None])
        shift = self._absorber.run(launches.entries_of(self.block), labels, after, None)
        return Absorbed(after, costs, self._sse(costs), shift)
