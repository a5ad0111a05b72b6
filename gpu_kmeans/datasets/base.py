"""What all kinds of dataset share: the rows' description, arithmetic on centres, and passes made of other passes."""

from abc import abstractmethod
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from gpu_kmeans.backends.block import Array, Block
from gpu_kmeans.backends.fixed_point import FixedPointScale, Magnitudes
from gpu_kmeans.backends.protocol import Backend
from gpu_kmeans.backends.shift_scale import ShiftScale, shift_scale_around, shift_scale_of
from gpu_kmeans.backends.sparse_block import SparseBlock
from gpu_kmeans.datasets.progress import Progress
from gpu_kmeans.datasets.protocol import Dataset, LloydState
from gpu_kmeans.datasets.resuming import MeasuredLloydState, Pass, ResumableLloydState


@dataclass(eq=False)
class BaseDataset(Dataset):
    """`block` describes all the rows, but only a resident dataset's holds them. A dataset is never changed."""

    backend: Backend
    block: Block
    magnitudes: Magnitudes
    fixed_point: FixedPointScale
    progress: Progress = field(default_factory=Progress)

    def __post_init__(self) -> None:
        block = self.block
        self.xp, self.precision = block.xp, block.precision
        self.n_rows, self.n_features, self.n_segments = block.n_rows, block.n_features, block.n_segments
        self.offsets, self.sizes = block.offsets, block.sizes
        self.weighted, self.metric = block.weights is not None, block.metric
        self.device_name, self.spare_bytes = self.backend.device.name, self.backend.device.spare_bytes

    @property
    def row_width(self) -> int:
        return self.block.row_width

    @cached_property
    def shift_scale(self) -> ShiftScale:
        return shift_scale_of(self.block, self.magnitudes.largest, self.to_host)

    def with_shift_scale(self, shift_scale: ShiftScale) -> Self:
        """The same rows, with a shift and scale that are known already."""
        data = copy(self)
        data.shift_scale = shift_scale
        return data

    def with_progress(self, progress: Progress) -> Self:
        return replace(self, progress=progress)

    def centered_on(self, centers: np.ndarray, mean_costs: np.ndarray, *, reused: bool) -> Self:
        """Derives the shift and scale from the arguments, so that no rows are sampled and copied to the host."""
        if isinstance(self.block, SparseBlock):
            return self  # sparse rows cannot be shifted
        extremes = np.sqrt(mean_costs)[:, None, None] * np.array([[-1.0], [0.0], [1.0]])
        scale = shift_scale_around(extremes, self.magnitudes.largest, self.block.exact_type).scale
        return self.with_shift_scale(ShiftScale(self.xp.asarray(centers, np.float64), self.xp.asarray(scale)))

    def unweighted(self) -> Self:
        """The same rows, each with a weight of 1."""
        block = replace(self.block, weights=None)
        return replace(self, block=block, fixed_point=FixedPointScale.covering(block, self.magnitudes, None))

    @abstractmethod
    def weighted_part(self) -> "BaseDataset":
        """The rows that have any weight. Every segment must hold one."""

    def to_host(self, array: Array) -> np.ndarray:
        return self.backend.device.to_host(array)

    def to_precision(self, values: Array) -> Array:
        return self.block.to_precision(values)

    def as_centers(self, points: Array) -> Array:
        return self.block.round_centers(self.xp.ascontiguousarray(self.xp.asarray(points, np.float64)))

    def chunk_rows(self, row_bytes: int) -> int:
        return self.backend.device.chunk_rows(row_bytes, least=1)

    def means_of(self, totals: Array) -> tuple[Array, Array]:
        return self.backend.means(self.block, self.fixed_point, totals)

    def sse(self, centers: Array, labels: Array) -> np.ndarray:
        return self.weighted_sums(self.costs(centers, labels))

    def total_weights(self) -> np.ndarray:
        return self.weighted_sums(self.full(1, np.float32)) if self.weighted else self.sizes.astype(np.float64)

    def tolerance_scale(self) -> np.ndarray:
        """It is 0 where a few far rows hold nearly all the variance, which then says nothing about the other rows."""
        counted = self.weighted_part()
        data = counted.unweighted()
        sums, squares = data.moments(counted.shift_scale.origin)
        mean_square = data.weighted_sums(squares) / data.sizes
        variance = np.maximum(mean_square - ((sums / data.sizes[:, None]) ** 2).sum(axis=1), 0)
        spread_out = squares > data.by_row(self.xp.asarray(1e-4 * variance))
        share = data.weighted_sums(spread_out.astype(np.float32)) / data.sizes
        return np.where(share > 0.1, variance / self.n_features, 0.0)

    @abstractmethod
    def moments(self, origin: Array) -> tuple[np.ndarray, Array]:
        """The (segments, features) sums of `row - origin[segment]`, and each row's squared distance from there."""

    def lloyd_state(self, k: int) -> LloydState:
        if self.progress.kept:
            return ResumableLloydState(self, partial(self._new_lloyd_state, k))
        return self._new_lloyd_state(k, None)

    @abstractmethod
    def _new_lloyd_state(self, k: int, passes: list[Pass] | None) -> MeasuredLloydState:
        """With `passes`, a long pass caches its labels there as it goes."""
