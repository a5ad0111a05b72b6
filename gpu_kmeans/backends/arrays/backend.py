"""The reference `Backend`: array code on NumPy or CuPy. The other backends replace some of its operations."""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any, Self

import numpy as np

from gpu_kmeans.backends.arrays.assigner import ArrayAssigner
from gpu_kmeans.backends.arrays.cluster_sums import ArrayClusterSums
from gpu_kmeans.backends.arrays.custom_metric import FunctionAssigner, FunctionScorer, function_own_distances
from gpu_kmeans.backends.arrays.in_place_scoring import InPlaceScorer, is_moderate
from gpu_kmeans.backends.arrays.plane_splits import split_samples
from gpu_kmeans.backends.arrays.ranking import rank_chunk
from gpu_kmeans.backends.arrays.reductions import even_chunks, span_sums, take_least
from gpu_kmeans.backends.arrays.running_means import ArrayBatchSteps
from gpu_kmeans.backends.arrays.scoring import Scorer, direct_distances, distance_ceiling
from gpu_kmeans.backends.arrays.shortlist import ShortlistAssigner
from gpu_kmeans.backends.batch_steps import BatchSteps, LazyShiftScale
from gpu_kmeans.backends.block import Array, Block, Chunk, Positions
from gpu_kmeans.backends.fixed_point import FixedPointScale, Magnitudes
from gpu_kmeans.backends.protocol import RTOL, Assigner, ClusterSums, CostSampler, Device, TrialDistances
from gpu_kmeans.backends.shift_scale import ShiftScale
from gpu_kmeans.backends.splits import Splits

NARROW_FEATURES = 24  # up to here, the CPU kernels take differences faster than BLAS takes products (Zen 3)


class ArrayBackend:
    runs_ahead = False
    checks_while_labelling = False

    def __init__(self, device: Device) -> None:
        self.device = device

    def within(self, spare_bytes: float) -> Self:
        limited = copy(self)
        limited.device = self.device.within(spare_bytes)
        return limited

    def assigner(self, block: Block, shift_scale: ShiftScale, k: int, *, reused: bool) -> Assigner:
        if block.shortlists is not None:
            return ShortlistAssigner(self, block)
        if not block.metric.is_builtin:
            return FunctionAssigner(self.device, block, k)
        make_scorer = partial(Scorer, self.device, block, shift_scale)
        return ArrayAssigner(make_scorer(np.float32), partial(make_scorer, np.float64), k)

    def cluster_sums(self, block: Block, fixed_point: FixedPointScale, k: int) -> ClusterSums:
        return ArrayClusterSums(self.device, block, fixed_point, k)

    def trial_distances(self, block: Block, shift_scale: ShiftScale) -> TrialDistances:
        if self._is_narrow(block):
            return partial(self._narrow_trial_distances, block, shift_scale.scale)
        scorer = self._scorer(block, shift_scale, block.precision, reused=True)

        def measure(candidates: Array, closest: Array | None, out: Array) -> None:
            def store(rows: slice, squares: Array) -> None:
                block.xp.minimum(squares, np.inf if closest is None else closest[rows], out=out[:, rows])

            self._map_distances(store, scorer, candidates, RTOL[scorer.dtype])

        return measure

    def batch_steps(
        self, block: Block, shift_scale: LazyShiftScale, fixed_point: FixedPointScale, k: int
    ) -> BatchSteps:
        return ArrayBatchSteps(self, block, shift_scale, fixed_point, k)

    def split_samples(self, samples: Array) -> Array:
        return split_samples(self.device.xp, samples)

    def split_at_once(
        self, block: Block, fixed_point: FixedPointScale, seeds: Array, max_iter: int, cost_tol: np.ndarray
    ) -> Splits | None:
        return None

    def means(self, block: Block, fixed_point: FixedPointScale, totals: Array) -> tuple[Array, Array]:
        return fixed_point.means(block, totals)

    def own_distances(self, block: Block, centers: Array, labels: Array) -> Array:
        if not block.metric.is_builtin:
            return function_own_distances(self.device, block, centers, labels)
        return self._euclidean_distances(block, centers, labels)

    def distances(self, block: Block, origin: Array, centers: Array, rtol: float, out: Array) -> None:
        xp = block.xp

        def store(rows: slice, squares: Array) -> None:
            distances = block.metric.distances(xp, squares)
            out[rows] = (block.to_precision(distances) if block.tiny else distances).T

        scorer = self._scorer(block, ShiftScale(origin, xp.ones(block.n_segments)), np.float64, reused=False)
        self._map_distances(store, scorer, centers, rtol)

    def nearest(self, block: Block, shift_scale: ShiftScale, centers: Array, m: int, dtype: Any) -> tuple[Array, Array]:
        numbers = block.xp.empty((m, block.n_rows), np.int32)
        squares = block.xp.empty((m, block.n_rows), dtype)

        def store(rows: slice, table: Array) -> None:
            take_least(block.xp, table, numbers[:, rows], squares[:, rows])

        scorer = self._scorer(block, shift_scale, dtype, reused=False)
        self._map_distances(store, scorer, centers, RTOL[scorer.dtype])
        return numbers, squares

    def nearest_centers(
        self, block: Block, shift_scale: ShiftScale, centers: Array, m: int, prices: Array
    ) -> tuple[Array, Array]:
        numbers, squares = block.xp.empty((block.n_rows, m), np.int32), block.xp.empty((block.n_rows, m))
        scorer = self._scorer(block, shift_scale, np.float64, reused=False)
        packed = scorer.pack(centers)

        def rank(chunk: Chunk) -> None:
            numbers[chunk.rows], squares[chunk.rows] = rank_chunk(scorer, chunk, packed, m, prices)

        self._map_chunks(rank, block, scorer.chunk_rows(3 * centers.shape[1] + 8 * m))
        return numbers, squares

    def span_sums(self, block: Block, values: Array) -> np.ndarray:
        return span_sums(self.device, block, values)

    def cost_sampler(self, block: Block) -> CostSampler | None:
        return None

    def magnitudes(self, block: Block) -> Magnitudes:
        xp = block.xp

        def scan(chunk: Chunk) -> tuple[float, float]:
            absolute = xp.abs(self._stored_values(block, chunk.rows))
            smallest = absolute.min()
            if smallest == 0:
                smallest = xp.where(absolute > 0, absolute, np.inf).min()
            return float(smallest), float(absolute.max())

        chunks = even_chunks(self.device, block, self.device.chunk_rows(16 * block.row_width))
        return Magnitudes.over(np.array(self.device.map(scan, chunks)))

    def moments(self, block: Block, origin: Array, fixed_point: FixedPointScale) -> tuple[np.ndarray, Array]:
        segments = block.xp.ascontiguousarray(block.first_labels(1))
        cluster_sums = self.cluster_sums(block, fixed_point, 1)
        cluster_sums.record(segments, None, np.ones(block.n_segments, bool))
        means, counts = fixed_point.means(block, cluster_sums.totals())
        sums = self.device.to_host((means - origin) * counts[:, None])
        return sums, self._euclidean_distances(block, origin, segments)

    def _scorer(self, block: Block, shift_scale: ShiftScale, dtype: Any, *, reused: bool) -> Scorer:
        """For tables of distances."""
        if not block.metric.is_builtin:
            return FunctionScorer(self.device, block, shift_scale, dtype)
        if is_moderate(shift_scale.scale):
            return InPlaceScorer(self.device, block, shift_scale, dtype, reused=reused)
        return Scorer(self.device, block, shift_scale, dtype)

    def _map_distances(
        self, store: Callable[[slice, Array], None], scorer: Scorer, centers: Array, rtol: float
    ) -> None:
        """Give `store` each chunk's rows and its (k, rows) squared distances."""
        packed = scorer.pack(centers)

        def measure(chunk: Chunk) -> None:
            store(chunk.rows, scorer.distances(chunk, packed, rtol))

        self._map_chunks(measure, scorer.block, scorer.chunk_rows(centers.shape[1]))

    def _map_chunks(self, work: Callable[[Chunk], None], block: Block, step: int) -> None:
        """A user's function is called from one thread."""
        if block.metric.is_builtin:
            self.device.map(work, block.chunks(step))
        else:
            for chunk in block.chunks(step):
                work(chunk)

    def _is_narrow(self, block: Block) -> bool:
        return block.n_features <= NARROW_FEATURES and block.metric.is_builtin

    def _narrow_trial_distances(
        self, block: Block, scale: Array, candidates: Array, closest: Array | None, out: Array
    ) -> None:
        """By float64 differences, added column by column as the CPU kernels add them."""
        xp = block.xp

        def measure(chunk: Chunk) -> None:
            rows = block.read(chunk.rows)
            squares = xp.zeros((len(out), chunk.size))  # (trials, rows)
            for column in range(block.n_features):
                squares += (rows[:, column] - block.spread(candidates[..., column].T, chunk, axis=1)) ** 2
            squares *= block.spread(scale, chunk) ** 2
            limit = distance_ceiling(out.dtype) if closest is None else closest[chunk.rows]
            out[:, chunk.rows] = xp.minimum(squares, limit)

        self.device.map(measure, block.chunks(self.device.chunk_rows(32 * len(out) + 8 * block.n_features)))

    def _euclidean_distances(self, block: Block, centers: Array, labels: Array) -> Array:
        squares = block.xp.empty(block.n_rows)

        def measure(chunk: Chunk) -> None:
            squares[chunk.rows] = self._direct_distances(block, chunk.rows, centers, labels[chunk.rows])

        self.device.map(measure, even_chunks(self.device, block, self.device.chunk_rows(16 * block.row_width + 16)))
        return squares

    def _direct_distances(self, block: Block, positions: Positions, centers: Array, labels: Array) -> Array:
        return direct_distances(block, positions, centers, labels)

    def _stored_values(self, block: Block, positions: Positions) -> Array:
        return block.read(positions, block.exact_type)
