"""Rows that make up one block, resident in the backend's memory or streamed through it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from gpu_kmeans.backends.arrays.cluster_sums import round_centers
from gpu_kmeans.backends.arrays.scoring import MetricScorer
from gpu_kmeans.backends.arrays.tables import reduce_columns
from gpu_kmeans.backends.base import Backend
from gpu_kmeans.backends.block import Array, Block
from gpu_kmeans.backends.fixed_point import FixedPointScale, Magnitudes
from gpu_kmeans.backends.seed_distances import SeedDistances
from gpu_kmeans.backends.shift_scale import ShiftScale
from gpu_kmeans.datasets.progress import Progress

PAIRWISE_RTOL = {np.dtype(np.float32): 1e-8, np.dtype(np.float64): 1e-11}


@dataclass(frozen=True)
class Dataset:
    """Segments of rows, each a clustering problem of its own. Most data is a single segment.

    Centres have shape (segments, k, features). Centres and per-row results stay in the backend's memory; summaries
    by segment come to the host. A row's cost is its squared distance, or 1 - cosine for spherical data.
    """

    backend: Backend
    block: Block
    magnitudes: Magnitudes
    fixed_point: FixedPointScale
    progress: Progress = field(default_factory=Progress)
    distributed: ClassVar[bool] = False  # then every pass is a round trip, and no process holds all rows

    @property
    def sizes(self) -> np.ndarray:
        return self.block.sizes

    @property
    def n_segments(self) -> int:
        return self.block.n_segments

    @property
    def n_features(self) -> int:
        return self.block.n_features

    @property
    def cost_factor(self) -> float:
        """Between unit vectors, 1 - cosine is half the squared distance."""
        return 0.5 if self.block.spherical else 1.0

    @cached_property
    def shift_scale(self) -> ShiftScale:
        return self.backend.shift_scale(self.block, self.magnitudes)

    def with_shift_scale(self, shift_scale: ShiftScale) -> Self:
        """The same rows, in a frame that is known already."""
        data = replace(self)
        vars(data)["shift_scale"] = shift_scale  # where `cached_property` looks first
        return data

    def each(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """`function(rows, *arguments)` for each resident part of one segment. Per-row arguments are cut to match."""
        return [function(self, *arguments)]

    def full(self, value: float, dtype: Any = np.float64) -> Array:
        """The same value for every row."""
        return self.block.xp.full(self.block.n_rows, value, dtype)

    def select(self, positions: Array, sizes: np.ndarray) -> Self:
        """The rows at `positions`, in segments of `sizes`, none empty or larger than ours. Nothing is copied."""
        offsets = np.concatenate([[0], np.cumsum(sizes)])
        return replace(self, block=self.block.select(self.block.xp.asarray(positions), offsets))

    def repeated(self, times: int) -> Self:
        """All segments, then all of them again, and so on."""
        if times == 1:
            return self
        xp = self.block.xp
        return self.select(xp.tile(xp.arange(self.block.n_rows), times), np.tile(self.sizes, times))

    def in_sorted_order(self) -> Self:
        """Each segment's rows in lexicographic order. For small data: it reads all rows at once."""
        block, xp = self.block, self.block.xp
        segments = self.backend.by_row(block, xp.arange(self.n_segments, dtype=np.float64))
        return self.select(xp.lexsort(xp.concatenate([block.read(slice(None)).T[::-1], segments[None]])), self.sizes)

    def as_centers(self, points: Array) -> Array:
        """Points from the host or the backend as centres: rounded to the output, of unit length if spherical."""
        return round_centers(self.block, self.block.xp.ascontiguousarray(self.block.xp.asarray(points, np.float64)))

    def centers_at(self, positions: np.ndarray) -> Array:
        """The rows at host `positions` of any shape, as centres."""
        rows = self.block.gather(positions)
        return self.as_centers(rows) if self.block.spherical else rows

    def host_weights(self) -> np.ndarray | None:
        weights = self.block.weights_at(slice(None))
        return None if weights is None else self.backend.to_host(weights)

    def seed_distances(self) -> SeedDistances:
        return self.backend.seed_distances(self.block, self.shift_scale)

    def nearest(self, centers: Array) -> Array:
        assigner = self.backend.assigner(self.block, self.shift_scale, centers.shape[1], reused=False)
        return assigner.assign(centers, np.ones(self.n_segments, bool))

    def costs(self, centers: Array, labels: Array) -> Array:
        """Each row's cost in its own cluster, unweighted."""
        block, xp, k = self.block, self.block.xp, centers.shape[1]
        if block.metric is None:
            costs = self.backend.own_distances(block, centers, labels)
            if block.spherical:
                costs *= self.cost_factor
            return costs
        costs = xp.empty(block.n_rows)
        for window in self.backend.windows(block):
            scorer = MetricScorer(self.backend, window.block, self.shift_scale.within(window), np.float64)
            choices = window.pick(centers)
            for chunk in scorer.chunks(k):
                at = window.at(chunk.rows)
                costs[at] = scorer.measure(chunk, choices)[labels[at] % k, xp.arange(chunk.size)] ** 2
        return costs

    def sse(self, centers: Array, labels: Array) -> np.ndarray:
        """Each segment's weighted sum of costs."""
        return self.backend.weighted_sums(self.block, self.costs(centers, labels))

    def pairwise(self, centers: Array) -> Array:
        """The (rows, k) distances to the own segment's centres: unsquared, or 1 - cosine for spherical data."""
        return self.backend.pairwise(self.block, self.shift_scale.origin, centers, PAIRWISE_RTOL[self.block.precision])

    def weighted_part(self) -> Self:
        """The rows that have any weight. Every segment must hold one."""
        xp, weights = self.block.xp, self.block.weights_at(slice(None))
        if weights is None or weights.min() > 0:
            return self
        return replace(self, block=self.backend.subset(self.block, xp.flatnonzero(weights)))

    def tolerance_scale(self) -> np.ndarray:
        """What `tol` is relative to: each segment's mean column variance, over the rows that have any weight.

        It is 0 where a few far rows hold nearly all the variance, which then says nothing about the other rows.
        """
        data, backend = self.weighted_part(), self.backend
        block = replace(data.block, weights=None)
        sums, squares = backend.moments(
            block, data.shift_scale.origin, FixedPointScale.covering(block, self.magnitudes, None)
        )
        mean_square = backend.weighted_sums(block, squares) / data.sizes
        variance = np.maximum(mean_square - ((sums / data.sizes[:, None]) ** 2).sum(axis=1), 0)
        spread_out = squares > backend.by_row(block, block.xp.asarray(1e-4 * variance))
        share = backend.weighted_sums(block, spread_out.astype(np.float32)) / data.sizes
        return np.where(share > 0.1, variance / self.n_features, 0.0)

    def column_ranges(self) -> tuple[np.ndarray, np.ndarray]:
        """Each segment's least and greatest value in each column, over the rows that have any weight."""
        block, xp = self.weighted_part().block, self.block.xp
        low, high = (xp.full((self.n_segments, self.n_features), start) for start in (np.inf, -np.inf))
        for part, _, segments in self.backend.windows(block):
            for chunk in part.chunks(self.backend.chunk_rows(8 * self.n_features, least=1)):
                rows = part.read(chunk.rows, block.exact_type)
                for number, piece in chunk.pieces:
                    segment = int(segments[number])
                    low[segment] = xp.minimum(low[segment], reduce_columns(xp, xp.min, rows[piece]))
                    high[segment] = xp.maximum(high[segment], reduce_columns(xp, xp.max, rows[piece]))
        return self.backend.to_host(low), self.backend.to_host(high)
