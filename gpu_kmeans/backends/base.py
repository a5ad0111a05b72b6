"""The backend interface, with every operation in array code that runs on NumPy and CuPy alike."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from copy import copy
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from gpu_kmeans.backends.arrays.assigner import ArrayAssigner
from gpu_kmeans.backends.arrays.cluster_sums import ClusterSums
from gpu_kmeans.backends.arrays.dense_scoring import DenseScorer
from gpu_kmeans.backends.arrays.scoring import MetricScorer, Scorer, squared_norms
from gpu_kmeans.backends.block import Array, Block, Chunk, Positions, Window, runs_of
from gpu_kmeans.backends.fixed_point import FixedPointScale, Magnitudes
from gpu_kmeans.backends.seed_distances import SeedDistances
from gpu_kmeans.backends.shift_scale import ShiftScale, sample_positions, shift_scale_around
from gpu_kmeans.backends.sparse_block import Compressed

Item = TypeVar("Item")
Result = TypeVar("Result")

# Matrix products slow down on fewer rows than this.
LEAST_CHUNK_ROWS = 256
WIDE_CHUNKS = 4  # even so, a chunk of very wide rows takes no more than this many usual ones


class Assigner(Protocol):
    def assign(self, centers: Array, active: np.ndarray) -> Array: ...


class Backend(ABC):
    """Subclasses supply the few things in which NumPy and CuPy differ, and may replace operations by kernels."""

    name: str
    xp: Any
    chunk_bytes: int
    runs_ahead = False  # whether an assignment returns before it is done
    checks_while_labelling = False  # whether an assignment calls `Block.check_values` only if it meets a bad value
    screen_type: Any = np.float32  # of the first, fast product in array code
    spare_bytes: float = np.inf  # what `memory_limit` leaves for scratch and packed copies

    @abstractmethod
    def activate(self) -> AbstractContextManager[object]:
        """The context in which all other methods are called."""

    @abstractmethod
    def to_host(self, array: Array) -> np.ndarray: ...

    @abstractmethod
    def scatter_add(self, sums: Array, digits: Iterable[Array], new: Array, old: Array | None) -> None:
        """Add the rows of each digit to `sums[digit, new]` and take them from `sums[digit, old]`, exactly."""

    @abstractmethod
    def span_sums(self, block: Block, values: Array) -> np.ndarray:
        """Weighted sums of each line of `values` (lines, rows) over each span, in a fixed order."""

    @abstractmethod
    def sparse_product(self, rows: Compressed, table: Array) -> Array:
        """`rows @ table`, each row summed in an order that depends on that row alone."""

    def upload(self, array: Array) -> Array:
        """A C-ordered array of this backend, copied only if need be."""
        return self.xp.ascontiguousarray(array)

    def map(self, work: Callable[[Item], Result], items: Sequence[Item], *, parallel: bool = True) -> list[Result]:
        return [work(item) for item in items]

    def product(self, left: Array, right: Array, out: Array) -> Array:
        return self.xp.matmul(left, right, out=out)

    def within(self, spare_bytes: float) -> Self:
        limited = copy(self)
        limited.spare_bytes = spare_bytes
        return limited

    def chunk_rows(self, row_bytes: int, least: int = LEAST_CHUNK_ROWS) -> int:
        """How many rows to take at once when each needs `row_bytes` of scratch."""
        most = self.most_scratch(self.spare_bytes) / row_bytes
        least = min(least, WIDE_CHUNKS * self.chunk_bytes // row_bytes)
        return int(max(1, min(max(least, self.chunk_bytes // row_bytes), most)))

    def most_scratch(self, spare_bytes: float) -> float:
        """What one chunk may take under a limit. That leaves room for several threads and for their temporaries."""
        return spare_bytes / 64

    def shared(self, n_rows: int, step: int) -> int:
        """A step up to `step` that gives all threads as many of the rows. Only for results that it cannot change."""
        return step

    def shared_chunks(self, block: Block, step: int, active: np.ndarray | None = None) -> list[Chunk]:
        n_rows = block.n_rows if active is None or len(active) == 1 else int(block.sizes @ active)
        return block.chunks(self.shared(n_rows, step), active)

    def sum_rows(self, row_width: int) -> int:
        """How many rows one `scatter_add` takes."""
        return self.chunk_rows(20 * row_width + 32)

    def streams(self, block: Block) -> bool:
        """Whether a pass over the block takes more than one window."""
        return False

    def windows(self, block: Block, active: np.ndarray | None = None) -> Iterator[Window]:
        """Resident parts that hold every row of the active segments once. Each is valid until the next comes."""
        yield Window(block, slice(0, block.n_rows), np.arange(block.n_segments))

    def shift_scale(self, block: Block, magnitudes: Magnitudes) -> ShiftScale:
        sample = self.to_host(block.gather(sample_positions(block)))
        return ShiftScale(*map(self.xp.asarray, shift_scale_around(sample, magnitudes.largest, block.exact_type)))

    def scorer(self, block: Block, shift_scale: ShiftScale, dtype: Any, *, reused: bool = False) -> Scorer:
        if block.metric is not None:
            return MetricScorer(self, block, shift_scale, dtype)
        return DenseScorer(self, block, shift_scale, dtype, reused=reused)

    def map_distances(
        self,
        work: Callable[[Positions, Array], None],
        block: Block,
        shift_scale: ShiftScale,
        centers: Array,
        dtype: Any,
        rtol: float,
    ) -> None:
        """Give `work` each chunk's positions and its `Scorer.distances`."""

        def scan(window: Window) -> None:
            scorer = self.scorer(window.block, shift_scale.within(window), dtype)
            packed_centers = scorer.prepare(window.pick(centers))

            def measure(chunk: Chunk) -> None:
                work(window.at(chunk.rows), scorer.distances(chunk, packed_centers, rtol))

            self.map(measure, scorer.chunks(centers.shape[1]), parallel=scorer.parallel)

        for window in self.windows(block):
            scan(window)

    def pairwise(self, block: Block, origin: Array, centers: Array, rtol: float) -> Array:
        """`Dataset.pairwise`, from squared distances within `rtol`. `origin` is the frame's."""
        xp = self.xp
        result = xp.empty((block.n_rows, centers.shape[1]), block.precision)

        def store(positions: Positions, squares: Array) -> None:
            distances = 0.5 * squares if block.spherical else xp.sqrt(squares, out=squares)
            result[positions] = (block.to_precision(distances) if block.tiny else distances).T

        self.map_distances(store, block, ShiftScale(origin, xp.ones(block.n_segments)), centers, np.float64, rtol)
        return result

    def map_samples(self, work: Callable[[slice, Array], None], block: Block, positions: Array, step: int) -> None:
        """Give `work` each `step` lines of the 2-D `positions`, and a float64 copy of their rows."""

        def read(lines: slice) -> None:
            work(lines, block.read(positions[lines].ravel()).reshape(-1, positions.shape[1], block.n_features))

        self.map(read, runs_of(len(positions), step))

    def keeps_copy(self, block: Block, copy_bytes: int) -> bool:
        """Whether a packed copy of the rows is kept between passes. Narrow types are never widened whole."""
        return block.values.dtype.itemsize >= 4 and copy_bytes <= self.spare_bytes / 2

    def assigner(self, block: Block, shift_scale: ShiftScale, k: int, *, reused: bool) -> Assigner:
        return ArrayAssigner(self.scorer(block, shift_scale, self.screen_type, reused=reused and k > 1))

    def cluster_sums(self, block: Block, fixed_point: FixedPointScale, k: int) -> ClusterSums:
        return ClusterSums(self, block, fixed_point, k)

    def seed_distances(self, block: Block, shift_scale: ShiftScale) -> SeedDistances:
        return SeedDistances(self, block, shift_scale)

    def stored_values(self, block: Block, positions: Positions) -> Array:
        return block.read(positions, block.exact_type)

    def magnitudes(self, block: Block) -> Magnitudes:
        """The range of the block's absolute values. The largest is NaN or infinite if any value is."""

        def scan(chunk: Chunk) -> np.ndarray:
            absolute = self.xp.abs(self.stored_values(block, chunk.rows))
            smallest, largest = float(absolute.min()), float(absolute.max())
            if smallest == 0 < largest:
                # Less one, zero's bits wrap round to the highest, and the others keep their order.
                bits = absolute.view(f"u{absolute.dtype.itemsize}")
                bits -= 1
                smallest = float(np.array(int(bits.min()) + 1, bits.dtype).view(absolute.dtype))
            return np.array([smallest or np.inf, largest])

        return Magnitudes.over(
            np.array(self.map(scan, self.shared_chunks(block, self.chunk_rows(16 * block.row_width))))
        )

    def direct_distances(self, block: Block, positions: Positions, centers: Array, labels: Array) -> Array:
        """Squared distances from rows to the centres named, by float64 differences: the last word on a label."""
        differences = centers.reshape(-1, block.n_features).take(labels, axis=0)
        differences -= block.read(positions, block.exact_type)
        return squared_norms(self.xp, differences)

    def own_distances(self, block: Block, centers: Array, labels: Array) -> Array:
        """Each row's squared Euclidean distance to its own centre, as float64."""
        distances = self.xp.empty(block.n_rows)

        def measure(chunk: Chunk) -> None:
            distances[chunk.rows] = self.direct_distances(block, chunk.rows, centers, labels[chunk.rows])

        self.map(measure, self.shared_chunks(block, self.chunk_rows(16 * block.row_width + 16)))
        return distances

    def moments(self, block: Block, origin: Array, fixed_point: FixedPointScale) -> tuple[np.ndarray, Array]:
        """Each segment's column sums of `row - origin`, and each row's squared length from there."""
        segments = self.xp.ascontiguousarray(self.by_row(block, self.xp.arange(block.n_segments, dtype=np.int32)))
        cluster_sums = self.cluster_sums(block, fixed_point, 1)
        cluster_sums.record(segments, None, np.ones(block.n_segments, bool))
        means, counts = fixed_point.means(block, cluster_sums.totals())
        return self.to_host((means - origin) * counts[:, None]), self.own_distances(block, origin, segments)

    def weighted_sums(self, block: Block, values: Array) -> np.ndarray:
        """Each segment's weighted sum of one value a row."""
        return np.bincount(block.spans.segment, self.span_sums(block, values[None])[0], block.n_segments)

    def subset_sums(self, block: Block, positions: Array, values: Array) -> tuple[np.ndarray, np.ndarray]:
        """How many of the ascending `positions` each segment has, and the weighted sum of their `values`."""
        part = self.subset(block, positions)
        return part.sizes, self.weighted_sums(part, values)

    def compacted(self, block: Block) -> Block:
        """The same block with its rows copied side by side, where that is quicker for several passes."""
        return block

    def subset(self, block: Block, positions: Array) -> Block:
        """The rows at ascending `positions`, each in the segment that it was in."""
        if block.n_segments == 1:
            return block.select(positions, np.array([0, len(positions)]))
        return block.select(positions, self.to_host(self.xp.searchsorted(positions, self.xp.asarray(block.offsets))))

    def by_row(self, block: Block, by_segment: Array) -> Array:
        """Give each row its segment's value."""
        if block.n_segments == 1:
            return self.xp.broadcast_to(by_segment, (block.n_rows,))
        starts = self.xp.zeros(block.n_rows, np.int32)
        starts[self.xp.asarray(block.offsets[1:-1])] = 1
        return by_segment[starts.cumsum(dtype=np.int32)]
