"""The assignment step on the CPU kernels, and the bounds that last between passes."""

from typing import Any

import numpy as np

from gpu_kmeans.backends.cpu.arguments import (
    CENTER_STEP,
    Bounds,
    Centers,
    Labels,
    Moves,
    Packed,
    Sums,
    absent,
    padded,
)
from gpu_kmeans.backends.cpu.filtering import FilterPass

SORTED_CENTERS = 200  # from here, sorting centres by drift pays (Zen 3)
REPLAYED_CYCLES = 2_000_000  # beyond this, the Python of an iteration hardly counts


class KernelAssigner(FilterPass):
    """Labels a block's rows, again and again as the centres move. The first of equally near centres wins."""

    kernel = "sweep"

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.labels = np.empty(self.block.n_rows, np.int32)
        self._labels = Packed(Labels(self.labels))
        self._bounds = Packed(self._first_bounds()) if self._reused else absent(Bounds)

    def assign(self, centers: np.ndarray, active: np.ndarray) -> np.ndarray:
        """Relabel the active segments. The next call overwrites the result."""
        self.sweep(centers, active, absent(Sums), [absent(Moves)] * self.n_threads)
        return self.labels

    def sweep(self, centers: np.ndarray, active: np.ndarray, sums: Packed, moves: list[Packed]) -> None:
        """Relabel, and record the moves in `sums` if they are given. Each thread has its own `moves`."""
        bounds = self._bounds.group
        if self._reused and not bounds.valid:
            active = np.ones_like(active)  # every row needs bounds
        points = Packed(Centers(np.ascontiguousarray(centers), self._k, active))
        self._pack_centers(points, self._bounds)
        if bounds.order is not None:
            bounds.order[:, : self._k] = np.argsort(-bounds.drifts, axis=1)
        before = self._tasks, self._rows, points, self._labels
        self._run(points, lambda: (*before, self._filter, self._bounds, sums), moves)
        if self._reused and not bounds.valid:
            self._bounds = Packed(bounds._replace(valid=1))

    @property
    def is_replayable(self) -> bool:
        """Whether a later `sweep` is only its `launches`. A filter that proves too coarse is then kept."""
        bounds = self._bounds.group
        is_small = self.n_threads == 1 and self.cycles < REPLAYED_CYCLES
        return is_small and bounds.valid and bounds.order is None and self._check_values is None

    def launches(self, points: Packed, sums: Packed, moves: Packed) -> list[tuple[str, int, tuple[Packed, ...]]]:
        """The kernels of a `sweep` on one thread, each with its number of tasks and its arguments."""
        rows, scratch, filtering = self._rows, self._workspaces.arguments[0], (self._filter, self._bounds)
        sweep = self._tasks, rows, points, self._labels, *filtering, sums, scratch, moves
        return [
            ("pack_centers", self._n_tiles, (rows, points, *filtering, scratch)),
            ("sweep", len(self._tasks.group.table), sweep),
        ]

    def _first_bounds(self) -> Bounds:
        block, k = self.block, self._k
        upper, lower = np.empty((2, block.n_rows), np.float32)
        previous, drifts = np.zeros((block.n_segments, k, block.n_features)), np.zeros((block.n_segments, k), "f4")
        order = None
        if k >= SORTED_CENTERS:
            order = np.tile(np.arange(padded(k, CENTER_STEP), dtype=np.int32), (block.n_segments, 1))
        return Bounds(0, upper, lower, previous, drifts, order)
