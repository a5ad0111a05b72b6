"""The driver's backend: work on centres is done here in NumPy, and work on rows goes to the blocks' own backends."""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from gpu_kmeans.backends.arrays.cluster_sums import ClusterSums
from gpu_kmeans.backends.base import Assigner
from gpu_kmeans.backends.block import Array, Block
from gpu_kmeans.backends.fixed_point import FixedPointScale
from gpu_kmeans.backends.host import NumpyBackend
from gpu_kmeans.backends.layered import LayeredBackend
from gpu_kmeans.backends.seed_distances import SeedDistances
from gpu_kmeans.backends.shift_scale import ShiftScale
from gpu_kmeans.distributed.block import DistributedBlock, Piece
from gpu_kmeans.distributed.coverage import DistributedCoverage
from gpu_kmeans.distributed.tally import DistributedAssigner, DistributedTally

FETCH_BYTES = 1 << 26  # a chunk of fetched rows is a round trip


class DistributedBackend(LayeredBackend):
    def __init__(self, name: str) -> None:
        super().__init__(NumpyBackend())
        self.name, self.chunk_bytes = name, FETCH_BYTES

    def map(self, work: Any, items: Any, *, parallel: bool = True) -> list[Any]:
        """One after the other, since a block's cache serves one step at a time."""
        return super().map(work, items, parallel=False)

    def assigner(self, block: Block, shift_scale: ShiftScale, k: int, *, reused: bool) -> Assigner:
        return DistributedAssigner(_distributed(block), shift_scale, k, reused)

    def cluster_sums(self, block: Block, fixed_point: FixedPointScale, k: int) -> ClusterSums:
        return DistributedTally(self, block, fixed_point, k)

    def seed_distances(self, block: Block, shift_scale: ShiftScale) -> SeedDistances:
        return cast(SeedDistances, DistributedCoverage(_distributed(block), shift_scale))

    def by_row(self, block: Block, by_segment: Array) -> Array:
        return _distributed(block).per_row(_by_row, by_segment)

    def weighted_sums(self, block: Block, values: Array) -> np.ndarray:
        return _distributed(block).by_segment(_weighted_sums, values, block.weights is not None).sum(axis=0)

    def moments(self, block: Block, origin: Array, fixed_point: FixedPointScale) -> tuple[np.ndarray, Array]:
        rows = _distributed(block)
        both = rows.derive(_moments, origin, fixed_point)
        return rows.by_segment(part_of, both, 0).sum(axis=0), rows.per_row(part_of, both, 1)


def _distributed(block: Block) -> DistributedBlock:
    assert isinstance(block, DistributedBlock)
    return block


def part_of(piece: Piece, parts: tuple[Any, ...], index: int) -> Any:
    return parts[index]


def _by_row(piece: Piece, by_segment: np.ndarray) -> Array:
    return piece.data.backend.by_row(piece.data.block, piece.pick(by_segment))


def _weighted_sums(piece: Piece, values: Array, weighted: bool) -> np.ndarray:
    block = piece.data.block
    return piece.data.backend.weighted_sums(block if weighted else replace(block, weights=None), values)


def _moments(piece: Piece, origin: np.ndarray, fixed_point: FixedPointScale) -> tuple[np.ndarray, Array]:
    return piece.data.backend.moments(piece.data.block, piece.pick(origin), fixed_point)
