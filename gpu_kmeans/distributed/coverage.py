"""The state behind k-means++ on each block. A draw picks a block, and then a row of it.

The distances are plain arrays, which an executor's processes share. Each depends on all the centres before it, so they
are derived as `cached`: otherwise the k steps would carry k^2 / 2 sets of candidates.
"""

import numpy as np

from gpu_kmeans.backends.block import Array
from gpu_kmeans.backends.seed_distances import SeedDistances, locate_mass
from gpu_kmeans.backends.shift_scale import ShiftScale
from gpu_kmeans.distributed.block import DistributedBlock, Piece
from gpu_kmeans.distributed.lazy import Remote


class DistributedCoverage:
    def __init__(self, block: DistributedBlock, shift_scale: ShiftScale) -> None:
        self._block, self._seed_distances = block, block.derive(_start, shift_scale)
        self._closest: Remote | None = None
        self._masses = block.by_segment(_total, self._seed_distances)

    def sample(self, fractions: np.ndarray) -> np.ndarray:
        block, segments = self._block, np.arange(len(fractions))[:, None]
        owners, fractions = locate_mass(self._masses.T[:, None], fractions)
        ranks = block.by_segment(_sample, self._seed_distances, self._closest, fractions)
        return block.starts[owners, segments] + np.take_along_axis(ranks, owners[None], axis=0)[0]

    def total(self) -> np.ndarray:
        return self._masses.sum(axis=0)

    def trial(self, candidates: np.ndarray) -> np.ndarray:
        self._tried = self._block.derive(_trial, self._seed_distances, self._closest, candidates).cached()
        self._trial_masses = self._block.by_segment(_trial_masses, self._tried)
        return self._trial_masses.sum(axis=0)

    def keep(self, winners: np.ndarray) -> None:
        self._closest = self._block.derive(_keep, self._tried, winners).cached()
        self._masses = self._trial_masses[:, np.arange(len(winners)), winners]


def _start(piece: Piece, shift_scale: ShiftScale) -> SeedDistances:
    return piece.with_shift_scale(shift_scale).seed_distances()


def _total(piece: Piece, seed_distances: SeedDistances) -> np.ndarray:
    return seed_distances.total()


def _sample(piece: Piece, seed_distances: SeedDistances, closest: Array | None, fractions: np.ndarray) -> np.ndarray:
    return seed_distances.resumed(closest).sample(fractions[piece.segments]) - piece.data.block.offsets[:-1, None]


def _trial(piece: Piece, seed_distances: SeedDistances, closest: Array | None, candidates: np.ndarray) -> Array:
    """Each row's squared distance to the chosen centres were each candidate added, as (trials, rows)."""
    block = piece.data.block
    tried = block.xp.empty((candidates.shape[1], block.n_rows), block.precision)
    seed_distances.measure(piece.centers(candidates), closest, tried)
    return tried


def _trial_masses(piece: Piece, tried: Array) -> np.ndarray:
    block = piece.data.block
    return np.add.reduceat(piece.data.backend.span_sums(block, tried), block.spans.first[:-1], axis=1).T


def _keep(piece: Piece, tried: Array, winners: np.ndarray) -> Array:
    block = piece.data.block
    return tried[piece.data.backend.by_row(block, piece.pick(winners)), block.xp.arange(block.n_rows)]
