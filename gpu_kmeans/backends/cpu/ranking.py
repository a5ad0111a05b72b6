"""Each row's m nearest centres on the CPU kernels, and the assignment among shortlists."""

import numpy as np

from gpu_kmeans.backends.arrays.backend import ArrayBackend
from gpu_kmeans.backends.block import Block, pick
from gpu_kmeans.backends.cpu.arguments import (
    Bounds,
    Centers,
    Labels,
    Packed,
    Ranking,
    RankingScratch,
    Shortlists,
    Tasks,
    absent,
)
from gpu_kmeans.backends.cpu.filtering import FilterPass
from gpu_kmeans.backends.cpu.launch import Launch, rows_of
from gpu_kmeans.backends.cpu.library import Library
from gpu_kmeans.backends.shift_scale import ShiftScale

MAX_RANKS = 128  # the kernel sorts by insertion, so array code takes more
# Prices and drifts are rounded to float32 with this much to spare.
ROUNDING, LEAST_DRIFT, MOST_PRICE = 2.0**-20, 2.0**-50, 2.0**72


class KernelRanker(FilterPass):
    kernel = "rank"

    def rank(self, centers: np.ndarray, m: int, prices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`Backend.nearest_centers`."""
        block, k, tile_rows = self.block, self._k, self._target.tile_rows
        numbers, squares = np.empty((block.n_rows, m), np.int32), np.empty((block.n_rows, m))
        scaled = np.minimum(prices * self._shift_scale.scale[:, None] ** 2 * (1 - ROUNDING), MOST_PRICE)
        ranking = Packed(Ranking(m, np.ascontiguousarray(prices), scaled.astype(np.float32), numbers, squares))
        scratch = [
            Packed(RankingScratch(np.empty((m, tile_rows), "i4"), np.empty((tile_rows, m)), np.empty((k + 1, 2), "i8")))
            for _ in range(self.n_threads)
        ]
        points = Packed(Centers(np.ascontiguousarray(centers), k, np.ones(block.n_segments, bool)))
        self._pack_centers(points, absent(Bounds))
        self._run(points, lambda: (self._tasks, self._rows, points, self._filter, ranking), scratch, n_wanted=m)
        return numbers, squares


class KernelShortlistAssigner:
    """A `ShortlistAssigner` that keeps a bound on the distance to each listed centre."""

    def __init__(
        self, backend: ArrayBackend, library: Library, n_threads: int, block: Block, shift_scale: ShiftScale
    ) -> None:
        assert block.shortlists is not None
        self._backend, self._rows, self._tasks = backend, rows_of(block), Packed(Tasks(block.span_table))
        n_rows, m = block.n_rows, block.shortlists.shape[1]
        self._labels = pick(block.shortlists[:, 0], block.sources(slice(0, n_rows))).copy()
        upper, lower = np.full(n_rows, np.inf, np.float32), np.zeros((n_rows, m), np.float32)
        self._lists = Shortlists(m, block.shortlists, float(shift_scale.scale[0]), upper, lower, None)
        self._previous: np.ndarray | None = None
        cycles = n_rows * (block.n_features + 8 * m)
        self._launch = Launch(library, "nearest_listed", len(block.span_table), cycles, n_threads)

    def assign(self, centers: np.ndarray, active: np.ndarray) -> np.ndarray:
        points = Packed(Centers(np.ascontiguousarray(centers), centers.shape[1], None))
        lists = Packed(self._lists._replace(drifts=self._drifts(centers)))
        self._launch.run([self._tasks, self._rows, points, Packed(Labels(self._labels)), lists])
        self._previous = centers
        return self._labels

    def _drifts(self, centers: np.ndarray) -> np.ndarray:
        k = centers.shape[1]
        if self._previous is None:
            return np.zeros(k, np.float32)
        before = Block(np, np.ascontiguousarray(self._previous[0]), centers.dtype, np.array([0, k]))
        squares = self._backend.own_distances(before, centers, np.arange(k, dtype=np.int32))
        return (np.sqrt(squares) * self._lists.scale * (1 + ROUNDING) + LEAST_DRIFT).astype(np.float32)
