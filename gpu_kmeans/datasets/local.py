"""Rows of one process. Here they are resident, so each pass is one call of the backend."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np

from gpu_kmeans.backends.arrays.reductions import reduce_columns
from gpu_kmeans.backends.block import SPAN_ROWS, Array, Block, runs_of
from gpu_kmeans.backends.copies import compacted
from gpu_kmeans.backends.fixed_point import Magnitudes
from gpu_kmeans.backends.protocol import Assigner, weighted_sums
from gpu_kmeans.backends.seed_distances import SeedDistances, unit_targets
from gpu_kmeans.backends.shift_scale import ShiftScale
from gpu_kmeans.backends.sparse.backend import SparseBackend
from gpu_kmeans.datasets.base import BaseDataset
from gpu_kmeans.datasets.grouping import LocalGrouping
from gpu_kmeans.datasets.lloyd_state import BaseLloydState, ResidentLloydState
from gpu_kmeans.datasets.protocol import Generators
from gpu_kmeans.datasets.replaying import ReplayingLloydState
from gpu_kmeans.datasets.resuming import Pass
from gpu_kmeans.datasets.sampling import rows_at_units, running_units

PAIRWISE_RTOL = {np.dtype(np.float32): 1e-8, np.dtype(np.float64): 1e-11}
# Scratch for each value of the rows that `map_samples` hands out: a float64 copy, and as much for the work on it.
SAMPLE_VALUE_BYTES = 16
TINY_VALUES = 1 << 13


class LocalDataset(BaseDataset):
    """Per-row values are plain arrays, so beyond the `Dataset` protocol any rows can be selected and read."""

    distributed = False

    # Views.

    def select(self, positions: Array, sizes: np.ndarray) -> "LocalDataset":
        """The rows at `positions`, in segments of `sizes`, none empty or larger than ours."""
        offsets = np.concatenate([[0], np.cumsum(sizes)])
        return self._of_block(self.block.select(self.xp.asarray(positions), offsets))

    def subset(self, positions: Array) -> "LocalDataset":
        """The rows at ascending `positions`, each in the segment that it was in."""
        return self._of_block(self.block.subset(positions))

    def repeated(self, times: int) -> "LocalDataset":
        if times == 1:
            return self
        return self.select(self.xp.tile(self.xp.arange(self.n_rows), times), np.tile(self.sizes, times))

    def in_equal_segments(self, count: int) -> Self:
        """The same rows as `count` segments of one size. Unlike a selection, they are read without an index."""
        return replace(self, block=replace(self.block, offsets=np.arange(count + 1) * (self.n_rows // count)))

    def weighted_part(self) -> "LocalDataset":
        weights = self.row_weights()
        if weights is None or weights.min() > 0:
            return self
        return self.subset(self.xp.flatnonzero(weights))

    def centered_on(self, centers: np.ndarray, mean_costs: np.ndarray, *, reused: bool) -> Self:
        data = replace(self, block=compacted(self.backend.device, self.block)) if reused else self
        return BaseDataset.centered_on(data, centers, mean_costs, reused=reused)

    def in_runs(self, most_bytes: int, row_bytes: int) -> Iterator[tuple[slice, "LocalDataset"]]:
        """One segment's rows a run at a time, each resident and with room for `row_bytes` of scratch a row."""
        room = min(most_bytes, self.spare_bytes / 4)
        for run in runs_of(self.n_rows, max(1, int(room // (row_bytes + 8 * self.row_width)))):
            yield run, self.subset(self.xp.arange(run.start, run.stop)).with_shift_scale(self.shift_scale)

    def restricted_to(self, shortlists: Array) -> "LocalDataset":
        """The same single segment, whose rows may only go to the centres on their (rows, m) `shortlists`."""
        stored = shortlists
        if self.block.index is not None:
            stored = self.xp.zeros((self.block.values.shape[0], shortlists.shape[1]), np.int32)
            stored[self.block.index] = shortlists
        return replace(self, block=replace(self.block, shortlists=stored)).with_shift_scale(self.shift_scale)

    def _of_block(self, block: Block) -> "LocalDataset":
        return LocalDataset(self.backend, block, self.magnitudes, self.fixed_point, self.progress)

    # Centres.

    def centers_at(self, positions: np.ndarray) -> Array:
        rows = self.block.gather(positions)
        return self.as_centers(rows) if self.metric.spherical else rows

    def of_points(self, points: Array, index: np.ndarray, offsets: np.ndarray, like: np.ndarray) -> "LocalDataset":
        return points_dataset(self, points, index, offsets, like)

    # Passes over the rows.

    def nearest(self, centers: Array, shift_scale: ShiftScale | None = None) -> Array:
        """A batch can borrow the `shift_scale` of the rows that it was drawn from."""
        assigner = self.backend.assigner(self.block, shift_scale or self.shift_scale, centers.shape[1], reused=False)
        return assigner.assign(centers, np.ones(self.n_segments, bool))

    def nearest_centers(self, centers: Array, m: int, prices: Array | None = None) -> tuple[Array, Array]:
        """Each row's first `m` centres, exactly, as (rows, m) numbers under k and their costs.

        They are ordered by cost plus `prices` (segments, k), and then by number.
        """
        xp = self.xp
        prices = xp.zeros(centers.shape[:2]) if prices is None else xp.asarray(prices, np.float64)
        prices = (prices - prices.min(axis=1, keepdims=True)) / self.metric.cost_factor
        numbers, squares = self.backend.nearest_centers(self.block, self.shift_scale, centers, m, prices)
        return numbers, self.metric.costs(squares)

    def assigner(self, k: int) -> Assigner:
        """For many calls of `nearest`, between which it may keep a packed copy of the rows and bounds."""
        return self.backend.assigner(self.block, self.shift_scale, k, reused=True)

    def costs(self, centers: Array, labels: Array) -> Array:
        return self.metric.costs(self.own_distances(centers, labels))

    def own_distances(self, centers: Array, labels: Array) -> Array:
        """Each row's squared distance to its own centre."""
        return self.backend.own_distances(self.block, centers, labels)

    def squared_distances(self, centers: Array, labels: Array) -> Array:
        """As `own_distances`, but Euclidean even under a user's metric."""
        data = self if self.metric.is_builtin else replace(self, block=replace(self.block, distance_function=None))
        return data.own_distances(centers, labels)

    def pairwise(self, centers: Array, out: Array | None = None) -> Array:
        """The (rows, k) distances to the own segment's centres: unsquared, or 1 - cosine for spherical data."""
        out = self.xp.empty((self.n_rows, centers.shape[1]), self.precision) if out is None else out
        self.backend.distances(self.block, self.shift_scale.origin, centers, PAIRWISE_RTOL[self.precision], out)
        return out

    def two_nearest(self, centers: Array, dtype: Any) -> tuple[Array, Array]:
        """`Backend.nearest`: (2, rows) numbers of centres, and squared distances in the units of `shift_scale`."""
        return self.backend.nearest(self.block, self.shift_scale, centers, 2, dtype)

    def cluster_totals(self, labels: Array, k: int) -> Array:
        sums = self.backend.cluster_sums(self.block, self.fixed_point, k)
        sums.record(labels, None, np.ones(self.n_segments, bool))  # a first record has no use for centres
        return sums.totals()

    def changes_in_totals(self, labels: Array, before: Array, centers: Array) -> tuple[Array, np.ndarray]:
        """What going from the labels `before` adds to `cluster_totals`, and each segment's fall in squared error."""
        sums = self.backend.cluster_sums(self.block, self.fixed_point, centers.shape[1])
        sums.labels = before  # the sums start at zero, so they end as the changes
        sums.record(labels, centers, np.ones(self.n_segments, bool))
        return sums.totals(), sums.moves()()[1]

    def moments(self, origin: Array) -> tuple[np.ndarray, Array]:
        if self._is_tiny():
            shifted = self.block.read(slice(None)) - origin
            return shifted.sum(axis=0)[None], (shifted * shifted).sum(axis=1)
        return self.backend.moments(self.block, origin, self.fixed_point)

    def measure_magnitudes(self) -> Magnitudes:
        """The range of the absolute values. The largest is NaN or infinite if any value is."""
        if self._is_tiny():
            absolute = np.abs(self.block.read(slice(None)))
            largest = float(absolute.max())
            return Magnitudes(float(absolute.min(where=absolute > 0, initial=largest)), largest)
        return self.backend.magnitudes(self.block)

    def _is_tiny(self) -> bool:
        """Whether NumPy is done with one segment of dense rows before a backend has set up its pass."""
        is_plain = self.n_segments == 1 and isinstance(self.block.values, np.ndarray)
        return is_plain and self.n_rows * self.n_features <= TINY_VALUES

    def column_ranges(self) -> tuple[np.ndarray, np.ndarray]:
        return self.weighted_part().ranges_of_all_rows()

    def ranges_of_all_rows(self) -> tuple[np.ndarray, np.ndarray]:
        block, xp = self.block, self.xp
        low = xp.full((self.n_segments, self.n_features), np.inf)
        high = -low
        for chunk in block.chunks(self.chunk_rows(8 * self.n_features)):
            rows = block.read(chunk.rows, block.exact_type)
            for segment, piece in chunk.pieces:
                low[segment] = xp.minimum(low[segment], reduce_columns(xp, xp.min, rows[piece]))
                high[segment] = xp.maximum(high[segment], reduce_columns(xp, xp.max, rows[piece]))
        return self.to_host(low), self.to_host(high)

    def sorted_order(self) -> Array:
        """The positions that put each segment's rows in lexicographic order. For small data: it reads all at once."""
        segments = self.by_row(self.xp.arange(self.n_segments, dtype=np.float64))
        columns = self.block.read(slice(None)).T
        if self.xp is np and self.n_features > 2:
            order = np.lexsort((columns[1], columns[0], segments))
            if np.diff(columns[:2].take(order, axis=1)).any(axis=0).all():  # the other columns have no tie to break
                return order
        return self.xp.lexsort(self.xp.concatenate([columns[::-1], segments[None]]))

    def each(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        return [function(self, *arguments)]

    # Per-row values.

    def full(self, value: float, dtype: Any = np.float64) -> Array:
        return self.xp.full(self.n_rows, value, dtype)

    def by_row(self, by_segment: Array) -> Array:
        return self.block.by_row(by_segment)

    def row_weights(self) -> Array | None:
        return self.block.weights_at(slice(None))

    def weighted_sums(self, values: Array) -> np.ndarray:
        if self.n_rows <= SPAN_ROWS and not self.weighted and self._is_tiny():
            return np.add.reduceat(values, [0]).astype(np.float64)  # as the backend adds up one span
        return weighted_sums(self.backend, self.block, values)

    # Draws.

    def rows_by_units(self, units: Array, fractions: np.ndarray) -> np.ndarray:
        running, totals = running_units(self, units)
        return rows_at_units(self, running, totals, unit_targets(totals, fractions))

    def distinct_by_weight(self, k: int, generators: Generators) -> list[np.ndarray]:
        chosen = []
        by_segment = np.split(self.to_host(self.row_weights()), self.offsets[1:-1])
        for generator, weights in zip(generators, by_segment, strict=True):
            odds = weights / weights.sum()
            count = min(k, int(np.count_nonzero(odds)))
            chosen.append(generator.choice(len(odds), count, replace=False, p=odds))
        return chosen

    def map_samples(self, work: Callable[[slice, Array], None], positions: Array) -> None:
        count = positions.shape[1]

        def read(lines: slice) -> None:
            work(lines, self.block.read(positions[lines].ravel()).reshape(-1, count, self.n_features))

        self.backend.device.map(
            read, runs_of(len(positions), self.chunk_rows(SAMPLE_VALUE_BYTES * count * self.n_features))
        )

    # The state of an algorithm.

    def seed_distances(self) -> SeedDistances:
        return SeedDistances(self.backend, self.block, self.backend.trial_distances(self.block, self.shift_scale))

    def grouping(self, order: Array | None = None) -> LocalGrouping:
        return LocalGrouping(self, order)

    def _new_lloyd_state(self, k: int, passes: list[Pass] | None) -> BaseLloydState:
        return (ReplayingLloydState if self.xp is np else ResidentLloydState)(self, k, passes)


def points_dataset(
    data: BaseDataset, points: Array, index: np.ndarray, offsets: np.ndarray, like: np.ndarray
) -> LocalDataset:
    """`Dataset.of_points`, which is the same for every kind of `data`."""
    xp, backend = data.xp, data.backend
    if isinstance(backend, SparseBackend):
        backend = backend.dense  # the points are dense
    block = Block(
        xp, points, data.precision, offsets, xp.asarray(index, np.int32), distance_function=data.metric.function
    )
    rows, segments = LocalDataset(backend, block, data.magnitudes, data.fixed_point), xp.asarray(like)
    return rows.with_shift_scale(ShiftScale(data.shift_scale.origin[segments], data.shift_scale.scale[segments]))
