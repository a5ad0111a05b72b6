"""The state behind k-means++ on each block. A draw picks a block, and then a row of it.

The distances are plain arrays, which an executor's processes share. Each depends on all the centres before it, so they
are derived as `cached`: otherwise the k steps would carry k^2 / 2 sets of candidates.
"""

import numpy as np

from gpu_kmeans.backends.block import Array
from gpu_kmeans.backends.seed_distances import SeedDistances, locate_mass
from gpu_kmeans.backends.shift_scale import ShiftScale
from gpu_kmeans.datasets.part import Part
from gpu_kmeans.distributed.lazy import Remote
from gpu_kmeans.distributed.rows import RemoteRows, own_centers


class DistributedSeedDistances:
    def __init__(self, rows: RemoteRows, shift_scale: ShiftScale) -> None:
        self._rows, self._seed_distances = rows, rows.derive(_start, shift_scale)
        self._closest: Remote | None = None
        self._masses = self._rows.by_segment(_total, self._seed_distances)

    def sample(self, fractions: np.ndarray) -> np.ndarray:
        owners, fractions = locate_mass(self._masses.T[:, None], fractions)
        ranks = self._rows.by_segment(_sample, self._seed_distances, self._closest, fractions)
        return self._rows.positions(owners, ranks)

    def total(self) -> np.ndarray:
        return self._masses.sum(axis=0)

    def trial(self, candidates: np.ndarray) -> np.ndarray:
        self._tried = self._rows.derive(_trial, self._seed_distances, self._closest, candidates).cached()
        self._trial_masses = self._rows.by_segment(_trial_masses, self._tried)
        return self._trial_masses.sum(axis=0)

    def keep(self, winners: np.ndarray) -> None:
        self._closest = self._rows.derive(_keep, self._tried, winners).cached()
        self._masses = self._trial_masses[:, np.arange(len(winners)), winners]


def _start(part: Part, shift_scale: ShiftScale) -> SeedDistances:
    return part.scaled_like(shift_scale).seed_distances()


def _total(part: Part, seed_distances: SeedDistances) -> np.ndarray:
    return seed_distances.total()


def _sample(part: Part, seed_distances: SeedDistances, closest: Array | None, fractions: np.ndarray) -> np.ndarray:
    return seed_distances.resumed(closest).sample(fractions[part.segments]) - part.data.offsets[:-1, None]


def _trial(part: Part, seed_distances: SeedDistances, closest: Array | None, candidates: np.ndarray) -> Array:
    """Each row's squared distance to the chosen centres with each candidate added, as (trials, rows)."""
    block = part.data.block
    tried = block.xp.empty((candidates.shape[1], block.n_rows), block.precision)
    seed_distances.measure(own_centers(part, candidates), closest, tried)
    return tried


def _trial_masses(part: Part, tried: Array) -> np.ndarray:
    block = part.data.block
    return np.add.reduceat(part.data.backend.span_sums(block, tried), block.spans.first[:-1], axis=1).T


def _keep(part: Part, tried: Array, winners: np.ndarray) -> Array:
    block = part.data.block
    return tried[block.by_row(part.pick(winners)), block.xp.arange(block.n_rows)]
